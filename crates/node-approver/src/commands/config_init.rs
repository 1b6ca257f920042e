//! `config init`: reads the cluster, and prints a draft.

use anyhow::Result;
use itertools::Itertools;
use node_approver_api::{Api, Resource};
use node_approver_controller::approvers::{auto_approve_bindings, is_managed};
use node_approver_core::{Facts, Source, SourceStatus, Update};
use node_approver_explain::source_problem;
use node_approver_program::{Global, terminal};
use node_approver_types::list;

use super::setup::Setup;
use super::snapshot::{Extra, Snapshot};
use crate::compat::configuration_text;
use crate::compat::kubelet_csr_approver::{self, Deployed};
use crate::config::draft::draft;
use crate::json::at;
use crate::run::DEFAULT_NAMESPACE;

const ON_POD_NETWORK: &str =
    "# So that names resolve as they do for kubelet-csr-approver.\nhostNetwork: false\n";
const WITH_AGENT: &str = "\
# Puts the agent on every node, so that the cluster comes back after its certificates have expired.
agent: {install: true}
";
const WITH_PROOF: &str = "
# A node whose certificate has expired gets a new one if its agent proves who it is.
recovery: {withProof: true}
# For how long after that. Until then a silent node's disk can become that node, so delete the Nodes that you retire.
history: {maxAge: 1825d}
";
/// A draft takes no account of these.
const NOT_NEEDED: [Source; 3] = [Source::KubeletCa, Source::Quarantines, Source::DeclaredHosts];
/// By what a Node's `osImage` or `kubeletVersion` contains.
const NO_AGENT: [(&[&str], &str); 2] = [
    (&["Talos", "Bottlerocket"], "no systemd unit can be added to these nodes"),
    (&["+k3s", "+rke2", "+k0s"], "this distribution gets its kubelets' certificates its own way"),
];

pub async fn init(global: &Global, for_helm: bool, with_hosts: bool) -> Result<()> {
    let api = global.connect().await?;
    // Without a configuration every inventory API is read. Without history no name is taken as given.
    let mut setup = Setup::new(DEFAULT_NAMESPACE.into(), None, &[])?;
    setup.config.history.enabled = false;
    let mut snapshot = Snapshot::take(&api, setup, Extra::default()).await?;
    let print = |values: &str, file: &str| match for_helm {
        true => terminal::print(&format!("{values}config:\n{}", textwrap::indent(file, "  "))),
        false => terminal::print(file),
    };
    let deployed = kubelet_csr_approver::find(&api, global.namespace.as_deref()).await?;
    if let Some(deployed) = deployed.filter(|_| !with_hosts) {
        return print(ON_POD_NETWORK, &translated(deployed, snapshot.engine.facts())?);
    }
    let is_managed = is_managed(&api).await? == Some(true);
    if !is_managed && auto_approve_bindings(&api).await.is_ok_and(|it| !it.is_empty()) {
        terminal::note(
            "note: today any bootstrap token can join. Once the chart is installed with this draft, \
             only expected machines can; see client.unknownHosts in it.",
        );
    }
    let unread = go_without_unread(&mut snapshot);
    unread.iter().for_each(|it| terminal::note(&format!("warning: not read: {it}")));
    let file = draft(&snapshot.view(), &unread, is_managed, with_hosts);
    if !for_helm {
        return terminal::print(&file);
    }
    let Some(why) = why_no_agent(&api, is_managed).await? else {
        return print(WITH_AGENT, &(file + WITH_PROOF));
    };
    terminal::note(&format!("note: these values install no agent, since {why}."));
    print(&format!("# No agent, since {why}.\nagent: {{install: false}}\n"), &file)
}

/// A file that decides as kubelet-csr-approver's flags do. Nodes that list a name of the API server
/// get a warning and no rule, since any node can list one.
fn translated(deployed: Deployed, facts: &Facts) -> Result<String> {
    let (document, _) = deployed.translation?;
    let mut file = configuration_text(&deployed.origin, &document);
    let is_api_server = |name| facts.api_server_names().contains(name);
    let endpoints = facts.nodes().filter(|node| node.addresses.iter().any(is_api_server));
    let endpoints = list(endpoints.map(|node| &node.name).sorted(), 10);
    if !endpoints.is_empty() && document.pointer("/serving/rules/1").is_none() {
        let advice = format!(
            "Requests of {endpoints} will be held, since they have names of the API server.\n\
             For control-plane nodes, copy the rule with their names and `apiEndpoint: true`."
        );
        terminal::note(&format!("warning: {}", advice.replace('\n', " ")));
        file.extend(advice.lines().map(|line| format!("# {line}\n")));
    }
    Ok(file)
}

/// Takes each source that could not be read for empty, so that no verdict waits. Says which, and why.
fn go_without_unread(Snapshot { engine, now, .. }: &mut Snapshot) -> Vec<String> {
    let mut unread = Vec::new();
    for (source, state) in engine.facts().sources.clone() {
        if !NOT_NEEDED.contains(&source) {
            let Some(why) = source_problem(&state) else { continue };
            unread.push(format!("{source}: {why}"));
        }
        engine.apply(Update::Status(source, SourceStatus::Absent), *now);
    }
    unread
}

/// A node can say anything of itself, so the answer is no only if all of them give a reason.
async fn why_no_agent(api: &Api, is_managed: bool) -> Result<Option<&'static str>> {
    if is_managed {
        return Ok(Some("a provider runs the control plane, and admits the nodes itself"));
    }
    let why = |json: &[u8]| {
        let info = at(&api.parse(json).ok()?, &["status", "nodeInfo"]).to_string();
        Some(NO_AGENT.iter().find(|(marks, _)| marks.iter().any(|it| info.contains(it))))
    };
    let all: Vec<_> = api.read_all(Resource::NODES.collection(None), why).await?;
    Ok(all.into_iter().reduce(Option::and).flatten().map(|(_, why)| *why))
}

//! `config init`: reads the cluster, and prints a draft.

use anyhow::{Result, bail};
use jiff::Timestamp;
use node_approver_api::{Api, DEADLINE, Discovery, Resource};
use node_approver_controller::approvers::{auto_approve_bindings, is_managed};
use node_approver_controller::objects::{Lazy, inventory};
use node_approver_controller::sources::Sources;
use node_approver_core::{
    Config, Csr, CsrState, HostApi, Inventory, Kind, Object, Request, Source, Update,
};
use node_approver_program::{Global, terminal};
use node_approver_types::list;
use tokio::sync::watch;

use crate::compat::configuration_text;
use crate::compat::kubelet_csr_approver::{self, Deployed};
use crate::config::draft::{Observed, ObservedHost, draft};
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
const NOT_NEEDED: [Source; 4] =
    [Source::Records, Source::KubeletCa, Source::Quarantines, Source::DeclaredHosts];
/// By what a Node's `osImage` or `kubeletVersion` contains.
const NO_AGENT: [(&[&str], &str); 2] = [
    (&["Talos", "Bottlerocket"], "no systemd unit can be added to these nodes"),
    (&["+k3s", "+rke2", "+k0s"], "this distribution gets its kubelets' certificates its own way"),
];

pub async fn init(global: &Global, for_helm: bool, with_hosts: bool) -> Result<()> {
    let api = global.connect().await?;
    let mut observed = read_sources(&api).await?;
    let deployed = kubelet_csr_approver::find(&api, global.namespace.as_deref()).await?;
    let (mut file, mut values) = match deployed.filter(|_| !with_hosts) {
        Some(deployed) => (translated(deployed, &observed)?, ON_POD_NETWORK.to_owned()),
        None => (drafted(&api, &mut observed, with_hosts).await, String::new()),
    };
    if !for_helm {
        return terminal::print(&file);
    }
    if values.is_empty() {
        if let Some(why) = why_no_agent(&api, observed.is_managed).await? {
            terminal::note(&format!("note: these values install no agent, since {why}."));
            values = format!("# No agent, since {why}.\nagent: {{install: false}}\n");
        } else {
            (file, values) = (file + WITH_PROOF, WITH_AGENT.to_owned());
        }
    }
    terminal::print(&format!("{values}config:\n{}", textwrap::indent(&file, "  ")))
}

/// A file that decides as kubelet-csr-approver's flags do. Nodes that list a name of the API server
/// get a warning and no rule, since any node can list one.
fn translated(deployed: Deployed, observed: &Observed) -> Result<String> {
    let (document, _) = deployed.translation?;
    let mut file = configuration_text(&deployed.origin, &document);
    let is_api_server = |name| observed.api_server_names.contains(name);
    let endpoints = observed.nodes.iter().filter(|node| node.addresses.iter().any(is_api_server));
    let endpoints = list(endpoints.map(|node| &node.name), 10);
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

async fn drafted(api: &Api, observed: &mut Observed, with_hosts: bool) -> String {
    match is_managed(api).await {
        Ok(answer) => observed.is_managed = answer == Some(true),
        Err(error) => observed.unread.push(format!("the control plane's Nodes: {error}")),
    }
    if !observed.is_managed && auto_approve_bindings(api).await.is_ok_and(|it| !it.is_empty()) {
        terminal::note(
            "note: today any bootstrap token can join. Once the chart is installed with this draft, \
             only expected machines can; see client.unknownHosts in it.",
        );
    }
    let discovery = Discovery::new(api.clone(), watch::channel(false).1);
    for &api in HostApi::APIS {
        let everything = Inventory::all_of(api);
        if let Err(error) = read_hosts(&discovery, &everything, observed).await {
            observed.unread.push(format!("{everything}: {error}"));
        }
    }
    observed.unread.sort();
    observed.unread.iter().for_each(|it| terminal::note(&format!("warning: not read: {it}")));
    draft(observed, with_hosts)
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

async fn read_sources(api: &Api) -> Result<Observed> {
    let mut observed = Observed::default();
    let mut config = Config { machines: Vec::new(), ..Config::default() };
    config.history.enabled = false;
    let mut sources = Sources::list_once(api.clone(), DEFAULT_NAMESPACE, &config, None);
    while let Some(update) = sources.next().await {
        match update {
            // A list that expires midway begins again.
            Update::Listing(Source::Nodes) => observed.nodes.clear(),
            Update::Put(_, _, object) => match object {
                Object::Node(node) => observed.nodes.push(*node),
                Object::Request(csr) => note_request(&csr, &mut observed),
                Object::Egress(assigned) => observed.egress.extend(assigned),
                Object::ServiceRanges(ranges) => observed.service_ranges.extend(ranges),
                Object::ApiServerNames(names) => observed.api_server_names = names,
                _ => {}
            },
            Update::Skipped(source, why) | Update::Failing(source, why) => match source {
                Source::Nodes => bail!("cannot read the nodes: {why}"),
                _ if NOT_NEEDED.contains(&source) => {}
                _ => observed.unread.push(format!("{source}: {why}")),
            },
            _ => {}
        }
    }
    Ok(observed)
}

/// Only pending requests count: a decided one may have names that its node has since given up.
fn note_request(csr: &Csr, observed: &mut Observed) {
    if csr.state == CsrState::Pending
        && let Some(request) = Request::read(csr, Timestamp::now())
        && request.kind == Kind::Serving
        && request.is_from_its_node()
        && let (Some(node), Ok(names)) = (request.node, request.names)
    {
        observed.requested.entry(node).or_default().extend(names);
    }
}

/// Not through `Sources`, whose hosts do not say which cluster they belong to.
async fn read_hosts(discovery: &Discovery, all: &Inventory, observed: &mut Observed) -> Result<()> {
    let found = discovery.find(all.api.group(), None, all.api.resource()).await?;
    let Some(resource) = found else { return Ok(()) };
    let mut list = discovery.api().list(resource.collection(None), DEADLINE);
    while let Some(json) = list.next().await? {
        let name = serde_json::from_slice::<Lazy>(&json)?.field("spec").field("clusterName");
        let cluster = name.parse().filter(|_| all.api == HostApi::ClusterApi);
        match inventory::host(all, &json) {
            Ok(Some(host)) => observed.hosts.push(ObservedHost { host: host.into(), cluster }),
            Ok(None) => {}
            Err(error) => observed.unread.push(format!("one of {all}: {error}")),
        }
    }
    Ok(())
}

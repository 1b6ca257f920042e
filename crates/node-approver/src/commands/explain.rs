//! `explain`: the verdicts on pending requests, name by name.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::Args;
use node_approver_controller::snapshot;
use node_approver_core::request::Request;
use node_approver_core::verdict::Outcome;
use node_approver_explain::diagnose::FindingCode::*;
use node_approver_explain::diagnose::{Chain, Finding, unread_sources};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::text::{count, escaped, quoted};
use serde_json::{Value, json};

use super::input::ReportArgs;
use super::snapshot::Extra;
use crate::render::diagnosis::{show_chains, show_findings, show_unchecked};
use crate::render::verdicts::{settled, show_all};
use crate::render::{DOUBTFUL, Format, PLAIN, Page, STRONG, json, lineage};

/// As `kubectl get csr -o name` and its short forms write them.
const REQUEST_PREFIXES: [&str; 3] =
    ["csr/", "certificatesigningrequest/", "certificatesigningrequest.certificates.k8s.io/"];

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver explain                              Every pending request
  node-approver explain node/worker-1                One node's requests
  node-approver explain csr-8x2kq --config new.yaml  Would this file approve it?
  node-approver explain --from must-gather.tar.gz")]
pub struct ExplainArgs {
    /// A request's name, or node/NAME [default: every pending request]
    #[arg(value_name = "CSR | node/NAME")]
    subject: Option<String>,
    #[command(flatten)]
    report: ReportArgs,
}

pub async fn run(global: &Global, arguments: ExplainArgs) -> Result<ExitStatus> {
    let subject = arguments.subject.as_deref();
    let node = subject.filter(|it| it.starts_with("node/") || it.starts_with("nodes/"));
    let node = node.map(node_argument).transpose()?;
    let bare =
        |text| REQUEST_PREFIXES.iter().find_map(|it| str::strip_prefix(text, it)).unwrap_or(text);
    let request = subject.filter(|_| node.is_none()).map(bare);
    let mut snapshot = arguments.report.snapshot(global, Extra { config: None, request }).await?;
    // A bare name that is no pending request's may be a node's.
    let name = request.filter(|it| snapshot.engine.pending().named(it).is_none());
    let is_known =
        |it: &_| snapshot.view().names().contains(it) || snapshot.view().host_of(it).is_some();
    let node = node.or_else(|| node_argument(name?).ok().filter(is_known));
    let request = request.filter(|_| node.is_none());
    match &node {
        Some(node) => snapshot.observe(std::slice::from_ref(node), true).await,
        None => snapshot.observe_control_plane().await,
    }

    let cluster = &snapshot.view();
    let mut requests = Vec::from_iter(cluster.requests.values().flatten().copied());
    requests.retain(|(it, _)| {
        request.is_none_or(|name| *it.name == *name) && (node.is_none() || it.node == node)
    });
    let decided = request.filter(|_| requests.is_empty());
    let csr = match decided.zip(snapshot.cluster.as_ref()) {
        Some((name, api)) => snapshot::request(api, name).await?,
        None => decided.and(snapshot.request.clone()),
    };
    if let (Some(name), None) = (decided, &csr) {
        bail!("there is no request or node {}", quoted(name));
    }
    let backlog = cluster.facts.backlog();
    let unissued = match (&node, request) {
        (None, None) => backlog.count(),
        _ => backlog.iter().filter(|it| node.is_some() && it.node == node).count(),
    };
    let left_to_others = requests.iter().filter(|(_, it)| it.outcome == Outcome::Ignore);
    let left_to_others = BTreeSet::from_iter(left_to_others.map(|(it, _)| &it.node));
    let mut diagnosis = cluster.diagnose();
    // Of `doctor`'s findings, those that only repeat a verdict are left out, unless the named node is
    // broken there: its later findings would then seem to be the cause.
    diagnosis.findings.retain(|it| match it.code {
        RequestHeld | RequestRefused | NodeLockedOut | UnknownHostRetrying => {
            node.is_some() && it.is_break
        }
        RequestDenied | RequestFailed | RequestRedacted => request.is_none(),
        RenewalNotApproved | JoinNotApproved => left_to_others.contains(&&it.node),
        SignerExpired | ConfigInvalid => node.is_some(),
        _ => node.is_some() && it.node.is_some(),
    });
    let findings = &diagnosis.findings;
    let is_any_held = requests.iter().any(|(_, verdict)| verdict.outcome.is_objection());
    // An unread source matters here only as the possible cause of a hold.
    let unread = unread_sources(cluster.engine).into_iter().filter(|_| is_any_held).collect();
    let gaps = snapshot.with_gaps(if node.is_some() { diagnosis.unchecked } else { unread });
    let chain = diagnosis.chains.first().filter(|_| node.is_some());
    let record = node.as_ref().and_then(|name| cluster.facts.record(cluster.facts.node(name)?));

    if arguments.report.output == Format::Json {
        let csr = csr.iter().map(|it| {
            let node = json::text(Request::read(it, it.created).and_then(|it| it.node));
            json!({"name": it.name, "node": node, "verdict": "ignore", "reasons": [], "note": settled(it)})
        });
        terminal::print_json(&json!({
            "requests": Value::from_iter(requests.iter().map(|it| json::request(*it, cluster)).chain(csr)),
            "unissued": unissued,
            "link": json::link(chain.and_then(|it| it.obstacle.as_ref())),
            "certificates": lineage::json(record),
            "findings": json::findings(findings),
            "unchecked": json::unchecked(&gaps),
        }))?;
    } else {
        let mut page = Page::new(terminal::width());
        match (&csr, chain) {
            (Some(csr), _) => {
                page.say(0, STRONG, &format!("{}: ignore", escaped(&csr.name)));
                page.say(2, PLAIN, &settled(csr));
            }
            _ if !requests.is_empty() => show_all(&mut page, &requests, cluster),
            _ if findings.iter().any(|it| it.code == RequestRedacted) => {}
            (_, Some(chain)) => {
                let also = if chain.works() { " Its kubelet serves." } else { "" };
                page.say(0, PLAIN, &format!("Node {} has no pending requests.{also}", chain.node));
            }
            (_, None) => page.say(0, PLAIN, "There are no pending requests."),
        }
        if unissued > 0 {
            let text =
                format!("The signer is yet to issue {}", count(unissued, "approved request"));
            page.say(0, DOUBTFUL, &format!("{text}: see `node-approver doctor`."));
        }
        chain.inspect(|it| show_chains(&mut page, std::slice::from_ref(it), cluster));
        record.inspect(|record| lineage::show(&mut page, record));
        show_findings(&mut page, findings);
        show_unchecked(&mut page, &gaps);
        terminal::print(&page.finish())?;
    }
    let is_stuck =
        |it: &Finding| matches!(it.code, RenewalNotApproved | JoinNotApproved) || it.is_break;
    let is_broken = chain.map_or(findings.iter().any(is_stuck), Chain::needs_attention);
    Ok(snapshot.exit_status(!is_any_held && !is_broken))
}

//! `doctor`: looks at the kubelets and at the approver, and reports what is wrong.

use anyhow::Result;
use clap::Args;
use node_approver_core::{Code, Kind};
use node_approver_explain::ApproverState::{Absent, Leading, NotRunning, Unknown};
use node_approver_explain::{ClusterView, Diagnosis, Finding, FindingCode, Severity};
use node_approver_program::{Global, node_argument};
use node_approver_types::{NodeName, closest, count, list, time};
use serde_json::{Value, json};

use super::contexts::{ClusterReport, ContextsArgs};
use super::snapshot::Extra;
use crate::render::diagnosis::{NODES_NAMED, show_chains, show_findings, show_unchecked, tally};
use crate::render::{BAD, DOUBTFUL, Format, GOOD, Page, STRONG, json};

const BAR_WIDTH: usize = 20;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver doctor
  node-approver doctor worker-1 worker-2 -o json
  node-approver doctor --fail-on error --ignore approver-bypassed
  kubectl get csr,nodes,machines -A -o yaml | node-approver doctor --from -")]
pub struct DoctorArgs {
    /// Only these nodes, and what concerns the whole cluster [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    nodes: Vec<NodeName>,
    /// Exit with 1 only for findings that are at least this severe
    #[arg(long, value_name = "SEVERITY", default_value = "warning", value_parser = ["warning", "error"])]
    fail_on: String,
    /// Leave out findings with this code, or this reason; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    ignore: Vec<&'static str>,
    #[command(flatten)]
    pub contexts: ContextsArgs,
}

pub async fn examine(global: &Global, arguments: &DoctorArgs) -> Result<ClusterReport> {
    let report = &arguments.contexts.report;
    let mut snapshot = report.snapshot(global, Extra::default()).await?;
    snapshot.observe(&arguments.nodes, true).await;
    let cluster = snapshot.view();
    let mut diagnosis = cluster.diagnose();
    diagnosis.unchecked = snapshot.with_gaps(diagnosis.unchecked);
    let is_ignored = |finding: &mut Finding| {
        let codes = [Some(finding.code.as_str()), finding.reason.map(|code| code.as_str())];
        arguments.ignore.iter().any(|code| codes.contains(&Some(code)))
    };
    let ignored = diagnosis.findings.extract_if(.., is_ignored).count();
    let nodes = diagnosis.chains.iter().filter(|it| cluster.facts.node(&it.node).is_some()).count();
    let findings = listed(&diagnosis.findings);

    let output = if report.output == Format::Json {
        json!({
            "findings": json::findings(&findings),
            "ignored": ignored,
            "unchecked": json::unchecked(&diagnosis.unchecked),
            "time": time(cluster.now),
            "nodes": nodes,
            "serving": diagnosis.serving(),
            "shutdown": cluster.shutdown_limit().map(|(at, limit)| json!({"until": at.map(time), "limit": limit})),
        })
    } else {
        let mut page = snapshot.page();
        show(&mut page, &diagnosis, &cluster, ignored);
        Value::String(page.text)
    };
    let found = Vec::from_iter(findings.iter().map(|it| (it.severity, it.code)));
    let fails = found.iter().any(|it| arguments.fail_on == "warning" || it.0 == Severity::Error);
    let (status, unchecked) = (snapshot.exit_status(!fails), diagnosis.unchecked.len());
    Ok(ClusterReport { status, output, nodes, serving: diagnosis.serving(), found, unchecked })
}

/// What is one matter for the whole cluster is listed once: a fault of the signer or the approver,
/// and kubelets that sign their own certificates as their installer has set them up to.
fn listed(findings: &[Finding]) -> Vec<Finding> {
    let mut listed = Vec::from_iter(findings.iter().filter(|it| !it.is_the_clusters()).cloned());
    let is_stock = |it: &mut Finding| it.code == FindingCode::CertificateSelfSigned && !it.is_break;
    let stock = Vec::from_iter(listed.extract_if(.., is_stock));
    let nodes = list(stock.iter().filter_map(|it| it.node.as_ref()), usize::MAX);
    listed.extend(stock.first().cloned().map(|it| match stock.len() {
        1 => it,
        _ => Finding { node: None, message: format!("{nodes}: {}", it.message), ..it },
    }));
    listed
}

/// Reads the code of a finding or a reason. A misspelt one would silently ignore nothing.
fn code(text: &str) -> Result<&'static str, String> {
    let findings = FindingCode::ALL.iter().map(|code| code.as_str());
    let codes = Vec::from_iter(findings.chain(Code::ALL.iter().map(|code| code.as_str())));
    codes.iter().copied().find(|code| *code == text.trim()).ok_or_else(|| {
        let hint = closest(text, codes).map(|code| format!("; did you mean {code}?"));
        format!("no finding or reason has this code{}", hint.unwrap_or_default())
    })
}

fn show(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView, ignored: usize) {
    show_summary(page, diagnosis, cluster);
    show_chains(page, &diagnosis.chains, cluster);
    show_expiries(page, diagnosis, cluster);
    let findings = show_findings(page, &diagnosis.findings);
    show_unchecked(page, &diagnosis.unchecked);
    let aside = if ignored > 0 { format!(" ({ignored} ignored)") } else { String::new() };
    let gaps = count(diagnosis.unchecked.len(), "check");
    let (style, verdict) = match (findings, diagnosis.unchecked.len()) {
        (0, 0) if ignored == 0 => (GOOD, "All is well.".to_owned()),
        (0, 0) => (GOOD, format!("No findings{aside}.")),
        (0, _) => (DOUBTFUL, format!("No findings{aside}, but {gaps} could not be made.")),
        _ => (BAD, format!("{}{aside}.", count(findings, "finding"))),
    };
    page.heading(style, &verdict);
}

fn show_summary(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView) {
    let mut line = |label: &str, text: &str| page.item(0, STRONG, &format!("{label:10}"), text);
    let &ClusterView { facts, observed, .. } = cluster;
    let chains = || diagnosis.chains.iter().filter(|it| facts.node(&it.node).is_some());
    let (serving, nodes) = (diagnosis.serving(), chains().count());
    let nodes = match chains().filter(|it| it.is_unprobed || it.serves().is_none()).count() {
        0 => format!("{serving} of {nodes} serving"),
        unprobed if unprobed == nodes => format!("{nodes}, with no kubelet checked"),
        unprobed => format!("{serving} of {nodes} serving, {unprobed} not checked"),
    };
    line("Nodes", &nodes);
    let covered = cluster.requests.iter().filter(|((node, _), _)| {
        node.map_or(observed.nodes.is_empty(), |node| observed.covers(node))
    });
    let pending = tally(covered.flat_map(|(_, it)| it).map(|(_, verdict)| verdict.outcome));
    match facts.backlog.count() {
        0 => line("Requests", &pending),
        unissued => line("Requests", &format!("{pending}; {unissued} approved and not yet issued")),
    }
    let approver = match &observed.approver {
        Leading(holder) if observed.is_stock => &format!("not ours, led by {holder}"),
        Leading(holder) => &format!("running, led by {holder}"),
        Unknown(_) | Absent(_) if observed.is_stock => "none of ours was found",
        Unknown(_) => "not checked",
        NotRunning(_) | Absent(_) => "not running",
    };
    line("Approver", approver);
    let deleted = observed.messages.deleted.iter().filter(|it| facts.node(it).is_none());
    let deleted = Some(list(deleted, NODES_NAMED)).filter(|it| !it.is_empty());
    deleted.inspect(|it| line("Deleted", &format!("{it}, by the cloud; name any that still runs")));
    cluster.shutdown_summary().inspect(|it| line("Shutdown", it));
}

fn show_expiries(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView) {
    let mut bars = Vec::from_iter(diagnosis.chains.iter().flat_map(|it| {
        let lifetimes = Kind::BOTH.into_iter().zip([it.client, it.serving]);
        lifetimes.filter_map(|(kind, lifetime)| Some((lifetime?, format!("{} ({kind})", it.node))))
    }));
    bars.sort_by_key(|(lifetime, _)| lifetime.not_after);
    bars.truncate(5);
    let signer = cluster.facts.signer(cluster.now);
    bars.extend(signer.map(|it| (it.authority, "the signer's CA".into())));
    if !bars.is_empty() {
        page.heading(STRONG, "Nearest to expiry");
    }
    let width = page.width.map_or(BAR_WIDTH, |width| (width / 5).clamp(4, BAR_WIDTH));
    for (lifetime, owner) in bars {
        let (used, span) = (lifetime.used(cluster.now), cluster.ago(lifetime.not_after));
        let (style, time) = match lifetime.not_after < cluster.now {
            true => (BAD, format!("{span} ago")),
            false => (if used > 0.9 { DOUBTFUL } else { GOOD }, format!("in {span}")),
        };
        let filled = "#".repeat((used * width as f64).round() as usize);
        page.item(2, style, &format!("[{filled:.<width$}] "), &format!("{time:<11} {owner}"));
    }
}

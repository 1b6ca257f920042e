//! What `doctor` prints: one screen of summary, then the findings by kind.

use std::collections::HashMap;

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::query::RecoveryGap;
use node_approver_explain::diagnose::{
    ApproverState, ClusterView, Diagnosis, Finding, FindingCode, Severity, Unchecked,
};
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::{count, duration, escaped, list};

use super::verdicts::tally;
use super::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

const BARS_SHOWN: usize = 5;
const BAR_WIDTH: usize = 20;
const FINDINGS_SHOWN: usize = 3;
const MORE_NODES_NAMED: usize = 5;
const GAPS_SHOWN: usize = 20;

pub fn show(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView, ignored: usize) {
    let &ClusterView { engine, now, .. } = cluster;
    show_summary(page, diagnosis, cluster);
    show_expiries(page, diagnosis, engine, now);
    show_findings(page, &diagnosis.findings);
    show_unchecked(page, &diagnosis.unchecked);
    let aside = if ignored > 0 { format!(" ({ignored} ignored)") } else { String::new() };
    let (style, verdict) = match (diagnosis.findings.len(), diagnosis.unchecked.len()) {
        (0, 0) if ignored == 0 => (GOOD, "All is well.".to_owned()),
        (0, 0) => (GOOD, format!("No findings{aside}.")),
        (0, gaps) => (
            DOUBTFUL,
            format!("No findings{aside}, but {} could not be made.", count(gaps, "check")),
        ),
        (findings, _) => (BAD, format!("{}{aside}.", count(findings, "finding"))),
    };
    page.heading(style, &verdict);
}

pub fn show_findings(page: &mut Page, findings: &[Finding]) {
    let mut told = HashMap::new();
    for alike in findings.chunk_by(|a, b| (a.code, a.reason) == (b.code, b.reason)) {
        show_alike(page, alike, &mut told);
    }
}

pub fn show_unchecked(page: &mut Page, unchecked: &[Unchecked]) {
    if !unchecked.is_empty() {
        page.heading(STRONG, "Not checked");
    }
    for Unchecked { check, cause } in unchecked.iter().take(GAPS_SHOWN) {
        page.item(2, PLAIN, "- ", &format!("{check}: {cause}"));
    }
    page.count_rest(unchecked.len(), GAPS_SHOWN);
}

fn show_summary(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView) {
    let ClusterView { engine, observed, .. } = cluster;
    let Diagnosis { serving, unprobed, .. } = diagnosis;
    let nodes = engine.facts().nodes().filter(|node| observed.covers(&node.name)).count();
    let nodes = match unprobed {
        0 => format!("{serving} of {nodes} serving"),
        _ if *unprobed == nodes => format!("{nodes}, with no kubelet checked"),
        _ => format!("{serving} of {nodes} serving, {unprobed} not checked"),
    };
    page.item(0, STRONG, "Nodes     ", &nodes);
    let covers =
        |node: Option<_>| node.map_or(observed.nodes.is_empty(), |node| observed.covers(node));
    let verdicts = engine.pending().verdicts().filter(|(request, _)| covers(request.node.as_ref()));
    let outcomes: Vec<_> = verdicts.map(|(_, verdict)| verdict.outcome).collect();
    let mut requests = tally(outcomes.iter().copied());
    if let unissued @ 1.. = engine.facts().backlog().count() {
        requests = format!("{requests}; {unissued} approved and not yet issued");
    }
    page.item(0, STRONG, "Requests  ", &requests);
    let approver = match &observed.approver {
        ApproverState::Leading(holder) => format!("running, led by {}", escaped(holder)),
        ApproverState::NotRunning(_) => "not running".to_owned(),
        ApproverState::Unknown(_) => "not checked".to_owned(),
    };
    page.item(0, STRONG, "Approver  ", &approver);
}

/// Says if no node could recover by itself. That is the default, so it is a note and no finding.
fn show_outlook(page: &mut Page, engine: &Engine, now: Timestamp) {
    let (config, nodes) = (engine.config(), || engine.facts().nodes());
    let is_automatic = config.recovery.automatic && !config.client.require_proof;
    let has_no_proof =
        |node| matches!(engine.query(now).recovery_proof(node), Err(RecoveryGap::NoProof));
    if !is_automatic && nodes().len() > 0 && nodes().all(has_no_proof) {
        let outlook = "no node could come back unattended, since recovery.withProof is off";
        page.item(0, STRONG, "Expiry    ", outlook);
    }
}

fn show_expiries(page: &mut Page, diagnosis: &Diagnosis, engine: &Engine, now: Timestamp) {
    show_outlook(page, engine, now);
    let nodes = diagnosis
        .expiries
        .iter()
        .take(BARS_SHOWN)
        .map(|e| (format!("{} ({})", e.node, e.kind), e.lifetime));
    let signer =
        engine.facts().signer(now).map(|signer| ("the signer's CA".to_owned(), signer.authority));
    let bars: Vec<(String, Lifetime)> = nodes.chain(signer).collect();
    if !bars.is_empty() {
        page.heading(STRONG, "Nearest to expiry");
    }
    let width = page.width().map_or(BAR_WIDTH, |width| (width / 5).clamp(4, BAR_WIDTH));
    for (owner, lifetime) in bars {
        let used = lifetime.used(now);
        let left = lifetime.not_after.duration_since(now);
        let (style, time) = match left.is_negative() {
            true => (BAD, format!("{} ago", duration(left))),
            false => (if used > 0.9 { DOUBTFUL } else { GOOD }, format!("in {}", duration(left))),
        };
        let filled = "#".repeat((used * width as f64).round() as usize);
        page.item(2, style, &format!("[{filled:.<width$}] "), &format!("{time:<11} {owner}"));
    }
}

/// Shows findings with one code. Of many, only the first is in full, since one cause can strike
/// thousands of nodes. `told` has the remedies shown so far, which are not repeated.
fn show_alike<'f>(page: &mut Page, alike: &'f [Finding], told: &mut HashMap<&'f str, FindingCode>) {
    let Some(first) = alike.first() else { return };
    let severity = first.code.severity();
    let mut heading = format!("{}: {}", severity.as_str(), first.code);
    if let Some(reason) = first.reason.filter(|reason| reason.as_str() != first.code.as_str()) {
        heading = format!("{heading} [{reason}]");
    }
    if alike.len() > 1 {
        heading = format!("{heading} ({})", alike.len());
    }
    page.heading(if severity == Severity::Error { BAD } else { DOUBTFUL }, &heading);
    let (shown, rest) = alike.split_at(if alike.len() > FINDINGS_SHOWN { 1 } else { alike.len() });
    for same_remedy in shown.chunk_by(|a, b| a.remedy == b.remedy) {
        for finding in same_remedy {
            let node = finding.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
            page.item(2, PLAIN, "- ", &format!("{node}{}", finding.message));
        }
        if let Some(Finding { remedy, .. }) = same_remedy.first() {
            let earlier = told.get(&**remedy).map(|code| format!("As for {code}, above."));
            page.item(4, STRONG, "fix: ", earlier.as_ref().unwrap_or(remedy));
            told.entry(remedy).or_insert(first.code);
        }
    }
    if !rest.is_empty() {
        let nodes = list(
            rest.iter().map(|f| f.node.as_ref().map_or("-", |node| node.as_str())),
            MORE_NODES_NAMED,
        );
        page.item(2, PLAIN, "- ", &format!("likewise {nodes}; `-o json` lists all"));
    }
}

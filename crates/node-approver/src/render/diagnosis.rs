//! What `doctor` prints: a summary, the chain at a glance, and then one finding for each cause.

use std::collections::BTreeMap;

use node_approver_core::model::Kind;
use node_approver_explain::diagnose::{
    ApproverState, Chain, ClusterView, Diagnosis, Finding, Link, Severity, State, Unchecked,
};
use node_approver_types::text::{count, escaped, list};

use super::verdicts::tally;
use super::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

const BARS_SHOWN: usize = 5;
const BAR_WIDTH: usize = 20;
const FINDINGS_SHOWN: usize = 3;
const NODES_NAMED: usize = 5;
const GAPS_SHOWN: usize = 20;

/// A node's finding, and those that follow from it.
type Case<'f> = (&'f Finding, Vec<&'f Finding>);

pub fn show(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView, ignored: usize) {
    for (label, text) in summary(diagnosis, cluster) {
        page.item(0, STRONG, &format!("{label:10}"), &text);
    }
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

/// The lines at the top, each after its label.
fn summary(diagnosis: &Diagnosis, cluster: &ClusterView) -> Vec<(&'static str, String)> {
    let &ClusterView { facts, observed, .. } = cluster;
    let chains = || diagnosis.chains.iter().filter(|it| facts.node(&it.node).is_some());
    let (serving, nodes) = (diagnosis.serving(), chains().count());
    let nodes = match chains().filter(|it| it.is_unprobed || it.serves().is_none()).count() {
        0 => format!("{serving} of {nodes} serving"),
        unprobed if unprobed == nodes => format!("{nodes}, with no kubelet checked"),
        unprobed => format!("{serving} of {nodes} serving, {unprobed} not checked"),
    };
    let covered = cluster.requests.iter().filter(|((node, _), _)| {
        node.map_or(observed.nodes.is_empty(), |node| observed.covers(node))
    });
    let mut requests = tally(covered.flat_map(|(_, it)| it).map(|(_, verdict)| verdict.outcome));
    if let unissued @ 1.. = facts.backlog().count() {
        requests = format!("{requests}; {unissued} approved and not yet issued");
    }
    let approver = match &observed.approver {
        ApproverState::Leading(holder) if observed.is_stock => {
            format!("not ours, led by {}", escaped(holder))
        }
        ApproverState::Leading(holder) => format!("running, led by {}", escaped(holder)),
        ApproverState::NotRunning(_) => "not running".to_owned(),
        _ if observed.is_stock => "none of ours was found".to_owned(),
        ApproverState::Unknown(_) => "not checked".to_owned(),
        ApproverState::Absent(_) => "not running".to_owned(),
    };
    let mut lines = vec![("Nodes", nodes), ("Requests", requests), ("Approver", approver)];
    let deleted = observed.messages.deleted.iter().filter(|it| facts.node(it).is_none());
    let deleted = Some(list(deleted, NODES_NAMED)).filter(|it| !it.is_empty());
    lines.extend(deleted.map(|it| ("Deleted", it + ", by the cloud; name any that still runs")));
    lines.extend(cluster.shutdown_summary().map(|it| ("Shutdown", it)));
    lines
}

/// Each link with its worst state, and the nodes that are in that. Of more than one node, links in a
/// row that are alike share a line.
pub fn show_chains(page: &mut Page, chains: &[Chain], cluster: &ClusterView) {
    let is_shown = |it: &&Chain| {
        let is_expected = it.findings.iter().any(|it| it.is_break)
            || it.obstacle.iter().any(|it| !it.quotes.is_empty());
        chains.len() == 1 || cluster.facts.node(&it.node).is_some() || is_expected
    };
    let chains = Vec::from_iter(chains.iter().filter(is_shown));
    // The worst has the highest rank.
    let mark = |chain: &Chain, link: Link| match chain.state(link) {
        State::Broken(_) => (5, "FAIL", BAD),
        _ if chain.findings.iter().any(|it| it.link == Some(link)) => (4, "warn", DOUBTFUL),
        State::Waits(_) => (3, "waits", DOUBTFUL),
        State::Unknown(_) => (2, "?", PLAIN),
        State::Holds | State::Warns(_) => (1, "ok", GOOD),
        State::NotReached => (0, "-", PLAIN),
    };
    let whose = match chains[..] {
        [] => return,
        [only] => only.node.to_string(),
        _ => count(chains.len(), "node"),
    };
    page.heading(STRONG, &format!("Chain of {whose}"));
    let rows = Vec::from_iter(Link::ALL.iter().filter_map(|&link| {
        let worst = chains.iter().map(|it| mark(it, link)).max()?;
        let nodes =
            chains.iter().filter(|it| chains.len() > 1 && worst.0 > 1 && mark(it, link) == worst);
        Some((link, worst, list(nodes.map(|it| &it.node), NODES_NAMED)))
    }));
    for alike in rows.chunk_by(|a, b| chains.len() > 1 && (a.1, &a.2) == (b.1, &b.2)) {
        let Some((_, (_, mark, style), nodes)) = alike.first() else { continue };
        let line = format!("{}: {nodes}", list(alike.iter().map(|it| it.0), usize::MAX));
        page.item(2, *style, &format!("{mark:6}"), line.trim_end_matches(": "));
    }
}

fn show_expiries(page: &mut Page, diagnosis: &Diagnosis, cluster: &ClusterView) {
    let mut bars = Vec::from_iter(diagnosis.chains.iter().flat_map(|it| {
        let lifetimes = Kind::BOTH.into_iter().zip([it.client, it.serving]);
        lifetimes.filter_map(|(kind, lifetime)| Some((lifetime?, format!("{} ({kind})", it.node))))
    }));
    bars.sort_by_key(|(lifetime, _)| lifetime.not_after);
    bars.truncate(BARS_SHOWN);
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

/// A node's later broken links, and the effects of a finding, stand under it.
pub fn cases<'f>(findings: impl IntoIterator<Item = &'f Finding>) -> Vec<Case<'f>> {
    let mut cases: Vec<Case> = Vec::new();
    for it in findings {
        let mut own = cases.iter_mut().rev().take_while(|(first, _)| first.node == it.node);
        let follows = |its: &Finding| its.is_break && it.is_break || Some(its.code) == it.effect_of;
        match own.find(|(first, _)| follows(first)) {
            Some((_, later)) => later.push(it),
            None => cases.push((it, Vec::new())),
        }
    }
    cases
}

/// Nodes with one cause stand together. Returns how many causes there are.
pub fn show_findings(page: &mut Page, findings: &[Finding]) -> usize {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for case @ (first, _) in cases(findings) {
        // Only the steps tell apart the many ways in which a kubelet is out of reach.
        let steps = first.remedy.0.first().filter(|_| first.link >= Some(Link::Reachable));
        let link = first.link.filter(|_| !first.is_the_clusters());
        causes.entry((first.code, first.reason, link, steps)).or_default().push(case);
    }
    causes.values().for_each(|cases| show_cause(page, cases));
    causes.len()
}

/// Of many nodes only the first is shown in full, since one cause can strike thousands.
fn show_cause(page: &mut Page, cases: &[Case]) {
    let Some(&(Finding { code, reason, link, .. }, _)) = cases.last() else { return };
    let all = cases.iter().flat_map(|(first, later)| later.iter().chain([first]));
    let severity = all.map(|it| it.severity).min().unwrap_or(Severity::Warning);
    let mut heading = format!("{severity}: {code}");
    heading.extend(reason.filter(|it| it.as_str() != code.as_str()).map(|it| format!(" [{it}]")));
    heading.extend(link.map(|it| format!(" at {it}")));
    page.heading(style_of(severity), &heading);
    let names = |cases: &[Case]| list(cases.iter().flat_map(|it| &it.0.node), NODES_NAMED);
    let groups = Vec::from_iter(cases.chunk_by(|a, b| a.0.text() == b.0.text()));
    let shown = if groups.len() > FINDINGS_SHOWN { 1 } else { groups.len() };
    let (shown, rest) = groups.split_at(shown);
    for (number, alike) in shown.iter().enumerate() {
        let Some((first, later)) = alike.first() else { continue };
        let line = format!("{}: {}", names(alike), first.message);
        show_case(page, "- ", line.trim_start_matches(": "), first, later);
        let next = shown.get(number + 1).and_then(|it| it.first());
        if next.is_none_or(|(next, _)| next.remedy != first.remedy) {
            page.steps(4, &first.remedy.0);
        }
    }
    if !rest.is_empty() {
        let rest = names(&rest.concat());
        page.item(2, PLAIN, "- ", &format!("likewise {rest}; `-o json` lists all"));
    }
}

pub fn style_of(severity: Severity) -> anstyle::Style {
    if severity == Severity::Error { BAD } else { DOUBTFUL }
}

/// A finding in this line, the cluster's words, and what follows from it.
pub fn show_case(page: &mut Page, label: &str, line: &str, first: &Finding, later: &[&Finding]) {
    let indent = 2 + label.len();
    page.item(2, PLAIN, label, line);
    first.quotes.iter().for_each(|it| page.say(indent, PLAIN, it));
    for Finding { message, code, .. } in later {
        page.item(indent, DOUBTFUL, "then: ", &format!("{message} [{code}]"));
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

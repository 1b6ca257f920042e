//! The parts that several reports share: the chain, findings, reasons and what was not checked.

use std::collections::BTreeMap;

use itertools::Itertools;
use node_approver_core::Outcome::{self, Approve, Hold, Ignore, Refuse};
use node_approver_explain::{
    Chain, ClusterView, Explained, Finding, Link, Severity, State, Unchecked,
};
use node_approver_types::{count, list};

use super::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

pub const NODES_NAMED: usize = 5;
const FINDINGS_SHOWN: usize = 3;
const GAPS_SHOWN: usize = 20;

/// A node's finding, and those that follow from it.
type Case<'f> = (&'f Finding, Vec<&'f Finding>);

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

/// Consecutive reasons with the same remedy are followed by it only once.
pub fn show_reasons(page: &mut Page, reasons: Vec<Explained>) {
    for (number, Explained { message, code, remedy, .. }) in reasons.iter().enumerate() {
        page.item(2, BAD, "no    ", &format!("{message} [{code}]"));
        if !remedy.is_empty() && reasons.get(number + 1).is_none_or(|next| next.remedy != *remedy) {
            page.item(8, STRONG, "fix: ", remedy);
        }
    }
}

/// `3 pending: 2 held, 1 refused`.
pub fn tally(outcomes: impl Iterator<Item = Outcome>) -> String {
    let counts = outcomes.counts();
    let words =
        [(Approve, "to approve"), (Hold, "held"), (Refuse, "refused"), (Ignore, "left to others")];
    let parts = words.iter().filter_map(|(it, word)| Some(format!("{} {word}", counts.get(it)?)));
    match counts.values().sum::<usize>() {
        0 => "none pending".to_owned(),
        total => format!("{total} pending: {}", list(parts, words.len())),
    }
}

//! Rules that cover the unvouched names, and no node or address besides.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use node_approver_types::name::{DnsName, Name, NodeName};

use super::unvouched::{Risks, Unvouched};

/// Keeps a pattern within the size that the regular expression compiler takes.
const MAX_NODES_IN_A_RULE: usize = 200;

pub(super) struct DraftRule {
    pub nodes: Vec<NodeName>,
    pub shape: Shape,
    pub ranges: Vec<IpNet>,
}

/// What nodes must have in common to share a rule.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub risks: Risks,
    pub require_host: bool,
    pub templates: BTreeSet<String>,
    /// Set where sharing would give other nodes more than their own names.
    only_for: Option<NodeName>,
}

pub(super) fn cover(unvouched: &[Unvouched]) -> Vec<DraftRule> {
    let mut by_node = BTreeMap::<_, Vec<&Name>>::new();
    for it in unvouched {
        by_node.entry((&it.node, it.risks, it.has_live_host)).or_default().push(&it.name);
    }
    let mut by_shape = BTreeMap::<Shape, Vec<(&NodeName, Vec<IpNet>)>>::new();
    for ((node, risks, require_host), names) in by_node {
        let dns_names = names.iter().filter_map(|name| name.as_dns());
        let templates: BTreeSet<String> = dns_names.map(|name| template(node, name)).collect();
        let has_literal = templates.iter().any(|template| !template.starts_with('{'));
        let stands_alone = has_literal || risks.api_endpoint || risks.unlisted;
        let shape =
            Shape { risks, require_host, templates, only_for: stands_alone.then(|| node.clone()) };
        let addresses = names.iter().filter_map(|name| name.as_ip()).map(IpNet::from);
        by_shape.entry(shape).or_default().push((node, addresses.collect()));
    }
    let rule = |shape: &Shape, members: &[(&NodeName, Vec<IpNet>)]| DraftRule {
        nodes: members.iter().map(|(node, _)| (*node).clone()).collect(),
        shape: shape.clone(),
        ranges: IpNet::aggregate(&members.iter().flat_map(|(_, own)| own).copied().collect()),
    };
    let chunks = by_shape.iter().flat_map(|(shape, members)| {
        members.chunks(MAX_NODES_IN_A_RULE).map(move |members| (shape, members))
    });
    chunks.map(|(shape, members)| rule(shape, members)).collect()
}

/// The name with a placeholder for the node's, where it begins with that.
fn template(node: &NodeName, name: &DnsName) -> String {
    let short = node.as_str().split('.').next().unwrap_or_default();
    let with = |placeholder: &str, own: &str| {
        let rest = name.as_str().strip_prefix(own)?;
        (rest.is_empty() || rest.starts_with(['.', '-'])).then(|| format!("{placeholder}{rest}"))
    };
    (with("{node}", node.as_str()).or_else(|| with("{short}", short)))
        .unwrap_or_else(|| name.to_string())
}

impl DraftRule {
    /// Matches exactly its nodes: `worker-(1|2|10)\.corp`.
    pub(super) fn pattern(&self) -> String {
        let names: Vec<&str> = self.nodes.iter().map(NodeName::as_str).collect();
        let pattern = match names[..] {
            [first, _, ..] => {
                let prefixes =
                    first.rmatch_indices(['-', '.']).filter_map(|(at, _)| first.get(..=at));
                let prefix =
                    longest(prefixes, |prefix| names.iter().all(|n| n.starts_with(prefix)));
                let rests: Vec<&str> =
                    names.iter().filter_map(|n| n.strip_prefix(prefix)).collect();
                let suffixes =
                    first.match_indices(['-', '.']).filter_map(|(at, _)| first.get(at..));
                let suffix = longest(suffixes, |suffix| rests.iter().all(|r| r.ends_with(suffix)));
                let mut middles: Vec<&str> =
                    rests.iter().filter_map(|rest| rest.strip_suffix(suffix)).collect();
                middles.sort_by_key(|middle| (middle.len(), *middle));
                format!("{prefix}({}){suffix}", middles.join("|"))
            }
            _ => names.concat(),
        };
        // No other character of a Node's name is special.
        pattern.replace('.', r"\.")
    }
}

/// `candidates` run from long to short.
fn longest<'a>(
    mut candidates: impl Iterator<Item = &'a str>,
    is_common: impl Fn(&str) -> bool,
) -> &'a str {
    candidates.find(|candidate| is_common(candidate)).unwrap_or_default()
}

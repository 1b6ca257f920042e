//! Rules that cover the unvouched names, and no node or address besides.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use node_approver_types::name::{DnsName, Name, NodeName};

use super::observed::{Risks, Unvouched};

/// Keeps a pattern within the size that the regular expression compiler takes.
const MAX_NODES_IN_A_RULE: usize = 200;

pub(super) struct DraftRule {
    pub nodes: String,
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
    let chunks = by_shape.iter().flat_map(|(shape, members)| {
        members.chunks(MAX_NODES_IN_A_RULE).map(|members| DraftRule {
            nodes: pattern(members.iter().map(|(node, _)| node.as_str()).collect()),
            shape: shape.clone(),
            ranges: IpNet::aggregate(&members.iter().flat_map(|(_, own)| own).copied().collect()),
        })
    });
    chunks.collect()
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

/// Matches exactly these nodes: `worker-(1|2|10)\.corp`.
fn pattern(names: Vec<&str>) -> String {
    // No other character of a Node's name is special.
    let [first, _, ..] = names[..] else { return names.concat().replace('.', r"\.") };
    let mut prefixes = first.rmatch_indices(['-', '.']).filter_map(|(at, _)| first.get(..=at));
    let prefix = prefixes.find(|it| names.iter().all(|name| name.starts_with(it))).unwrap_or("");
    let rests = Vec::from_iter(names.iter().filter_map(|name| name.strip_prefix(prefix)));
    let mut suffixes = first.match_indices(['-', '.']).filter_map(|(at, _)| first.get(at..));
    let suffix = suffixes.find(|it| rests.iter().all(|rest| rest.ends_with(it))).unwrap_or("");
    let mut middles = Vec::from_iter(rests.iter().filter_map(|rest| rest.strip_suffix(suffix)));
    middles.sort_by_key(|middle| (middle.len(), *middle));
    format!("{prefix}({}){suffix}", middles.join("|")).replace('.', r"\.")
}

//! Drafts a configuration under which a cluster's present nodes get their serving certificates.
//!
//! `observed` finds the names that no host vouches for, and the rules cover exactly these. What
//! nodes chose reaches the file only as parsed names, which hold no quote or line break, or as
//! comments, which are escaped.

mod observed;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use itertools::Itertools;
use node_approver_core::HostApi;
use node_approver_explain::ClusterView;
use node_approver_proof::ProofKind;
use node_approver_proof::token::Instance;
use node_approver_types::{DnsName, NodeName, count, escaped};
use textwrap::Options;
use textwrap::WordSplitter::NoHyphenation;

use self::observed::{Inventories, Traits, Unvouched};

const WIDTH: usize = 100;
/// Keeps a pattern within the size that the regular expression compiler takes.
const MAX_NODES_IN_A_RULE: usize = 200;

const CLIENT: &str = "
# Under the gate, a new machine with no Machine and no declared host waits until it has one. With
# `admit`, a bootstrap token joins under any name that nothing else has.
client: {unknownHosts: hold}
";
const MANAGED: &str = "\n# The control plane seems managed, so nothing here asks for the gate.\n";
const MACHINES: &str =
    "\n# These vouch for their nodes' names and addresses, and for new nodes.\nmachines:\n";
const NO_MACHINES: &str = "
# No Machine in this cluster stands for one of its nodes. To decide who may join, list new nodes
# under `hosts`, or name a management cluster here.
machines: []
";
const HOSTS: &str = "
# The nodes wrote these names and addresses themselves, and nothing else confirms them. Check that
# each is right. None has a joinUntil, so none can join again.
hosts:
";
const RULES: &str = r"
# Every rule rests on the nodes' own word: they wrote these names and addresses into their Node
# objects and requests, and nothing else confirms them. Check that each is right. The rules cover
# today's nodes and addresses only; to cover new ones, widen `nodes` (as in 'worker-\d+') and
# `ipRanges` (as in 192.0.2.0/24).
serving:
  rules:
";
const API_ENDPOINT: &str =
    "    # These are on the API server's own certificate too. Keep this rule only
    # if the node is a control-plane node: it can pose as the API server.\n";
const UNLISTED: &str =
    "    # The node asks for these, but does not list them in its Node object.\n";
const LEFT_OUT: &str = "\n# Left out. A request with one of these is not approved:\n";
/// It is commented out, since a host of a listed cloud can join only with the agent.
const ISSUERS: &str = "
# Once new machines run the agent, this lets each join only with its own instance's token.
# issuers:
";

/// The text of a commented file. `with_hosts` declares each node that has no host, in place of a
/// rule for it. `is_managed` says that a provider runs the control plane.
pub fn draft(cluster: &ClusterView, unread: &[String], is_managed: bool, as_hosts: bool) -> String {
    let inventories = observed::inventories(cluster);
    let (mut names, left_out) = observed::unvouched(cluster, &inventories);
    let for_hosts = names.extract_if(.., |it| as_hosts && !it.traits.has_live_host).collect_vec();
    let ids = cluster.facts.nodes().filter_map(|node| node.provider_id.as_deref());
    let clouds = BTreeSet::from_iter(ids.filter_map(Instance::key_of).map(|(cloud, _)| cloud));

    let nodes = count(cluster.facts.nodes().len(), "node");
    let mut file = format!("# Drafted by `node-approver config init` from a cluster of {nodes}.\n");
    let not_read = |what| comment(format!("Not read, so the draft may lack something: {what}"));
    file.extend(unread.iter().map(not_read));
    file += "version: 1\n";
    file += if is_managed { MANAGED } else { CLIENT };
    file += if inventories.is_empty() { NO_MACHINES } else { MACHINES };
    file += &machines(&inventories);
    for (heading, entries) in [
        (HOSTS, String::from_iter(for_hosts.chunk_by(|a, b| a.node == b.node).filter_map(host))),
        (RULES, rules(&names)),
        (LEFT_OUT, left_out.iter().map(|why| comment(format!("- {why}"))).collect()),
        (ISSUERS, clouds.into_iter().map(issuer).collect()),
    ] {
        file.extend((!entries.is_empty()).then(|| format!("{heading}{entries}")));
    }
    file
}

fn machines(inventories: &Inventories) -> String {
    let mut text = String::new();
    for (inventory, hosts) in inventories {
        let hosts = count(hosts.len(), inventory.api.kind());
        text += &format!("  - api: {}  # {hosts}\n", inventory.api.group());
        text.extend(inventory.namespace.iter().map(|it| format!("    namespace: '{it}'\n")));
        text.extend(inventory.cluster.iter().map(|it| format!("    cluster: '{it}'\n")));
        if inventory.api == HostApi::NodeClaim {
            text += "    # A NodeClaim knows no address: its node needs a rule, or its cloud under `issuers`.\n";
        }
    }
    text
}

fn host(own: &[Unvouched]) -> Option<String> {
    let (node, mut text) = (&own.first()?.node, String::new());
    if own.iter().any(|it| it.traits.api_endpoint) {
        text += "  # It can pose as the API server: keep it only as a control-plane node.\n";
    }
    let others = own.iter().filter(|it| it.name != node.to_name()).map(|it| it.name.to_string());
    Some(format!("{text}  - name: '{node}'\n{}", list("    ", "addresses", others)))
}

/// What nodes must have in common to share a rule.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'a> {
    traits: Traits,
    templates: BTreeSet<String>,
    /// Set where sharing would give other nodes more than their own names.
    only_for: Option<&'a NodeName>,
}

/// Rules that cover these names, and no node or address besides.
fn rules(unvouched: &[Unvouched]) -> String {
    let by_node = unvouched.iter().map(|it| ((&it.node, it.traits), &it.name)).into_group_map();
    let mut by_shape = BTreeMap::<Shape, Vec<_>>::new();
    for ((node, traits), names) in BTreeMap::from_iter(by_node) {
        let dns_names = names.iter().filter_map(|name| name.as_dns());
        let templates = BTreeSet::from_iter(dns_names.map(|name| template(node, name)));
        let has_literal = templates.iter().any(|template| !template.starts_with('{'));
        let only_for = (has_literal || traits.api_endpoint || traits.unlisted).then_some(node);
        let addresses = names.iter().filter_map(|name| name.as_ip()).map(IpNet::from).collect();
        by_shape.entry(Shape { traits, templates, only_for }).or_default().push((node, addresses));
    }
    String::from_iter(by_shape.iter().flat_map(|(shape, members)| {
        members.chunks(MAX_NODES_IN_A_RULE).map(|members| rule(shape, members))
    }))
}

fn rule(Shape { traits, templates, .. }: &Shape, members: &[(&NodeName, Vec<IpNet>)]) -> String {
    let nodes = pattern(members.iter().map(|(node, _)| node.as_str()).collect());
    let ranges = IpNet::aggregate(&members.iter().flat_map(|(_, own)| own).copied().collect());
    let is_one = |range: &IpNet| range.prefix_len() == range.max_prefix_len();
    let range = |it: &IpNet| if is_one(it) { it.addr().to_string() } else { it.to_string() };
    let ips_from = if traits.unlisted { "range" } else { "node" };
    let only_if = |is_wanted, text| if is_wanted { text } else { "" };
    [
        only_if(traits.api_endpoint, API_ENDPOINT),
        only_if(traits.unlisted, UNLISTED),
        &format!("    - nodes: '{nodes}'\n"),
        &list("      ", "dnsNames", templates.iter().cloned()),
        &list("      ", "ipRanges", ranges.iter().map(range)),
        only_if(!ranges.is_empty(), &format!("      ipsFrom: {ips_from}\n")),
        only_if(traits.api_endpoint, "      apiEndpoint: true\n"),
        only_if(traits.has_live_host, "      requireHost: true\n"),
    ]
    .concat()
}

/// The name with a placeholder for the node's, where it begins with that.
fn template(node: &NodeName, name: &DnsName) -> String {
    let with = |placeholder: &str, own: &str| {
        let rest = name.as_str().strip_prefix(own)?;
        (rest.is_empty() || rest.starts_with(['.', '-'])).then(|| format!("{placeholder}{rest}"))
    };
    let template = with("{node}", node.as_str()).or(with("{short}", node.first_label()));
    template.unwrap_or_else(|| name.to_string())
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
    let middles = rests.iter().filter_map(|rest| rest.strip_suffix(suffix));
    let middles = middles.sorted_by_key(|middle| (middle.len(), *middle)).join("|");
    format!("{prefix}({middles}){suffix}").replace('.', r"\.")
}

fn issuer(cloud: ProofKind) -> String {
    let aws = "{kind: aws, url: 'https://ID.tokens.sts.global.api.aws'}  # `node-approver agent keys --key aws`";
    let entry = if cloud == ProofKind::Aws { aws } else { &format!("{{kind: {cloud}}}") };
    format!("#   - {entry}\n")
}

fn list(indent: &str, key: &str, items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items.map(|item| format!("'{item}'")));
    match format!("{indent}{key}: [{}]", items.join(", ")) {
        _ if items.is_empty() => String::new(),
        one_line if one_line.len() <= WIDTH => one_line + "\n",
        _ => format!("{indent}{key}:\n{indent}  - {}\n", items.join(&format!("\n{indent}  - "))),
    }
}

fn comment(text: String) -> String {
    let whole_words = Options::new(WIDTH).break_words(false).word_splitter(NoHyphenation);
    textwrap::fill(&escaped(&text), whole_words.initial_indent("# ").subsequent_indent("# ")) + "\n"
}

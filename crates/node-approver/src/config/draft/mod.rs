//! Drafts a configuration under which a cluster's present nodes get their serving certificates.
//!
//! `observed` finds the names that no host vouches for, and `rules` covers exactly these. What nodes
//! chose reaches the file only as parsed names, which hold no quote or line break, or as comments,
//! which are escaped.

mod observed;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ipnet::IpNet;
use node_approver_core::model::HostApi;
use node_approver_proof::ProofKind;
use node_approver_proof::token::Instance;
use node_approver_types::text::{count, escaped};
use textwrap::Options;
use textwrap::WordSplitter::NoHyphenation;

use self::observed::{Inventories, Unvouched};
pub use self::observed::{Observed, ObservedHost};
use self::rules::DraftRule;

const WIDTH: usize = 100;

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
const LEFT_OUT: &str = "\n# Left out. A request with one of these is not approved:\n";
/// It is commented out, since a host of a listed cloud can join only with the agent.
const ISSUERS: &str = "
# Once new machines run the agent, this lets each join only with its own instance's token.
# issuers:
";

/// The text of a commented file. `with_hosts` declares each node that has no host, in place of a
/// rule for it.
pub fn draft(observed: &Observed, with_hosts: bool) -> String {
    let inventories = observed::inventories(observed);
    let (names, left_out) = observed::unvouched(observed, &inventories);
    let (for_hosts, for_rules): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| with_hosts && !name.has_live_host);
    let ids = observed.nodes.iter().filter_map(|node| node.provider_id.as_deref());
    let clouds = BTreeSet::from_iter(ids.filter_map(Instance::key_of).map(|(cloud, _)| cloud));

    let nodes = count(observed.nodes.len(), "node");
    let mut file = format!("# Drafted by `node-approver config init` from a cluster of {nodes}.\n");
    let unread = |what| comment(format!("Not read, so the draft may lack something: {what}"));
    file.extend(observed.unread.iter().map(unread));
    file += "version: 1\n";
    file += if observed.is_managed { MANAGED } else { CLIENT };
    file += if inventories.is_empty() { NO_MACHINES } else { MACHINES };
    file += &machines(&inventories);
    for (heading, entries) in [
        (HOSTS, String::from_iter(for_hosts.chunk_by(|a, b| a.node == b.node).filter_map(host))),
        (RULES, rules::cover(&for_rules).iter().map(rule).collect()),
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
    if own.iter().any(|it| it.risks.api_endpoint) {
        text += "  # It can pose as the API server: keep it only as a control-plane node.\n";
    }
    let others = own.iter().filter(|it| it.name != node.to_name()).map(|it| it.name.to_string());
    Some(format!("{text}  - name: '{node}'\n{}", list("    ", "addresses", others)))
}

fn rule(DraftRule { nodes, shape, ranges }: &DraftRule) -> String {
    let (risks, indent) = (shape.risks, "      ");
    let only_if = |is_wanted, text| if is_wanted { text } else { "" };
    let is_one_address = |range: &IpNet| range.prefix_len() == range.max_prefix_len();
    let range =
        |it: &IpNet| if is_one_address(it) { it.addr().to_string() } else { it.to_string() };
    [
        only_if(
            risks.api_endpoint,
            "    # These are on the API server's own certificate too. Keep this rule only
    # if the node is a control-plane node: it can pose as the API server.\n",
        ),
        only_if(
            risks.unlisted,
            "    # The node asks for these, but does not list them in its Node object.\n",
        ),
        &format!("    - nodes: '{nodes}'\n"),
        &list(indent, "dnsNames", shape.templates.iter().cloned()),
        &list(indent, "ipRanges", ranges.iter().map(range)),
        only_if(!ranges.is_empty() && risks.unlisted, "      ipsFrom: range\n"),
        only_if(!ranges.is_empty() && !risks.unlisted, "      ipsFrom: node\n"),
        only_if(risks.api_endpoint, "      apiEndpoint: true\n"),
        only_if(shape.require_host, "      requireHost: true\n"),
    ]
    .concat()
}

fn issuer(cloud: ProofKind) -> String {
    let aws = "{kind: aws, url: 'https://ID.tokens.sts.global.api.aws'}  # `node-approver agent keys --key aws`";
    if cloud == ProofKind::Aws {
        format!("#   - {aws}\n")
    } else {
        format!("#   - {{kind: {cloud}}}\n")
    }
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

//! Writes the file. What nodes chose reaches it only as parsed names, which hold no quote or
//! line break; every comment is escaped.

use std::fmt::{Display, Write};

use ipnet::IpNet;
use node_approver_core::model::HostApi;
use node_approver_types::text::{count, escaped};
use textwrap::Options;
use textwrap::WordSplitter::NoHyphenation;

use super::inventories::Inventories;
use super::observed::Observed;
use super::rules::DraftRule;
use super::unvouched::{LeftOut, Unvouched};

const WIDTH: usize = 100;

pub(super) fn write(
    observed: &Observed,
    inventories: &Inventories,
    declared: &[Unvouched],
    rules: &[DraftRule],
    left_out: &[LeftOut],
) -> String {
    let mut file = File::default();
    let nodes = count(observed.nodes.len(), "node");
    file.comment(0, format!("Drafted by `node-approver config init` from a cluster of {nodes}."));
    for unread in &observed.unread {
        file.comment(0, format!("Not read, so the draft may lack something: {unread}"));
    }
    file.line(0, "version: 1");
    file.client(observed.is_managed);
    file.machines(inventories);
    if !declared.is_empty() {
        file.hosts(declared);
    }
    if !rules.is_empty() {
        file.rules(rules);
    }
    if !left_out.is_empty() {
        file.section("Left out. A request with one of these is not approved:");
    }
    for LeftOut { node, why } in left_out {
        file.comment(0, format!("- {node}: {why}"));
    }
    file.0
}

#[derive(Default)]
struct File(String);

impl File {
    fn client(&mut self, is_managed: bool) {
        if is_managed {
            return self
                .section("The control plane seems managed, so nothing here asks for the gate.");
        }
        self.section(
            "Under the gate, a new machine with no Machine and no declared host waits until it has \
             one. With `admit`, a bootstrap token joins under any name that nothing else has.",
        );
        self.line(0, "client: {unknownHosts: hold}");
    }

    fn machines(&mut self, inventories: &Inventories) {
        if inventories.is_empty() {
            self.section(
                "No Machine in this cluster stands for one of its nodes. To decide who may join, \
                 list new nodes under `hosts`, or name a management cluster here.",
            );
            return self.line(0, "machines: []");
        }
        self.section("These vouch for their nodes' names and addresses, and for new nodes.");
        self.line(0, "machines:");
        for (inventory, hosts) in inventories {
            let hosts = count(hosts.len(), inventory.api.kind());
            self.line(2, format!("- api: {}  # {hosts}", inventory.api.group()));
            for (key, value) in
                [("namespace", &inventory.namespace), ("cluster", &inventory.cluster)]
            {
                value.iter().for_each(|value| self.line(4, format!("{key}: '{value}'")));
            }
            if inventory.api == HostApi::NodeClaim {
                self.comment(4, "A NodeClaim knows no address: its node needs a rule, or its cloud under `issuers`.");
            }
        }
    }

    /// `unvouched` are in the order of their nodes.
    fn hosts(&mut self, unvouched: &[Unvouched]) {
        self.section(
            "The nodes wrote these names and addresses themselves, and nothing else confirms them. \
             Check that each is right. None has a joinUntil, so none can join again.",
        );
        self.line(0, "hosts:");
        for own in unvouched.chunk_by(|a, b| a.node == b.node) {
            let Some(Unvouched { node, .. }) = own.first() else { continue };
            if own.iter().any(|it| it.risks.api_endpoint) {
                self.comment(
                    2,
                    "It can pose as the API server: keep it only as a control-plane node.",
                );
            }
            self.line(2, format!("- name: '{node}'"));
            let others = own.iter().filter(|it| it.name != node.to_name());
            self.list(4, "addresses", others.map(|it| it.name.to_string()));
        }
    }

    fn rules(&mut self, rules: &[DraftRule]) {
        self.section(
            "Every rule rests on the nodes' own word: they wrote these names and addresses into \
             their Node objects and requests, and nothing else confirms them. Check that each is \
             right. The rules cover today's nodes and addresses only; to cover new ones, widen \
             `nodes` (as in 'worker-\\d+') and `ipRanges` (as in 192.0.2.0/24).",
        );
        self.line(0, "serving:");
        self.line(2, "rules:");
        rules.iter().for_each(|rule| self.rule(rule));
    }

    fn rule(&mut self, rule: &DraftRule) {
        let DraftRule { shape, ranges, .. } = rule;
        if shape.risks.api_endpoint {
            self.comment(
                4,
                "These are on the API server's own certificate too. Keep this rule only",
            );
            self.comment(4, "if the node is a control-plane node: it can pose as the API server.");
        }
        if shape.risks.unlisted {
            self.comment(4, "The node asks for these, but does not list them in its Node object.");
        }
        self.line(4, format!("- nodes: '{}'", rule.pattern()));
        self.list(6, "dnsNames", shape.templates.iter().cloned());
        self.list(6, "ipRanges", ranges.iter().map(range_text));
        if !ranges.is_empty() {
            self.line(6, if shape.risks.unlisted { "ipsFrom: range" } else { "ipsFrom: node" });
        }
        if shape.risks.api_endpoint {
            self.line(6, "apiEndpoint: true");
        }
        if shape.require_host {
            self.line(6, "requireHost: true");
        }
    }

    fn list(&mut self, indent: usize, key: &str, items: impl Iterator<Item = String>) {
        let items: Vec<String> = items.map(|item| format!("'{item}'")).collect();
        let one_line = format!("{key}: [{}]", items.join(", "));
        if one_line.len() + indent > WIDTH {
            self.line(indent, format!("{key}:"));
            items.iter().for_each(|item| self.line(indent + 2, format!("- {item}")));
        } else if !items.is_empty() {
            self.line(indent, one_line);
        }
    }

    fn section(&mut self, comment: &str) {
        self.0.push('\n');
        self.comment(0, comment);
    }

    fn comment(&mut self, indent: usize, text: impl AsRef<str>) {
        let whole_words = Options::new(WIDTH - indent - "# ".len()).break_words(false);
        for line in
            textwrap::wrap(&escaped(text.as_ref()), whole_words.word_splitter(NoHyphenation))
        {
            self.line(indent, format!("# {line}"));
        }
    }

    fn line(&mut self, indent: usize, text: impl Display) {
        let _ = writeln!(self.0, "{:indent$}{text}", "");
    }
}

fn range_text(range: &IpNet) -> String {
    let is_one_address = range.prefix_len() == range.max_prefix_len();
    if is_one_address { range.addr().to_string() } else { range.to_string() }
}

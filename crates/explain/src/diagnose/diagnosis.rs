//! Every node's chain, and what concerns the whole cluster.

use std::collections::BTreeMap;

use node_approver_core::engine::Engine;
use node_approver_core::model::Kind;
use node_approver_types::text::{count, escaped};

use super::chain::NodeView;
use super::requests::{alike, rejected};
use super::{Chain, ClusterView, Finding, Link, State, too_wide, unattended};
use crate::source::source_problem;

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// By their nodes' names.
    pub chains: Vec<Chain>,
    /// Those about the cluster, and then those of each chain.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

/// A check that could not be made, and so says nothing either way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unchecked {
    pub check: String,
    pub cause: String,
}

impl Diagnosis {
    pub(super) fn skip(&mut self, check: &str, cause: &str) {
        self.unchecked.push(Unchecked { check: check.to_owned(), cause: escaped(cause) });
    }

    /// How many kubelets were seen to serve.
    pub fn serving(&self) -> usize {
        self.chains.iter().filter(|it| it.serves() == Some(true)).count()
    }
}

impl ClusterView<'_> {
    pub fn diagnose(&self) -> Diagnosis {
        let &Self { engine, observed, now, .. } = self;
        let mut diagnosis = Diagnosis::default();
        self.check_control_plane(&mut diagnosis);
        let views = self.selected().into_iter().map(|name| NodeView::of(self, name));
        let chains = Vec::from_iter(views.map(|view| view.chain_with_risks()));
        let findings = &mut diagnosis.findings;
        findings.extend(too_wide(engine.config(), self.facts.hosts(), now));
        findings.extend(unattended::findings(engine, now));
        findings.retain(|it| it.node.as_ref().is_none_or(|node| observed.covers(node)));
        findings.extend(chains.iter().flat_map(|it| it.findings.iter().cloned()));
        for kind in Kind::BOTH.into_iter().filter(|_| observed.nodes.is_empty()) {
            let nameless = alike(self.requests.get(&(None, kind)).map_or(&[], Vec::as_slice));
            findings.extend(nameless.iter().filter_map(|it| self.objection(it)));
            findings.extend(self.log.rejections.get(&(None, kind)).map(|it| rejected(it, kind)));
        }

        // A check that was skipped is reported once: on how many nodes, and why on the first.
        let mut skipped = BTreeMap::new();
        for (rank, check, cause) in chains.iter().flat_map(|it| self.unchecked_of(it)) {
            skipped.entry((rank, check)).or_insert((0, cause)).0 += 1;
        }
        for ((_, check), (nodes, cause)) in skipped {
            diagnosis.skip(&format!("{check} on {}", count(nodes, "node")), &cause);
        }
        diagnosis.unchecked.extend(unread_sources(engine));
        Diagnosis { chains, ..diagnosis }
    }

    /// Whether neither we nor the API server could look at its kubelet.
    pub fn is_unprobed(&self, chain: &Chain) -> bool {
        let is_unreachable = matches!(chain.state(Link::Reachable), State::Broken(_));
        chain
            .serves()
            .is_none_or(|it| !it && !is_unreachable && !NodeView::of(self, &chain.node).answers())
    }

    /// Each with its place in the report, and its cause.
    fn unchecked_of(&self, chain: &Chain) -> Vec<(usize, &'static str, String)> {
        let Some(node) = self.facts.node(&chain.node) else { return Vec::new() };
        let unknown = |link| match chain.state(link) {
            State::Unknown(cause) => Some(cause.clone()),
            _ => None,
        };
        let (serves, view) = (chain.serves(), NodeView::of(self, &chain.node));
        let unprobed = match view.unseen() {
            State::Unknown(cause) if self.is_unprobed(chain) => Some(cause),
            _ => None,
        };
        let is_stock = self.is_approver_unused();
        let unrecorded = |is_missing: bool| {
            (is_missing && !is_stock).then(|| "no record or issued request shows it".to_owned())
        };
        let is_unforeseen =
            !chain.has_own_source && chain.forecast.as_ref().is_some_and(|it| it.is_unknown);
        let unforeseen = match is_stock {
            true => "nothing shows that its kubelet asks for serving certificates",
            false => "it depends on something that was not read",
        };
        let not_ready = (!node.ready && chain.works())
            .then(|| view.quotes().join(". "))
            .filter(|it| !it.is_empty());
        let checks = [
            ("the kubelet", unprobed),
            ("the addresses", unknown(Link::Addresses)),
            ("whether metrics-server accepts the certificate", serves.and(unknown(Link::Trusted))),
            ("the API server's way to the kubelet", serves.and(unknown(Link::Reachable))),
            ("the client certificate's expiry", unrecorded(chain.client.is_none())),
            (
                "the serving certificate's expiry",
                unrecorded(
                    chain.serving.is_none() && serves != Some(false) && !chain.has_own_source,
                ),
            ),
            ("the next renewal", is_unforeseen.then(|| unforeseen.to_owned())),
            ("readiness, which fails apart from certificates,", not_ready),
        ];
        (0..).zip(checks).filter_map(|(rank, (check, cause))| Some((rank, check, cause?))).collect()
    }
}

/// The sources that could not be read, those with the same cause together.
pub fn unread_sources(engine: &Engine) -> Vec<Unchecked> {
    let mut unread: Vec<Unchecked> = Vec::new();
    for (source, state) in engine.facts().sources() {
        let Some(cause) = source_problem(state).map(escaped) else { continue };
        match unread.iter_mut().find(|known| known.cause == cause) {
            Some(known) => known.check = format!("{}, {source}", known.check),
            None => unread.push(Unchecked { check: source.to_string(), cause }),
        }
    }
    unread
}

//! Every node's chain, and what concerns the whole cluster.

use super::*;

const UNRECORDED: &str = "no record or issued request shows it";
const UNREAD: &str = "it depends on something that was not read";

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
        // A check that was skipped is reported once: on how many nodes, and why on the first.
        let (mut chains, mut skipped) = (Vec::new(), BTreeMap::new());
        for view in self.selected().into_iter().map(|name| NodeView::of(self, name)) {
            let chain = view.chain_with_risks();
            for (rank, (check, cause)) in view.unchecked(&chain).into_iter().enumerate() {
                let Some(cause) = cause else { continue };
                skipped.entry((rank, check)).or_insert((0, cause)).0 += 1;
            }
            chains.push(chain);
        }
        let findings = &mut diagnosis.findings;
        findings.extend(too_wide(engine.config(), self.facts.hosts(), now));
        findings.extend(self.unattended());
        findings.retain(|it| it.node.as_ref().is_none_or(|node| observed.covers(node)));
        findings.extend(chains.iter().flat_map(|it| it.findings.iter().cloned()));
        for kind in Kind::BOTH.into_iter().filter(|_| observed.nodes.is_empty()) {
            let nameless = self.alike(self.requests.get(&(None, kind)).map_or(&[], Vec::as_slice));
            findings.extend(nameless.iter().filter_map(|it| self.objection(it)));
            findings.extend(self.log.rejections.get(&(None, kind)).map(|it| rejected(it, kind)));
        }
        for ((_, check), (nodes, cause)) in skipped {
            diagnosis.skip(&format!("{check} on {}", count(nodes, "node")), &cause);
        }
        diagnosis.unchecked.extend(unread_sources(engine));
        Diagnosis { chains, ..diagnosis }
    }
}

impl NodeView<'_> {
    /// The checks in the order of the report, each with the reason if it could not be made.
    fn unchecked(&self, chain: &Chain) -> Vec<(&'static str, Option<String>)> {
        let Observations { is_stock, nodes: named, .. } = self.cluster.observed;
        let is_wanted = self.node.is_none_or(|it| !it.ready) || named.contains(self.name);
        let is_unsaid = is_wanted && chain.findings.iter().all(|it| it.quotes.is_empty());
        let said = is_unsaid.then(|| self.quotes().join(". ")).filter(|it| !it.is_empty());
        let (said, serves) = (("the cause of what is reported", said), chain.serves());
        if self.node.is_none() {
            return vec![said];
        }
        let unknown = |link| match chain.state(link) {
            State::Unknown(why) if serves.is_some() || link == Link::Addresses => Some(why.clone()),
            _ => None,
        };
        let unrecorded = |is_known: bool| (!is_known && !is_stock).then(|| UNRECORDED.into());
        let has_serving = chain.serving.is_some() || serves == Some(false) || chain.has_own_source;
        let next = chain.forecast.as_ref().filter(|it| it.is_unknown && !chain.has_own_source);
        let why = if *is_stock { "no approver of ours would decide it" } else { UNREAD };
        vec![
            said,
            ("the kubelet", (serves.is_none() || chain.is_unprobed).then(|| self.unseen())),
            ("the addresses", unknown(Link::Addresses)),
            ("whether metrics-server accepts the certificate", unknown(Link::Trusted)),
            ("the API server's way to the kubelet", unknown(Link::Reachable)),
            ("the client certificate's expiry", unrecorded(chain.client.is_some())),
            ("the serving certificate's expiry", unrecorded(has_serving)),
            ("the next renewal", next.map(|_| why.into())),
        ]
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

//! Every node's chain, and what concerns the whole cluster.

use super::*;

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
            for (rank, check, cause) in view.unchecked(&chain) {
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
            let nameless = alike(self.requests.get(&(None, kind)).map_or(&[], Vec::as_slice));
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
    /// What could not be checked, each after its place in the report, and why.
    fn unchecked(&self, chain: &Chain) -> Vec<(usize, &'static str, String)> {
        let Some(node) = self.node else { return Vec::new() };
        let (serves, is_stock) = (chain.serves(), self.cluster.observed.is_stock);
        let unknown = |link| match chain.state(link) {
            State::Unknown(cause) if serves.is_some() || link == Link::Addresses => Some(&**cause),
            _ => None,
        };
        let unrecorded = Some("no record or issued request shows it").filter(|_| !is_stock);
        let has_serving = chain.serving.is_some() || serves == Some(false) || chain.has_own_source;
        let next = chain.forecast.as_ref().filter(|it| it.is_unknown && !chain.has_own_source);
        let next = next.map(|_| {
            if is_stock {
                "no approver of ours would decide it"
            } else {
                "it depends on something that was not read"
            }
        });
        let is_wanted = !node.ready || self.cluster.observed.nodes.contains(self.name);
        let is_unsaid = is_wanted && chain.findings.iter().all(|it| it.quotes.is_empty());
        let said = if is_unsaid { self.quotes().join(". ") } else { String::new() };
        let unseen = self.unseen();
        let checks = [
            ("the kubelet", Some(&*unseen).filter(|_| serves.is_none() || chain.is_unprobed)),
            ("the addresses", unknown(Link::Addresses)),
            ("whether metrics-server accepts the certificate", unknown(Link::Trusted)),
            ("the API server's way to the kubelet", unknown(Link::Reachable)),
            ("the client certificate's expiry", unrecorded.filter(|_| chain.client.is_none())),
            ("the serving certificate's expiry", unrecorded.filter(|_| !has_serving)),
            ("the next renewal", next),
            ("the cause of what is reported", Some(&*said).filter(|it| !it.is_empty())),
        ];
        (0..)
            .zip(checks)
            .filter_map(|(rank, (check, why))| Some((rank, check, why?.into())))
            .collect()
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

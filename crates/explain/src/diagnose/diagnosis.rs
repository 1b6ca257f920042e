//! The report on a whole cluster: every node's chain, what concerns them all, and what is unchecked.

use node_approver_core::{Config, IpsFrom, Rule, SourceState, SourceStatus};

use super::observations::ApproverState::{Absent, Leading, NotRunning, Unknown};
use super::*;

/// A working approver has written an approval within this time.
pub(super) const APPROVER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// The warning comes with a fifth of the CA's life left, within these bounds. OpenShift replaces
/// its 30-day signer after 15 days, and so gets no warning as long as that works.
pub(super) const SHORTEST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(90 * 24);
const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);
/// The prefix length of 10.0.0.0/8 and fd00::/8. No private network is wider.
const SHORTEST_PREFIX: u8 = 8;
/// A rule that allows one of these allows names in other people's domains.
const FOREIGN_NAMES: [&str; 3] = ["foreign.com", "www.foreign.com", "www.foreign.invalid"];
/// Why a command goes without an inventory that the approver reads.
pub const IN_ANOTHER_CLUSTER: &str =
    "it is in another cluster; pass --config with a kubeconfig for that";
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
    fn skip(&mut self, check: &str, cause: &str) {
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
        findings.extend(too_wide(engine.config(), &self.facts.hosts().cloned().collect_vec(), now));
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

    /// Whether there is anything that the cluster's own words could explain.
    pub fn is_amiss(&self) -> bool {
        let mut chains = self.selected().into_iter().map(|name| self.chain(name));
        self.facts.nodes().any(|it| !it.ready)
            || chains.any(|it| it.obstacle.is_some() || !it.findings.is_empty())
    }

    /// Only whether the node works now. [`Self::diagnose`] adds what lies ahead.
    pub fn chain(&self, name: &NodeName) -> Chain {
        NodeView::of(self, name).chain()
    }

    /// The links that all nodes share.
    fn check_control_plane(&self, diagnosis: &mut Diagnosis) {
        let Observations { config_error, auto_approve_bindings, is_stock, .. } = self.observed;
        let signer = self.survey.signer.and_then(|it| signer_expiry(it, self.now));
        let config = config_error.as_deref().map(invalid_config);
        let findings = [config, self.control_plane_expiring(), signer, self.signer_stalled()];
        diagnosis.findings.extend(findings.into_iter().flatten());
        if self.survey.signer.is_none() {
            diagnosis.skip("the signer's CA", "no kubelet CA was found");
        }
        self.check_approver(diagnosis);
        match auto_approve_bindings {
            _ if *is_stock || !self.engine.config().client.enabled || self.facts.has_gate() => {}
            Some(Ok(bindings)) => diagnosis.findings.extend(bypass(bindings)),
            Some(Err(cause)) => diagnosis.skip("auto-approve bindings", cause),
            None => {}
        }
    }

    pub(super) fn approver_leads(&self) -> bool {
        matches!(self.observed.approver, Leading(_))
    }

    fn signer_stalled(&self) -> Option<Finding> {
        let backlog = Some(&self.facts.backlog).filter(|it| it.is_stalled(self.now))?;
        let (what, age) = (count(backlog.count(), "approved request"), self.ago(backlog.oldest()?));
        let blame = "the signer is at fault, not the approver";
        let message = format!("{what} without a certificate, for up to {age}: {blame}");
        Some(Finding::new(ApprovedNotIssued, message, self.signer_remedy()))
    }

    pub(super) fn signer_remedy(&self) -> Remedy {
        let renew =
            "The signer is at fault: renew its expired CA, and restart kube-controller-manager.";
        let check = "Check that kube-controller-manager runs with its csrsigning controller and a valid CA \
            and key for both kubelet signers (--cluster-signing-cert-file); its log has the error. \
            Some managed control planes sign only what they have approved themselves.";
        let has_ca = self.survey.signer.is_none_or(|it| self.now <= it.authority.not_after);
        Remedy::of(self.controller_manager_hint()).and([if has_ca { check } else { renew }])
    }

    pub(super) fn controller_manager_hint(&self) -> Option<String> {
        let NotRunning(sign) = &self.observed.controller_manager else { return None };
        Some(format!("kube-controller-manager may be down, or its certificate expired: {sign}."))
    }

    fn check_approver(&self, diagnosis: &mut Diagnosis) {
        let Observations { approver, is_stock, .. } = self.observed;
        // Where ours is not installed, an issued request or a Lease shows that somebody else approves.
        let has_other =
            self.approver_leads() || self.log.issuances.keys().any(|it| it.1 == Serving);
        let is_due = |pending @ (request, verdict): RequestVerdict| match is_stock {
            true if has_other || request.kind == Client || self.instead(pending).is_some() => false,
            true => !verdict.reasons.iter().any(|it| self.is_telling(it)),
            false => verdict.outcome == Outcome::Approve,
        };
        let pending = self.requests.values().flatten().filter(|it| is_due(**it));
        let overdue = pending.filter(|it| self.age(it.0.created) > APPROVER_TIMEOUT).count();
        let start = "Start node-approver, or pass --namespace if it runs elsewhere. If its pod cannot \
                     start, `node-approver recover` and `node-approver wait --all --approve` work without it.";
        let check = "Check its right to approve, and that it has the configuration used here. Its metrics \
                     node_approver_write_errors_total and node_approver_source_healthy tell which.";
        let (code, mut message, remedy) = match (approver, overdue) {
            (Leading(_), 0) => return,
            (Unknown(_) | Absent(_), 0) if *is_stock && !self.names().is_empty() => return,
            (Unknown(cause), 0) => return diagnosis.skip("whether the approver runs", cause),
            (Leading(holder), _) => (ApproverStalled, format!("{} leads", escaped(holder)), check),
            (Unknown(_), _) => (ApproverNotRunning, "no approver was found".into(), start),
            (NotRunning(sign) | Absent(sign), _) => (ApproverNotRunning, sign.clone(), start),
        };
        let (fate, remedy) = match is_stock {
            true => ("must wait for one", "Start the cluster's approver, or install one."),
            false => ("could have been approved by now", remedy),
        };
        message.extend((overdue > 0).then(|| format!("; {} {fate}", count(overdue, "request"))));
        diagnosis.findings.push(Finding::new(code, message, remedy));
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
    let all = engine.facts().sources.iter();
    let unread = all.filter_map(|(source, state)| Some((escaped(source_problem(state)?), source)));
    let groups = unread.into_group_map().into_iter().sorted_by_key(|(_, sources)| sources.clone());
    groups.map(|(cause, sources)| Unchecked { check: sources.iter().join(", "), cause }).collect()
}

/// Why the source is not current, if it is not.
pub fn source_problem(state: &SourceState) -> Option<&str> {
    match &state.status {
        SourceStatus::Starting => Some("its first list has not finished"),
        SourceStatus::Skipped(cause) | SourceStatus::Failing(cause) => Some(cause),
        SourceStatus::Unreachable => Some(IN_ANOTHER_CLUSTER),
        SourceStatus::Current | SourceStatus::Absent => None,
    }
}

pub(super) fn has_unread(engine: &Engine, kind: Provides) -> bool {
    engine.facts().sources.iter().any(|(it, state)| it.provides() == kind && !state.listed)
}

fn signer_expiry(signer: SignerState, now: Timestamp) -> Option<Finding> {
    let Lifetime { not_before: start, not_after: end } = signer.authority;
    let warning = (end.duration_since(start) / 5).clamp(SHORTEST_WARNING, LONGEST_WARNING);
    let (left, at) = (end.duration_since(now), time(end));
    let renew = "Renew the CA that kube-controller-manager signs with, and restart it.";
    let pick_up = "The bundle has a newer CA that the signer has not picked up: restart \
                   kube-controller-manager, and check its --cluster-signing-cert-file.";
    let remedy = if signer.has_successor { pick_up } else { renew };
    if left.is_negative() {
        let message = format!("the signer's CA expired at {at}, so it issues nothing");
        return Some(Finding::new(SignerExpired, message, remedy));
    }
    let also = signer.cuts_certificates_short.then_some(", and new certificates expire with it");
    let message = format!("the signer's CA expires in {}, at {at}", duration(left));
    (left < warning).then(|| Finding::new(SignerExpiring, message + also.unwrap_or(""), remedy))
}

/// For a cluster without a gate.
pub fn bypass(bindings: &[String]) -> Option<Finding> {
    let names = list(bindings.iter().map(|name| escaped(name)), 3);
    let effect = "lets kube-controller-manager approve a bootstrapper under any node name";
    let message = format!("the client checks are bypassed: there is no gate, and {names} {effect}");
    let remedy = "Install the gate, on Kubernetes 1.30 or later: set `client.unknownHosts` to hold \
                  or admit, then upgrade the chart or run `kubectl apply -f deploy/manifests/gate.yaml`. \
                  To leave joining to Kubernetes, as on a managed cluster, set `client: {enabled: false}`.";
    (!bindings.is_empty()).then(|| Finding::new(ApproverBypassed, message, remedy))
}

fn invalid_config(error: &str) -> Finding {
    let message = format!("the approver has rejected its configuration: {}", escaped(error));
    let remedy = "Mend the file; `node-approver config check FILE` tries it. Until then the last good one is \
                  in force, here too, and a replica that restarts exits.";
    Finding::new(ConfigInvalid, message, remedy)
}

/// The rules and join windows that are so wide that they protect nothing.
pub fn too_wide(config: &Config, hosts: &[Arc<Host>], now: Timestamp) -> Vec<Finding> {
    let rules = config.serving.rules.iter().zip(1..);
    let mut findings = rules.filter_map(|(it, number)| wide_rule(it, number, config)).collect_vec();
    let (window, longest) = (config.client.join_window, duration(LONGEST_WINDOW));
    if config.client.enabled && window > LONGEST_WINDOW {
        let risk = "for that long, a Machine that has no Node can be impersonated";
        let message = format!("client.joinWindow is {}: {risk}", duration(window));
        let remedy = "Set it to little more than a machine takes to boot. The default is 2h.";
        findings.push(Finding::new(JoinWindowTooWide, message, remedy));
    }
    let is_far = |end: Timestamp| end.duration_since(now) > LONGEST_WINDOW;
    let open = hosts.iter().filter(|it| it.join_until.end().is_some_and(is_far));
    let open = list(open.map(ToString::to_string).sorted(), 3);
    if config.client.enabled && !open.is_empty() {
        let risk = "whenever such a host has no Node, it can be impersonated";
        let what = format!("the join window of {open} stays open for more than {longest}: {risk}");
        let remedy = "End it when the machine should have joined. Renewals need no window.";
        findings.push(Finding::new(JoinWindowTooWide, what, remedy));
    }
    findings
}

fn wide_rule(rule: &Rule, number: usize, config: &Config) -> Option<Finding> {
    let range = rule.ip_ranges.iter().find(|range| range.prefix_len() < SHORTEST_PREFIX);
    let node = "node".parse().ok()?;
    let mut foreign = FOREIGN_NAMES.iter().filter_map(|name| name.parse().ok());
    let has_any_name = foreign.any(|name| rule.allows_dns_name(&node, &name))
        && (!rule.must_resolve || range.is_some());
    // With `ipsFrom: dns`, a wide range is harmless unless the node may also choose any name.
    let range = range.filter(|_| rule.ips_from != IpsFrom::Dns || has_any_name);
    let mut what = Vec::from_iter(has_any_name.then(|| "DNS names in any domain".to_owned()));
    what.extend(range.map(|it| format!("any address in {it}")));
    let message = format!("rule {number} gives a node {} on its own word", what.join(" and "));
    let keys = "Tie the names to the node, as in `dnsNames: ['{node}']`, and narrow ipRanges to the \
                nodes' networks.";
    let flags = "Narrow --provider-regex to the nodes' names, and --provider-ip-prefixes to their networks.";
    let remedy = if config.remedies == Remedies::KubeletCsrApprover { flags } else { keys };
    (!what.is_empty()).then(|| Finding::new(RuleTooWide, message, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_wide_if_it_reaches_beyond_the_operators_own_names_and_networks() {
        use IpsFrom::{Dns, Node};
        for (name, must_resolve, range, ips_from, expected) in [
            ("{node}", false, "10.0.0.0/8", Node, ""),
            ("{node}.**", false, "fd00::/8", Node, ""),
            ("*.corp.example", false, "10.0.0.0/8", Node, ""),
            ("{node}", false, "0.0.0.0/0", Node, "a node any address in 0.0.0.0/0 on"),
            ("{node}", false, "128.0.0.0/1", Node, "a node any address in 128.0.0.0/1 on"),
            ("{node}", true, "::/0", Dns, ""),
            ("*.**", false, "10.0.0.0/8", Node, "a node DNS names in any domain on"),
            ("*.*", false, "10.0.0.0/8", Node, "a node DNS names in any domain on"),
            ("*.**", true, "10.0.0.0/8", Dns, ""),
            ("*.**", true, "::/0", Dns, "any domain and any address in ::/0"),
        ] {
            let rule = Rule {
                dns_names: vec![name.parse().unwrap()],
                ip_ranges: vec![range.parse().unwrap()],
                must_resolve,
                ips_from,
                nodes: ".*".parse().unwrap(),
                ..Rule::default()
            };
            let finding = wide_rule(&rule, 1, &Config::default());
            let said = finding.map(|finding| finding.message).unwrap_or_default();
            assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{rule:?}");
        }
    }

    #[test]
    fn a_window_is_wide_past_a_week_and_only_where_we_decide_joins() {
        let now = Timestamp::UNIX_EPOCH;
        for (seconds_over, enabled, expected) in [(0, true, 0), (1, true, 2), (1, false, 0)] {
            let length = LONGEST_WINDOW + SignedDuration::from_secs(seconds_over);
            let mut config = Config::default();
            (config.client.join_window, config.client.enabled) = (length, enabled);
            let host = Host::declared(&"a".parse().unwrap(), &[], Some(now + length));
            assert_eq!(too_wide(&config, &[Arc::new(host)], now).len(), expected);
        }
    }
}

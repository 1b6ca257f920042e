//! What is known of a dump besides the engine's facts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use jiff::Timestamp;
use node_approver_core::{Answer, Csr, Facts, Source};
use node_approver_explain::diagnose::{Messages, STATUS_INTERVAL};
use node_approver_types::escaped;
use serde_json::Value;

use super::kinds::GroupKind;

const MAX_PROBLEMS: usize = 1000;
const OWN_NAMESPACES: [&str; 3] = ["kube-", "openshift-", "node-approver"];

#[derive(Debug, Default)]
pub struct Dump {
    /// What is damaged, redacted or past a limit, each after its file and line. Safe to print.
    pub problems: Vec<String>,
    /// The latest thing that the dump shows to have happened. Never a deadline or an expiry.
    pub newest: Option<Timestamp>,
    /// When the newest request was created, by the API server's clock.
    pub last_request: Option<Timestamp>,
    /// The kinds that it has an object or a typed list of.
    pub kinds: BTreeSet<GroupKind>,
    /// The sources that it shows. It says nothing of the others.
    pub listed: BTreeSet<Source>,
    /// From the nodes' Leases.
    pub heartbeats: Vec<Answer>,
    /// All other Leases, by namespace and name.
    pub leases: BTreeMap<(String, String), Value>,
    /// By name, with the name to show for those that let Kubernetes approve joins.
    pub cluster_role_bindings: BTreeMap<String, Option<String>>,
    /// The JSON of the ConfigMap in which the leader publishes its configuration, or nothing.
    pub status: Vec<u8>,
    /// The pending requests whose content was removed from the dump.
    pub redacted: Vec<Csr>,
    pub messages: Messages,
}

impl Dump {
    pub(super) fn report(&mut self, origin: &str, line: Option<usize>, message: impl ToString) {
        let message = match self.problems.len() {
            ..MAX_PROBLEMS => message.to_string(),
            MAX_PROBLEMS => "from here on, problems are not listed".to_owned(),
            _ => return,
        };
        let line = line.map(|it| format!(":{it}")).unwrap_or_default();
        self.problems.push(format!("{}{line}: {}", escaped(origin), escaped(&message)));
    }

    /// When it was taken: the time of its newest event. But Nodes date their own heartbeats, so those
    /// whose clocks are ahead of both the median Node's and the control plane's are not believed.
    pub fn time(&self, facts: &Facts) -> Option<Timestamp> {
        let beats = facts.nodes().map(|it| (&it.name, (it.last_heartbeat, it.ready)));
        let mut beats: HashMap<_, _> = beats.collect();
        for answer in &self.heartbeats {
            if let Answer::Heartbeat { node, lease: Ok(Some(lease)) } = answer {
                beats.entry(node).and_modify(|(beat, _)| *beat = Some(lease.renewed).max(*beat));
            }
        }
        let ready = beats.values().filter(|it| it.1).filter_map(|it| it.0).sorted().collect_vec();
        let middle = ready.len().saturating_sub(1) / 2;
        let Some(&median) = ready.get(middle) else { return self.newest };
        let renewed = |lease: &Value| lease.pointer("/spec/renewTime")?.as_str()?.parse().ok();
        let is_own = |namespace: &str| OWN_NAMESPACES.iter().any(|it| namespace.starts_with(it));
        let leases = self.leases.iter().filter(|((namespace, _), _)| is_own(namespace));
        let renewals = leases.filter_map(|(_, lease)| renewed(lease));
        let agreed = renewals.chain(self.last_request).fold(median, Ord::max);
        let is_ahead = |time: Timestamp, of| time.duration_since(of) > STATUS_INTERVAL;
        let mut times = beats.values().filter_map(|it| it.0);
        let last = times.clone().filter(|it| !is_ahead(*it, agreed)).fold(agreed, Ord::max);
        let are_all_right = !times.any(|it| is_ahead(it, agreed));
        // While Nodes are Ready, nothing can have happened long after their last heartbeats.
        self.newest.filter(|it| are_all_right && !is_ahead(*it, last)).or(Some(last))
    }
}

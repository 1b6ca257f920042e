//! When a dump was taken. Nodes date their own heartbeats, and one of their clocks may be wrong.

use std::collections::HashMap;

use jiff::Timestamp;
use node_approver_core::facts::Facts;
use node_approver_core::model::Answer;
use node_approver_explain::diagnose::STATUS_INTERVAL;
use serde_json::Value;

use super::contents::Dump;

impl Dump {
    /// The time of its newest event. But Nodes whose clocks are ahead of both the median Node's and
    /// the control plane's are not believed.
    pub fn time(&self, facts: &Facts) -> Option<Timestamp> {
        let mut beats: HashMap<_, _> =
            facts.nodes().map(|it| (&it.name, (it.last_heartbeat, it.ready))).collect();
        for answer in &self.heartbeats {
            if let Answer::Heartbeat { node, lease: Ok(Some(lease)) } = answer {
                beats.entry(node).and_modify(|(beat, _)| *beat = Some(lease.renewed).max(*beat));
            }
        }
        let mut ready = Vec::from_iter(beats.values().filter(|it| it.1).filter_map(|it| it.0));
        ready.sort_unstable();
        let Some(&median) = ready.get(ready.len().saturating_sub(1) / 2) else {
            return self.newest;
        };
        let renewed = |lease: &Value| lease.pointer("/spec/renewTime")?.as_str()?.parse().ok();
        let is_own = |namespace: &str| {
            ["kube-", "openshift-", "node-approver"].iter().any(|it| namespace.starts_with(it))
        };
        let leases = self.leases.iter().filter(|((namespace, _), _)| is_own(namespace));
        let agreed = leases
            .map(|(_, lease)| lease)
            .filter_map(renewed)
            .chain(self.last_request)
            .fold(median, Ord::max);
        let (ahead, right): (Vec<_>, Vec<_>) = (beats.values().filter_map(|it| it.0))
            .partition(|beat| beat.duration_since(agreed) > STATUS_INTERVAL);
        let last = right.into_iter().fold(agreed, Ord::max);
        // While Nodes are Ready, nothing can have happened long after their last heartbeats.
        let is_credible =
            |it: &Timestamp| ahead.is_empty() && it.duration_since(last) <= STATUS_INTERVAL;
        self.newest.filter(is_credible).or(Some(last))
    }
}

//! The finding about a node that is in quarantine and still part of the cluster.

use super::{Finding, FindingCode};
use crate::facts::Facts;
use crate::quarantine::Quarantine;
use crate::reason::Barred;

pub(super) fn findings(facts: &Facts) -> impl Iterator<Item = Finding> {
    let present =
        facts.quarantines().filter(|it| it.lifted.is_none() && facts.node(&it.node).is_some());
    present.map(|Quarantine { node, .. }| {
        let reason = Barred::Stands.reason(node);
        let message = format!("{reason}, and still has its Node");
        let remedy =
            format!("Switch it off, and run `kubectl delete node {node}`. {}", reason.remedy());
        Finding::new(FindingCode::NodeQuarantined, message, remedy).about(node)
    })
}

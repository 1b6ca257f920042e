//! The finding about a node that is in quarantine and still part of the cluster.

use node_approver_core::facts::Facts;
use node_approver_core::quarantine::Quarantine;
use node_approver_core::reason::{Barred, Reason};

use super::{Finding, FindingCode};
use crate::wording::Explain;

pub(super) fn findings(facts: &Facts) -> impl Iterator<Item = Finding> {
    let present =
        facts.quarantines().filter(|it| it.lifted.is_none() && facts.node(&it.node).is_some());
    present.map(|Quarantine { node, .. }| {
        let reason = Reason::Quarantined(node.clone(), Barred::Stands);
        let message = format!("{}, and still has its Node", reason.message());
        let remedy =
            format!("Switch it off, and run `kubectl delete node {node}`. {}", reason.remedy());
        Finding::new(FindingCode::NodeQuarantined, message, remedy).about(node)
    })
}

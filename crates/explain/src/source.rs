//! Sources that could not be read.

use node_approver_core::engine::Engine;
use node_approver_core::facts::{SourceState, SourceStatus};
use node_approver_core::model::Provides;

/// Why a command goes without an inventory that the approver reads.
pub const IN_ANOTHER_CLUSTER: &str =
    "it is in another cluster; pass --config with a kubeconfig for that";

/// Why the source is not current, if it is not.
pub fn source_problem(state: &SourceState) -> Option<&str> {
    match &state.status {
        SourceStatus::Starting => Some("its first list has not finished"),
        SourceStatus::Skipped(cause) | SourceStatus::Failing(cause) => Some(cause),
        SourceStatus::Unreachable => Some(IN_ANOTHER_CLUSTER),
        SourceStatus::Current | SourceStatus::Absent => None,
    }
}

pub(crate) fn has_unread(engine: &Engine, kind: Provides) -> bool {
    engine.facts().sources().iter().any(|(it, state)| it.provides() == kind && !state.listed)
}

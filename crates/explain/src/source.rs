use node_approver_core::facts::{Condition, SourceState};

/// Why a command goes without an inventory that the approver reads.
pub const IN_ANOTHER_CLUSTER: &str =
    "it is in another cluster; pass --config with a kubeconfig for that";

/// Why the source is not current, if it is not.
pub fn source_problem(state: &SourceState) -> Option<&str> {
    match &state.condition {
        Condition::Starting => Some("its first list has not finished"),
        Condition::Skipped(cause) | Condition::Failing(cause) => Some(cause),
        Condition::Unreachable => Some(IN_ANOTHER_CLUSTER),
        Condition::Current | Condition::Absent => None,
    }
}

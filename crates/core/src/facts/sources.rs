use std::collections::BTreeMap;

use crate::model::Source;

/// How far a source can be relied on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceState {
    /// It has had a full list, which stands until the next.
    pub listed: bool,
    pub status: SourceStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum SourceStatus {
    #[default]
    Starting,
    Current,
    /// The API is not installed.
    Absent,
    Skipped(String),
    Failing(String),
    /// It is in another cluster, for which a command has no kubeconfig.
    Unreachable,
}

impl SourceState {
    /// Whether what it holds is yet to be learned, and worth waiting for.
    pub fn is_unknown(&self) -> bool {
        !self.listed && !self.is_skipped()
    }

    pub fn is_skipped(&self) -> bool {
        matches!(self.status, SourceStatus::Skipped(_))
    }
}

pub type Sources = BTreeMap<Source, SourceState>;

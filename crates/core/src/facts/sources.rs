//! How far each source can be relied on.

use crate::model::{Provides, Source};

/// Which sources are done without when they may not be read. For any other, requests wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Skippable {
    /// Those that can only help a request.
    #[default]
    Grants,
    /// Also those that the roles of the programs we replace do not cover. No quarantine can exist there.
    UnderDropIn,
    /// For a command that approves nothing, and shows what it can.
    All,
}

impl Skippable {
    pub fn covers(self, source: &Source) -> bool {
        use Provides::{Hosts, Quarantines, Records, ServiceRanges, Tokens};
        match (self, source.provides()) {
            (Self::UnderDropIn, Hosts | Tokens) => *source == Source::DeclaredHosts,
            (Self::Grants, Hosts | Tokens | Quarantines | Records | ServiceRanges) => false,
            _ => true,
        }
    }
}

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

//! What is known of a dump besides the engine's facts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use node_approver_core::model::{Answer, Csr, Source};
use node_approver_explain::diagnose::Messages;
use node_approver_types::text::escaped;
use serde_json::Value;

use super::kinds::GroupKind;

const MAX_PROBLEMS: usize = 1000;

#[derive(Debug, Default)]
pub struct Dump {
    pub problems: Vec<Problem>,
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
    pub cluster_role_bindings: BTreeMap<String, Value>,
    /// The JSON of the ConfigMap in which the leader publishes its configuration, or nothing.
    pub status: Vec<u8>,
    /// The pending requests whose content was removed from the dump.
    pub redacted: Vec<Csr>,
    pub messages: Messages,
}

/// A file or an object that is damaged, redacted or past a limit. It prints safely, as one line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The file, or `archive/member`.
    pub origin: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Dump {
    pub(super) fn report(&mut self, origin: &str, line: Option<usize>, message: impl ToString) {
        let message = match self.problems.len() {
            ..MAX_PROBLEMS => message.to_string(),
            MAX_PROBLEMS => "from here on, problems are not listed".to_owned(),
            _ => return,
        };
        self.problems.push(Problem { origin: origin.to_owned(), line, message });
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escaped(&self.origin))?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        write!(f, ": {}", escaped(&self.message))
    }
}

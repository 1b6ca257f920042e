//! Checks the whole chain, from a machine to a kubelet that serves.
//!
//! A command builds a [`ClusterView`], and gets from it the [`Chain`] of each node: one function for
//! each link says whether it holds. A [`Diagnosis`] is all chains and what concerns the whole
//! cluster, and a [`RecoveryPlan`] adds the evidence that a person weighs.

mod breadth;
mod chain;
mod cluster;
mod control_plane;
mod diagnosis;
mod finding;
mod kubelet;
mod machine;
mod observations;
mod reasons;
mod recovery;
mod remedies;
mod request_log;
mod requests;
mod risks;
mod silence;
mod survey;
#[cfg(test)]
mod tests;
mod trust;
mod unattended;

pub use breadth::too_wide;
pub use chain::{Chain, State};
pub use cluster::{ClusterView, RequestVerdict, STATUS_INTERVAL};
pub use control_plane::bypass;
pub use diagnosis::{Diagnosis, Unchecked, unread_sources};
pub use finding::{Finding, FindingCode, Link, Remedy, Severity};
pub use observations::*;
pub use reasons::{Explained, confirmable, explained};
pub use recovery::{CandidateState, RecoveryCandidate, RecoveryPlan};
pub use request_log::{RequestLog, describe_condition};

// The links are all methods of the same two views, and so share their vocabulary.
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::config::Remedies;
use node_approver_core::engine::Engine;
use node_approver_core::facts::{Facts, SIGNER_TIMEOUT, SignerState};
use node_approver_core::model::Kind::{self, Client, Serving};
use node_approver_core::model::{Host, HostApi, HostState, Node, Provides};
use node_approver_core::reason::{
    Code, MissingProof, Objection, QuarantineHold, Reason, RecoveryObstacle,
};
use node_approver_core::request::Request;
use node_approver_core::trust::Liveness;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_types::certificate::{Certificate, Lifetime, NODE_USER_PREFIX};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{count, duration, escaped, list, quoted, shell_word, time};

use self::FindingCode::*;
use self::chain::{NodeView, broken};
use self::cluster::{LONG_SILENCE, MOST_COMPARED, REGISTRATION_TIMEOUT, dialled, is_lockout};
use self::control_plane::APPROVER_TIMEOUT;
use self::kubelet::UNINITIALIZED;
use self::reasons::is_a_fault_anywhere;
use self::remedies::{restore_hostname, wrong_hostname};
use self::request_log::{REPEATS, Rejection};
use self::requests::rejected;
use self::survey::{Survey, lacks_link};
use crate::reason::{self, *};
use crate::source::{has_unread, source_problem};
use crate::{Forecast, lineage};

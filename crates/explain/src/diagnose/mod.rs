//! Checks the whole chain, from a machine to a kubelet that serves.
//!
//! A command builds a [`ClusterView`], and gets from it the [`Chain`] of each node: one function for
//! each link says whether it holds. A [`Diagnosis`] is all chains and what concerns the whole
//! cluster, and a [`RecoveryPlan`] adds the evidence that a person weighs.

mod chain;
mod cluster;
mod diagnosis;
mod finding;
mod kubelet;
mod machine;
mod observations;
mod reasons;
mod recovery;
mod requests;
mod risks;
mod silence;
#[cfg(test)]
mod tests;
mod trust;
mod unattended;

pub use chain::{Chain, State};
pub use cluster::{ClusterView, STATUS_INTERVAL};
pub use diagnosis::{Diagnosis, Unchecked, bypass, too_wide};
pub use diagnosis::{IN_ANOTHER_CLUSTER, source_problem, unread_sources};
pub use finding::{Finding, FindingCode, Link, Remedy, Severity};
pub use observations::*;
pub use reasons::confirmable;
pub use recovery::{CandidateState, RecoveryCandidate, RecoveryPlan};
pub use risks::Forecast;

// The links are all methods of the same two views, and so share their vocabulary.
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::Kind::{self, Client, Serving};
use node_approver_core::{
    Code, Engine, Facts, Host, HostApi, HostState, Liveness, MissingProof, Node, Objection,
    Outcome, Provides, Reason, RecoveryObstacle, Remedies, Request, SIGNER_TIMEOUT, SignerState,
    Verdict,
};
use node_approver_types::{
    Certificate, Lifetime, NODE_USER_PREFIX, Name, NodeName, count, duration, escaped, list,
    quoted, shell_word, time,
};

use self::FindingCode::*;
use self::chain::{NodeView, broken};
use self::cluster::{LONG_SILENCE, MOST_COMPARED, REGISTRATION_TIMEOUT, Survey};
use self::cluster::{dialled, is_lockout, lacks_link};
use self::diagnosis::{APPROVER_TIMEOUT, has_unread};
use self::kubelet::UNINITIALIZED;
use self::reasons::{restore_hostname, wrong_hostname};
use self::requests::rejected;
use crate::lineage::{origin, short};
use crate::reason::*;

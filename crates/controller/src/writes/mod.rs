//! The writes that the scheduler asks for, and how each can end.

pub mod render;
mod sender;

use std::sync::Arc;
use std::time::Duration;

use node_approver_api::ApiError;
use node_approver_core::engine::CsrId;
use node_approver_core::facts::UnsavedRecord;
use node_approver_core::model::{Csr, Declaration};
use node_approver_types::name::NodeName;

pub use self::sender::Sender;
use crate::report::{DecisionEvent, Operation};
use crate::sources::ReadError;

/// Which writes a controller makes while it leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    All,
    /// For a command that approves beside the controller: no reasons, no records and no sweep.
    ApprovalsOnly,
    /// None. It logs what it would approve.
    DryRun,
}

pub enum Write {
    Request { job: Job, body: String },
    Event(String),
    HostStatus(Declaration),
    Record(UnsavedRecord),
}

/// What a write on a request is meant to do.
pub struct Job {
    pub id: CsrId,
    pub operation: Operation,
    pub decision: Arc<DecisionEvent>,
    pub deadline: Duration,
    /// The DeclaredHosts whose join windows an approval uses up. Their statuses are written first.
    pub used_windows: Vec<Declaration>,
    /// Its key in the scheduler's queue: the node or the requester.
    pub flow: Box<str>,
    /// The resource version that was judged. The write is conditional on it.
    pub version: Box<str>,
}

/// How a [`Write`] of the same name has ended.
pub enum WriteResult {
    Request { job: Job, reply: Reply },
    Event(Result<(), ApiError>),
    HostStatus(Result<(), ApiError>),
    Record { node: NodeName, result: Result<(), ApiError> },
}

pub enum Reply {
    /// With the request as it is now.
    Written(Box<Csr>),
    /// The request had changed or was gone. This is what is there now.
    Conflict(Option<Box<Csr>>),
    /// It was not sent, because a live read disagreed with our facts or we have stopped leading.
    Withheld(&'static str),
    Failed(ReadError),
}

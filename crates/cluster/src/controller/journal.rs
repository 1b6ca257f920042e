//! Tells the log and the caller what the controller does, without letting a flood drown either.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use node_approver_core::model::Kind;
use node_approver_core::name::NodeName;
use node_approver_core::reason::Code;
use node_approver_core::request::Request;
use node_approver_core::text::clipped;
use node_approver_core::verdict::{Outcome, Verdict};

use super::Operation;
use super::pace::Pace;
use crate::api::Failure;
use crate::sources::ReadError;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// Something the controller did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happening {
    /// A request was held or refused, or is so for another reason than before.
    Objected {
        kind: Kind,
        outcome: Outcome,
        code: Code,
    },
    /// An approval was written, or would have been in a dry run.
    Approved {
        kind: Kind,
        node: Option<NodeName>,
        grounds: String,
        took: SignedDuration,
    },
    WriteFailed {
        operation: Operation,
        cause: String,
        is_forbidden: bool,
    },
}

pub(super) struct Journal {
    pub happenings: Vec<Happening>,
    objections: Pace,
    unlogged: usize,
    complaints: HashMap<Operation, Instant>,
}

impl Journal {
    pub fn new() -> Self {
        let (happenings, complaints) = Default::default();
        Self { happenings, objections: Pace::new(20, 500), unlogged: 0, complaints }
    }

    pub fn objected(&mut self, request: &Request, verdict: &Verdict) {
        let Some(reason) = verdict.reasons.first() else { return };
        let (kind, outcome, code) = (request.kind, verdict.outcome, reason.code());
        self.happenings.push(Happening::Objected { kind, outcome, code });
        // Every start holds what is pending until the first lists are in. The sources tell of
        // their own trouble.
        if code == Code::SourceUnknown {
            return;
        }
        if !self.objections.take(Instant::now()) {
            self.unlogged += 1;
            return;
        }
        tracing::warn!(
            csr = %clipped(&request.name),
            node = request.node.as_ref().map(NodeName::as_str),
            %kind,
            verdict = %outcome,
            %code,
            remedy = reason.remedy(),
            "{}: {reason}",
            if outcome == Outcome::Refuse { "refused" } else { "held" },
        );
    }

    /// Approvals are the audit trail, so none goes unlogged.
    pub fn approved(&mut self, request: &Request, grounds: String, is_dry_run: bool) {
        tracing::info!(
            csr = %clipped(&request.name),
            node = request.node.as_ref().map(NodeName::as_str),
            kind = %request.kind,
            verdict = %Outcome::Approve,
            "{}: {grounds}",
            if is_dry_run { "would approve" } else { "approved" },
        );
        // Creation times are cut to the second, so our own sighting is the better one if close.
        let was_seen_late = request.received.duration_since(request.created).as_secs() >= 2;
        let took = Timestamp::now().duration_since(if was_seen_late {
            request.created
        } else {
            request.received
        });
        self.happenings.push(Happening::Approved {
            kind: request.kind,
            node: request.node.clone(),
            grounds,
            took,
        });
    }

    pub fn failed(&mut self, operation: Operation, cause: &ReadError) {
        let is_forbidden =
            matches!(cause, ReadError::Api(error) if error.kind == Failure::Forbidden);
        self.happenings.push(Happening::WriteFailed {
            operation,
            cause: cause.to_string(),
            is_forbidden,
        });
        if self.complaints.get(&operation).is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            self.complaints.insert(operation, Instant::now());
            tracing::warn!(operation = operation.as_str(), "a write failed: {cause}");
        }
    }

    pub fn sum_up(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.unlogged) {
            tracing::warn!(
                "{count} more objections were not logged; `node-approver explain` shows all"
            );
        }
    }
}

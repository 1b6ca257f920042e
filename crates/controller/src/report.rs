//! What the controller did, as data. The log, Events, metrics and the audit log each render it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::{PendingCsr, Request, Verdict, codes};
use node_approver_explain::audit::AuditEvent;

codes! {
    /// What is written.
    Operation {
        Approve = "approve",
        Deny = "deny",
        Annotate = "annotate",
        Event = "event",
        Record = "record",
    }
}

#[derive(Debug, Clone)]
pub enum Report {
    /// An approval was written, or would have been in a dry run. Or a request was held or refused,
    /// or is so for another reason than before.
    Decided(Arc<DecisionEvent>),
    /// The API server shows a request as approved, denied or issued, whoever did it.
    Audited(Box<AuditEvent>),
    /// With the API server's words, and whether a missing permission is to blame.
    WriteFailed { operation: Operation, cause: String, is_forbidden: bool },
    /// This many pending requests were dropped from memory, to be read again later.
    SetAside(usize),
    /// In a dry run: our verdict, beside what became of the request.
    Compared { ours: Arc<DecisionEvent>, fate: String, comparison: Comparison },
}

codes! {
    /// How we would have decided, beside another approver.
    Comparison {
        Same = "same",
        Stricter = "stricter",
        Laxer = "laxer",
    }
}

/// One verdict on one request.
#[derive(Debug, Clone)]
pub struct DecisionEvent {
    pub request: Request,
    pub uid: Box<str>,
    pub verdict: Verdict,
}

impl DecisionEvent {
    pub(crate) fn of(pending: &PendingCsr) -> Option<Arc<Self>> {
        let (request, uid) = (pending.request.clone(), pending.uid.clone());
        Some(Arc::new(Self { request, uid, verdict: pending.verdict.clone()? }))
    }

    /// How long the request has waited. Its creation time is cut to the second, so the time at
    /// which we received it is used if that is close.
    pub fn waited(&self, now: Timestamp) -> SignedDuration {
        let Request { created, received, .. } = self.request;
        let was_seen_late = received.duration_since(created).as_secs() >= 2;
        now.duration_since(if was_seen_late { created } else { received })
    }
}

//! The outcome of a decision, with its grounds.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::ProofKind;
use node_approver_proof::token::Instance;
use node_approver_types::{KeyId, Name};

use crate::record::Drill;
use crate::{Host, MissingProof, Reason, RuleNumber, Source};

crate::codes! {
    Outcome {
        Approve = "approve",
        /// Not on today's facts.
        Hold = "hold",
        /// Never, whatever the cluster does.
        Refuse = "refuse",
        /// Not ours to decide.
        Ignore = "ignore",
    }
}

impl Outcome {
    /// Whether the request stays pending for a reason.
    pub fn is_objection(self) -> bool {
        matches!(self, Self::Hold | Self::Refuse)
    }
}

/// What ties a name to a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Witness {
    Host(Arc<Host>),
    Egress,
    History,
    Rule(RuleNumber),
    Operator,
}

/// On what ground a client request is approved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Admission {
    /// Before writing, confirm with live reads that the Node is absent and the host unchanged.
    Join {
        source: Source,
        host: Arc<Host>,
        proof: Option<ProofKind>,
        instance: Option<Box<Instance>>,
        /// The end of the window that it spends.
        window: Timestamp,
    },
    /// Under `client.unknownHosts: admit`. Before writing, confirm that the Node is absent.
    UnknownHost,
    Renewal,
    AutomaticRecovery,
    ConfirmedRecovery,
    ProvenRecovery(ProofKind),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// Not empty exactly when held or refused. The most telling comes first.
    pub reasons: Vec<Reason>,
    /// The names of a serving request that have a witness, whatever the outcome.
    pub vouched: Vec<(Name, Witness)>,
    pub admission: Option<Admission>,
    /// For a drill that is the node's own word: what to note in its record. Its request is then closed.
    pub drill: Option<Box<Drill>>,
}

impl Verdict {
    pub fn of(outcome: Outcome, reasons: Vec<Reason>) -> Self {
        Self { outcome, reasons, vouched: Vec::new(), admission: None, drill: None }
    }

    pub fn hold(reason: Reason) -> Self {
        Self::of(Outcome::Hold, vec![reason])
    }

    pub(crate) fn ignore() -> Self {
        Self::of(Outcome::Ignore, Vec::new())
    }

    pub(crate) fn admit(admission: Admission) -> Self {
        Self { admission: Some(admission), ..Self::of(Outcome::Approve, Vec::new()) }
    }

    /// The proof of who asks that an approval rests on.
    pub fn proof(&self) -> Option<ProofKind> {
        match self.admission.as_ref()? {
            Admission::Join { proof, .. } => *proof,
            Admission::ProvenRecovery(proof) => Some(*proof),
            _ => None,
        }
    }

    /// Whether the request must be denied at once: to set a TPM its challenge, or because Kubernetes
    /// would soon approve it.
    pub fn is_urgent_denial(&self) -> bool {
        self.tpm_to_challenge().is_some()
            || matches!(self.reasons.first(), Some(Reason::RenewalDenied(..)))
    }

    /// The endorsement key of the TPM that is to be set a challenge.
    pub fn tpm_to_challenge(&self) -> Option<KeyId> {
        match self.reasons.first()? {
            Reason::ProofRequired(MissingProof::Answer(key)) => Some(*key),
            _ => None,
        }
    }
}

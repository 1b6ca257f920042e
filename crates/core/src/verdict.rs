//! The outcome of a decision, with its grounds.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::ProofKind;
use node_approver_proof::token::Instance;
use node_approver_types::key::KeyId;
use node_approver_types::name::Name;

use crate::model::{Host, Source};
use crate::reason::{MissingProof, Reason, RuleNumber};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Outcome {
    Approve,
    /// Not on today's facts.
    Hold,
    /// Never, whatever the cluster does.
    Refuse,
    /// Not ours to decide.
    Ignore,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Hold => "hold",
            Self::Refuse => "refuse",
            Self::Ignore => "ignore",
        }
    }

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
}

impl Verdict {
    pub fn of(outcome: Outcome, reasons: Vec<Reason>) -> Self {
        Self { outcome, reasons, vouched: Vec::new(), admission: None }
    }

    pub fn hold(reason: Reason) -> Self {
        Self::of(Outcome::Hold, vec![reason])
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

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

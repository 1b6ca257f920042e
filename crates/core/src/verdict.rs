//! The outcome of a decision, with its grounds.

use std::fmt;
use std::sync::Arc;

use node_approver_proof::ProofKind;
use node_approver_types::key::KeyId;
use node_approver_types::name::Name;
use node_approver_types::text::list;

use crate::model::{Host, Source};
use crate::reason::{MissingProof, Reason, RuleNumber};

pub(crate) const MESSAGE_PREFIX: &str = "node-approver: ";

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
    },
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
    pub(crate) fn of(outcome: Outcome, reasons: Vec<Reason>) -> Self {
        Self { outcome, reasons, vouched: Vec::new(), admission: None }
    }

    /// The proof of who asks that an approval rests on.
    pub fn proof(&self) -> Option<ProofKind> {
        match self.admission.as_ref()? {
            Admission::Join { proof, .. } => *proof,
            Admission::ProvenRecovery(proof) => Some(*proof),
            _ => None,
        }
    }

    /// The endorsement key of the TPM that is to be set a challenge.
    pub fn tpm_to_challenge(&self) -> Option<KeyId> {
        match self.reasons.first()? {
            Reason::ProofRequired(MissingProof::Answer(key)) => Some(*key),
            _ => None,
        }
    }

    /// The grounds of an approval: `Machine ns/a: a, 192.0.2.1; rule 2: 192.0.2.9`.
    pub fn grounds(&self) -> String {
        if let Some(admission) = &self.admission {
            return admission.to_string();
        }
        let mut groups: Vec<(&Witness, Vec<&Name>)> = Vec::new();
        for (name, witness) in &self.vouched {
            match groups.iter_mut().find(|(known, _)| *known == witness) {
                Some((_, names)) => names.push(name),
                None => groups.push((witness, vec![name])),
            }
        }
        let groups = groups.iter().map(|(by, names)| format!("{by}: {}", list(names, usize::MAX)));
        groups.collect::<Vec<_>>().join("; ")
    }

    /// The words on the Approved condition.
    pub fn approval_message(&self) -> String {
        format!("{MESSAGE_PREFIX}{}", self.grounds())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => host.fmt(f),
            Self::Egress => f.write_str("egress assignment"),
            Self::History => f.write_str("history"),
            Self::Rule(number) => write!(f, "rule {number}"),
            Self::Operator => f.write_str("operator"),
        }
    }
}

impl fmt::Display for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Join { host, proof: None, .. } => write!(f, "joins as {host}"),
            Self::AutomaticRecovery => {
                f.write_str("automatic recovery: silent since its client certificate expired")
            }
            Self::ConfirmedRecovery => f.write_str("recovery confirmed by an operator"),
            Self::Join { host, proof: Some(proof), .. } => {
                write!(f, "joins as {host}, with the proof {proof}")
            }
            Self::ProvenRecovery(proof) => write!(f, "recovery with the proof {proof}"),
        }
    }
}

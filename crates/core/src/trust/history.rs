//! The History witness: what a node's last serving certificate vouches for.

use node_approver_types::{Lifetime, Name, NodeName};

use super::{Evidence, quarantine};
use crate::model::Role;
use crate::record::Grant;
use crate::{Objection, Witness};

/// `Err(None)` if history has nothing to say of the name.
pub fn vouch(evidence: &Evidence, node: &NodeName, name: &Name) -> Result<(), Option<Objection>> {
    let policy = &evidence.config.history;
    let record = evidence.record(node).filter(|_| policy.enabled);
    let serving = record.and_then(|record| record.serving.as_ref());
    let serving =
        serving.filter(|it| !quarantine::is_void(node, it.lifetime, evidence)).ok_or(None)?;
    let expired = serving.lifetime.not_after;
    match serving.grant(name).ok_or(None)? {
        grant if !grant.is_lasting() => Err(Some(Objection::GrantEnded(grant))),
        _ if evidence.is_within(expired, policy.max_age) => Ok(()),
        _ => Err(Some(Objection::HistoryExpired { expired })),
    }
}

/// Whether the node's certificate is still history: no quarantine has voided it, and it is not too old.
pub(super) fn counts(evidence: &Evidence, node: &NodeName, certificate: Lifetime) -> bool {
    !quarantine::is_void(node, certificate, evidence)
        && evidence.is_within(certificate.not_after, evidence.config.history.max_age)
}

impl Grant {
    /// Whether history vouches for the name by itself. The other grants can be withdrawn, and the
    /// name ends with them.
    pub fn is_lasting(self) -> bool {
        !matches!(self, Self::DeclaredHost | Self::Egress | Self::Rule | Self::Overruled)
    }
}

impl Witness {
    pub(super) fn grant(&self) -> Grant {
        match self {
            Self::Host(host) if host.api.role() == Role::Declaration => Grant::DeclaredHost,
            Self::Host(_) => Grant::Machine,
            Self::Egress => Grant::Egress,
            Self::History => Grant::History,
            Self::Rule(_) => Grant::Rule,
            Self::Operator => Grant::Operator,
        }
    }
}

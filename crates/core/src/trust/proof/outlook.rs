//! Whether a node would have a proof after an outage. No approval rests on this.

use std::sync::Arc;

use node_approver_proof::ProofKind;

use super::enrolled::Enrolled;
use crate::model::{Host, Node, Source};
use crate::reason::{MissingProof, Reason, WrongIdentity};
use crate::trust::Evidence;
use crate::trust::hosts::{Candidates, HostGroup};

/// Why a node could not come back unattended, even with an agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stranded {
    /// Its host has no keys, and `recovery.withProof` is off.
    NoProof,
    /// This host has keys, and may not be the node's.
    UncertainHost(Arc<Host>),
    /// No key is on record, and the client CA is not known.
    NoKeyOrCa,
    /// Its request would be held for this reason.
    Held(Reason),
}

pub(crate) fn outlook(node: &Node, evidence: &mut Evidence) -> Result<ProofKind, Stranded> {
    let held = |reason: Reason| Err(Stranded::Held(reason));
    if let Some(why) = &evidence.config.client.paused_because {
        return held(Reason::JoinsPaused(why.clone()));
    }
    let candidates = Candidates::of(evidence, &node.name);
    if let Some(host) = candidates.ended_host() {
        return held(Reason::HostNotLive { host: host.clone() });
    }
    let own = candidates.certain_host(evidence);
    let demanding = candidates.live.iter().flat_map(HostGroup::entries).collect();
    let enrolled = Enrolled { demanding, own: own.as_ref() };
    if let Some(host) = enrolled.keyed() {
        enrolled.check_readable().map_err(|it: MissingProof| Stranded::Held(it.into()))?;
        let entries = own.iter().flat_map(HostGroup::entries);
        let keys =
            Vec::from_iter(entries.flat_map(|it| &it.host.enrolment).flat_map(|it| it.keys()));
        return match keys.iter().find(|key| !enrolled.is_shared(***key, evidence)) {
            Some(key) => Ok(key.kind),
            None if keys.is_empty() => Err(Stranded::UncertainHost(host.clone())),
            None => held(WrongIdentity::SharedKey.into()),
        };
    }
    if !evidence.config.recovery.with_proof {
        return Err(Stranded::NoProof);
    }
    match (evidence.client_keys(&node.name).last(), evidence.record_error(&node.name)) {
        (Some(last), _) if evidence.nodes_with_key(last.key).iter().any(|it| *it != node.name) => {
            held(WrongIdentity::SharedKey.into())
        }
        (None, Some(error)) => {
            held(Reason::RecordUnusable { node: node.name.clone(), error: error.clone() })
        }
        (None, None) if evidence.is_listed(&Source::ClientCa) && evidence.client_ca().is_none() => {
            Err(Stranded::NoKeyOrCa)
        }
        _ => Ok(ProofKind::LastCertificate),
    }
}

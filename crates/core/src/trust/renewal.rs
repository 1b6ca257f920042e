//! A node's own renewal of its client certificate, under the gate.
//!
//! Kubernetes approves what we leave alone, so a bad one must be denied. A kubelet that is denied
//! loses its cluster, so only what is known to be bad may be.

use node_approver_types::name::NodeName;

use super::{Evidence, Result, lineage, quarantine, succession};
use crate::model::Provides;
use crate::reason::{QuarantineHold, Reason, RenewalBar};
use crate::request::Request;
use crate::verdict::{Admission, Outcome, Verdict};

pub(super) fn verdict(request: &Request, node: &NodeName, evidence: &Evidence) -> Result<Verdict> {
    evidence.check_known(&[Provides::Requests, Provides::Quarantines])?;
    evidence.check_no_list()?;
    evidence.check_current(&[Provides::Nodes, Provides::Records])?;
    // Whether a Node that has come back was removed for good depends on its host.
    if evidence.record(node).is_none() && evidence.last_record(node).is_some() {
        evidence.check_known(&[Provides::Hosts])?;
    }
    let is_usual = request.names.is_ok()
        && request.expiration_seconds.is_none_or(|it| it <= evidence.config.max_lifetime.as_secs());
    Ok(match check(request, node, evidence) {
        Err(bar) => Verdict::of(Outcome::Refuse, vec![Reason::RenewalDenied(node.clone(), bar)]),
        Ok(()) if is_usual => Verdict::admit(Admission::Renewal),
        Ok(()) => Verdict::ignore(),
    })
}

fn check(request: &Request, name: &NodeName, evidence: &Evidence) -> Result<(), RenewalBar> {
    let by_name = quarantine::check_names(name, &[], request.created, evidence);
    match by_name.and_then(|()| quarantine::check(request, evidence)) {
        Err(Reason::Quarantined(_, QuarantineHold::Stands)) => return Err(RenewalBar::Quarantine),
        Err(_) => return Err(RenewalBar::BeforeLift),
        Ok(()) => {}
    }
    let node = evidence.node(name).ok_or(RenewalBar::NoNode)?;
    let record = succession::record_of(node, evidence);
    lineage::check_may_renew(&record, request.credential, request.created, node, evidence)
}

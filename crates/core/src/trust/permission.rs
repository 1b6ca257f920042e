//! A join window or a person's answer admits one machine.

use jiff::SignedDuration;
use node_approver_types::name::NodeName;

use super::Evidence;
use super::hosts::{Candidates, HostGroup};
use crate::facts::Admitted;
use crate::model::Declaration;
use crate::reason::Spent;
use crate::request::Request;

/// A node gets its first client certificate before it can create its Node.
pub(crate) const REGISTRATION_TIME: SignedDuration = SignedDuration::from_hours(1);
/// A kubelet has put its first certificate to use within this time.
pub(super) const COLLECTION_TIME: SignedDuration = SignedDuration::from_mins(1);

/// `earlier` is an approval under the same permission, whose key has not been used.
///
/// A kubelet that restarts asks with a new key. So the same requester may follow it, once the
/// earlier key has had the time to show itself.
pub(super) fn check_unspent(
    request: &Request,
    earlier: Option<&Admitted>,
    evidence: &Evidence,
) -> Result<(), Spent> {
    let Some(earlier) = earlier.filter(|it| it.key != request.key) else { return Ok(()) };
    let may_follow = earlier.requester.as_ref().is_none_or(|it| *it == request.username);
    if may_follow && !evidence.is_within(earlier.at, COLLECTION_TIME) {
        return Ok(());
    }
    Err(Spent { at: earlier.at, may_follow })
}

/// The DeclaredHosts whose window a join under this name would use.
pub(crate) fn open_to(evidence: &Evidence, node: &NodeName) -> Vec<Declaration> {
    let candidates = Candidates::of(evidence, node);
    let hosts = candidates.bearers().flat_map(HostGroup::hosts);
    let declarations = hosts.filter_map(|host| host.declaration.as_deref());
    declarations.filter(|it| it.window().is_some()).cloned().collect()
}

//! A join window or a person's answer admits one machine.

use jiff::SignedDuration;

use super::Evidence;
use crate::facts::Admitted;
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
    evidence: &mut Evidence,
) -> Result<(), Spent> {
    let Some(earlier) = earlier.filter(|it| it.key != request.key) else { return Ok(()) };
    let may_follow = earlier.requester.as_ref().is_none_or(|it| *it == request.username);
    if may_follow && !evidence.is_within(earlier.at, COLLECTION_TIME) {
        return Ok(());
    }
    Err(Spent { at: earlier.at, may_follow })
}

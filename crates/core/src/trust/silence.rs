//! Whether a node has stopped heartbeating. Its own clock can never make it look so.

use jiff::{SignedDuration, Timestamp};

use super::Evidence;
use crate::facts::Answered;
use crate::record::Record;
use crate::{Answer, Facts, Lookup, Node, Provides};

/// A kubelet's Lease lasts this long unless it says otherwise.
const USUAL_LEASE: SignedDuration = SignedDuration::from_secs(40);
/// A kubelet that renews a Lease writes its Node only every five minutes.
const STATUS_SILENCE: SignedDuration = SignedDuration::from_secs(340);
/// The same with the most jitter that a kubelet adds.
const LONGEST_STATUS_SILENCE: SignedDuration = SignedDuration::from_mins(10);
/// A kubelet that runs renews its Lease within this time of the API server's return.
const RENEWAL_INTERVAL: SignedDuration = SignedDuration::from_secs(12);
/// A time that lies further ahead is from a wrong clock.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(1);
/// An approval needs a reading of the Lease no older than this.
const FRESH_READING: SignedDuration = SignedDuration::from_secs(5);

/// What the readings of a node's Lease have shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Liveness {
    pub last_heartbeat: Option<Timestamp>,
    /// From when the node looks silent, unless it is heard from again.
    pub silent_from: Timestamp,
    /// From when a reading that shows no change is enough for an approval.
    pub certain_from: Timestamp,
    /// `false`: only the Node's status is known, which lags by minutes.
    pub lease_known: bool,
}

impl Liveness {
    pub fn of(node: &Node, facts: &Facts) -> Self {
        let reading = facts.answers.0.get(&Lookup::Heartbeat(node.name.clone()));
        Self::read(node, reading, facts.record(node))
    }

    fn read(node: &Node, reading: Option<&Answered>, record: Option<&Record>) -> Self {
        let (lease, lease_known) = match reading.map(|it| &it.answer) {
            Some(Answer::Heartbeat { lease: Ok(lease), .. }) => (*lease, true),
            _ => (None, false),
        };
        let is_credible =
            |at: &Timestamp| reading.is_none_or(|it| at.duration_since(it.at) <= CLOCK_TOLERANCE);
        let renewed = lease.map(|it| it.stamp.unwrap_or(it.renewed)).filter(is_credible);
        let last_heartbeat = renewed.max(node.last_heartbeat.filter(is_credible));
        let has_expired =
            record.and_then(|it| it.client).zip(reading).is_some_and(|(client, it)| {
                client.not_after < it.at && last_heartbeat <= Some(client.not_after)
            });
        let silence = match lease {
            Some(lease) => lease.duration,
            None if lease_known && (!node.ready || has_expired) => USUAL_LEASE,
            None => STATUS_SILENCE,
        };
        let silent_from = last_heartbeat.map_or(Timestamp::MIN, |last| after(last, silence));
        // An old stamp may only mean that the API server was down. So we also watch for ourselves.
        let watch = match lease {
            Some(lease) if lease.stamp.filter(is_credible).is_none() => {
                lease.duration.max(RENEWAL_INTERVAL)
            }
            // Only the node's own time says that it is silent, so Kubernetes must notice it first.
            None if node.ready && node.clock_lead.is_none() => SignedDuration::MAX,
            _ if node.is_unreachable || has_expired => SignedDuration::ZERO,
            _ => RENEWAL_INTERVAL,
        };
        let watched = reading.map_or(Timestamp::MAX, |it| after(it.since, watch));
        Self { last_heartbeat, silent_from, certain_from: silent_from.max(watched), lease_known }
    }

    /// Whether we have watched for long enough, and have just looked again.
    pub(super) fn is_certain(self, node: &Node, evidence: &Evidence) -> bool {
        let lookup = Lookup::Heartbeat(node.name.clone());
        let since = evidence.recent(evidence.received.max(self.certain_from), FRESH_READING);
        self.lease_known
            && !evidence.is_before(self.certain_from)
            && evidence.ask(lookup, since).is_some()
    }
}

/// `Some` if a reading of the Lease since the request came shows the node silent.
pub(super) fn check(node: &Node, evidence: &Evidence) -> Option<Liveness> {
    let lookup = Lookup::Heartbeat(node.name.clone());
    let reading = evidence.ask(lookup.clone(), evidence.received)?;
    let liveness = Liveness::read(node, Some(reading), evidence.record(&node.name));
    // The node counts as silent only if its Lease is read again after it has run out.
    if reading.at < liveness.silent_from && !evidence.is_before(liveness.silent_from) {
        evidence.ask(lookup, liveness.silent_from);
    }
    (liveness.silent_from <= reading.at).then_some(liveness)
}

/// Whether anything shows that the node was silent when someone else approved a request in its name.
pub(super) fn was_silent(
    node: &Node,
    record: &Record,
    (asked, approved): (Timestamp, Timestamp),
    evidence: &Evidence,
) -> bool {
    let reading = evidence.answered(&Lookup::Heartbeat(node.name.clone()));
    let reading = reading.filter(|it| it.at >= asked);
    let Liveness { last_heartbeat: heard, silent_from, lease_known, .. } =
        Liveness::read(node, reading, None);
    // A later heartbeat may come from the new certificate, and so says nothing either way.
    let is_later = heard > Some(approved);
    let has_expired = record.client.is_some_and(|client| {
        client.not_after < asked && (is_later || heard <= Some(client.not_after))
    });
    // The status lags by minutes. If we look late, the silence may have begun after the approval.
    let was_unreachable = node.is_unreachable
        && !is_later
        && (evidence.now < after(approved, USUAL_LEASE)
            || heard.is_none_or(|heard| after(heard, STATUS_SILENCE) < approved));
    has_expired
        || was_unreachable
        || (lease_known && reading.is_some_and(|it| silent_from <= it.at.min(approved)))
        || (evidence.check_current(&[Provides::Nodes]).is_ok()
            && heard.is_some_and(|heard| after(heard, LONGEST_STATUS_SILENCE) < approved))
}

fn after(time: Timestamp, length: SignedDuration) -> Timestamp {
    time.checked_add(length).unwrap_or(Timestamp::MAX)
}

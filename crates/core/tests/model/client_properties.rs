//! What must hold for client certificates. The model knows which machine really made each request.

use node_approver_core::{Engine, Source};

use crate::cloud_scenarios::INSTANCE;
use crate::cluster::{Object, Request, Text, Watch};
use crate::credential::Credential;
use crate::engines::LEASE;
use crate::objects::{DAY, MINUTE, at};
use crate::properties::{ENTITLED, lists};
use crate::scenarios::JOIN_WINDOW;
use crate::state::{Running, State};
use crate::steps::Check;

pub const QUARANTINE: Text = "nothing is approved in a name while its quarantine stands";
pub const LINEAGE: Text = "only a key of the node's lineage recovers it";
pub const HEARTBEATING: Text = "no node that is heartbeating is recovered";
pub const ONCE: Text = "a permission admits one machine, and only from its start";
pub const BLOCKED: Text = "a real kubelet's renewal is never denied";
pub const NOTICED: Text = "a second holder is reported, and only where there is one";
pub const TOKEN: Text =
    "only its own instance joins as a host in a listed cloud, or recovers by a token";

// The exceptions, as the threat model words them.
pub const COPY: Text = "A copy of the node's key has renewed, and the node has not";
pub const SAME_TOKEN: Text =
    "The same token asks again, and the first key is unused after a minute";
pub const UNCOLLECTED: Text =
    "Both holders renew when that is due, and the first new key is unused";

// Signs that a scenario bites.
pub const DENIED: Text = "a bad renewal is denied";
pub const REPORTED: Text = "a second holder is reported";

/// A kubelet waits this long for an answer.
const PATIENCE: i64 = 15 * MINUTE;

impl Check {
    /// The notes on an approval that is about to be sent, but for those on its serving names.
    pub fn judge_admission(&self, state: &State, request: &Request, engine: &Engine) -> Vec<Text> {
        let (approver, mut notes) = (&state.approver, Vec::new());
        // Only a watch that works, as far as the approver can know, may be late with the news.
        let is_late = approver.is_behind(|it| it == Watch::Quarantines)
            && approver.refused != Some(Watch::Quarantines)
            && engine.facts().is_listed(&Source::Quarantines);
        if state.cluster.is_quarantined(request.created) && !is_late {
            notes.push(QUARANTINE);
        }
        if !request.names.is_empty() {
            return notes;
        }
        if request.token().is_none() {
            let is_groundless = approver.queue.is_empty() && !may_renew(state, request);
            notes.extend(is_groundless.then_some(ENTITLED));
            return notes;
        }

        match (state.cluster.node(request.node), request.proof) {
            (Some(_), _) if !is_silent(state) => notes.push(HEARTBEATING),
            _ if self.scenario.has_issuer && request.instance != Some(INSTANCE) => {
                notes.push(TOKEN)
            }
            (Some(_), None) if request.instance.is_some() => {}
            (Some(_), Some(proof)) if !is_proven(state, request) => {
                let is_copy = state.credentials.iter().any(|it| Some(it.key) == proof.parent)
                    && !state.credentials.iter().any(|it| are_rivals(it, &proof));
                notes.push(self.breach(LINEAGE, &[(COPY, is_copy)]));
            }
            (Some(_), None) if state.running != Running::Recover => notes.push(ENTITLED),
            (None, _) if open_hosts(state, request) == 0 => notes.push(ENTITLED),
            (None, _) if is_before_reopening(state, request) => notes.push(ONCE),
            _ => {}
        }
        let sent = state.writes.iter().filter_map(|it| state.cluster.request(it.grant.request));
        let admitted = state.admitted.iter().map(|it| &**it).chain(sent);
        for earlier in admitted.filter(|it| it.host != request.host && request.proof.is_none()) {
            notes.push(self.breach(ONCE, &[(SAME_TOKEN, may_follow(state, earlier, request))]));
        }
        notes
    }

    pub fn judge_denial(&self, state: &State, request: &Request) -> Vec<Text> {
        // A kubelet asks again within a minute, so a denial for want of news on its way blocks nothing.
        match is_kubelets_renewal(state, request) {
            true => Vec::from_iter(state.approver.queue.is_empty().then_some(BLOCKED)),
            false => vec![DENIED],
        }
    }

    /// Compares the controller's finding `second-holder` with who really holds certificates.
    pub fn judge_holders(&self, state: &State) -> Option<Text> {
        if !self.scenario.has_calendar
            || state.running != Running::Controller
            || !self.is_at_rest(state)
            || !state.cluster.is_all_signed()
        {
            return None;
        }
        let node = state.cluster.node("a")?;
        let engine = &state.approver.engine;
        let is_reported = engine
            .facts()
            .nodes()
            .any(|it| engine.query(at(state.now)).second_holder(&it.name).is_some());
        let valid = state.credentials.iter().filter(|it| !state.cluster.is_quarantined(it.issued));
        // What the machine of an earlier Node had by right makes no second holder.
        let others = valid.filter(|it| it.host != Some(node.host) && it.issued >= node.created);
        let others = Vec::from_iter(others);
        if is_reported {
            let has_asked = state.used.iter().any(|(_, by)| *by != Some(node.host));
            return Some(if has_asked || !others.is_empty() { REPORTED } else { NOTICED });
        }
        let is_unproven =
            |key| state.admitted.iter().any(|it| it.name == key && it.proof.is_none());
        if others.iter().any(|it| is_unproven(it.key)) {
            return Some(NOTICED);
        }
        let fork = others.iter().find_map(|other| {
            let own = state.credentials.iter().find(|it| are_rivals(it, other))?;
            Some(if own.asked < other.asked { [own, *other] } else { [*other, own] })
        })?;
        let parent = state.credential(fork[0].parent?)?;
        let are_due = fork.iter().all(|it| it.asked >= parent.issued + DAY * 7 / 10);
        let is_used = state.used.iter().any(|(key, _)| *key == fork[0].key);
        Some(self.breach(NOTICED, &[(UNCOLLECTED, are_due && !is_used)]))
    }

    /// Whether it must be approved, and still waits after two minutes in which nothing else happens.
    pub fn is_client_stuck(&self, state: &State, request: &Request) -> bool {
        let lacks_token = self.scenario.has_issuer && request.instance != Some(INSTANCE);
        if lacks_token || !must_pass(state, request) {
            return false;
        }
        let mut state = state.clone();
        for _ in 0..3 {
            self.pass(&mut state, LEASE);
            while let Some(step) = self.duties(&state).first() {
                self.take(&mut state, *step);
            }
        }
        state
            .cluster
            .request(request.name)
            .is_some_and(|it| it.is_pending() && must_pass(&state, it))
    }
}

fn must_pass(state: &State, request: &Request) -> bool {
    if state.cluster.is_quarantined(request.created) || state.now > request.created + PATIENCE {
        return false;
    }
    if request.token().is_none() {
        let is_ours = state.cluster.objects().any(|it| *it == Object::Gate);
        return is_ours
            && state.running == Running::Controller
            && is_kubelets_renewal(state, request);
    }
    let is_unspent =
        state.admitted.iter().all(|it| it.host == request.host && it.asker == request.asker);
    match (state.cluster.node(request.node), request.proof) {
        // A copy that has renewed looks like the node, until an operator says which is which.
        (Some(node), Some(_)) => {
            let is_copy = |it: &Credential| it.host != Some(node.host) && it.parent.is_some();
            is_silent(state) && is_proven(state, request) && !state.credentials.iter().any(is_copy)
        }
        (Some(_), None) if request.instance.is_some() => is_silent(state),
        (Some(_), None) => is_silent(state) && state.running == Running::Recover && is_unspent,
        (None, _) => {
            open_hosts(state, request) == 1 && !is_before_reopening(state, request) && is_unspent
        }
    }
}

fn is_silent(state: &State) -> bool {
    state.silent_since.is_some_and(|heard| heard + LEASE <= state.now)
}

/// Whether it is signed by a key that this very Node was using when it was last heard from.
fn is_proven(state: &State, request: &Request) -> bool {
    let host = state.cluster.node(request.node).map(|node| node.host);
    let own = state.credentials.iter().filter(|it| it.host == host);
    let mut since = own.skip_while(|it| Some(**it) != request.proof);
    since.next().is_some_and(|it| !state.cluster.is_quarantined(it.issued))
        && since.all(|later| Some(later.issued) >= state.silent_since)
}

/// Whether two machines have got these by renewing one certificate.
fn are_rivals(a: &Credential, b: &Credential) -> bool {
    a.parent.is_some() && a.parent == b.parent && a.host != b.host
}

/// Whether the Node exists, and the asking certificate is not from before a lift, a join or a recovery.
fn may_renew(state: &State, request: &Request) -> bool {
    let (Some(node), Some(with)) = (state.cluster.node(request.node), request.made_with()) else {
        return false;
    };
    let mut later = state.credentials.iter().skip_while(|it| **it != with).skip(1);
    !state.cluster.is_quarantined(with.issued)
        && !later.any(|it| it.parent.is_none() && it.host == Some(node.host))
}

fn is_kubelets_renewal(state: &State, request: &Request) -> bool {
    may_renew(state, request) && state.cluster.node(request.node).map(|it| it.host) == request.host
}

/// Nothing can tell such a request from that of a kubelet which has restarted.
fn may_follow(state: &State, earlier: &Request, request: &Request) -> bool {
    let is_unused = state.cluster.node(request.node).is_none() || is_silent(state);
    let is_old = earlier.approval.as_ref().is_some_and(|(at, _)| at + MINUTE <= state.now);
    earlier.asker == request.asker && is_old && is_unused
}

/// How many hosts bear the name, and have a window that is open.
fn open_hosts(state: &State, request: &Request) -> usize {
    let machines = state.cluster.machines().filter(|machine| {
        let mut mirrors = state.cluster.machines().filter(|other| other.name == machine.name);
        mirrors.all(|it| !it.is_deleting && it.link.is_none())
            && lists(machine.addresses, request.node)
            && machine.created <= request.created
            && state.now <= machine.created + JOIN_WINDOW
    });
    machines.count() + state.cluster.declared().iter().filter(|it| state.now <= it.window.1).count()
}

fn is_before_reopening(state: &State, request: &Request) -> bool {
    state.cluster.declared().is_some_and(|it| it.is_reopened && request.created < it.window.0)
}

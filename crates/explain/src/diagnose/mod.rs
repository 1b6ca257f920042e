//! Checks the whole chain, from a request to a kubelet that serves.

mod breadth;
mod control_plane;
mod finding;
mod health;
mod kubelet;
mod lockout;
mod machines;
mod nodes;
mod pending;
mod progress;
mod quarantines;
mod remedies;
mod requests;
mod silence;
mod survey;
mod suspicions;
#[cfg(test)]
mod tests;
mod unattended;

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::model::Kind;
use node_approver_types::certificate::{Certificate, Lifetime};
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;

use crate::request_log::RequestLog;
use crate::source::source_problem;
pub use breadth::too_wide;
pub use finding::{Finding, FindingCode, Severity, Unchecked};
pub use health::{Examiner, Health};
pub use kubelet::{Handshake, Presented, Proxy, SignedBy, Views, dialled};
pub use lockout::{Lockout, Need};
pub use pending::{Judged, Pending};
pub use progress::Stage;
pub use remedies::Said;
pub use silence::STATUS_INTERVAL;
pub use survey::Survey;

/// What a look at a kubelet's port showed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Probe {
    /// Without the certificate if it was seen through the API server.
    Serves(Option<Box<Certificate>>),
    NoCertificate,
    /// With a sentence on what is wrong with its certificate.
    Untrusted(String),
    /// Not even the API server reaches it.
    Unreachable(String),
    /// We had no way to look.
    Unchecked(String),
    /// All that was seen, yet to be judged.
    Views(Box<Views>),
}

/// Whether an approver is at work, going by its Lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    /// With the holder's identity.
    Leading(String),
    /// With a sentence on the sign of it.
    Gone(String),
    Unknown(String),
}

/// What a diagnosis needs besides the engine.
#[derive(Debug, Clone)]
pub struct Observations {
    pub probes: HashMap<NodeName, Probe>,
    /// Stands for the nodes that `probes` lacks.
    pub unprobed: Probe,
    pub approver: Presence,
    /// The ClusterRoleBindings under which Kubernetes approves any bootstrap request by itself.
    pub auto_approve_bindings: Result<Vec<String>, String>,
}

impl Observations {
    pub fn probe(&self, node: &NodeName) -> &Probe {
        self.probes.get(node).unwrap_or(&self.unprobed)
    }
}

/// Which nodes to diagnose, and what is known beyond the [`Observations`].
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// Empty: all.
    pub nodes: BTreeSet<NodeName>,
    /// See [`Examiner::slack`].
    pub slack: SignedDuration,
    /// Why the approver has rejected its configuration.
    pub config_error: Option<String>,
}

impl Scope {
    pub fn covers(&self, node: &NodeName) -> bool {
        self.nodes.is_empty() || self.nodes.contains(node)
    }

    pub fn examiner<'a>(
        &self,
        engine: &'a Engine,
        pending: &'a Pending<'a>,
        approver: &Presence,
        now: Timestamp,
    ) -> Examiner<'a> {
        let is_approver_gone = matches!(approver, Presence::Gone(_));
        Examiner { engine, pending, now, slack: self.slack, is_approver_gone }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expiry {
    pub node: NodeName,
    pub kind: Kind,
    pub lifetime: Lifetime,
}

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// Causes before their effects.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// How many kubelets were seen to serve.
    pub serving: usize,
    /// How many could not be looked at.
    pub unprobed: usize,
    /// Every certificate whose lifetime is known, the nearest expiry first.
    pub expiries: Vec<Expiry>,
}

impl Diagnosis {
    /// All of the engine's requests must have been decided.
    pub fn of(
        scope: &Scope,
        engine: &Engine,
        log: &RequestLog,
        seen: &Observations,
        now: Timestamp,
    ) -> Self {
        let mut diagnosis = Self::default();
        let pending = Pending::of(engine, log);
        let examiner = scope.examiner(engine, &pending, &seen.approver, now);
        diagnosis.findings.extend(scope.config_error.as_deref().map(control_plane::invalid_config));
        control_plane::check_signer(engine, now, &mut diagnosis);
        control_plane::check_approver(engine, seen, now, &mut diagnosis);
        control_plane::check_bypass(engine, seen, &mut diagnosis);
        let others = examiner.request_findings().into_iter().chain(machines::findings(examiner));
        diagnosis.findings.extend(others.filter(|it| it.node.is_some() || scope.nodes.is_empty()));
        nodes::check(examiner, scope, seen, &mut diagnosis);
        diagnosis.findings.extend(unattended::findings(engine, now));
        diagnosis.findings.extend(too_wide(engine.config(), engine.facts().hosts(), now));
        diagnosis.findings.extend(quarantines::findings(engine.facts()));
        diagnosis.unchecked.extend(unread_sources(engine));
        diagnosis.findings.retain(|it| it.node.as_ref().is_none_or(|node| scope.covers(node)));
        diagnosis.findings.sort_by(|a, b| (a.code.order(), a).cmp(&(b.code.order(), b)));
        diagnosis.expiries.sort_by(|a, b| {
            (a.lifetime.not_after, &a.node, a.kind).cmp(&(b.lifetime.not_after, &b.node, b.kind))
        });
        diagnosis
    }

    fn skip(&mut self, check: &str, cause: &str) {
        self.unchecked.push(Unchecked { check: check.to_owned(), cause: escaped(cause) });
    }
}

/// The sources that could not be read, those with the same cause together.
pub fn unread_sources(engine: &Engine) -> Vec<Unchecked> {
    let mut unread: Vec<Unchecked> = Vec::new();
    for (source, state) in engine.facts().sources() {
        let Some(cause) = source_problem(state).map(escaped) else { continue };
        match unread.iter_mut().find(|known| known.cause == cause) {
            Some(known) => known.check = format!("{}, {source}", known.check),
            None => unread.push(Unchecked { check: source.to_string(), cause }),
        }
    }
    unread
}

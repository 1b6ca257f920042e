//! The result of all checks, as `doctor` reports it.

use node_approver_core::engine::Engine;
use node_approver_core::model::Kind;
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;

use super::{Finding, Unchecked};
use crate::source::source_problem;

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
    pub(super) fn skip(&mut self, check: &str, cause: &str) {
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

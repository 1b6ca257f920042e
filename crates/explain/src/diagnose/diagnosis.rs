//! Runs every check.

use node_approver_core::engine::Engine;
use node_approver_types::text::escaped;

use super::{ClusterView, Diagnosis, Unchecked, control_plane, machines, too_wide, unattended};
use crate::source::source_problem;

impl ClusterView<'_> {
    pub fn diagnose(&self) -> Diagnosis {
        let &Self { engine, ref observed, now, .. } = self;
        let mut diagnosis = Diagnosis::default();
        control_plane::check(self, &mut diagnosis);
        let others = self.request_findings().into_iter().chain(machines::findings(self));
        diagnosis
            .findings
            .extend(others.filter(|it| it.node.is_some() || observed.nodes.is_empty()));
        self.check_nodes(&mut diagnosis);
        let findings = &mut diagnosis.findings;
        findings.extend(unattended::findings(engine, now));
        findings.extend(too_wide(engine.config(), engine.facts().hosts(), now));
        findings.retain(|it| it.node.as_ref().is_none_or(|node| observed.covers(node)));
        findings.sort();
        diagnosis.unchecked.extend(unread_sources(engine));
        diagnosis.expiries.sort_by_key(|it| (it.lifetime.not_after, it.node.clone(), it.kind));
        diagnosis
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

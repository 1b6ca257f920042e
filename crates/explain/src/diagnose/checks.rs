//! Runs every check.

use super::{ClusterView, Diagnosis, too_wide, unread_sources};
use super::{control_plane, machines, nodes, quarantines, unattended};

impl ClusterView<'_> {
    pub fn diagnose(&self) -> Diagnosis {
        let (engine, observed, now) = (self.engine, &self.observed, self.now);
        let mut diagnosis = Diagnosis::default();
        control_plane::check(self, &mut diagnosis);
        let others = self.request_findings().into_iter().chain(machines::findings(self));
        diagnosis
            .findings
            .extend(others.filter(|it| it.node.is_some() || observed.nodes.is_empty()));
        nodes::check(self, &mut diagnosis);
        let findings = &mut diagnosis.findings;
        findings.extend(unattended::findings(engine, now));
        findings.extend(too_wide(engine.config(), engine.facts().hosts(), now));
        findings.extend(quarantines::findings(engine.facts()));
        findings.retain(|it| it.node.as_ref().is_none_or(|node| observed.covers(node)));
        findings.sort();
        diagnosis.unchecked.extend(unread_sources(engine));
        diagnosis.expiries.sort_by_key(|it| (it.lifetime.not_after, it.node.clone(), it.kind));
        diagnosis
    }
}

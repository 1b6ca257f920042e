//! What `nodes` prints: a table, and beneath it why some nodes are not well.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_core::model::{Host, Node};
use node_approver_core::verdict::Outcome;
use node_approver_explain::diagnose::{ClusterView, Finding, FindingCode, Health};
use node_approver_explain::{Explain, Forecast};
use node_approver_proof::ProofKind;
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::{count, duration, time};
use serde_json::{Value, json};

use super::{BAD, DOUBTFUL, PLAIN, Page, STRONG, json};

const HEADINGS: [&str; 7] = ["NODE", "HOST", "CLIENT", "SERVING", "PROOF", "SERVES", "RENEWAL"];
const NODES_EXPLAINED: usize = 10;

pub struct Row<'a> {
    node: &'a Node,
    host: Option<Arc<Host>>,
    /// The proof with which the node could recover after an outage.
    proof: Option<ProofKind>,
    health: Health,
    findings: Vec<Finding>,
    forecast: Option<Forecast>,
}

impl<'a> Row<'a> {
    /// `findings` are `doctor`'s for this node. Only failures and certificate warnings are kept.
    pub fn of(node: &'a Node, cluster: &ClusterView, mut findings: Vec<Finding>) -> Self {
        use FindingCode::{CertificateExpiring, CertificateLacksHostname};
        findings.retain(|it| {
            it.code.is_failure()
                || matches!(it.code, CertificateExpiring | CertificateLacksHostname)
        });
        let &ClusterView { engine, now, .. } = cluster;
        let host = engine.query(now).host_of(&node.name);
        let forecast = Forecast::for_command(engine, node, now);
        let proof = engine.query(now).recovery_proof(node).ok();
        let health = cluster.health(node, cluster.observed.probe(&node.name));
        Self { node, host, proof, health, findings, forecast }
    }

    pub fn is_well(&self) -> bool {
        self.trouble().is_none() && self.waiting().is_none()
    }

    pub fn serves(&self) -> bool {
        self.health.serves() == Some(true)
    }

    /// The codes under which `doctor` would report what is wrong with the node.
    pub fn codes(&self) -> impl Iterator<Item = FindingCode> {
        let waiting = self.waiting().map(|_| FindingCode::RenewalWouldWait);
        self.findings.iter().map(|finding| finding.code).chain(waiting)
    }

    pub fn json(&self, cluster: &ClusterView) -> Value {
        let expiry = |it: Option<Lifetime>| it.map(|it| time(it.not_after)).unwrap_or_default();
        let verdict = self.forecast.as_ref().map(|it| (&it.request, &it.verdict));
        json!({
            "node": self.node.name,
            "host": self.host.as_ref().map(ToString::to_string).unwrap_or_default(),
            "clientExpiry": expiry(self.health.client),
            "servingExpiry": expiry(self.health.serving),
            "proof": self.proof.map(ProofKind::as_str).unwrap_or_default(),
            "serving": self.health.serves(),
            "findings": Value::from_iter(self.findings.iter().map(json::finding)),
            "renewal": verdict.map_or(Outcome::Ignore, |(_, verdict)| verdict.outcome).as_str(),
            "wouldWait": self.waiting().is_some(),
            "renewalKnown": !self.forecast.as_ref().is_some_and(|it| it.is_unknown),
            "reasons": verdict.map_or(json!([]), |decision| json::reasons(decision, cluster.engine)),
        })
    }

    fn trouble(&self) -> Option<&Finding> {
        self.findings.first()
    }

    fn waiting(&self) -> Option<&Forecast> {
        self.forecast.as_ref().filter(|it| it.would_wait() && !self.health.has_own_source)
    }

    fn cells(&self, now: Timestamp) -> [String; HEADINGS.len()] {
        let left = |lifetime: Option<Lifetime>| match lifetime {
            Some(it) if it.not_after < now => "expired".to_owned(),
            Some(it) => duration(it.not_after.duration_since(now)),
            None => "-".to_owned(),
        };
        let serves = self.health.serves().map_or("unknown", |it| if it { "yes" } else { "no" });
        let renewal = match &self.forecast {
            Some(_) if self.health.has_own_source => "not requested".to_owned(),
            Some(forecast) if forecast.is_unknown => "unknown".to_owned(),
            Some(Forecast { verdict, .. }) => match verdict.reasons.first() {
                Some(reason) => format!("{}: {}", verdict.outcome, reason.code()),
                None => verdict.outcome.to_string(),
            },
            None => "-".to_owned(),
        };
        let host = self.host.as_ref().map_or("-".to_owned(), |host| match host.created {
            Some(_) => format!("{} {}", host.api.kind(), host.name),
            None => host.to_string(),
        });
        let Health { client, serving, .. } = self.health;
        let proof = self.proof.map_or("-", ProofKind::as_str).to_owned();
        [
            self.node.name.to_string(),
            host,
            left(client),
            left(serving),
            proof,
            serves.to_owned(),
            renewal,
        ]
    }
}

pub fn show(page: &mut Page, rows: &[Row], cluster: &ClusterView) {
    if rows.is_empty() {
        return page.say(0, PLAIN, "There are no Nodes.");
    }
    let style = |row: &Row| match (row.trouble(), row.waiting()) {
        (Some(_), _) => BAD,
        (None, Some(_)) => DOUBTFUL,
        (None, None) => PLAIN,
    };
    page.table(HEADINGS, rows.iter().map(|row| (style(row), row.cells(cluster.now))));
    let mut unwell = rows.iter().filter(|row| !row.is_well());
    for row in unwell.by_ref().take(NODES_EXPLAINED) {
        page.heading(STRONG, row.node.name.as_str());
        if let Some(Finding { code, message, remedy, .. }) = row.trouble() {
            page.item(2, BAD, "now   ", &format!("{message} [{code}]"));
            page.item(8, STRONG, "fix: ", remedy);
        }
        if let Some(Forecast { request, verdict, .. }) = row.waiting() {
            for reason in verdict.reasons.iter().take(3) {
                page.item(
                    2,
                    DOUBTFUL,
                    "next  ",
                    &format!("{} [{}]", reason.message(), reason.code()),
                );
            }
            page.item(8, STRONG, "fix: ", &cluster.remedy((request, verdict)));
        }
    }
    if let more @ 1.. = unwell.count() {
        page.gap();
        page.say(
            0,
            PLAIN,
            &format!("And {}: name them, or pass `-o json`.", count(more, "more node")),
        );
    }
}

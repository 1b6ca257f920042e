//! Findings about each Node's certificates, today's and the next.

use std::collections::BTreeMap;

use jiff::Timestamp;
use node_approver_core::model::{Kind, Node};
use node_approver_core::reason::Reason;
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, duration, time};

use super::diagnosis::Expiry;
use super::{ClusterView, Diagnosis, Finding, FindingCode, KubeletState, Stage};
use crate::forecast::Forecast;
use crate::wording::Explain;

/// A kubelet has asked for a renewal by the time it has used this share of a certificate's life.
const LATEST_RENEWAL: f64 = 0.9;

/// For each check that was left out: on how many nodes, and why on the first of them.
#[derive(Default)]
struct Gaps<'a>(BTreeMap<(usize, String), (usize, &'a NodeName, String)>);

impl<'a> Gaps<'a> {
    fn add(&mut self, place: usize, check: &str, node: &'a NodeName, cause: &str) {
        let gap = self.0.entry((place, check.to_owned())).or_insert((0, node, String::new()));
        gap.0 += 1;
        if node <= gap.1 {
            (gap.1, gap.2) = (node, cause.to_owned());
        }
    }
}

pub(super) fn check(cluster: &ClusterView, diagnosis: &mut Diagnosis) {
    let (engine, pending, seen, now) =
        (cluster.engine, &cluster.requests, &cluster.observed, cluster.now);
    let (facts, mut gaps) = (engine.facts(), Gaps::default());
    for node in facts.nodes().filter(|node| seen.covers(&node.name)) {
        let (name, health) = (&node.name, cluster.health(node, seen.probe(&node.name)));
        match &health.kubelet {
            KubeletState::Serves(_) => diagnosis.serving += 1,
            KubeletState::Unchecked(cause) => {
                diagnosis.unprobed += 1;
                gaps.add(0, "the kubelet", name, cause);
            }
            _ => {}
        }
        health.unverified.iter().for_each(|(check, cause)| gaps.add(1, check, name, cause));
        for (kind, lifetime) in Kind::BOTH.into_iter().zip([health.client, health.serving]) {
            let is_missing = kind == Kind::Serving && health.effect.is_some();
            let Some(lifetime) = lifetime else {
                if !is_missing {
                    let check = format!("the {kind} certificate's expiry");
                    gaps.add(2, &check, name, "no record or issued request shows it");
                }
                continue;
            };
            diagnosis.expiries.push(Expiry { node: name.clone(), kind, lifetime });
            if !is_missing && pending.locked_out(name).is_none() {
                let cause = health
                    .causes
                    .iter()
                    .find(|it| kind == Kind::Serving || !it.code.is_of_serving());
                let cause = cause.map(|cause| cause.remedy.clone());
                let asking = || cluster.about_request(node).filter(|_| kind == Kind::Serving);
                diagnosis.findings.extend(expiry_finding(
                    node,
                    kind,
                    lifetime,
                    cause.or_else(asking),
                    now,
                ));
            }
        }
        match Forecast::for_command(engine, node, now).filter(|_| !health.has_own_source) {
            Some(forecast) if forecast.is_unknown => {
                gaps.add(3, "the next renewal", name, "it depends on something that was not read");
            }
            Some(forecast) => diagnosis.findings.extend(cluster.renewal_finding(&forecast)),
            None => {}
        }
        diagnosis.findings.extend(health.causes.into_iter().chain(health.effect));
        diagnosis.findings.extend(cluster.fast_clock(node));
        if let Some(error) = facts.record_error(name) {
            let reason = Reason::RecordUnusable { node: name.clone(), error: error.clone() };
            let finding =
                Finding::new(FindingCode::RecordUnusable, reason.message(), reason.remedy());
            diagnosis.findings.push(finding.about(name));
        }
    }
    for ((_, check), (nodes, _, cause)) in gaps.0 {
        diagnosis.skip(&format!("{check} on {}", count(nodes, "node")), &cause);
    }
    // A node that was asked about by name is never passed over, however early its trouble is.
    for name in seen.nodes.iter().filter(|name| facts.node(name).is_none()) {
        let stage = Stage::of(name, None, cluster);
        let is_told =
            |it: &Finding| it.code == FindingCode::NodeMissing && it.node.as_ref() == Some(name);
        if matches!(stage, Stage::Absent | Stage::Unregistered)
            && !pending.is_under_way(name, Kind::Serving)
            && !diagnosis.findings.iter().any(is_told)
        {
            let finding = Finding::new(
                FindingCode::NodeMissing,
                format!("it {stage}"),
                stage.remedy(name, cluster),
            );
            diagnosis.findings.push(finding.about(name));
        }
    }
}

fn expiry_finding(
    node: &Node,
    kind: Kind,
    lifetime: Lifetime,
    remedy: Option<String>,
    now: Timestamp,
) -> Option<Finding> {
    (lifetime.used(now) > LATEST_RENEWAL).then(|| {
        let (left, at) = (lifetime.not_after.duration_since(now), time(lifetime.not_after));
        let message = if left.is_negative() {
            format!("its last known {kind} certificate expired at {at}")
        } else {
            format!(
                "its {kind} certificate expires in {}, at {at}, and should have been renewed",
                duration(left)
            )
        };
        let setting = match kind {
            Kind::Client => {
                "rotateCertificates, and that its kubeconfig names kubelet-client-current.pem \
                 instead of holding a certificate"
            }
            Kind::Serving => "serverTLSBootstrap",
        };
        let remedy = remedy.unwrap_or_else(|| {
            format!("Unless it has a request pending, check that its kubelet runs with {setting}, and restart it.")
        });
        Finding::new(FindingCode::CertificateExpiring, message, remedy).about(&node.name)
    })
}

//! Findings about each Node's certificates: those that it has, and its next renewal.

use std::collections::BTreeMap;

use node_approver_core::model::{Kind, Node};
use node_approver_core::reason::{QuarantineHold, Reason};
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, duration, time};

use super::finding::Expiry;
use super::{ClusterView, Diagnosis, Finding, FindingCode, Health, KubeletState, Stage};
use crate::forecast::Forecast;
use crate::lineage;
use crate::reason::remedy::settle;
use crate::wording::Explain;

/// A kubelet has asked for a renewal by the time it has used this share of a certificate's life.
const LATEST_RENEWAL: f64 = 0.9;

impl ClusterView<'_> {
    pub(super) fn check_nodes(&self, diagnosis: &mut Diagnosis) {
        let facts = self.engine.facts();
        // A check that was skipped is reported once: with its rank, on how many nodes, and why on the first.
        let mut skipped = BTreeMap::<(u8, String), (usize, String)>::new();
        let mut skip = |rank, check: &str, cause: &str| {
            skipped.entry((rank, check.to_owned())).or_insert((0, cause.to_owned())).0 += 1;
        };
        let mut nodes = Vec::from_iter(facts.nodes().filter(|it| self.observed.covers(&it.name)));
        nodes.sort_by_key(|node| &node.name);
        for node in nodes {
            let (name, health) = (&node.name, self.health(node, self.observed.probe(&node.name)));
            diagnosis.serving += usize::from(health.serves() == Some(true));
            if let KubeletState::Unchecked(cause) = &health.kubelet {
                diagnosis.unprobed += 1;
                skip(0, "the kubelet", cause);
            }
            health.unverified.iter().for_each(|(check, cause)| skip(1, check, cause));
            for (kind, lifetime) in Kind::BOTH.into_iter().zip([health.client, health.serving]) {
                diagnosis.expiries.extend(lifetime.map(|lifetime| Expiry {
                    node: name.clone(),
                    kind,
                    lifetime,
                }));
                if kind == Kind::Serving && health.effect.is_some() {
                    continue;
                }
                match lifetime {
                    Some(it) => {
                        diagnosis.findings.extend(self.late_renewal(node, kind, it, &health))
                    }
                    None => {
                        let check = format!("the {kind} certificate's expiry");
                        skip(2, &check, "no record or issued request shows it");
                    }
                }
            }
            match Forecast::for_command(self.engine, node, self.now)
                .filter(|_| !health.has_own_source)
            {
                Some(forecast) if forecast.is_unknown => {
                    skip(3, "the next renewal", "it depends on something that was not read");
                }
                Some(forecast) => diagnosis.findings.extend(self.renewal_finding(&forecast)),
                None => {}
            }
            diagnosis.findings.extend(health.causes.into_iter().chain(health.effect));
            diagnosis.findings.extend(
                self.fast_clock(node)
                    .into_iter()
                    .chain(self.quarantine(name))
                    .chain(self.second_holder(node)),
            );
            if let Some(error) = facts.record_error(name) {
                let reason = Reason::RecordUnusable { node: name.clone(), error: error.clone() };
                let finding =
                    Finding::new(FindingCode::RecordUnusable, reason.message(), reason.remedy());
                diagnosis.findings.push(finding.about(name));
            }
        }
        for ((_, check), (nodes, cause)) in skipped {
            diagnosis.skip(&format!("{check} on {}", count(nodes, "node")), &cause);
        }
        // A node that the user has named gets a finding even if it has not come as far as a Node.
        for name in self.observed.nodes.iter().filter(|name| facts.node(name).is_none()) {
            let stage = Stage::of(name, None, self);
            let is_reported = |it: &Finding| {
                it.code == FindingCode::NodeMissing && it.node.as_ref() == Some(name)
            };
            if matches!(stage, Stage::Absent | Stage::Unregistered)
                && !self.requests.is_in_flight(name, Kind::Serving)
                && !diagnosis.findings.iter().any(is_reported)
            {
                diagnosis.findings.push(stage.node_missing(name, self));
            }
        }
    }

    pub(super) fn second_holder(&self, node: &Node) -> Option<Finding> {
        let (keys, is_disputed) = self.engine.query(self.now).second_holder(&node.name)?;
        let (first, record) = (&keys.first()?.key, self.engine.facts().record(node)?);
        let effect = match is_disputed {
            true => "Nothing shows which is the node, so neither key recovers it unattended",
            false => "That key proves nothing, but can act as the node until it expires",
        };
        let message = format!(
            "two hold its name: the key {} of {} is {}. {effect}",
            lineage::short(first),
            time(first.asked),
            lineage::origin(first, record)
        );
        Some(Finding::new(FindingCode::SecondHolder, message, settle(&node.name)).about(&node.name))
    }

    fn quarantine(&self, node: &NodeName) -> Option<Finding> {
        let reason = self.quarantine_reason(node)?;
        let message = format!("{}, and still has its Node", reason.message());
        let remedy =
            format!("Switch it off, and run `kubectl delete node {node}`. {}", reason.remedy());
        Some(Finding::new(FindingCode::NodeQuarantined, message, remedy).about(node))
    }

    pub(super) fn quarantine_reason(&self, node: &NodeName) -> Option<Reason> {
        self.engine.facts().quarantines().find(|it| it.node == *node && it.lifted.is_none())?;
        Some(Reason::Quarantined(node.clone(), QuarantineHold::Stands))
    }

    fn late_renewal(
        &self,
        node: &Node,
        kind: Kind,
        lifetime: Lifetime,
        health: &Health,
    ) -> Option<Finding> {
        if lifetime.used(self.now) <= LATEST_RENEWAL || self.requests.is_locked_out(&node.name) {
            return None;
        }
        let (left, at) = (lifetime.not_after.duration_since(self.now), time(lifetime.not_after));
        let message = if left.is_negative() {
            format!("its last known {kind} certificate expired at {at}")
        } else {
            let left = duration(left);
            format!(
                "its {kind} certificate expires in {left}, at {at}, and should have been renewed"
            )
        };
        let setting = match kind {
            Kind::Client => {
                "rotateCertificates, and that its kubeconfig names kubelet-client-current.pem \
                 instead of holding a certificate"
            }
            Kind::Serving => "serverTLSBootstrap",
        };
        let cause =
            health.causes.iter().find(|it| kind == Kind::Serving || !it.code.is_about_serving());
        let request = || self.request_remedy(node).filter(|_| kind == Kind::Serving);
        let remedy = cause.map(|it| it.remedy.clone()).or_else(request).unwrap_or_else(|| {
            format!("Unless it has a request pending, check that its kubelet runs with {setting}, and restart it.")
        });
        Some(Finding::new(FindingCode::CertificateExpiring, message, remedy).about(&node.name))
    }
}

//! Until when the cluster may stay off, and which nodes could not come back alone.
//!
//! A node counts only if the configuration would admit it and its agent has lately passed a drill.

use std::collections::HashMap;

use jiff::Timestamp;
use node_approver_core::model::{Kind, Node};
use node_approver_core::query::RecoveryGap;
use node_approver_core::reason::{Reason, WrongIdentity};
use node_approver_core::record::Drill;
use node_approver_proof::ProofKind;
use node_approver_types::certificate::RENEW_CONTROL_PLANE;
use node_approver_types::text::{duration, escaped, time};

use super::control_plane::SHORTEST_WARNING;
use super::{ClusterView, Finding, FindingCode};
use crate::wording::Explain;

const SEE_LOG: &str =
    "`systemctl status node-approver-agent` on the node shows whether it runs, and its log.";

/// With what sets it. `None` comes first, and means that the time is not known.
pub type ShutdownLimit = (Option<Timestamp>, String);

enum Gap<'a> {
    Forecast(RecoveryGap),
    NoDrill(Option<Timestamp>),
    Trouble(&'a str),
    TokenEnded,
    OtherProof(ProofKind),
}

impl<'a> ClusterView<'a> {
    /// The proof with which the node would come back.
    pub fn unattended_proof(&self, node: &Node) -> Option<ProofKind> {
        self.comes_back(node).ok().map(|(proof, _)| proof)
    }

    pub(super) fn drill(&self, node: &Node) -> Option<&'a Drill> {
        self.facts.record(node)?.drill.as_deref()
    }

    fn comes_back(&self, node: &Node) -> Result<(ProofKind, &'a Drill), Gap<'a>> {
        let proof = self.engine.query(self.now).recovery_proof(node).map_err(Gap::Forecast)?;
        let drill = self.drill(node).ok_or(Gap::NoDrill(None))?;
        match &drill.report.trouble {
            Some(trouble) => Err(Gap::Trouble(trouble)),
            None if drill.as_agent && Some(drill.at) <= self.observed.agents_token_since => {
                Err(Gap::TokenEnded)
            }
            None if !drill.is_recent(self.now) => Err(Gap::NoDrill(Some(drill.at))),
            None if drill.by_host != (proof == ProofKind::LastCertificate) => Ok((proof, drill)),
            // A token would do, but the agent sends none.
            None if matches!(proof, ProofKind::Gce | ProofKind::Aws | ProofKind::Oidc)
                && self.engine.config().recovery.with_proof =>
            {
                Ok((ProofKind::LastCertificate, drill))
            }
            None => Err(Gap::OtherProof(proof)),
        }
    }

    fn is_control_plane_renewed(&self) -> bool {
        self.facts
            .nodes()
            .any(|it| self.comes_back(it).is_ok_and(|(_, it)| it.report.renews_control_plane))
    }

    /// The last time at which a cluster that is switched off now still comes back alone.
    pub fn shutdown_limit(&self) -> Option<ShutdownLimit> {
        let (mut limits, is_renewed) = (Vec::new(), self.is_control_plane_renewed());
        let api_server = self.facts.api_server_certificate().map(|it| it.not_after);
        for node @ Node { name, .. } in self.facts.nodes() {
            let recorded = self.facts.lifetime(node, Kind::Client).map(|it| it.not_after);
            let expiry =
                recorded.max(self.drill(node).and_then(|it| Some(it.certificate?.not_after)));
            let Ok((proof, drill)) = self.comes_back(node) else {
                let of =
                    format!("certificate of {name}, which has passed no drill that still counts");
                limits.push((expiry, format!("the client {of}")));
                // Nothing shows whether it has an etcd that the others need.
                if is_renewed && api_server.is_some() {
                    limits
                        .push((api_server, format!("the likely expiry of any control-plane {of}")));
                }
                continue;
            };
            limits.extend(
                drill
                    .report
                    .limit
                    .iter()
                    .map(|it| (Some(it.at), format!("{} on {name}", escaped(&it.of)))),
            );
            if proof == ProofKind::LastCertificate {
                let end = expiry.map(|at| {
                    at.checked_add(self.engine.config().history.max_age).unwrap_or(Timestamp::MAX)
                });
                limits
                    .push((end, format!("history.maxAge, after the client certificate of {name}")));
            }
        }
        limits.extend(
            self.facts
                .signer(self.now)
                .map(|it| (Some(it.authority.not_after), "the signer's CA".into())),
        );
        if !is_renewed {
            limits.push((api_server, "the API server's certificate, which no agent renews".into()));
        }
        limits.into_iter().min().filter(|_| self.facts.nodes().len() > 0)
    }

    pub fn shutdown_summary(&self) -> Option<String> {
        let (until, set_by) = self.shutdown_limit()?;
        let Some(until) = until else {
            return Some(format!(
                "nothing shows how long it may stay off; that depends on {set_by}"
            ));
        };
        if until < self.now {
            return Some(format!("it would not come back alone; the limit was {set_by}"));
        }
        let needs_approver = !self.is_control_plane_renewed()
            && self.facts.nodes().any(|it| self.comes_back(it).is_ok());
        let condition = if needs_approver {
            ", if the approver runs without a kubelet's certificate"
        } else {
            ""
        };
        let (at, left) = (time(until), duration(until.duration_since(self.now)));
        Some(format!("it may stay off until {at}, for {left}{condition}; the limit is {set_by}"))
    }

    pub(super) fn control_plane_expiring(&self) -> Option<Finding> {
        let lifetime = self.facts.api_server_certificate()?;
        let left = lifetime.not_after.duration_since(self.now);
        // OpenShift and Talos renew theirs long before.
        if left > SHORTEST_WARNING && lifetime.used(self.now) < 0.9 {
            return None;
        }
        let then = match self.is_control_plane_renewed() {
            true => "the agent renews it then, with a short outage",
            false => "nobody can use the cluster after that",
        };
        let message = format!(
            "the API server's certificate expires in {}, at {}; {then}",
            duration(left),
            time(lifetime.not_after)
        );
        Some(Finding::new(
            FindingCode::ControlPlaneExpiring,
            message,
            format!("{RENEW_CONTROL_PLANE}."),
        ))
    }

    /// There are none if nothing is set up for it: that is the default, and no fault.
    pub(super) fn unattended(&self) -> Vec<Finding> {
        let config = self.engine.config();
        let gaps =
            Vec::from_iter(self.facts.nodes().map(|node| (node, self.comes_back(node).err())));
        let is_wanted = config.recovery.with_proof
            || gaps.iter().any(|(node, gap)| match gap {
                Some(Gap::Forecast(RecoveryGap::Held(
                    Reason::WrongIdentity(_) | Reason::ProofRequired(_),
                ))) => true,
                Some(Gap::Forecast(_)) => self.drill(node).is_some(),
                _ => true,
            });
        let is_automatic = config.recovery.automatic && !config.client.require_proof;
        let drills = self.engine.pending().iter().filter(|it| it.request.drill.is_some());
        let held: HashMap<_, _> = drills
            .filter_map(|it| {
                let node = self.facts.node(it.request.node.as_ref()?)?;
                let is_latest = self.drill(node).is_none_or(|noted| noted.at <= it.request.created);
                Some((&node.name, it.verdict.as_ref()?.reasons.first().filter(|_| is_latest)?))
            })
            .collect();
        let findings = gaps.into_iter().filter_map(|(node, gap)| {
            let (why, remedy) = match (gap.filter(|_| is_wanted)?, held.get(&node.name)) {
                (Gap::Forecast(RecoveryGap::NoProof), _) if is_automatic => return None,
                (Gap::Forecast(why), _) => describe(&why),
                (Gap::NoDrill(None), _) if !config.history.enabled => {
                    ("no drill can be noted".into(), "Set `history: {enabled: true}`.".into())
                }
                (_, Some(reason)) => (format!("its drill is held, since {}", reason.message()), reason.remedy()),
                (Gap::Trouble(text), _) => (format!("its agent reports: {}", escaped(text)), SEE_LOG.into()),
                (Gap::TokenEnded, _) => (
                    "the token that its agent last drilled with has ended".into(),
                    "Give the agents a new kubeconfig. With the chart's `agent.install`, `helm upgrade` does that.".into(),
                ),
                (Gap::OtherProof(needed), _) => (
                    format!("it needs the proof {needed}, and its last drill passed with another kind of proof"),
                    "Give its agent the `--key` for that, if any, and restart the agent.".into(),
                ),
                (Gap::NoDrill(None), _) => (
                    "no agent has passed a drill for it".into(),
                    format!("Install the agent, as with the chart's `agent.install`. {SEE_LOG}"),
                ),
                (Gap::NoDrill(Some(at)), _) => (format!("its agent has not drilled since {}", time(at)), SEE_LOG.into()),
            };
            let message = format!("it could not come back unattended: {why}");
            Some(Finding::new(FindingCode::NoUnattendedRecovery, message, remedy).about(&node.name))
        });
        findings.collect()
    }
}

fn describe(why: &RecoveryGap) -> (String, String) {
    match why {
        RecoveryGap::NoProof => (
            "it has no host with keys, and recovery.withProof is off".into(),
            "Set `recovery: {withProof: true}`, or enrol a key of its host.".into(),
        ),
        RecoveryGap::UncertainHost(host) => (
            format!("{host} demands a key, and is not known to be its host"),
            "Leave one host that bears the node's name.".into(),
        ),
        RecoveryGap::NoKeyOrCa => (
            "no key of it is on record, and the API server publishes no client CA".into(),
            "Its next renewal puts one on record. Or enrol a key of its host.".into(),
        ),
        RecoveryGap::Held(Reason::WrongIdentity(error @ WrongIdentity::SharedKey)) => {
            (error.message(), "Give each host a key of its own.".into())
        }
        RecoveryGap::Held(reason) => (reason.message(), reason.remedy()),
    }
}

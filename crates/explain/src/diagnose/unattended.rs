//! Until when the cluster may stay off, and which nodes could not come back alone.
//!
//! A node counts only if the configuration would admit it and its agent has lately passed a drill.

use std::collections::HashMap;

use jiff::Timestamp;
use node_approver_core::Reason::{ProofRequired, WrongIdentity};
use node_approver_core::RecoveryGap::{Held, NoKeyOrCa, NoProof, UncertainHost};
use node_approver_core::WrongIdentity::SharedKey;
use node_approver_core::record::Drill;
use node_approver_core::{Kind, Node};
use node_approver_proof::ProofKind::{self, Aws, Gce, LastCertificate, Oidc};
use node_approver_types::{NodeName, RENEW_CONTROL_PLANE, duration, escaped, time};

use super::diagnosis::SHORTEST_WARNING;
use super::{ClusterView, Finding, FindingCode};
use crate::{describe, remedy_for};

const SEE_LOG: &str =
    "`systemctl status node-approver-agent` on the node shows whether it runs, and its log.";

/// Why a node would not come back alone, and the remedy.
type Gap = (String, String);

impl<'a> ClusterView<'a> {
    /// The proof with which the node would come back.
    pub fn unattended_proof(&self, node: &NodeName) -> Option<ProofKind> {
        self.comes_back(self.facts.node(node)?).map(|(proof, _)| proof)
    }

    pub(super) fn drill(&self, node: &Node) -> Option<&'a Drill> {
        self.facts.record(node)?.drill.as_deref()
    }

    fn comes_back(&self, node: &Node) -> Option<(ProofKind, &'a Drill)> {
        self.drilled(node, self.engine.query(self.now).recovery_proof(node).ok()?).ok()
    }

    /// The drill that shows the node's agent to have the proof that it needs, or one as good.
    fn drilled(&self, node: &Node, needed: ProofKind) -> Result<(ProofKind, &'a Drill), Gap> {
        let install = format!("Install the agent, as with the chart's `agent.install`. {SEE_LOG}");
        let none = ("no agent has passed a drill for it".into(), install);
        let (drill, config) = (self.drill(node).ok_or(none)?, self.engine.config());
        // A token would do, but the agent sends none.
        let needs_no_token = matches!(needed, Gce | Aws | Oidc) && config.recovery.with_proof;
        let (why, remedy) = match &drill.report.trouble {
            Some(trouble) => (format!("its agent reports: {}", escaped(trouble)), SEE_LOG),
            None if drill.as_agent && Some(drill.at) <= self.observed.agents_token_since => (
                "the token that its agent last drilled with has ended".into(),
                "Give the agents a new kubeconfig. With the chart's `agent.install`, `helm upgrade` does that.",
            ),
            None if !drill.is_recent(self.now) => {
                (format!("its agent has not drilled since {}", time(drill.at)), SEE_LOG)
            }
            None if drill.by_host != (needed == LastCertificate) => return Ok((needed, drill)),
            None if needs_no_token => return Ok((LastCertificate, drill)),
            None => (
                format!("it needs the proof {needed}, and last drilled with another kind of proof"),
                "Give its agent the `--key` for that, if any, and restart the agent.",
            ),
        };
        Err((why, remedy.into()))
    }

    fn is_control_plane_renewed(&self) -> bool {
        let mut drills = self.facts.nodes().filter_map(|it| self.comes_back(it));
        drills.any(|(_, it)| it.report.renews_control_plane)
    }

    /// The last time at which a cluster that is switched off now still comes back alone, with what
    /// sets it. `None` comes first, and means that the time is not known.
    pub fn shutdown_limit(&self) -> Option<(Option<Timestamp>, String)> {
        let (mut limits, is_renewed) = (Vec::new(), self.is_control_plane_renewed());
        let api_server = self.facts.api_server_certificate().map(|it| it.not_after);
        let max_age = self.engine.config().history.max_age;
        for node @ Node { name, .. } in self.facts.nodes() {
            let recorded = self.facts.lifetime(node, Kind::Client).map(|it| it.not_after);
            let end = recorded.max(self.drill(node).and_then(|it| Some(it.certificate?.not_after)));
            let Some((proof, drill)) = self.comes_back(node) else {
                let of =
                    format!("certificate of {name}, which has passed no drill that still counts");
                limits.push((end, format!("the client {of}")));
                // Nothing shows whether it has an etcd that the others need.
                let likely = (api_server, format!("the likely expiry of any control-plane {of}"));
                limits.extend((is_renewed && api_server.is_some()).then_some(likely));
                continue;
            };
            let own = drill.report.limit.iter();
            limits.extend(own.map(|it| (Some(it.at), format!("{} on {name}", escaped(&it.of)))));
            let end = end.map(|at| at.checked_add(max_age).unwrap_or(Timestamp::MAX));
            let history = (end, format!("history.maxAge, after the client certificate of {name}"));
            limits.extend((proof == LastCertificate).then_some(history));
        }
        let signer = self.survey.signer.map(|it| it.authority.not_after);
        limits.extend(signer.map(|_| (signer, "the signer's CA".into())));
        if !is_renewed {
            limits.push((api_server, "the API server's certificate, which no agent renews".into()));
        }
        limits.into_iter().min().filter(|_| self.facts.nodes().len() > 0)
    }

    pub fn shutdown_summary(&self) -> Option<String> {
        let (until, limit) = self.shutdown_limit()?;
        let needs_approver = !self.is_control_plane_renewed()
            && self.facts.nodes().any(|it| self.comes_back(it).is_some());
        let condition = ", if the approver runs without a kubelet's certificate";
        let condition = if needs_approver { condition } else { "" };
        let off = |at| format!("it may stay off until {}, for {}", time(at), self.ago(at));
        Some(match until {
            None => format!("nothing shows how long it may stay off; that depends on {limit}"),
            Some(at) if at >= self.now => format!("{}{condition}; the limit is {limit}", off(at)),
            Some(_) => format!("it would not come back alone; the limit was {limit}"),
        })
    }

    pub(super) fn control_plane_expiring(&self) -> Option<Finding> {
        let lifetime = self.facts.api_server_certificate()?;
        let (left, at) = (lifetime.not_after.duration_since(self.now), time(lifetime.not_after));
        // OpenShift and Talos renew theirs long before.
        (left <= SHORTEST_WARNING || lifetime.used(self.now) >= 0.9).then_some(())?;
        let then = match self.is_control_plane_renewed() {
            true => "the agent renews it then, with a short outage",
            false => "nobody can use the cluster after that",
        };
        let (left, remedy) = (duration(left), format!("{RENEW_CONTROL_PLANE}."));
        let message = format!("the API server's certificate expires in {left}, at {at}; {then}");
        Some(Finding::new(FindingCode::ControlPlaneExpiring, message, remedy))
    }

    /// There are none if nothing is set up for it: that is the default, and no fault.
    pub(super) fn unattended(&self) -> Vec<Finding> {
        let needed = |node| (node, self.engine.query(self.now).recovery_proof(node));
        let (config, needs) =
            (self.engine.config(), Vec::from_iter(self.facts.nodes().map(needed)));
        let is_set_up = needs.iter().any(|(node, needed)| match needed {
            Ok(_) | Err(Held(WrongIdentity(_) | ProofRequired(_))) => true,
            Err(_) => self.drill(node).is_some(),
        });
        let is_automatic = config.recovery.automatic && !config.client.require_proof;
        let drills = self.engine.pending.iter().filter(|it| it.request.drill.is_some());
        let held = HashMap::<_, _>::from_iter(drills.filter_map(|it| {
            let node = self.facts.node(it.request.node.as_ref()?)?;
            let is_latest = self.drill(node).is_none_or(|noted| noted.at <= it.request.created);
            Some((&node.name, it.verdict.as_ref()?.reasons.first().filter(|_| is_latest)?))
        }));
        let findings = needs.into_iter().filter_map(|(node, needed)| {
            let drilled = needed.map(|it| self.drilled(node, it));
            let (why, remedy): (&str, &str) = match (&drilled, held.get(&node.name)) {
                (Ok(Ok(_)), _) => return None,
                (Err(NoProof), _) if is_automatic => return None,
                (Err(NoProof), _) => (
                    "it has no host with keys, and recovery.withProof is off",
                    "Set `recovery: {withProof: true}`, or enrol a key of its host.",
                ),
                (Err(UncertainHost(host)), _) => (
                    &format!("{host} demands a key, and is not known to be its host"),
                    "Leave one host that bears the node's name.",
                ),
                (Err(NoKeyOrCa), _) => (
                    "no key of it is on record, and the API server publishes no client CA",
                    "Its next renewal puts one on record. Or enrol a key of its host.",
                ),
                (Err(Held(it @ WrongIdentity(SharedKey))), _) => {
                    (&describe(it), "Give each host a key of its own.")
                }
                (Err(Held(reason)), _) => (&describe(reason), &remedy_for(reason)),
                _ if !config.history.enabled && self.drill(node).is_none() => {
                    ("no drill can be noted", "Set `history: {enabled: true}`.")
                }
                (_, Some(it)) => (&format!("its drill is held: {}", describe(it)), &remedy_for(it)),
                (Ok(Err((why, remedy))), None) => (why, remedy),
            };
            let message = format!("it could not come back unattended: {why}");
            Some(Finding::new(FindingCode::NoUnattendedRecovery, message, remedy).about(&node.name))
        });
        if is_set_up || config.recovery.with_proof { findings.collect() } else { Vec::new() }
    }
}

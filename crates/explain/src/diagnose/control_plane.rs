//! Findings about the signer and the approver.

use super::observations::ApproverState::{Absent, Leading, NotRunning, Unknown};
use super::*;

/// A working approver has written an approval within this time.
pub(super) const APPROVER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// The warning comes with a fifth of the CA's life left, within these bounds. OpenShift replaces
/// its 30-day signer after 15 days, and so gets no warning as long as that works.
pub(super) const SHORTEST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(90 * 24);

impl ClusterView<'_> {
    /// The links that all nodes share.
    pub(super) fn check_control_plane(&self, diagnosis: &mut Diagnosis) {
        let Observations { config_error, auto_approve_bindings, is_stock, .. } = self.observed;
        let signer = self.survey.signer.and_then(|it| signer_expiry(it, self.now));
        let config = config_error.as_deref().map(invalid_config);
        let findings = [config, self.control_plane_expiring(), signer, self.signer_stalled()];
        diagnosis.findings.extend(findings.into_iter().flatten());
        if self.survey.signer.is_none() {
            diagnosis.skip("the signer's CA", "no kubelet CA was found");
        }
        self.check_approver(diagnosis);
        match auto_approve_bindings {
            _ if *is_stock || !self.engine.config().client.enabled || self.facts.has_gate() => {}
            Some(Ok(bindings)) => diagnosis.findings.extend(bypass(bindings)),
            Some(Err(cause)) => diagnosis.skip("auto-approve bindings", cause),
            None => {}
        }
    }

    pub(super) fn approver_leads(&self) -> bool {
        matches!(self.observed.approver, Leading(_))
    }

    fn signer_stalled(&self) -> Option<Finding> {
        let backlog = Some(self.facts.backlog()).filter(|it| it.is_stalled(self.now))?;
        let (what, age) = (count(backlog.count(), "approved request"), self.ago(backlog.oldest()?));
        let blame = "the signer is at fault, not the approver";
        let message = format!("{what} without a certificate, for up to {age}: {blame}");
        Some(Finding::new(ApprovedNotIssued, message, self.signer_remedy()))
    }

    pub(super) fn signer_remedy(&self) -> Remedy {
        let renew =
            "The signer is at fault: renew its expired CA, and restart kube-controller-manager.";
        let check = "Check that kube-controller-manager runs with its csrsigning controller and a valid CA \
            and key for both kubelet signers (--cluster-signing-cert-file); its log has the error. \
            Some managed control planes sign only what they have approved themselves.";
        let has_ca = self.survey.signer.is_none_or(|it| self.now <= it.authority.not_after);
        Remedy::of(self.controller_manager_hint()).and([if has_ca { check } else { renew }])
    }

    pub(super) fn controller_manager_hint(&self) -> Option<String> {
        let NotRunning(sign) = &self.observed.controller_manager else { return None };
        Some(format!("kube-controller-manager may be down, or its certificate expired: {sign}."))
    }

    fn check_approver(&self, diagnosis: &mut Diagnosis) {
        let Observations { approver, is_stock, .. } = self.observed;
        // Where ours is not installed, an issued request or a Lease shows that somebody else approves.
        let has_other =
            self.approver_leads() || self.log.issuances.keys().any(|it| it.1 == Serving);
        let is_due = |pending @ (request, verdict): RequestVerdict| match is_stock {
            true if has_other || request.kind == Client || self.instead(pending).is_some() => false,
            true => !verdict.reasons.iter().any(|it| self.is_telling(it)),
            false => verdict.outcome == Outcome::Approve,
        };
        let pending = self.requests.values().flatten().filter(|it| is_due(**it));
        let overdue = pending.filter(|it| self.age(it.0.created) > APPROVER_TIMEOUT).count();
        let start = "Start node-approver, or pass --namespace if it runs elsewhere. If its pod cannot \
                     start, `node-approver recover` and `node-approver wait --all --approve` work without it.";
        let check = "Check its right to approve, and that it has the configuration used here. Its metrics \
                     node_approver_write_errors_total and node_approver_source_healthy tell which.";
        let (code, mut message, remedy) = match (approver, overdue) {
            (Leading(_), 0) => return,
            (Unknown(_) | Absent(_), 0) if *is_stock && !self.names().is_empty() => return,
            (Unknown(cause), 0) => return diagnosis.skip("whether the approver runs", cause),
            (Leading(holder), _) => (ApproverStalled, format!("{} leads", escaped(holder)), check),
            (Unknown(_), _) => (ApproverNotRunning, "no approver was found".into(), start),
            (NotRunning(sign) | Absent(sign), _) => (ApproverNotRunning, sign.clone(), start),
        };
        let (fate, remedy) = match is_stock {
            true => ("must wait for one", "Start the cluster's approver, or install one."),
            false => ("could have been approved by now", remedy),
        };
        message.extend((overdue > 0).then(|| format!("; {} {fate}", count(overdue, "request"))));
        diagnosis.findings.push(Finding::new(code, message, remedy));
    }
}

fn signer_expiry(signer: SignerState, now: Timestamp) -> Option<Finding> {
    let Lifetime { not_before: start, not_after: end } = signer.authority;
    let warning = (end.duration_since(start) / 5).clamp(SHORTEST_WARNING, LONGEST_WARNING);
    let (left, at) = (end.duration_since(now), time(end));
    let remedy = if signer.has_successor {
        "The bundle has a newer CA that the signer has not picked up: restart \
         kube-controller-manager, and check its --cluster-signing-cert-file."
    } else {
        "Renew the CA that kube-controller-manager signs with, and restart it."
    };
    if left.is_negative() {
        let message = format!("the signer's CA expired at {at}, so it issues nothing");
        return Some(Finding::new(SignerExpired, message, remedy));
    }
    let also = signer.cuts_certificates_short.then_some(", and new certificates expire with it");
    let message = format!("the signer's CA expires in {}, at {at}", duration(left));
    (left < warning).then(|| Finding::new(SignerExpiring, message + also.unwrap_or(""), remedy))
}

/// For a cluster without a gate.
pub fn bypass(bindings: &[String]) -> Option<Finding> {
    let message = format!(
        "the client checks are bypassed: there is no gate, and {} lets kube-controller-manager \
         approve a bootstrapper under any node name",
        list(bindings.iter().map(|name| escaped(name)), 3)
    );
    let remedy = "Install the gate, on Kubernetes 1.30 or later: set `client.unknownHosts` to hold \
                  or admit, then upgrade the chart or run `kubectl apply -f deploy/manifests/gate.yaml`. \
                  To leave joining to Kubernetes, as on a managed cluster, set `client: {enabled: false}`.";
    (!bindings.is_empty()).then(|| Finding::new(ApproverBypassed, message, remedy))
}

fn invalid_config(error: &str) -> Finding {
    let message = format!("the approver has rejected its configuration: {}", escaped(error));
    let remedy = "Mend the file; `node-approver config check FILE` tries it. Until then the last good one is \
                  in force, here too, and a replica that restarts exits.";
    Finding::new(ConfigInvalid, message, remedy)
}

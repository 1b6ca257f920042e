//! Findings about the signer and the approver.

use super::ApproverState::{Absent, Leading, NotRunning, Unknown};
use super::*;

/// A working approver has written an approval within this time.
pub(super) const APPROVER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// The warning comes with a fifth of the CA's life left, within these bounds. OpenShift replaces
/// its 30-day signer after 15 days, and so gets no warning as long as that works.
pub(super) const SHORTEST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(90 * 24);

pub(super) const OTHERS_APPROVE: &str = "node-approver was not found here, and Kubernetes itself \
    approves no serving request. If the cluster has another approver, such as OpenShift's or a cloud's, \
    see that it runs and read its log: most go by the names and addresses that the Machine or the \
    cloud reports. If it has none, install one: `node-approver config init` drafts our configuration.";

impl ClusterView<'_> {
    /// The links that all nodes share. Any other finding about the whole cluster belongs here too.
    pub(super) fn check_control_plane(&self, diagnosis: &mut Diagnosis) {
        diagnosis.findings.extend(self.observed.config_error.as_deref().map(invalid_config));
        diagnosis.findings.extend(self.control_plane_expiring());
        self.check_signer(diagnosis);
        self.check_approver(diagnosis);
        match &self.observed.auto_approve_bindings {
            _ if !self.engine.config().client.enabled || self.facts.has_gate() => {}
            _ if self.observed.is_stock => {}
            Some(Ok(bindings)) => diagnosis.findings.extend(bypass(bindings)),
            Some(Err(cause)) => diagnosis.skip("auto-approve bindings", cause),
            None => {}
        }
    }

    pub(super) fn approver_leads(&self) -> bool {
        matches!(self.observed.approver, Leading(_))
    }

    fn check_signer(&self, diagnosis: &mut Diagnosis) {
        match self.facts.signer(self.now) {
            None => diagnosis.skip("the signer's CA", "no kubelet CA was found"),
            Some(signer) => diagnosis.findings.extend(expiry_finding(signer, self.now)),
        }
        let backlog = self.facts.backlog();
        if let Some(oldest) = backlog.oldest().filter(|_| backlog.is_stalled(self.now)) {
            let (what, age) =
                (count(backlog.count(), "approved request"), duration(self.age(oldest)));
            let blame = "the signer is at fault, not the approver";
            let message = format!("{what} without a certificate, for up to {age}: {blame}");
            let remedy = self.signer_remedy().clone();
            diagnosis.findings.push(Finding::new(ApprovedNotIssued, message, remedy));
        }
    }

    pub(super) fn signer_remedy(&self) -> &Remedy {
        let renew =
            "The signer is at fault: renew its expired CA, and restart kube-controller-manager.";
        let check = "Check that kube-controller-manager runs with its csrsigning controller and a valid CA \
            and key for both kubelet signers (--cluster-signing-cert-file); its log has the error. \
            Some managed control planes sign only what they have approved themselves.";
        self.cache.signer_remedy.get_or_init(|| {
            let has_ca =
                self.facts.signer(self.now).is_none_or(|it| self.now <= it.authority.not_after);
            Remedy::of(self.controller_manager_hint()).and([if has_ca { check } else { renew }])
        })
    }

    pub(super) fn controller_manager_hint(&self) -> Option<String> {
        let NotRunning(sign) = &self.observed.controller_manager else { return None };
        Some(format!(
            "kube-controller-manager may be down, as when its certificate has expired: {sign}."
        ))
    }

    fn check_approver(&self, diagnosis: &mut Diagnosis) {
        let Observations { approver, is_stock, .. } = self.observed;
        // Where ours is not installed, nobody has had cause to give a node's names a witness.
        let lacks_only_us = |(request, verdict): RequestVerdict| {
            let mut codes = verdict.reasons.iter().map(Reason::code);
            verdict.outcome == Outcome::Hold
                && codes.all(|it| it == Code::NoWitness)
                && self.instead((request, verdict)).is_none()
        };
        let overdue = self.engine.pending().verdicts().filter(|it @ (request, verdict)| {
            self.age(request.created) > APPROVER_TIMEOUT
                && (verdict.outcome == Outcome::Approve
                    || (*is_stock && !self.approver_leads() && lacks_only_us(*it)))
        });
        let overdue = Some(overdue.count()).filter(|number| *number > 0);
        let overdue =
            overdue.map(|it| format!("{} could have been approved by now", count(it, "request")));
        let start = "Start node-approver, or pass --namespace if it runs elsewhere. If its pod cannot \
                     start, `node-approver recover` and `node-approver wait --all --approve` work without it.";
        let check = "Check its right to approve, and that it has the configuration used here. Its metrics \
                     node_approver_write_errors_total and node_approver_source_healthy tell which.";
        let (code, sign, remedy) = match (approver, &overdue) {
            (Leading(_), None) => return,
            (Unknown(_) | Absent(_), None) if *is_stock && !self.names().is_empty() => return,
            (Unknown(cause), None) => return diagnosis.skip("whether the approver runs", cause),
            (Leading(holder), _) => (ApproverStalled, format!("{} leads", escaped(holder)), check),
            (Unknown(_), _) => (ApproverNotRunning, "no approver was found".into(), start),
            (NotRunning(sign) | Absent(sign), _) => (ApproverNotRunning, sign.clone(), start),
        };
        let message = Vec::from_iter([sign].into_iter().chain(overdue)).join("; ");
        let remedy = if *is_stock { OTHERS_APPROVE } else { remedy };
        diagnosis.findings.push(Finding::new(code, message, remedy));
    }
}

fn expiry_finding(signer: SignerState, now: Timestamp) -> Option<Finding> {
    let ca = signer.authority;
    let warning =
        (ca.not_after.duration_since(ca.not_before) / 5).clamp(SHORTEST_WARNING, LONGEST_WARNING);
    let (left, at) = (ca.not_after.duration_since(now), time(ca.not_after));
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
    let mut message = format!("the signer's CA expires in {}, at {at}", duration(left));
    if signer.cuts_certificates_short {
        message += ", and new certificates expire with it";
    }
    (left < warning).then(|| Finding::new(SignerExpiring, message, remedy))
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
    Finding::new(
        ConfigInvalid,
        format!("the approver has rejected its configuration: {}", escaped(error)),
        "Mend the file; `node-approver config check FILE` tries it. Until then the last good one is \
         in force, here too, and a replica that restarts exits.",
    )
}

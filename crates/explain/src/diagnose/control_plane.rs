//! Findings about the signer and the approver.

use jiff::{SignedDuration, Timestamp};
use node_approver_core::facts::SignerState;
use node_approver_core::verdict::Outcome;
use node_approver_types::text::{count, duration, escaped, list, time};

use super::{ApproverState, ClusterView, Diagnosis, Finding, FindingCode};

/// A working approver has written an approval within this time.
pub(super) const APPROVER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// The warning comes with a fifth of the CA's life left, within these bounds. OpenShift replaces
/// its 30-day signer after 15 days, and so gets no warning as long as that works.
const SHORTEST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(90 * 24);

pub(super) fn check(cluster: &ClusterView, diagnosis: &mut Diagnosis) {
    diagnosis.findings.extend(cluster.observed.config_error.as_deref().map(invalid_config));
    check_signer(cluster, diagnosis);
    check_approver(cluster, diagnosis);
    match &cluster.observed.auto_approve_bindings {
        _ if !cluster.engine.config().client.enabled || cluster.engine.facts().has_gate() => {}
        Ok(bindings) => diagnosis.findings.extend(bypass(bindings)),
        Err(cause) => diagnosis.skip("auto-approve bindings", cause),
    }
}

fn check_signer(&ClusterView { engine, now, .. }: &ClusterView, diagnosis: &mut Diagnosis) {
    let (signer, backlog) = (engine.facts().signer(now), engine.facts().backlog());
    match signer {
        None => diagnosis.skip("the signer's CA", "no kubelet CA was found"),
        Some(signer) => diagnosis.findings.extend(expiry_finding(signer, now)),
    }
    let Some(oldest) = backlog.oldest().filter(|_| backlog.is_stalled(now)) else { return };
    let message = format!(
        "{} without a certificate, for up to {}: the signer is at fault, not the approver",
        count(backlog.count(), "approved request"),
        duration(now.duration_since(oldest))
    );
    let remedy = if signer.is_some_and(|it| it.authority.not_after < now) {
        "Renew the signer's CA; see signer-expired."
    } else {
        "Check that kube-controller-manager runs with its csrsigning controller and a valid \
         CA for both kubelet signers (--cluster-signing-cert-file); its log has the error."
    };
    diagnosis.findings.push(Finding::new(FindingCode::ApprovedNotIssued, message, remedy));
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
        return Some(Finding::new(FindingCode::SignerExpired, message, remedy));
    }
    let mut message = format!("the signer's CA expires in {}, at {at}", duration(left));
    if signer.cuts_certificates_short {
        message += ", and new certificates expire with it";
    }
    (left < warning).then(|| Finding::new(FindingCode::SignerExpiring, message, remedy))
}

fn check_approver(cluster: &ClusterView, diagnosis: &mut Diagnosis) {
    const START_IT: &str = "Start node-approver, or pass --namespace if it runs elsewhere. If its pod cannot \
                            start, `node-approver recover` and `node-approver wait --all --approve` work without it.";
    let overdue = cluster.engine.pending().verdicts().filter(|(request, verdict)| {
        verdict.outcome == Outcome::Approve
            && cluster.now.duration_since(request.created) > APPROVER_TIMEOUT
    });
    let overdue = match overdue.count() {
        0 => None,
        number => Some(format!("{} could have been approved by now", count(number, "request"))),
    };
    let finding = match (&cluster.observed.approver, overdue) {
        (ApproverState::NotRunning(sign), overdue) => {
            let message =
                overdue.map_or_else(|| sign.clone(), |overdue| format!("{sign}; {overdue}"));
            Finding::new(FindingCode::ApproverNotRunning, message, START_IT)
        }
        (ApproverState::Unknown(_), Some(overdue)) => {
            Finding::new(FindingCode::ApproverNotRunning, overdue, START_IT)
        }
        (ApproverState::Leading(holder), Some(overdue)) => Finding::new(
            FindingCode::ApproverStalled,
            format!("{} leads, but {overdue}", escaped(holder)),
            "Check its right to approve, and that it has the configuration used here. Its metrics \
             node_approver_write_errors_total and node_approver_source_healthy tell which.",
        ),
        (ApproverState::Unknown(cause), None) => {
            return diagnosis.skip("whether the approver runs", cause);
        }
        (ApproverState::Leading(_), None) => return,
    };
    diagnosis.findings.push(finding);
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
    (!bindings.is_empty()).then(|| Finding::new(FindingCode::ApproverBypassed, message, remedy))
}

fn invalid_config(error: &str) -> Finding {
    Finding::new(
        FindingCode::ConfigInvalid,
        format!("the approver has rejected its configuration: {}", escaped(error)),
        "Mend the file; `node-approver config check FILE` tries it. Until then the last good one is \
         in force, here too, and a replica that restarts exits.",
    )
}

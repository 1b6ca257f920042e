//! Findings about the signer and the approver.

use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::facts::SignerState;
use node_approver_core::verdict::Outcome;
use node_approver_types::text::{count, duration, escaped, list, shell_word, time};

use super::{ApproverState, ClusterView, Diagnosis, Finding, FindingCode, Observations};

/// A working approver has written an approval within this time.
pub(super) const APPROVER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// The warning comes with a fifth of the CA's life left, within these bounds. OpenShift replaces
/// its signer of 30 days after 15, so there all is quiet while that works.
const SHORTEST_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);
const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(90 * 24);

pub(super) fn check(cluster: &ClusterView, diagnosis: &mut Diagnosis) {
    let ClusterView { engine, observed, now, .. } = cluster;
    diagnosis.findings.extend(observed.config_error.as_deref().map(invalid_config));
    check_signer(engine, *now, diagnosis);
    check_approver(engine, observed, *now, diagnosis);
    check_bypass(engine, observed, diagnosis);
}

fn check_signer(engine: &Engine, now: Timestamp, diagnosis: &mut Diagnosis) {
    let signer = engine.facts().signer(now);
    let backlog = engine.facts().backlog();
    let waiting =
        backlog.oldest().filter(|_| engine.facts().backlog().is_stalled(now)).map(|oldest| {
            let requests = count(backlog.count(), "approved request");
            format!(
                "{requests} without a certificate, for up to {}",
                duration(now.duration_since(oldest))
            )
        });
    match signer {
        None => diagnosis.skip("the signer's CA", "no kubelet CA was found"),
        Some(signer) => diagnosis.findings.extend(expiry_finding(signer, now)),
    }
    if let Some(waiting) = waiting {
        let remedy = match signer {
            Some(signer) if signer.authority.not_after < now => {
                "Renew the signer's CA; see signer-expired."
            }
            _ => {
                "Check that kube-controller-manager runs with its csrsigning controller and a valid \
                 CA for both kubelet signers (--cluster-signing-cert-file); its log has the error."
            }
        };
        let message = format!("{waiting}: the signer is at fault, not the approver");
        diagnosis.findings.push(Finding::new(FindingCode::ApprovedNotIssued, message, remedy));
    }
}

fn expiry_finding(signer: SignerState, now: Timestamp) -> Option<Finding> {
    let ca = signer.authority;
    let warning =
        (ca.not_after.duration_since(ca.not_before) / 5).clamp(SHORTEST_WARNING, LONGEST_WARNING);
    let left = ca.not_after.duration_since(now);
    let remedy = if signer.has_successor {
        "The bundle has a newer CA that the signer has not picked up: restart \
         kube-controller-manager, and check its --cluster-signing-cert-file."
    } else {
        "Renew the CA that kube-controller-manager signs with, and restart it."
    };
    if left.is_negative() {
        let message =
            format!("the signer's CA expired at {}, so it issues nothing", time(ca.not_after));
        return Some(Finding::new(FindingCode::SignerExpired, message, remedy));
    }
    (left < warning).then(|| {
        let effect = if signer.cuts_certificates_short {
            ", and new certificates expire with it"
        } else {
            ""
        };
        let message = format!(
            "the signer's CA expires in {}, at {}{effect}",
            duration(left),
            time(ca.not_after)
        );
        Finding::new(FindingCode::SignerExpiring, message, remedy)
    })
}

fn check_approver(engine: &Engine, seen: &Observations, now: Timestamp, diagnosis: &mut Diagnosis) {
    const START_IT: &str = "Start node-approver, or pass --namespace if it runs elsewhere. If its pod cannot \
                            start, `node-approver recover` and `node-approver wait --all --approve` work without it.";
    let overdue = engine.pending().verdicts().filter(|(request, verdict)| {
        verdict.outcome == Outcome::Approve
            && now.duration_since(request.created) > APPROVER_TIMEOUT
    });
    let overdue = match overdue.count() {
        0 => None,
        number => Some(format!("{} could have been approved by now", count(number, "request"))),
    };
    let finding = match (&seen.approver, overdue) {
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

fn check_bypass(engine: &Engine, seen: &Observations, diagnosis: &mut Diagnosis) {
    match &seen.auto_approve_bindings {
        _ if !engine.config().client.enabled => {}
        Err(cause) => diagnosis.skip("auto-approve bindings", cause),
        Ok(bindings) if bindings.is_empty() => {}
        Ok(bindings) => {
            diagnosis.findings.push(Finding::new(
                FindingCode::ApproverBypassed,
                format!(
                    "the client checks are bypassed: {} lets kube-controller-manager approve a \
                     bootstrapper under any node name",
                    list(bindings.iter().map(|name| escaped(name)), 3)
                ),
                format!(
                    "Run `kubectl delete clusterrolebinding {}`, and again after each `kubeadm upgrade \
                     apply`. To leave joining to Kubernetes, set `client: {{enabled: false}}`.",
                    bindings.iter().map(|name| shell_word(name)).collect::<Vec<_>>().join(" ")
                ),
            ));
        }
    }
}

fn invalid_config(error: &str) -> Finding {
    Finding::new(
        FindingCode::ConfigInvalid,
        format!("the approver has rejected its configuration: {}", escaped(error)),
        "Mend the file; `node-approver config check FILE` tries it. Until then the last good one is \
         in force, here too, and a replica that restarts exits.",
    )
}

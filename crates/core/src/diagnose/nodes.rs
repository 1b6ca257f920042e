//! Findings about each Node's certificates.

use jiff::Timestamp;

use super::pending::Pending;
use super::{Diagnosis, Expiry, Finding, FindingCode, Observations, Probe};
use crate::engine::Engine;
use crate::model::{Kind, Node};
use crate::reason::Reason;
use crate::record::Lifetime;
use crate::text::{count, duration, escaped, time};

/// A kubelet has asked for a renewal by the time it has used this share of a certificate's life.
const LATEST_RENEWAL: f64 = 0.9;

pub(super) fn check(
    engine: &Engine,
    pending: &Pending,
    seen: &Observations,
    now: Timestamp,
    diagnosis: &mut Diagnosis,
) {
    let facts = engine.facts();
    let mut unprobed = Vec::new();
    let mut undated = [0, 0];
    for node in facts.nodes() {
        let probe = seen.probes.get(&node.name).unwrap_or(&seen.unprobed);
        match probe {
            Probe::Serves(_) => diagnosis.serving += 1,
            Probe::Unchecked(cause) => unprobed.push((&node.name, cause)),
            _ => {}
        }
        let serving = serving_lifetime(facts.lifetime(node, Kind::Serving), probe, now);
        let missing = serving_finding(node, probe, serving, pending, now);
        // A heartbeat after the recorded expiry shows a renewal that the record has missed.
        let client = facts.lifetime(node, Kind::Client);
        let client = client.filter(|client| node.last_heartbeat <= Some(client.not_after));
        let lifetimes = [client, serving];
        for ((kind, lifetime), undated) in Kind::BOTH.into_iter().zip(lifetimes).zip(&mut undated) {
            let Some(lifetime) = lifetime else {
                *undated += usize::from(kind == Kind::Client || missing.is_none());
                continue;
            };
            diagnosis.expiries.push(Expiry { node: node.name.clone(), kind, lifetime });
            let is_explained = pending.locked_out(&node.name).is_some()
                || (kind == Kind::Serving && missing.is_some());
            if !is_explained {
                diagnosis.findings.extend(expiry_finding(node, kind, lifetime, now));
            }
        }
        diagnosis.findings.extend(missing);
        if let Some(error) = facts.record_error(&node.name) {
            let reason = Reason::RecordUnusable { node: node.name.clone(), error: error.clone() };
            let finding =
                Finding::new(FindingCode::RecordUnusable, reason.to_string(), reason.remedy());
            diagnosis.findings.push(finding.about(&node.name));
        }
    }
    diagnosis.unprobed = unprobed.len();
    if let Some((_, cause)) = unprobed.iter().min() {
        diagnosis.skip(&format!("the kubelet on {}", count(unprobed.len(), "node")), cause);
    }
    for (kind, nodes) in Kind::BOTH.into_iter().zip(undated).filter(|(_, nodes)| *nodes > 0) {
        let check = format!("the {kind} certificate's expiry on {}", count(nodes, "node"));
        diagnosis.skip(&check, "no record or issued request shows it");
    }
}

/// What the kubelet shows outranks what the record says.
fn serving_lifetime(recorded: Option<Lifetime>, probe: &Probe, now: Timestamp) -> Option<Lifetime> {
    match probe {
        Probe::Serves(Some(certificate)) => Some(certificate.lifetime()),
        Probe::Serves(None) => recorded.filter(|lifetime| now <= lifetime.not_after),
        Probe::NoCertificate | Probe::Untrusted(_) => {
            recorded.filter(|lifetime| lifetime.not_after < now)
        }
        Probe::Unreachable(_) | Probe::Unchecked(_) => recorded,
    }
}

fn serving_finding(
    node: &Node,
    probe: &Probe,
    known: Option<Lifetime>,
    pending: &Pending,
    now: Timestamp,
) -> Option<Finding> {
    let request = pending.latest(&node.name, Kind::Serving);
    let is_unissued = pending.is_unissued(&node.name, Kind::Serving);
    let is_valid = known.is_some_and(|lifetime| now <= lifetime.not_after);
    let symptom = match probe {
        Probe::Serves(_) => return None,
        Probe::NoCertificate => {
            "its kubelet presents no certificate, so logs, exec and metrics fail".to_owned()
        }
        Probe::Untrusted(why) => escaped(why),
        _ if (request.is_some() || is_unissued) && !is_valid => {
            "it is asking for a serving certificate, and shows no valid one".to_owned()
        }
        Probe::Unreachable(why) => {
            let message = format!("its kubelet cannot be reached: {}", escaped(why));
            let remedy = "Check that the machine and its kubelet run, and that its port is open to the API server.";
            return Some(
                Finding::new(FindingCode::KubeletUnreachable, message, remedy).about(&node.name),
            );
        }
        Probe::Unchecked(_) => return None,
    };
    let name = &node.name;
    let remedy = match request {
        _ if is_unissued => "Its request is approved and waits for the signer.".to_owned(),
        Some(_) => format!("Its request is pending: `node-approver explain node/{name}` says why."),
        None if pending.locked_out(name).is_some() => {
            format!("It needs its client certificate first: run `node-approver recover {name}`.")
        }
        None => "It has not asked for one. Set `serverTLSBootstrap: true` for its kubelet, and restart that.".to_owned(),
    };
    Some(Finding::new(FindingCode::NoServingCertificate, symptom, remedy).about(name))
}

fn expiry_finding(node: &Node, kind: Kind, lifetime: Lifetime, now: Timestamp) -> Option<Finding> {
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
        let remedy = format!(
            "If `node-approver explain node/{}` shows no request, check that its kubelet runs with \
             rotateCertificates and serverTLSBootstrap.",
            node.name
        );
        Finding::new(FindingCode::CertificateExpiring, message, remedy).about(&node.name)
    })
}

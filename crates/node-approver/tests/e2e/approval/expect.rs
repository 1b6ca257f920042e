//! Waiting for verdicts. "Not approved" proves nothing by itself, so each wait needs a positive sign.

use anyhow::ensure;

use crate::support::*;

pub const PENDING: &str = "node_approver_pending_requests";

/// Waits for our approval, whose message must contain `grounds`.
pub fn approved(request: &Request, grounds: &str) -> Result<()> {
    let condition = request.wait_approved()?;
    ensure!(condition["reason"] == "NodeCSRApprove", "approved by someone else: {condition}");
    let message = condition["message"].as_str().unwrap();
    ensure!(message.contains(grounds), "approved on other grounds than {grounds:?}: {message}");
    Ok(())
}

/// Waits until the request is pending with an annotation that has all of `phrases`, and returns
/// that on one line. The annotation comes two seconds late, so submit related requests first.
pub fn stays_pending(request: &Request, phrases: &[&str]) -> Result<String> {
    let mut last = None;
    let reason = try_wait_for(&format!("{} to be pending with {phrases:?}", request.name), || {
        last = request.reason()?.map(|reason| reason.replace('\n', " "));
        ensure!(request.is_pending()?, "it is decided: {}", request.get()?["status"]["conditions"]);
        Ok(last.clone().filter(|reason| phrases.iter().all(|phrase| reason.contains(phrase))))
    });
    reason.map_err(|error| error.context(format!("the last reason: {last:?}")))
}

/// As [`stays_pending`], by the log and so at once. The hold may be a passing one, so this suits
/// only reasons that a lagging watch or a look-up under way cannot cause or end.
pub fn held(approver: &Approver, request: &Request, phrases: &[&str]) -> Result<()> {
    logged(approver, &[&[request.name.as_str(), "verdict=hold"], phrases].concat())?;
    ensure!(request.is_pending()?, "{} is decided: {}", request.name, request.get()?["status"]);
    Ok(())
}

/// Waits for a line of the log that has all of `phrases`.
pub fn logged(approver: &Approver, phrases: &[&str]) -> Result<String> {
    approver.wait_until(&format!("a log line with {phrases:?}"), || {
        let log = approver.log();
        log.lines().find(|line| phrases.iter().all(|p| line.contains(p))).map(str::to_owned)
    })
}

/// The audit log's entries for the writes that `user` has attempted.
pub fn writes_by(cluster: &Cluster, user: &str) -> Result<Vec<Value>> {
    let mut events = cluster.audit_events()?;
    events.retain(|event| {
        event["user"]["username"] == user
            && !matches!(event["verb"].as_str(), Some("get" | "list" | "watch"))
    });
    Ok(events)
}

/// Submits the requests together, and waits until each is pending with its phrase.
pub fn all_stay_pending<const N: usize>(
    cluster: &Cluster,
    expected: [(Csr, &str); N],
) -> Result<[Request; N]> {
    let requests = expected.clone().map(|(csr, _)| cluster.submit(csr).unwrap());
    for (request, (_, phrase)) in requests.iter().zip(expected) {
        stays_pending(request, &[phrase])?;
    }
    Ok(requests)
}

/// Waits until there are at least `count`.
pub fn events_of(cluster: &Cluster, request: &Request, count: usize) -> Result<Vec<Value>> {
    try_wait_for(&format!("{count} Events on {:?}", request.name), || {
        let mut events = cluster.list(resource::EVENTS.within("default"))?;
        events.retain(|event| event["involvedObject"]["name"] == request.name);
        Ok((events.len() >= count).then_some(events))
    })
}

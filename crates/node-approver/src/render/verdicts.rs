//! What `explain` prints.

use node_approver_core::approval;
use node_approver_core::model::{Answer, Csr, CsrState, Kind, Lookup};
use node_approver_core::request::Request;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_explain::diagnose::{ClusterView, Explained, RequestVerdict};
use node_approver_explain::{describe_condition, describe_witness, grounds};
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, duration, escaped, list, quoted, time};

use super::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

/// What has become of a request that was asked about by name, and is not ours to decide.
pub fn settled(csr: &Csr) -> String {
    match &csr.state {
        CsrState::Pending => {
            let signer = quoted(csr.signer.as_deref().unwrap_or_default());
            format!("It is for the signer {signer}, not a kubelet's.")
        }
        CsrState::Deleting => "It is being deleted.".to_owned(),
        CsrState::Denied(condition) => {
            format!("It has been denied{}.", describe_condition(condition))
        }
        CsrState::Failed(it) => {
            format!("It has been rejected after its approval{}.", describe_condition(it))
        }
        CsrState::Challenged(_) => {
            "It has been denied with a challenge, which the host's TPM answers in a second request."
                .to_owned()
        }
        CsrState::Approved { at, reason, message, certificate } => {
            let (at, reason, message) =
                (time(*at), escaped(reason), quoted(approval::words(message)));
            let then = if certificate.is_some() { "issued" } else { "waits for the signer" };
            format!("It was approved at {at} ({reason}: {message}), and {then}.")
        }
    }
}

/// What there is to say of a verdict besides its reasons and witnesses.
pub fn note(request: &Request, verdict: &Verdict) -> Option<String> {
    match (&verdict.admission, verdict.outcome) {
        (Some(_), _) => Some(grounds(verdict)),
        (None, Outcome::Ignore) if request.is_from_its_node() => {
            Some("a node's own renewal is for kube-controller-manager to approve".to_owned())
        }
        (None, Outcome::Ignore) => Some(
            "joins are left to Kubernetes: client.enabled is false, or we are not installed"
                .to_owned(),
        ),
        (None, _) => None,
    }
}

/// A node's repeated requests with one verdict are shown once.
pub fn show_all(page: &mut Page, requests: &[RequestVerdict], cluster: &ClusterView) {
    let is_repeat = |(a, of_a): &RequestVerdict, (b, of_b): &RequestVerdict| {
        let gist = |verdict: &Verdict| -> Vec<_> {
            verdict.reasons.iter().map(|reason| (reason.code(), reason.name().cloned())).collect()
        };
        a.node.is_some()
            && (&a.node, a.kind, &a.username, &a.names) == (&b.node, b.kind, &b.username, &b.names)
            && (of_a.outcome, gist(of_a)) == (of_b.outcome, gist(of_b))
    };
    for alike in requests.chunk_by(is_repeat) {
        let Some((newest, older)) = alike.split_first() else { continue };
        page.gap();
        show(page, *newest, cluster);
        if !older.is_empty() {
            let names = list(older.iter().map(|(request, _)| escaped(&request.name)), 3);
            let older = count(older.len(), "older request");
            page.item(2, PLAIN, "also  ", &format!("{older} like it: {names}"));
        }
    }
    page.heading(STRONG, &tally(requests.iter().map(|(_, verdict)| verdict.outcome)));
}

/// `3 pending: 2 held, 1 refused`.
pub fn tally(outcomes: impl Iterator<Item = Outcome> + Clone) -> String {
    let words = [
        (Outcome::Approve, "to approve"),
        (Outcome::Hold, "held"),
        (Outcome::Refuse, "refused"),
        (Outcome::Ignore, "left to others"),
    ];
    let parts = words.into_iter().filter_map(|(wanted, word)| {
        let number = outcomes.clone().filter(|outcome| *outcome == wanted).count();
        (number > 0).then(|| format!("{number} {word}"))
    });
    match outcomes.clone().count() {
        0 => "none pending".to_owned(),
        total => format!("{total} pending: {}", list(parts, words.len())),
    }
}

fn show(page: &mut Page, decision @ (request, verdict): RequestVerdict, cluster: &ClusterView) {
    let &ClusterView { engine, now, .. } = cluster;
    let style = match verdict.outcome {
        Outcome::Approve => GOOD,
        Outcome::Hold => DOUBTFUL,
        Outcome::Refuse => BAD,
        Outcome::Ignore => PLAIN,
    };
    let node = request.node.as_ref().map_or("no valid node", NodeName::as_str);
    let age = duration(now.duration_since(request.created));
    let by = if request.is_from_its_node() { "" } else { &format!(" by {}", request.username) };
    let what = format!("{} certificate for {node}, asked {age} ago{by}", request.kind);
    let label = format!("{}: {}  ", escaped(&request.name), verdict.outcome);
    page.item(0, style.bold(), &label, &what);
    if let Some(note) = note(request, verdict) {
        page.say(2, PLAIN, &note);
    }
    for (name, witness) in &verdict.vouched {
        page.item(2, GOOD, "yes   ", &format!("{name}: {}", describe_witness(witness)));
    }
    let (mut reasons, is_to_be_released) =
        (cluster.reasons(decision), cluster.instead(decision).is_none());
    reasons.iter_mut().filter(|_| !is_to_be_released).for_each(|it| it.remedy.clear());
    show_reasons(page, reasons);
    if let Some(said) =
        cluster.published_reason(decision).filter(|_| !cluster.is_inconclusive(verdict))
    {
        page.item(2, DOUBTFUL, "note  ", &format!("the approver's last reason was {}", said.code));
    }
    cluster.further_steps(decision).0.iter().for_each(|step| page.item(2, STRONG, "also  ", step));
    let handshake =
        request.node.clone().and_then(|it| engine.facts().answer(&Lookup::Handshake(it)));
    if let Some(Answer::Handshake { certificate: Err(why), .. }) = handshake
        && (request.kind, verdict.outcome) == (Kind::Serving, Outcome::Hold)
    {
        page.item(2, PLAIN, "note  ", &format!("a handshake gave no history: {}", escaped(why)));
    }
}

/// Consecutive reasons with the same remedy are followed by it only once.
pub fn show_reasons(page: &mut Page, reasons: Vec<Explained>) {
    for (number, Explained { message, code, remedy, .. }) in reasons.iter().enumerate() {
        page.item(2, BAD, "no    ", &format!("{message} [{code}]"));
        if !remedy.is_empty() && reasons.get(number + 1).is_none_or(|next| next.remedy != *remedy) {
            page.item(8, STRONG, "fix: ", remedy);
        }
    }
}

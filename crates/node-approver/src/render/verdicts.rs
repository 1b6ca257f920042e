//! What `explain` prints.

use node_approver_core::approval;
use node_approver_core::model::CsrState::{
    Approved, Challenged, Deleting, Denied, Failed, Pending,
};
use node_approver_core::model::{Answer, Csr, Kind, Lookup};
use node_approver_core::request::Request;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_explain::diagnose::{ClusterView, Explained, RequestVerdict};
use node_approver_explain::{describe_condition, describe_witness, grounds};
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, escaped, list, quoted, time};

use super::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

/// What has become of a request that was asked about by name, and is not ours to decide.
pub fn settled(csr: &Csr) -> String {
    let signer = quoted(csr.signer.as_deref().unwrap_or_default());
    let fate: &str = match &csr.state {
        Pending => &format!("is for the signer {signer}, not a kubelet's"),
        Deleting => "is being deleted",
        Denied(it) => &format!("has been denied{}", describe_condition(it)),
        Failed(it) => &format!("has been rejected after its approval{}", describe_condition(it)),
        Challenged(_) => {
            "has been denied with a challenge, which the host's TPM answers in a second request"
        }
        Approved { at, reason, message, certificate } => {
            let said = format!("{}: {}", escaped(reason), quoted(approval::words(message)));
            let then = if certificate.is_some() { "issued" } else { "waits for the signer" };
            &format!("was approved at {} ({said}), and {then}", time(*at))
        }
    };
    format!("It {fate}.")
}

/// What there is to say of a verdict besides its reasons and witnesses.
pub fn note(request: &Request, verdict: &Verdict) -> Option<String> {
    let renewal = "a node's own renewal is for kube-controller-manager to approve";
    let join = "joins are left to Kubernetes: client.enabled is false, or we are not installed";
    let left = if request.is_from_its_node() { renewal } else { join };
    let left = (verdict.outcome == Outcome::Ignore).then(|| left.to_owned());
    verdict.admission.as_ref().map(|_| grounds(verdict)).or(left)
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
    let style = match verdict.outcome {
        Outcome::Approve => GOOD,
        Outcome::Hold => DOUBTFUL,
        Outcome::Refuse => BAD,
        Outcome::Ignore => PLAIN,
    };
    let node = request.node.as_ref().map_or("no valid node", NodeName::as_str);
    let age = cluster.ago(request.created);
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
    let (reasons, mut steps) = (cluster.reasons(decision), cluster.further_steps(decision).0);
    steps.retain(|step| reasons.iter().all(|it| it.remedy != *step));
    show_reasons(page, reasons);
    let said = cluster.published_reason(decision);
    if let Some(said) = said.filter(|_| !cluster.is_inconclusive(verdict)) {
        page.item(2, DOUBTFUL, "note  ", &format!("the approver's last reason was {}", said.code));
    }
    steps.iter().for_each(|step| page.item(2, STRONG, "also  ", step));
    let handshake =
        request.node.clone().and_then(|it| cluster.facts.answer(&Lookup::Handshake(it)));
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

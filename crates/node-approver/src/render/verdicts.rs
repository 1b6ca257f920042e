//! What `explain` prints.

use node_approver_core::approval;
use node_approver_core::engine::Engine;
use node_approver_core::model::{Answer, Csr, CsrState, Kind, Lookup};
use node_approver_core::request::Request;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_explain::diagnose::{ClusterView, RequestVerdict};
use node_approver_explain::{Explain, describe_condition, describe_witness, grounds, remedies};
use node_approver_types::ArcStr;
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, duration, escaped, list, quoted, time};

use super::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

/// A request that was asked about by name, and is not ours to decide.
pub struct Settled {
    pub name: ArcStr,
    pub node: Option<NodeName>,
    pub state: String,
}

impl Settled {
    pub fn of(csr: &Csr) -> Self {
        let state = match &csr.state {
            CsrState::Pending => {
                format!(
                    "It is for the signer {}, not a kubelet's.",
                    quoted(csr.signer.as_deref().unwrap_or_default())
                )
            }
            CsrState::Deleting => "It is being deleted.".to_owned(),
            CsrState::Denied(condition) => format!("It has been denied{}.", describe_condition(condition)),
            CsrState::Failed(condition) => {
                format!("It has been rejected after its approval{}.", describe_condition(condition))
            }
            CsrState::Challenged(_) => {
                "It has been denied with a challenge, which the host's TPM answers in a second request.".to_owned()
            }
            CsrState::Approved { at, reason, message, certificate } => format!(
                "It was approved at {} ({}: {}), and {}.",
                time(*at),
                escaped(reason),
                quoted(approval::words(message)),
                if certificate.is_some() { "issued" } else { "waits for the signer" }
            ),
        };
        let node = Request::read(csr, csr.created).and_then(|request| request.node);
        Self { name: csr.name.clone(), node, state }
    }

    pub fn show(&self, page: &mut Page) {
        page.say(0, STRONG, &format!("{}: {}", escaped(&self.name), Outcome::Ignore));
        page.say(2, PLAIN, &self.state);
    }
}

/// What there is to say of a verdict besides its reasons and witnesses.
pub fn note(request: &Request, verdict: &Verdict) -> Option<String> {
    match (&verdict.admission, verdict.outcome) {
        (Some(_), _) => Some(grounds(verdict)),
        (None, Outcome::Ignore) if request.is_from_its_node() => {
            Some("a node's own renewal is for kube-controller-manager to approve".to_owned())
        }
        (None, Outcome::Ignore) => Some("client.enabled is false".to_owned()),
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
            page.item(
                2,
                PLAIN,
                "also  ",
                &format!("{} like it: {names}", count(older.len(), "older request")),
            );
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
    let asker = if request.is_from_its_node() {
        String::new()
    } else {
        format!(" by {}", escaped(&request.username))
    };
    page.item(
        0,
        style.bold(),
        &format!("{}: {}  ", escaped(&request.name), verdict.outcome),
        &format!("{} certificate for {node}, asked {age} ago{asker}", request.kind),
    );
    if let Some(note) = note(request, verdict) {
        page.say(2, PLAIN, &note);
    }
    for (name, witness) in &verdict.vouched {
        page.item(2, GOOD, "yes   ", &format!("{name}: {}", describe_witness(witness)));
    }
    let said = cluster.published_reason(decision);
    match said.as_ref().filter(|_| cluster.is_inconclusive(verdict)) {
        Some(said) => {
            page.item(2, BAD, "no    ", &format!("the approver says {}", said.reason));
            page.item(8, STRONG, "fix: ", &said.remedy);
        }
        None => {
            show_reasons(page, decision, engine);
            let said = said.map(|said| format!("the approver's last reason was {}", said.code));
            said.iter().for_each(|said| page.item(2, DOUBTFUL, "note  ", said));
        }
    }
    cluster.further_steps(decision).iter().for_each(|step| page.item(2, STRONG, "also  ", step));
    if let Some(node) = request
        .node
        .clone()
        .filter(|_| request.kind == Kind::Serving && verdict.outcome == Outcome::Hold)
        && let Some(Answer::Handshake { certificate: Err(why), .. }) =
            engine.facts().answer(&Lookup::Handshake(node))
    {
        page.item(2, PLAIN, "note  ", &format!("a handshake gave no history: {}", escaped(why)));
    }
}

/// Consecutive reasons with the same remedy are followed by it only once.
pub fn show_reasons(page: &mut Page, (request, verdict): RequestVerdict, engine: &Engine) {
    let mut reasons = remedies(engine, request, verdict).peekable();
    while let Some((reason, remedy)) = reasons.next() {
        page.item(2, BAD, "no    ", &format!("{} [{}]", reason.message(), reason.code()));
        if reasons.peek().is_none_or(|(_, next)| *next != remedy) {
            page.item(8, STRONG, "fix: ", &remedy);
        }
    }
}

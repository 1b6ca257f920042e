//! `explain`: the verdicts on pending requests, name by name.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::Args;
use node_approver_core::record::Record;
use node_approver_core::{
    Answer, Csr, CsrState, Kind, Lookup, Outcome, Request, Verdict, approval,
};
use node_approver_explain::FindingCode::*;
use node_approver_explain::lineage::{certificates, origin, short, standing};
use node_approver_explain::{
    Chain, ClusterView, Finding, RequestVerdict, describe_condition, describe_witness, grounds,
    unread_sources,
};
use node_approver_program::{ExitStatus, Global, node_argument, terminal};
use node_approver_types::{count, escaped, list, quoted, time};
use serde_json::{Value, json};

use super::input::ReportArgs;
use super::snapshot::Extra;
use crate::render::diagnosis::{show_chains, show_findings, show_reasons, show_unchecked, tally};
use crate::render::{BAD, DOUBTFUL, Format, GOOD, PLAIN, Page, STRONG, json};

/// As `kubectl get csr -o name` and its short forms write them.
const REQUEST_PREFIXES: [&str; 3] =
    ["csr/", "certificatesigningrequest/", "certificatesigningrequest.certificates.k8s.io/"];

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver explain                              Every pending request
  node-approver explain node/worker-1                One node's requests
  node-approver explain csr-8x2kq --config new.yaml  Would this file approve it?
  node-approver explain --from must-gather.tar.gz")]
pub struct ExplainArgs {
    /// A request's name, or node/NAME [default: every pending request]
    #[arg(value_name = "CSR | node/NAME")]
    subject: Option<String>,
    #[command(flatten)]
    report: ReportArgs,
}

pub async fn run(global: &Global, arguments: ExplainArgs) -> Result<ExitStatus> {
    let subject = arguments.subject.as_deref();
    let node = subject.filter(|it| it.starts_with("node/") || it.starts_with("nodes/"));
    let node = node.map(node_argument).transpose()?;
    let bare =
        |text| REQUEST_PREFIXES.iter().find_map(|it| str::strip_prefix(text, it)).unwrap_or(text);
    let request = subject.filter(|_| node.is_none()).map(bare);
    let mut snapshot = arguments.report.snapshot(global, Extra { config: None, request }).await?;
    // A bare name that is no pending request's may be a node's.
    let name = request.filter(|it| snapshot.engine.pending.named(it).is_none());
    let is_known =
        |it: &_| snapshot.view().names().contains(it) || snapshot.view().host_of(it).is_some();
    let node = node.or_else(|| node_argument(name?).ok().filter(is_known));
    let request = request.filter(|_| node.is_none());
    match &node {
        Some(node) => snapshot.observe(std::slice::from_ref(node), true).await,
        None => snapshot.observe_control_plane().await,
    }

    let cluster = &snapshot.view();
    let mut requests = Vec::from_iter(cluster.requests.values().flatten().copied());
    requests.retain(|(it, _)| {
        request.is_none_or(|name| *it.name == *name) && (node.is_none() || it.node == node)
    });
    let decided = request.filter(|_| requests.is_empty());
    let csr = decided.and(snapshot.request.as_ref());
    if let (Some(name), None) = (decided, &csr) {
        bail!("there is no request or node {}", quoted(name));
    }
    let backlog = &cluster.facts.backlog;
    let unissued = match (&node, request) {
        (None, None) => backlog.count(),
        _ => backlog.iter().filter(|it| node.is_some() && it.node == node).count(),
    };
    let left_to_others = requests.iter().filter(|(_, it)| it.outcome == Outcome::Ignore);
    let left_to_others = BTreeSet::from_iter(left_to_others.map(|(it, _)| &it.node));
    let mut diagnosis = cluster.diagnose();
    // Of `doctor`'s findings, those that only repeat a verdict are left out, unless the named node is
    // broken there: its later findings would then seem to be the cause.
    diagnosis.findings.retain(|it| match it.code {
        RequestHeld | RequestRefused | NodeLockedOut | UnknownHostRetrying => {
            node.is_some() && it.is_break
        }
        RequestDenied | RequestFailed | RequestRedacted => request.is_none(),
        RenewalNotApproved | JoinNotApproved => left_to_others.contains(&&it.node),
        SignerExpired | ConfigInvalid => node.is_some(),
        _ => node.is_some() && it.node.is_some(),
    });
    let findings = &diagnosis.findings;
    let is_any_held = requests.iter().any(|(_, verdict)| verdict.outcome.is_objection());
    // An unread source matters here only as the possible cause of a hold.
    let unread = unread_sources(cluster.engine).into_iter().filter(|_| is_any_held).collect();
    let gaps = snapshot.with_gaps(if node.is_some() { diagnosis.unchecked } else { unread });
    let chain = diagnosis.chains.first().filter(|_| node.is_some());
    let record = node.as_ref().and_then(|name| cluster.facts.record(cluster.facts.node(name)?));

    if arguments.report.output == Format::Json {
        let csr = csr.iter().map(|it| {
            let node = json::text(Request::read(it, it.created).and_then(|it| it.node));
            json!({"name": it.name, "node": node, "verdict": "ignore", "reasons": [], "note": settled(it)})
        });
        terminal::print_json(&json!({
            "requests": Value::from_iter(requests.iter().map(|it| request_json(*it, cluster)).chain(csr)),
            "unissued": unissued,
            "link": json::link(chain.and_then(|it| it.obstacle.as_ref())),
            "certificates": certificates_json(record),
            "findings": json::findings(findings),
            "unchecked": json::unchecked(&gaps),
        }))?;
    } else {
        let mut page = Page::new();
        match (&csr, chain) {
            (Some(csr), _) => {
                page.say(0, STRONG, &format!("{}: ignore", escaped(&csr.name)));
                page.say(2, PLAIN, &settled(csr));
            }
            _ if !requests.is_empty() => show_all(&mut page, &requests, cluster),
            _ if findings.iter().any(|it| it.code == RequestRedacted) => {}
            (_, Some(chain)) => {
                let also = if chain.works() { " Its kubelet serves." } else { "" };
                page.say(0, PLAIN, &format!("Node {} has no pending requests.{also}", chain.node));
            }
            (_, None) => page.say(0, PLAIN, "There are no pending requests."),
        }
        if unissued > 0 {
            let text =
                format!("The signer is yet to issue {}", count(unissued, "approved request"));
            page.say(0, DOUBTFUL, &format!("{text}: see `node-approver doctor`."));
        }
        chain.inspect(|it| show_chains(&mut page, std::slice::from_ref(it), cluster));
        record.inspect(|record| show_certificates(&mut page, record));
        show_findings(&mut page, findings);
        show_unchecked(&mut page, &gaps);
        page.print()?;
    }
    let is_stuck =
        |it: &Finding| matches!(it.code, RenewalNotApproved | JoinNotApproved) || it.is_break;
    let is_broken = chain.map_or(findings.iter().any(is_stuck), Chain::needs_attention);
    Ok(snapshot.exit_status(!is_any_held && !is_broken))
}

/// What has become of a request that was asked about by name, and is not ours to decide.
fn settled(csr: &Csr) -> String {
    use CsrState::{Approved, Challenged, Deleting, Denied, Failed, Pending};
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
fn note(request: &Request, verdict: &Verdict) -> Option<String> {
    let renewal = "a node's own renewal is for kube-controller-manager to approve";
    let join = "joins are left to Kubernetes: client.enabled is false, or we are not installed";
    let left = if request.is_from_its_node() { renewal } else { join };
    let left = (verdict.outcome == Outcome::Ignore).then(|| left.to_owned());
    verdict.admission.as_ref().map(|_| grounds(verdict)).or(left)
}

/// A node's repeated requests with one verdict are shown once.
fn show_all<'c>(page: &mut Page, requests: &[RequestVerdict<'c>], cluster: &ClusterView) {
    let gist = |(it, verdict): RequestVerdict<'c>| {
        let reasons = Vec::from_iter(verdict.reasons.iter().map(|it| (it.code(), it.name())));
        (&it.node, it.kind, &it.username, &it.names, verdict.outcome, reasons)
    };
    for alike in requests.chunk_by(|a, b| a.0.node.is_some() && gist(*a) == gist(*b)) {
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

fn show(page: &mut Page, decision @ (request, verdict): RequestVerdict, cluster: &ClusterView) {
    let style = match verdict.outcome {
        Outcome::Approve => GOOD,
        Outcome::Hold => DOUBTFUL,
        Outcome::Refuse => BAD,
        Outcome::Ignore => PLAIN,
    };
    let node = request.node.as_ref().map_or("no valid node", |node| node.as_str());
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
    let answer = request.node.clone().and_then(|it| cluster.facts.answer(&Lookup::Handshake(it)));
    if let Some(Answer::Handshake { certificate: Err(why), .. }) = answer
        && (request.kind, verdict.outcome) == (Kind::Serving, Outcome::Hold)
    {
        page.item(2, PLAIN, "note  ", &format!("a handshake gave no history: {}", escaped(why)));
    }
}

fn request_json(pending @ (request, verdict): RequestVerdict, cluster: &ClusterView) -> Value {
    let vouched = verdict.vouched.iter();
    let vouched = vouched.map(|(name, by)| json!({"name": name, "witness": describe_witness(by)}));
    json!({
        "name": request.name,
        "node": json::text(request.node.as_ref()),
        "kind": request.kind.as_str(),
        "requester": request.username,
        "created": time(request.created),
        "verdict": verdict.outcome.as_str(),
        "reasons": json::reasons(cluster.reasons(pending)),
        "furtherSteps": cluster.further_steps(pending).0,
        "approverSays": json::text(cluster.published_reason(pending).map(|said| said.message)),
        "vouched": Value::from_iter(vouched),
        "note": json::text(note(request, verdict)),
    })
}

fn show_certificates(page: &mut Page, record: &Record) {
    for (number, (key, other)) in certificates(record).into_iter().enumerate() {
        if number == 0 {
            page.say(0, STRONG, "Client certificates");
        }
        let (asked, expiry) = (time(key.asked), time(key.lifetime.not_after));
        let used = if key.in_use { ", seen in use" } else { "" };
        let text = format!("{}, asked at {asked}, valid until {expiry}{used}", origin(key, record));
        let label = format!("{}  {:10}", short(key), standing(other));
        page.item(2, if other.is_some() { DOUBTFUL } else { PLAIN }, &label, &text);
    }
}

fn certificates_json(record: Option<&Record>) -> Value {
    Value::from_iter(record.into_iter().flat_map(certificates).map(|(key, other)| {
        json!({
            "keySHA256": key.key,
            "standing": standing(other),
            "origin": key.origin,
            "asked": time(key.asked),
            "notAfter": time(key.lifetime.not_after),
            "inUse": key.in_use,
        })
    }))
}

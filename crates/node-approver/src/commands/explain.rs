//! `explain`: the verdicts on pending requests, name by name.

use anyhow::{Context, Result};
use jiff::SignedDuration;
use node_approver_controller::snapshot;
use node_approver_core::engine::Engine;
use node_approver_core::model::{Csr, Kind};
use node_approver_explain::diagnose::{
    Diagnosis, FindingCode, RequestVerdict, Stage, unread_sources,
};
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, quoted};
use serde_json::{Value, json};

use super::Status;
use super::evidence::{Evidence, Origin};
use crate::cli::{ExplainArgs, Format, Global, node_argument};
use crate::render::diagnosis::{show_findings, show_unchecked};
use crate::render::verdicts::{Settled, show_all};
use crate::render::{DOUBTFUL, PLAIN, Page, json};
use crate::terminal;

/// As `kubectl get csr -o name` and its short forms write them.
const REQUEST_PREFIXES: [&str; 3] =
    ["csr/", "certificatesigningrequest/", "certificatesigningrequest.certificates.k8s.io/"];

/// A kubelet waits no longer for its certificate.
const GIVEN_UP: SignedDuration = SignedDuration::from_mins(15);

enum Subject {
    All,
    Node(NodeName),
    Request(String),
}

impl Subject {
    fn parse(text: Option<&str>) -> Result<Self> {
        Ok(match text {
            None => Self::All,
            Some(text) if text.starts_with("node/") || text.starts_with("nodes/") => {
                Self::Node(node_argument(text)?)
            }
            Some(text) => {
                let bare = REQUEST_PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix));
                Self::Request(bare.unwrap_or(text).to_owned())
            }
        })
    }

    /// A bare name that is no pending request's may be a node's.
    fn or_node(self, evidence: &Evidence) -> Self {
        let Self::Request(name) = &self else { return self };
        let node = node_argument(name)
            .ok()
            .filter(|node| evidence.engine.pending().named(name).is_none() && evidence.knows(node));
        node.map_or(self, Self::Node)
    }

    /// How many of its requests are approved, and wait for the signer.
    fn unissued(&self, engine: &Engine) -> usize {
        match self {
            Self::All => engine.facts().backlog().count(),
            Self::Node(node) => engine
                .facts()
                .backlog()
                .iter()
                .filter(|each| each.node.as_ref() == Some(node))
                .count(),
            Self::Request(_) => 0,
        }
    }

    /// Which of `doctor`'s findings add to the verdicts.
    fn is_told_of(&self, code: FindingCode, has_node: bool) -> bool {
        use FindingCode::*;
        match code {
            RequestHeld | RequestRefused | NodeLockedOut | UnknownHostRetrying => false,
            RequestDenied | RequestFailed | RequestRedacted => true,
            SignerExpired | ConfigInvalid => matches!(self, Self::Node(_)),
            _ => has_node && matches!(self, Self::Node(_)),
        }
    }

    fn covers(&self, (request, _): &RequestVerdict) -> bool {
        match self {
            Self::All => true,
            Self::Node(node) => request.node.as_ref() == Some(node),
            Self::Request(name) => *request.name == **name,
        }
    }
}

pub async fn run(global: &Global, arguments: ExplainArgs) -> Result<Status> {
    let subject = Subject::parse(arguments.subject.as_deref())?;
    let mut in_dump = None;
    let keep_named = |csr: &Csr| {
        if matches!(&subject, Subject::Request(name) if **name == *csr.name) {
            in_dump = Some(csr.clone());
        }
    };
    let mut evidence = Evidence::gather(global, &arguments.report, keep_named).await?;
    let subject = subject.or_node(&evidence);
    let node = if let Subject::Node(node) = &subject { Some(node) } else { None };
    let mut observed = evidence.select(node.cloned())?;
    match node {
        Some(_) => evidence.observe(&mut observed).await,
        None => evidence.observe_approver(&mut observed).await,
    }
    let (cluster, engine) = (&evidence.view(observed), &evidence.engine);
    let requests: Vec<RequestVerdict> = cluster
        .requests
        .groups()
        .flatten()
        .filter(|decision| subject.covers(decision))
        .copied()
        .collect();
    let settled = match &subject {
        Subject::Request(name) if requests.is_empty() => {
            Some(find_settled(name, &evidence, in_dump).await?)
        }
        _ => None,
    };
    let unissued = subject.unissued(engine);
    let is_any_held = requests.iter().any(|(_, verdict)| verdict.outcome.is_objection());
    let Diagnosis { mut findings, unchecked, .. } = match subject {
        Subject::Request(_) => Diagnosis::default(),
        _ => cluster.diagnose(),
    };
    findings.retain(|finding| subject.is_told_of(finding.code, finding.node.is_some()));
    // An unread source matters here only as the possible cause of a hold.
    let unread = unread_sources(engine).into_iter().filter(|_| is_any_held).collect();
    let gaps = evidence.with_gaps(if node.is_some() { unchecked } else { unread });

    if arguments.report.output == Format::Json {
        let requests = requests.iter().map(|it| json::request(*it, cluster));
        let requests = requests.chain(settled.iter().map(json::settled));
        terminal::print_json(&json!({
            "requests": Value::from_iter(requests),
            "unissued": unissued,
            "findings": Value::from_iter(findings.iter().map(json::finding)),
            "unchecked": json::unchecked(&gaps),
        }))?;
    } else {
        let mut page = Page::new(terminal::width());
        match (&settled, node) {
            (Some(settled), _) => settled.show(&mut page),
            (None, _) if !requests.is_empty() => show_all(&mut page, &requests, cluster),
            (None, _) if findings.iter().any(|it| it.code == FindingCode::RequestRedacted) => {}
            (None, Some(node)) => {
                let stage = Stage::of(node, Some(cluster.observed.probe(node)), cluster);
                let serves = stage == Stage::Serving && findings.is_empty();
                let also = if serves { " Its kubelet serves." } else { "" };
                page.say(0, PLAIN, &format!("Node {node} has no pending requests.{also}"));
            }
            (None, None) => page.say(0, PLAIN, "There are no pending requests."),
        }
        if unissued > 0 {
            let requests = count(unissued, "approved request");
            let text =
                format!("The signer is yet to issue {requests}: see `node-approver doctor`.");
            page.say(0, DOUBTFUL, &text);
        }
        show_findings(&mut page, &findings);
        show_unchecked(&mut page, &gaps);
        terminal::print(&page.finish())?;
    }
    // A request that is on its way answers for what its node lacks meanwhile.
    let waits =
        node.into_iter().flat_map(|it| Kind::BOTH.map(|kind| cluster.unissued_for(it, kind)));
    let is_on_its_way =
        (unissued > 0 || !requests.is_empty()) && waits.flatten().all(|it| it < GIVEN_UP);
    let is_found = findings.iter().any(|finding| match finding.code {
        FindingCode::NoServingCertificate
        | FindingCode::CertificateLacksAddress
        | FindingCode::CertificateExpiring => !is_on_its_way,
        code => node.is_some() && finding.node.is_some() && code.is_failure(),
    });
    Ok(Status::well_if(!is_any_held && !is_found && !evidence.is_damaged()))
}

/// What has become of a request that is not pending. Fails if there is no such thing.
async fn find_settled(name: &str, evidence: &Evidence, in_dump: Option<Csr>) -> Result<Settled> {
    let csr = match &evidence.origin {
        Origin::Cluster(reader) => snapshot::request(reader.api(), name).await?,
        Origin::Dump(_) => in_dump,
    };
    Ok(Settled::of(&csr.with_context(|| format!("there is no request or node {}", quoted(name)))?))
}

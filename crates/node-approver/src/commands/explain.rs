//! `explain`: the verdicts on pending requests, name by name.

use anyhow::{Context, Result};
use clap::Args;
use jiff::SignedDuration;
use node_approver_controller::snapshot;
use node_approver_core::engine::Engine;
use node_approver_core::model::Kind;
use node_approver_explain::diagnose::{
    Diagnosis, FindingCode, RequestVerdict, Stage, unread_sources,
};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::name::NodeName;
use node_approver_types::text::{count, quoted};
use serde_json::{Value, json};

use super::input::ReportArgs;
use super::snapshot::{Extra, Snapshot};
use crate::render::diagnosis::{show_findings, show_unchecked};
use crate::render::verdicts::{Settled, show_all};
use crate::render::{DOUBTFUL, Format, PLAIN, Page, json, lineage};

/// As `kubectl get csr -o name` and its short forms write them.
const REQUEST_PREFIXES: [&str; 3] =
    ["csr/", "certificatesigningrequest/", "certificatesigningrequest.certificates.k8s.io/"];

/// A kubelet waits no longer for its certificate.
const GIVEN_UP: SignedDuration = SignedDuration::from_mins(15);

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
    fn or_node(self, snapshot: &Snapshot) -> Self {
        let Self::Request(name) = &self else { return self };
        let node = node_argument(name)
            .ok()
            .filter(|node| snapshot.engine.pending().named(name).is_none() && snapshot.knows(node));
        node.map_or(self, Self::Node)
    }

    /// How many of its requests are approved, and wait for the signer.
    fn unissued(&self, engine: &Engine) -> usize {
        let backlog = engine.facts().backlog();
        match self {
            Self::All => backlog.count(),
            Self::Node(node) => backlog.iter().filter(|it| it.node.as_ref() == Some(node)).count(),
            Self::Request(_) => 0,
        }
    }

    /// Whether to show a finding of `doctor`. Those that only repeat a verdict are left out.
    fn shows(&self, code: FindingCode, has_node: bool) -> bool {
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

pub async fn run(global: &Global, arguments: ExplainArgs) -> Result<ExitStatus> {
    let subject = Subject::parse(arguments.subject.as_deref())?;
    let request = if let Subject::Request(name) = &subject { Some(name.as_str()) } else { None };
    let mut snapshot = arguments.report.snapshot(global, Extra { config: None, request }).await?;
    let subject = subject.or_node(&snapshot);
    let node = if let Subject::Node(node) = &subject { Some(node) } else { None };
    let mut observed = snapshot.select(node.cloned())?;
    match node {
        Some(_) => snapshot.observe(&mut observed).await,
        None => snapshot.observe_approver(&mut observed).await,
    }
    let (cluster, engine) = (&snapshot.view(observed), &snapshot.engine);
    let requests: Vec<RequestVerdict> = cluster
        .requests
        .groups()
        .flatten()
        .filter(|decision| subject.covers(decision))
        .copied()
        .collect();
    let settled = match &subject {
        Subject::Request(name) if requests.is_empty() => Some(find_settled(name, &snapshot).await?),
        _ => None,
    };
    let unissued = subject.unissued(engine);
    let is_any_held = requests.iter().any(|(_, verdict)| verdict.outcome.is_objection());
    let Diagnosis { mut findings, unchecked, .. } = match subject {
        Subject::Request(_) => Diagnosis::default(),
        _ => cluster.diagnose(),
    };
    findings.retain(|finding| subject.shows(finding.code, finding.node.is_some()));
    // An unread source matters here only as the possible cause of a hold.
    let unread = unread_sources(engine).into_iter().filter(|_| is_any_held).collect();
    let gaps = snapshot.with_gaps(if node.is_some() { unchecked } else { unread });

    let record = node.and_then(|name| engine.facts().record(engine.facts().node(name)?));
    if arguments.report.output == Format::Json {
        let requests = requests.iter().map(|it| json::request(*it, cluster));
        let requests = requests.chain(settled.iter().map(json::settled));
        terminal::print_json(&json!({
            "requests": Value::from_iter(requests),
            "unissued": unissued,
            "certificates": lineage::json(record),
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
        record.inspect(|record| lineage::show(&mut page, record));
        show_findings(&mut page, &findings);
        show_unchecked(&mut page, &gaps);
        terminal::print(&page.finish())?;
    }
    // A missing or outdated certificate is no failure while its replacement is on the way.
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
    Ok(snapshot.exit_status(!is_any_held && !is_found))
}

/// What has become of a request that is not pending. Fails if there is no such thing.
async fn find_settled(name: &str, snapshot: &Snapshot) -> Result<Settled> {
    let csr = match &snapshot.cluster {
        Some(api) => snapshot::request(api, name).await?,
        None => snapshot.request.clone(),
    };
    Ok(Settled::of(&csr.with_context(|| format!("there is no request or node {}", quoted(name)))?))
}

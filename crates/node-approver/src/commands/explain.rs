//! `explain`: the verdicts on pending requests, name by name.

use anyhow::{Context, Result, bail};
use node_approver_cluster::snapshot;
use node_approver_core::diagnose::{Judged, Pending, Unchecked, unread_sources};
use node_approver_core::engine::Engine;
use node_approver_core::model::Csr;
use node_approver_core::name::NodeName;
use node_approver_core::text::{count, quoted};
use serde_json::{Value, json};

use super::Status;
use super::evidence::{Evidence, Origin};
use crate::cli::{ExplainArgs, Format, Global, node_argument};
use crate::render::diagnosis::show_unchecked;
use crate::render::verdicts::{Settled, show_all};
use crate::render::{DOUBTFUL, PLAIN, Page, json};
use crate::terminal;

/// As `kubectl get csr -o name` and its short forms write them.
const REQUEST_PREFIXES: [&str; 3] =
    ["csr/", "certificatesigningrequest/", "certificatesigningrequest.certificates.k8s.io/"];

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
    fn or_node(self, engine: &Engine, pending: &Pending) -> Self {
        let Self::Request(name) = &self else { return self };
        let node = node_argument(name).ok().filter(|node| {
            engine.pending_named(name).is_none()
                && (engine.facts().node(node).is_some()
                    || pending.nodes().any(|asker| asker == node))
        });
        node.map_or(self, Self::Node)
    }

    /// How many of its requests are approved, and wait for the signer.
    fn unissued(&self, engine: &Engine) -> usize {
        match self {
            Self::All => engine.backlog().count(),
            Self::Node(node) => {
                engine.backlog().iter().filter(|each| each.node.as_ref() == Some(node)).count()
            }
            Self::Request(_) => 0,
        }
    }

    fn covers(&self, (request, _): &Judged) -> bool {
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
    let evidence = Evidence::gather(global, &arguments.report, keep_named).await?;
    let pending = Pending::of(&evidence.engine);
    let subject = subject.or_node(&evidence.engine, &pending);
    let requests: Vec<Judged> =
        pending.groups().flatten().filter(|judged| subject.covers(judged)).copied().collect();
    let settled = match requests.is_empty() {
        true => find_settled(&subject, &evidence, in_dump).await?,
        false => None,
    };
    let unissued = subject.unissued(&evidence.engine);
    let is_any_held = requests.iter().any(|(_, verdict)| verdict.outcome.is_objection());
    let mut gaps: Vec<Unchecked> = evidence.setup.gaps.clone();
    // An unread source matters here only as the possible cause of a hold.
    gaps.extend(unread_sources(&evidence.engine).into_iter().filter(|_| is_any_held));

    if arguments.report.output == Format::Json {
        let requests =
            requests.iter().map(|it| json::request(*it, evidence.engine.configuration()));
        let requests = requests.chain(settled.iter().map(json::settled));
        terminal::print_json(&json!({
            "requests": Value::from_iter(requests),
            "unissued": unissued,
            "unchecked": json::unchecked(&gaps),
        }))?;
    } else {
        let mut page = Page::new(terminal::width());
        match (&settled, &subject) {
            (Some(settled), _) => settled.show(&mut page),
            (None, _) if !requests.is_empty() => {
                show_all(&mut page, &requests, &evidence.engine, evidence.now)
            }
            (None, Subject::Node(node)) => {
                page.say(0, PLAIN, &format!("Node {node} has no pending requests."))
            }
            (None, _) => page.say(0, PLAIN, "There are no pending requests."),
        }
        if unissued > 0 {
            let requests = count(unissued, "approved request");
            let text =
                format!("The signer is yet to issue {requests}: see `node-approver doctor`.");
            page.say(0, DOUBTFUL, &text);
        }
        show_unchecked(&mut page, &gaps);
        terminal::print(&page.finish())?;
    }
    Ok(Status::well_if(!is_any_held && !evidence.is_damaged()))
}

/// With nothing pending for the subject: what has become of it. Fails if there is no such thing.
async fn find_settled(
    subject: &Subject,
    evidence: &Evidence,
    in_dump: Option<Csr>,
) -> Result<Option<Settled>> {
    let facts = evidence.engine.facts();
    let name = match subject {
        Subject::Node(node)
            if facts.node(node).is_none() && subject.unissued(&evidence.engine) == 0 =>
        {
            bail!("there is no Node {node}, and no pending request for one")
        }
        Subject::All | Subject::Node(_) => return Ok(None),
        Subject::Request(name) => name,
    };
    let csr = match &evidence.origin {
        Origin::Cluster(api) => snapshot::request(api, name).await?,
        Origin::Dump(_) => in_dump,
    };
    let csr = csr.with_context(|| format!("there is no request or node {}", quoted(name)))?;
    Ok(Some(Settled::of(&csr)))
}

//! `nodes`: for each node, whether it serves today and whether its next renewal will pass.

use anyhow::{Result, bail};
use clap::Args;
use node_approver_explain::FindingCode::RenewalWouldWait;
use node_approver_explain::{Chain, ClusterView, Link, Severity, State, unread_sources};
use node_approver_program::{Global, node_argument};
use node_approver_types::{Lifetime, NodeName, count, list, time};
use serde_json::{Value, json};

use super::contexts::{ClusterReport, ContextsArgs};
use super::setup::gap;
use super::snapshot::Extra;
use crate::render::diagnosis::{cases, show_case, show_unchecked};
use crate::render::{BAD, DOUBTFUL, Format, PLAIN, Page, STRONG, json};

const HEADINGS: [&str; 7] = ["NODE", "HOST", "CLIENT", "SERVING", "PROOF", "SERVES", "RENEWAL"];
const NODES_EXPLAINED: usize = 10;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver nodes
  node-approver nodes worker-1 -o json
  node-approver nodes --from must-gather.tar.gz")]
pub struct NodesArgs {
    /// Only these nodes [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    nodes: Vec<NodeName>,
    /// Do not look at the kubelets: faster, but whether they serve stays unknown
    #[arg(long)]
    no_handshakes: bool,
    #[command(flatten)]
    pub contexts: ContextsArgs,
}

pub async fn examine(global: &Global, arguments: &NodesArgs) -> Result<ClusterReport> {
    let NodesArgs { nodes, no_handshakes, contexts } = arguments;
    let mut snapshot = contexts.report.snapshot(global, Extra::default()).await?;
    if let Some(name) = nodes.iter().find(|it| snapshot.engine.facts().node(it).is_none()) {
        bail!("there is no Node {name}; `node-approver explain node/{name}` may say why");
    }
    snapshot.observe(nodes, !no_handshakes).await;
    let cluster = &snapshot.view();
    let (all, facts) = (cluster.diagnose().chains.into_iter(), cluster.facts);
    let (chains, mut stuck): (Vec<_>, Vec<_>) = all.partition(|it| facts.node(&it.node).is_some());
    stuck.retain(Chain::needs_attention);
    let mut gaps = snapshot.with_gaps(unread_sources(cluster.engine));
    let why = "no Node has come of it, and `node-approver doctor` says why";
    let names = list(stuck.iter().map(|it| &it.node), NODES_EXPLAINED);
    gaps.extend(stuck.first().map(|_| gap(names, why)));

    let output = if contexts.report.output == Format::Json {
        json!({
            "nodes": Value::from_iter(chains.iter().map(|it| json(it, cluster))),
            "unchecked": json::unchecked(&gaps),
            "time": time(cluster.now),
        })
    } else {
        let mut page = snapshot.page();
        show(&mut page, &chains, cluster);
        show_unchecked(&mut page, &gaps);
        Value::String(page.text)
    };
    let troubles = chains.iter().chain(&stuck).flat_map(Chain::troubles);
    let mut found = Vec::from_iter(troubles.map(|it| (it.severity, it.code)));
    let waiting = chains.iter().filter_map(Chain::waiting_renewal);
    found.extend(waiting.map(|_| (Severity::Warning, RenewalWouldWait)));
    let serving = chains.iter().filter(|it| it.serves() == Some(true)).count();
    let (status, nodes) = (snapshot.exit_status(found.is_empty()), chains.len());
    Ok(ClusterReport { status, output, nodes, serving, found, unchecked: gaps.len() })
}

fn json(chain: &Chain, cluster: &ClusterView) -> Value {
    let expiry = |it: Option<Lifetime>| json::text(it.map(|it| time(it.not_after)));
    let next = chain.forecast.as_ref();
    json!({
        "node": chain.node,
        "host": json::text(cluster.host_of(&chain.node)),
        "clientExpiry": expiry(chain.client),
        "servingExpiry": expiry(chain.serving),
        "proof": json::text(cluster.unattended_proof(&chain.node)),
        "serving": chain.serves(),
        "link": json::link(chain.obstacle.as_ref()),
        "findings": json::findings(chain.troubles()),
        "renewal": next.map_or("ignore", |it| it.verdict.outcome.as_str()),
        "wouldWait": chain.waiting_renewal().is_some(),
        "renewalKnown": !next.is_some_and(|it| it.is_unknown),
        "reasons": next.map_or(json!([]), |it| json::reasons(cluster.reasons((&it.request, &it.verdict)))),
    })
}

fn cells(chain: &Chain, cluster: &ClusterView) -> [String; HEADINGS.len()] {
    let left = |it: Option<Lifetime>| match it?.not_after {
        end if end < cluster.now => Some("expired".into()),
        end => Some(cluster.ago(end)),
    };
    let serves = chain.serves().map_or("unknown", |it| if it { "yes" } else { "no" });
    let renewal = chain.forecast.as_ref().map(|it| match it.verdict.reasons.first() {
        _ if chain.has_own_source => "not requested".to_owned(),
        _ if it.is_unknown => "unknown".to_owned(),
        Some(reason) => format!("{}: {}", it.verdict.outcome, reason.code()),
        None => it.verdict.outcome.to_string(),
    });
    let host = cluster.host_of(&chain.node).map(|it| match it.created {
        Some(_) => format!("{} {}", it.api.kind(), it.name),
        None => it.to_string(),
    });
    let proof = cluster.unattended_proof(&chain.node).map(|it| it.to_string());
    let (node, serves) = (Some(chain.node.to_string()), Some(serves.into()));
    [node, host, left(chain.client), left(chain.serving), proof, serves, renewal]
        .map(|it| it.unwrap_or("-".into()))
}

fn show(page: &mut Page, chains: &[Chain], cluster: &ClusterView) {
    if chains.is_empty() {
        return page.say(0, PLAIN, "There are no Nodes.");
    }
    let style =
        |it: &Chain| it.troubles().first().map(|_| BAD).or(it.waiting_renewal().map(|_| DOUBTFUL));
    let rows = chains.iter().map(|it| (style(it).unwrap_or(PLAIN), cells(it, cluster)));
    page.table(HEADINGS, rows.collect());
    let mut unwell = chains.iter().filter(|it| style(it).is_some());
    for chain in unwell.by_ref().take(NODES_EXPLAINED) {
        page.heading(STRONG, chain.node.as_str());
        for (first, mut later) in cases(chain.troubles()) {
            later.retain(|it| it.is_break);
            let line = format!("{} [{}]", first.message, first.code);
            show_case(page, "now   ", &line, first, &later);
            page.steps(8, &first.remedy.0);
        }
        // A request that is held now has been shown above.
        let state = chain.state(Link::ServingApproved);
        let is_shown = matches!(state, State::Broken(it) | State::Warns(it) if it.reason.is_some());
        let Some(next) = chain.waiting_renewal().filter(|_| !is_shown) else { continue };
        for it in cluster.reasons((&next.request, &next.verdict)).iter().take(3) {
            page.item(2, DOUBTFUL, "next  ", &format!("{} [{}]", it.message, it.code));
        }
        page.steps(8, &cluster.remedy((&next.request, &next.verdict)).0);
    }
    if let more @ 1.. = unwell.count() {
        let more = count(more, "more node");
        page.heading(PLAIN, &format!("And {more}: name them, or pass `-o json`."));
    }
}

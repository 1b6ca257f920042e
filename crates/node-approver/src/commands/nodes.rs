//! `nodes`: for each node, whether it serves today and whether its next renewal will pass.

use anyhow::{Result, bail};
use clap::Args;
use node_approver_explain::diagnose::{Chain, FindingCode, Severity, unread_sources};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_types::name::NodeName;
use node_approver_types::text::time;
use serde_json::{Value, json};

use super::contexts::{ClusterReport, ContextsArgs, Output};
use super::snapshot::Extra;
use crate::render::diagnosis::show_unchecked;
use crate::render::{Format, json, nodes};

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
    contexts: ContextsArgs,
}

pub async fn run(global: &Global, arguments: NodesArgs) -> Result<ExitStatus> {
    arguments.contexts.print(global, async |global| examine(global, &arguments).await).await
}

async fn examine(global: &Global, arguments: &NodesArgs) -> Result<ClusterReport> {
    let report = &arguments.contexts.report;
    let mut snapshot = report.snapshot(global, Extra::default()).await?;
    if let Some(name) = arguments.nodes.iter().find(|it| snapshot.engine.facts().node(it).is_none())
    {
        bail!("there is no Node {name}; `node-approver explain node/{name}` may say why");
    }
    snapshot.observe(&arguments.nodes, !arguments.no_handshakes).await;
    let cluster = &snapshot.view();
    let mut chains = cluster.diagnose().chains;
    chains.retain(|it| cluster.facts.node(&it.node).is_some());
    let gaps = snapshot.with_gaps(unread_sources(cluster.engine));

    let output = if report.output == Format::Json {
        Output::Json(json!({
            "nodes": Value::from_iter(chains.iter().map(|it| nodes::json(it, cluster))),
            "unchecked": json::unchecked(&gaps),
            "time": time(cluster.now),
        }))
    } else {
        let mut page = snapshot.page();
        nodes::show(&mut page, &chains, cluster);
        show_unchecked(&mut page, &gaps);
        Output::Text(page.finish())
    };
    let waiting = chains.iter().filter_map(Chain::waiting_renewal);
    let waiting = waiting.map(|_| (Severity::Warning, FindingCode::RenewalWouldWait));
    let troubles = chains.iter().flat_map(Chain::troubles).map(|it| (it.severity, it.code));
    Ok(ClusterReport {
        status: snapshot.exit_status(chains.iter().all(nodes::is_well)),
        output,
        nodes: chains.len(),
        serving: chains.iter().filter(|it| it.serves() == Some(true)).count(),
        found: troubles.chain(waiting).collect(),
        unchecked: gaps.len(),
    })
}

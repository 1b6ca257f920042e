//! `nodes`: for each node, whether it serves today and whether its next renewal will pass.

use std::collections::HashMap;

use anyhow::{Result, bail};
use clap::Args;
use node_approver_explain::diagnose::unread_sources;
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_types::name::NodeName;
use node_approver_types::text::time;
use serde_json::{Value, json};

use super::contexts::{ClusterReport, ContextsArgs, Output};
use super::snapshot::{Extra, Snapshot};
use crate::render::diagnosis::show_unchecked;
use crate::render::nodes::{self, Row};
use crate::render::{Format, json};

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
    let mut observed = snapshot.select(arguments.nodes.clone())?;
    snapshot.observe_nodes(&mut observed, !arguments.no_handshakes).await;
    let (cluster, Snapshot { engine, now, .. }) = (&snapshot.view(observed), &snapshot);
    let mut nodes =
        Vec::from_iter(engine.facts().nodes().filter(|node| cluster.observed.covers(&node.name)));
    nodes.sort_unstable_by_key(|node| &node.name);
    let mut findings = HashMap::<_, Vec<_>>::new();
    for finding in cluster.diagnose().findings {
        findings.entry(finding.node.clone()).or_default().push(finding);
    }
    let rows = Vec::from_iter(nodes.iter().map(|node| {
        let findings = findings.remove(&Some(node.name.clone())).unwrap_or_default();
        Row::of(node, cluster, findings)
    }));
    let gaps = snapshot.with_gaps(unread_sources(engine));

    let output = if report.output == Format::Json {
        Output::Json(json!({
            "nodes": Value::from_iter(rows.iter().map(|row| row.json(cluster))),
            "unchecked": json::unchecked(&gaps),
            "time": time(*now),
        }))
    } else {
        let mut page = snapshot.page();
        nodes::show(&mut page, &rows, cluster);
        show_unchecked(&mut page, &gaps);
        Output::Text(page.finish())
    };
    Ok(ClusterReport {
        status: snapshot.exit_status(rows.iter().all(Row::is_well)),
        output,
        nodes: rows.len(),
        serving: rows.iter().filter(|row| row.serves()).count(),
        found: rows.iter().flat_map(Row::codes).collect(),
        unchecked: gaps.len(),
    })
}

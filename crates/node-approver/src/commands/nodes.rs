//! `nodes`: for each node, whether it serves today and whether its next renewal will pass.

use std::collections::HashMap;

use anyhow::{Result, bail};
use node_approver_explain::diagnose::unread_sources;
use node_approver_types::text::time;
use serde_json::{Value, json};

use super::Status;
use super::contexts::{self, Printout, Report};
use super::evidence::Evidence;
use crate::cli::{Format, Global, NodesArgs};
use crate::render::diagnosis::show_unchecked;
use crate::render::json;
use crate::render::nodes::{self, Row};

pub async fn run(global: &Global, arguments: NodesArgs) -> Result<Status> {
    let examine = async |global: &Global| examine(global, &arguments).await;
    contexts::report(global, arguments.all_contexts, arguments.report.output, examine).await
}

async fn examine(global: &Global, arguments: &NodesArgs) -> Result<Report> {
    let mut evidence = Evidence::gather(global, &arguments.report, |_| {}).await?;
    if let Some(name) = arguments.nodes.iter().find(|it| evidence.engine.facts().node(it).is_none())
    {
        bail!("there is no Node {name}; `node-approver explain node/{name}` may say why");
    }
    let mut observed = evidence.select(arguments.nodes.clone())?;
    evidence.observe_nodes(&mut observed, !arguments.no_handshakes).await;
    let (cluster, Evidence { engine, now, .. }) = (&evidence.view(observed), &evidence);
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
    let gaps = evidence.with_gaps(unread_sources(engine));

    let printout = if arguments.report.output == Format::Json {
        Printout::Json(json!({
            "nodes": Value::from_iter(rows.iter().map(|row| row.json(cluster))),
            "unchecked": json::unchecked(&gaps),
            "time": time(*now),
        }))
    } else {
        let mut page = evidence.page();
        nodes::show(&mut page, &rows, cluster);
        show_unchecked(&mut page, &gaps);
        Printout::Text(page.finish())
    };
    Ok(Report {
        status: Status::well_if(rows.iter().all(Row::is_well) && !evidence.is_damaged()),
        printout,
        nodes: rows.len(),
        serving: rows.iter().filter(|row| row.serves()).count(),
        found: rows.iter().flat_map(Row::codes).collect(),
        unchecked: gaps.len(),
    })
}

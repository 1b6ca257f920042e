//! `doctor`: looks at the kubelets and at the approver, and reports what is wrong.

use anyhow::Result;
use node_approver_explain::diagnose::{Finding, Severity};
use node_approver_types::text::time;
use serde_json::{Value, json};

use super::Status;
use super::contexts::{self, Printout, Report};
use super::evidence::Evidence;
use crate::cli::{DoctorArgs, FailOn, Format, Global};
use crate::render::{self, json};

pub async fn run(global: &Global, arguments: DoctorArgs) -> Result<Status> {
    let examine = async |global: &Global| examine(global, &arguments).await;
    contexts::report(global, arguments.all_contexts, arguments.report.output, examine).await
}

async fn examine(global: &Global, arguments: &DoctorArgs) -> Result<Report> {
    let mut evidence = Evidence::gather(global, &arguments.report, |_| {}).await?;
    let mut observed = evidence.select(arguments.nodes.clone())?;
    evidence.observe(&mut observed).await;
    let (cluster, Evidence { engine, now, .. }) = (evidence.view(observed), &evidence);
    let mut diagnosis = cluster.diagnose();
    diagnosis.unchecked = evidence.with_gaps(diagnosis.unchecked);
    let is_ignored = |finding: &mut Finding| {
        let codes = [Some(finding.code.as_str()), finding.reason.map(|code| code.as_str())];
        arguments.ignore.iter().any(|code| codes.contains(&Some(code)))
    };
    let ignored = diagnosis.findings.extract_if(.., is_ignored).count();
    let nodes = engine.facts().nodes().filter(|node| cluster.observed.covers(&node.name)).count();

    let printout = if arguments.report.output == Format::Json {
        Printout::Json(json!({
            "findings": Value::from_iter(diagnosis.findings.iter().map(json::finding)),
            "ignored": ignored,
            "unchecked": json::unchecked(&diagnosis.unchecked),
            "time": time(*now),
            "nodes": nodes,
            "serving": diagnosis.serving,
        }))
    } else {
        let mut page = evidence.page();
        render::diagnosis::show(&mut page, &diagnosis, &cluster);
        render::diagnosis::conclude(&mut page, &diagnosis, ignored);
        Printout::Text(page.finish())
    };
    let fails = |finding: &Finding| match arguments.fail_on {
        FailOn::Warning => true,
        FailOn::Error => finding.code.severity() == Severity::Error,
    };
    Ok(Report {
        status: Status::well_if(!diagnosis.findings.iter().any(fails) && !evidence.is_damaged()),
        printout,
        nodes,
        serving: diagnosis.serving,
        found: diagnosis.findings.iter().map(|finding| finding.code).collect(),
        unchecked: diagnosis.unchecked.len(),
    })
}

//! `doctor`: looks at the kubelets and at the approver, and reports what is wrong.

use anyhow::Result;
use clap::Args;
use node_approver_core::reason::Code;
use node_approver_explain::diagnose::{Finding, FindingCode, Severity};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_types::name::NodeName;
use node_approver_types::text::{list, time};
use serde_json::json;

use super::contexts::{ClusterReport, ContextsArgs, Output};
use super::snapshot::Extra;
use crate::config::closest;
use crate::render::{self, Format, json};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver doctor
  node-approver doctor worker-1 worker-2 -o json
  node-approver doctor --fail-on error --ignore approver-bypassed
  kubectl get csr,nodes,machines -A -o yaml | node-approver doctor --from -")]
pub struct DoctorArgs {
    /// Only these nodes, and what concerns the whole cluster [default: all]
    #[arg(value_name = "NODE", value_parser = node_argument)]
    nodes: Vec<NodeName>,
    /// Exit with 1 only for findings that are at least this severe
    #[arg(long, value_name = "SEVERITY", default_value = "warning", value_parser = ["warning", "error"])]
    fail_on: String,
    /// Leave out findings with this code, or this reason; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    ignore: Vec<&'static str>,
    #[command(flatten)]
    contexts: ContextsArgs,
}

pub async fn run(global: &Global, arguments: DoctorArgs) -> Result<ExitStatus> {
    arguments.contexts.print(global, async |global| examine(global, &arguments).await).await
}

async fn examine(global: &Global, arguments: &DoctorArgs) -> Result<ClusterReport> {
    let report = &arguments.contexts.report;
    let mut snapshot = report.snapshot(global, Extra::default()).await?;
    snapshot.observe(&arguments.nodes, true).await;
    let cluster = snapshot.view();
    let mut diagnosis = cluster.diagnose();
    diagnosis.unchecked = snapshot.with_gaps(diagnosis.unchecked);
    let is_ignored = |finding: &mut Finding| {
        let codes = [Some(finding.code.as_str()), finding.reason.map(|code| code.as_str())];
        arguments.ignore.iter().any(|code| codes.contains(&Some(code)))
    };
    let ignored = diagnosis.findings.extract_if(.., is_ignored).count();
    let nodes = diagnosis.chains.iter().filter(|it| cluster.facts.node(&it.node).is_some()).count();
    let findings = listed(&diagnosis.findings);

    let output = if report.output == Format::Json {
        Output::Json(json!({
            "findings": json::findings(&findings),
            "ignored": ignored,
            "unchecked": json::unchecked(&diagnosis.unchecked),
            "time": time(cluster.now),
            "nodes": nodes,
            "serving": diagnosis.serving(),
            "shutdown": cluster.shutdown_limit().map(|(at, limit)| json!({"until": at.map(time), "limit": limit})),
        }))
    } else {
        let mut page = snapshot.page();
        render::diagnosis::show(&mut page, &diagnosis, &cluster, ignored);
        Output::Text(page.finish())
    };
    let found = Vec::from_iter(findings.iter().map(|it| (it.severity, it.code)));
    let fails = found.iter().any(|it| arguments.fail_on == "warning" || it.0 == Severity::Error);
    let (status, unchecked) = (snapshot.exit_status(!fails), diagnosis.unchecked.len());
    Ok(ClusterReport { status, output, nodes, serving: diagnosis.serving(), found, unchecked })
}

/// What is one matter for the whole cluster is listed once: a fault of the signer or the approver,
/// and kubelets that sign their own certificates as their installer has set them up to.
fn listed(findings: &[Finding]) -> Vec<Finding> {
    let mut listed = Vec::from_iter(findings.iter().filter(|it| !it.is_the_clusters()).cloned());
    let is_stock = |it: &mut Finding| it.code == FindingCode::CertificateSelfSigned && !it.is_break;
    let stock = Vec::from_iter(listed.extract_if(.., is_stock));
    let nodes = list(stock.iter().filter_map(|it| it.node.as_ref()), usize::MAX);
    listed.extend(stock.first().cloned().map(|it| match stock.len() {
        1 => it,
        _ => Finding { node: None, message: format!("{nodes}: {}", it.message), ..it },
    }));
    listed
}

/// Reads the code of a finding or a reason. A misspelt one would silently ignore nothing.
fn code(text: &str) -> Result<&'static str, String> {
    let findings = FindingCode::ALL.iter().map(|code| code.as_str());
    let codes = Vec::from_iter(findings.chain(Code::ALL.iter().map(|code| code.as_str())));
    codes.iter().copied().find(|code| *code == text.trim()).ok_or_else(|| {
        let hint = closest(text, codes).map(|code| format!("; did you mean {code}?"));
        format!("no finding or reason has this code{}", hint.unwrap_or_default())
    })
}

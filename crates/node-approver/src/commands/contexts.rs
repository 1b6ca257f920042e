//! `--all-contexts`: one line for each cluster of the kubeconfig, the worst first.

use std::cmp::Reverse;

use anstyle::Style;
use anyhow::{Result, ensure};
use clap::Args;
use futures::{StreamExt, stream};
use itertools::Itertools;
use node_approver_explain::{FindingCode, Severity};
use node_approver_program::{ExitStatus, Global, sentence, terminal};
use serde_json::{Value, json};

use super::input::ReportArgs;
use crate::render::diagnosis::style_of;
use crate::render::{BAD, Format, PLAIN, Page};

#[derive(Debug, Args)]
pub struct ContextsArgs {
    /// One line for each of the kubeconfig's contexts, the worst first
    #[arg(long, conflicts_with_all = ["nodes", "from"])]
    all_contexts: bool,
    #[command(flatten)]
    pub report: ReportArgs,
}

/// What a command has found in one cluster.
pub struct ClusterReport {
    pub status: ExitStatus,
    /// The JSON document, or else the page as a string.
    pub output: Value,
    pub nodes: usize,
    pub serving: usize,
    /// Of each finding.
    pub found: Vec<(Severity, FindingCode)>,
    pub unchecked: usize,
}

/// A context's name, and its report or why there is none.
type Cluster = (String, Result<ClusterReport, String>);

impl ContextsArgs {
    /// Prints what `examine` finds in the chosen cluster, or a summary of what it finds in all.
    pub async fn print<A>(
        &self,
        global: &Global,
        examine: impl AsyncFn(&Global, &A) -> Result<ClusterReport>,
        arguments: &A,
    ) -> Result<ExitStatus> {
        if !self.all_contexts {
            let report = examine(global, arguments).await?;
            match report.output {
                Value::String(text) => terminal::print(&text)?,
                document => terminal::print_json(&document)?,
            }
            return Ok(report.status);
        }
        ensure!(global.context.is_none(), "pass either --context or --all-contexts");
        let one = async |context: String| {
            let global = Global { context: Some(context.clone()), ..global.clone() };
            (context, examine(&global, arguments).await.map_err(|error| sentence(&error)))
        };
        let contexts = stream::iter(global.connection().contexts()?);
        let mut clusters: Vec<_> = contexts.map(one).buffer_unordered(16).collect().await;
        clusters.sort_by_cached_key(|it| (Reverse(badness(it)), it.0.clone()));
        if self.report.output == Format::Json {
            let clusters = Value::from_iter(clusters.iter().map(json));
            terminal::print_json(&json!({"clusters": clusters}))?;
        } else {
            let mut page = Page::new();
            page.table(["CONTEXT", "SERVING", "FOUND"], clusters.iter().map(row).collect());
            page.print()?;
        }
        let is_well = |it: &ClusterReport| it.status == ExitStatus::AllWell;
        Ok(ExitStatus::well_if(clusters.iter().all(|it| it.1.as_ref().is_ok_and(is_well))))
    }
}

/// To sort by: whether it could not be examined, then how many errors and warnings it has.
fn badness((_, report): &Cluster) -> (bool, usize, usize) {
    let found = report.iter().flat_map(|report| &report.found);
    let count = |wanted| found.clone().filter(|(severity, _)| *severity == wanted).count();
    (report.is_err(), count(Severity::Error), count(Severity::Warning))
}

fn json((context, report): &Cluster) -> Value {
    match report {
        Ok(it) => json!({"context": context, "status": it.status as u8, "report": it.output}),
        Err(error) => json!({"context": context, "status": 2, "error": error}),
    }
}

fn row((context, report): &Cluster) -> (Style, [String; 3]) {
    let report = match report {
        Ok(report) => report,
        Err(error) => return (BAD, [context.clone(), "-".into(), error.clone()]),
    };
    let mut counts = Vec::from_iter(report.found.iter().copied().counts());
    counts.sort_by_key(|&((severity, code), count)| (severity, Reverse(count), code.as_str()));
    let gaps = (report.unchecked > 0).then(|| format!("{} not checked", report.unchecked));
    let found = counts.iter().map(|((_, code), count)| format!("{count} {code}")).chain(gaps);
    let found = found.reduce(|a, b| format!("{a}, {b}")).unwrap_or_else(|| "-".into());
    let style = counts.first().map_or(PLAIN, |((worst, _), _)| style_of(*worst));
    (style, [context.clone(), format!("{} of {}", report.serving, report.nodes), found])
}

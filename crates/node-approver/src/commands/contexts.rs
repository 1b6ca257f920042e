//! `--all-contexts`: one line for each cluster of the kubeconfig, the worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use node_approver_explain::diagnose::{FindingCode, Severity};
use serde::Serialize;
use serde_json::{Value, json};

use super::Status;
use crate::cli::{Format, Global};
use crate::render::{BAD, DOUBTFUL, PLAIN, Page};
use crate::terminal;

const AT_ONCE: usize = 16;

/// What a command has found in one cluster.
pub struct Report {
    pub status: Status,
    pub printout: Printout,
    pub nodes: usize,
    pub serving: usize,
    /// The code of each finding.
    pub found: Vec<FindingCode>,
    pub unchecked: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Printout {
    Text(String),
    Json(Value),
}

struct Cluster {
    context: String,
    outcome: Result<Report, String>,
}

/// Prints what a command finds in the chosen cluster, or a summary of what it finds in all.
pub async fn report(
    global: &Global,
    is_for_all: bool,
    format: Format,
    examine: impl AsyncFn(&Global) -> Result<Report>,
) -> Result<Status> {
    let (status, printout) = if is_for_all {
        summarize(global, format, examine).await?
    } else {
        examine(global).await.map(|report| (report.status, report.printout))?
    };
    match printout {
        Printout::Text(text) => terminal::print(&text)?,
        Printout::Json(value) => terminal::print_json(&value)?,
    }
    Ok(status)
}

async fn summarize(
    global: &Global,
    format: Format,
    examine: impl AsyncFn(&Global) -> Result<Report>,
) -> Result<(Status, Printout)> {
    ensure!(global.context.is_none(), "pass either --context or --all-contexts");
    let one = async |context: String| {
        let outcome = examine(&Global { context: Some(context.clone()), ..global.clone() }).await;
        Cluster {
            context,
            outcome: outcome.map_err(|error| node_approver_program::exit::sentence(&error)),
        }
    };
    let contexts = stream::iter(global.connection().contexts()?);
    let mut clusters: Vec<_> = contexts.map(one).buffer_unordered(AT_ONCE).collect().await;
    clusters.sort_by_cached_key(|cluster| (Reverse(cluster.gravity()), cluster.context.clone()));

    let printout = if format == Format::Json {
        Printout::Json(json!({"clusters": Value::from_iter(clusters.iter().map(Cluster::json))}))
    } else {
        let mut page = Page::new(terminal::width());
        let style = |cluster: &Cluster| match cluster.gravity() {
            (false, 0, 0) => PLAIN,
            (false, 0, _) => DOUBTFUL,
            _ => BAD,
        };
        page.table(
            ["CONTEXT", "SERVING", "FOUND"],
            clusters.iter().map(|it| (style(it), it.cells())),
        );
        Printout::Text(page.finish())
    };
    let is_well = |it: &Cluster| matches!(it.outcome, Ok(Report { status: Status::AllWell, .. }));
    Ok((Status::well_if(clusters.iter().all(is_well)), printout))
}

impl Cluster {
    /// Whether it could not be examined, its errors, and its warnings.
    fn gravity(&self) -> (bool, usize, usize) {
        let found = self.outcome.iter().flat_map(|report| &report.found);
        let count = |wanted| found.clone().filter(|code| code.severity() == wanted).count();
        (self.outcome.is_err(), count(Severity::Error), count(Severity::Warning))
    }

    fn json(&self) -> Value {
        match &self.outcome {
            Ok(Report { status, printout, .. }) => {
                json!({"context": self.context, "status": *status as u8, "report": printout})
            }
            Err(error) => json!({"context": self.context, "status": 2, "error": error}),
        }
    }

    fn cells(&self) -> [String; 3] {
        let report = match &self.outcome {
            Ok(report) => report,
            Err(error) => return [self.context.clone(), "-".into(), error.clone()],
        };
        let mut counts = BTreeMap::<FindingCode, usize>::new();
        report.found.iter().for_each(|code| *counts.entry(*code).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(code, count)| {
            (code.severity() != Severity::Error, Reverse(count), code.as_str())
        });
        let gaps = (report.unchecked > 0).then(|| format!("{} not checked", report.unchecked));
        let found = counts.iter().map(|(code, count)| format!("{count} {code}")).chain(gaps);
        let found = found.reduce(|a, b| format!("{a}, {b}")).unwrap_or_else(|| "-".into());
        [self.context.clone(), format!("{} of {}", report.serving, report.nodes), found]
    }
}

//! `--all-contexts`: one line for each cluster of the kubeconfig, the worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::Status;
use crate::cli::{Format, Global};
use crate::render::{BAD, DOUBTFUL, PLAIN, Page};
use crate::terminal;

const AT_ONCE: usize = 16;

struct Cluster {
    context: String,
    outcome: Result<(Status, Value), String>,
    /// For each code, whether it is an error and how often it was found.
    codes: BTreeMap<String, (bool, usize)>,
}

pub enum Printout {
    Text(String),
    Json(Value),
}

/// Prints what a command finds in the chosen cluster, or a summary of what it finds in all.
pub async fn report(
    global: &Global,
    is_for_all: bool,
    format: Format,
    examine: impl AsyncFn(&Global, Format) -> Result<(Status, Printout)>,
) -> Result<Status> {
    let (status, printout) = if is_for_all {
        summarize(global, format, examine).await?
    } else {
        examine(global, format).await?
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
    examine: impl AsyncFn(&Global, Format) -> Result<(Status, Printout)>,
) -> Result<(Status, Printout)> {
    ensure!(global.context.is_none(), "pass either --context or --all-contexts");
    let one = async |context: String| {
        let outcome = match examine(
            &Global { context: Some(context.clone()), ..global.clone() },
            Format::Json,
        )
        .await
        {
            Ok((status, Printout::Json(report))) => Ok((status, report)),
            Ok((_, Printout::Text(text))) => Err(text),
            Err(error) => Err(crate::program::sentence(&error)),
        };
        let codes = outcome.as_ref().map(|(_, report)| codes_in(report)).unwrap_or_default();
        Cluster { context, outcome, codes }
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
    Ok((
        Status::well_if(clusters.iter().all(|it| matches!(it.outcome, Ok((Status::AllWell, _))))),
        printout,
    ))
}

impl Cluster {
    /// Whether it could not be examined, its errors, and its warnings.
    fn gravity(&self) -> (bool, usize, usize) {
        let sum = |wanted| self.codes.values().filter(|it| it.0 == wanted).map(|it| it.1).sum();
        (self.outcome.is_err(), sum(true), sum(false))
    }

    fn json(&self) -> Value {
        match &self.outcome {
            Ok((status, report)) => {
                json!({"context": self.context, "status": *status as u8, "report": report})
            }
            Err(error) => json!({"context": self.context, "status": 2, "error": error}),
        }
    }

    fn cells(&self) -> [String; 3] {
        let report = match &self.outcome {
            Ok((_, report)) => report,
            Err(error) => return [self.context.clone(), "-".into(), error.clone()],
        };
        let serving = match (report.get("serving"), report.get("nodes")) {
            (Some(serving), Some(nodes)) => format!("{serving} of {nodes}"),
            _ => {
                let serves = |node: &&Value| node.get("serving") == Some(&Value::Bool(true));
                let nodes = items(report, "nodes");
                format!("{} of {}", nodes.iter().filter(serves).count(), nodes.len())
            }
        };
        let mut codes = Vec::from_iter(&self.codes);
        codes.sort_by_key(|(_, gravity)| Reverse(**gravity));
        let mut found =
            Vec::from_iter(codes.iter().map(|(code, (_, count))| format!("{count} {code}")));
        if let gaps @ 1.. = items(report, "unchecked").len() {
            found.push(format!("{gaps} not checked"));
        }
        [
            self.context.clone(),
            serving,
            if found.is_empty() { "-".into() } else { found.join(", ") },
        ]
    }
}

/// In a report of `doctor` or of `nodes`.
fn codes_in(report: &Value) -> BTreeMap<String, (bool, usize)> {
    let nodes = items(report, "nodes");
    let findings = nodes.iter().chain([report]).flat_map(|it| items(it, "findings"));
    let findings = findings.map(|it| (text(it, "code"), text(it, "severity") == "error"));
    let waiting = nodes.iter().filter(|node| node.get("wouldWait") == Some(&Value::Bool(true)));
    let mut codes = BTreeMap::new();
    for (code, is_error) in findings.chain(waiting.map(|_| ("renewal-would-wait", false))) {
        codes.entry(code.to_owned()).or_insert((is_error, 0)).1 += 1;
    }
    codes
}

fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object.get(key).and_then(Value::as_str).unwrap_or_default()
}

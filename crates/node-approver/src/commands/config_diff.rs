//! `config diff`: whose pending request or next renewal a file would decide otherwise.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use node_approver_core::config::Config;
use node_approver_core::engine::Engine;
use node_approver_core::request::Request;
use node_approver_core::verdict::{Outcome, Verdict};
use node_approver_explain::diagnose::{explained, unread_sources};
use node_approver_explain::{Forecast, grounds};
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::text::{count, escaped};
use serde_json::{Value, json};

use super::input::ReportArgs;
use super::snapshot::{Extra, Snapshot};
use crate::config::Loaded;
use crate::render::diagnosis::show_unchecked;
use crate::render::verdicts::show_reasons;
use crate::render::{BAD, DOUBTFUL, Format, GOOD, PLAIN, Page, json};

const CHANGES_SHOWN: usize = 20;

#[derive(Debug, Args)]
pub struct DiffArgs {
    /// The new file, or - for standard input. It is compared with --config, else the approver's
    file: PathBuf,
    #[command(flatten)]
    report: ReportArgs,
}

struct Change {
    /// A forecast renewal has an empty name.
    request: Request,
    before: Outcome,
    after: Verdict,
    /// One of the two verdicts depends on something that was not read.
    is_unknown: bool,
}

impl Change {
    /// Whether an approval turns into an objection. Leaving a request to others does not count.
    fn is_loss(&self) -> bool {
        self.before == Outcome::Approve && self.after.outcome.is_objection()
    }
}

pub async fn run(global: &Global, arguments: DiffArgs) -> Result<ExitStatus> {
    let is_stdin = |path: &Path| path == Path::new("-");
    let DiffArgs { file, report } = &arguments;
    ensure!(
        !(is_stdin(file) && report.from.iter().any(|path| is_stdin(path))),
        "the file and the dump cannot both come from standard input"
    );
    let new = Loaded::load(if is_stdin(file) { Path::new("/dev/stdin") } else { file })?.config;
    let mut snapshot = report.snapshot(global, Extra { config: Some(&new), request: None }).await?;
    // Nodes without a serving record are probed, since the approver will soon record what they serve.
    let both = snapshot.engine.clone();
    snapshot.probe(|node| both.facts().record(node).is_none_or(|it| it.serving.is_none())).await;
    let (both, old) = (snapshot.engine.clone(), snapshot.setup.config.clone());
    let before = judged_under(old, &both, &mut snapshot).await;
    let after = judged_under(new, &both, &mut snapshot).await;
    let changes = changes(&before, &after, snapshot.now);
    let losses = changes.iter().filter(|change| change.is_loss()).count();
    let gaps = snapshot.with_gaps(unread_sources(&both));

    if report.output == Format::Json {
        let changes = changes.iter().map(|change @ Change { request, after: verdict, .. }| {
            json!({
                "node": json::text(request.node.as_ref()),
                "request": request.name,
                "kind": request.kind.as_str(),
                "before": change.before.as_str(),
                "after": verdict.outcome.as_str(),
                "known": !change.is_unknown,
                "reasons": json::reasons(explained(&after, (request, verdict))),
            })
        });
        let changes = Value::from_iter(changes);
        terminal::print_json(&json!({"changes": changes, "unchecked": json::unchecked(&gaps)}))?;
    } else {
        let mut page = snapshot.page();
        changes.iter().take(CHANGES_SHOWN).for_each(|change| show(&mut page, change, &after));
        if let more @ 1.. = changes.len().saturating_sub(CHANGES_SHOWN) {
            page.gap();
            page.say(0, PLAIN, &format!("And {more} more; `-o json` lists all."));
        }
        show_unchecked(&mut page, &gaps);
        page.gap();
        let (style, summary) = match (count(changes.len(), "verdict"), losses) {
            _ if changes.is_empty() => (GOOD, "No verdict would change.".to_owned()),
            (verdicts, 0) => (GOOD, format!("{verdicts} would change, and no approval be lost.")),
            (verdicts, _) => (
                BAD,
                format!("{verdicts} would change, and {} be lost.", count(losses, "approval")),
            ),
        };
        page.say(0, style.bold(), &summary);
        terminal::print(&page.finish())?;
    }
    Ok(snapshot.exit_status(losses == 0))
}

async fn judged_under(config: Config, both: &Engine, snapshot: &mut Snapshot) -> Engine {
    snapshot.engine.clone_from(both);
    snapshot.engine.reconfigure(config);
    snapshot.look_ahead().await;
    snapshot.engine.decide_all(snapshot.now);
    snapshot.engine.clone()
}

/// The verdicts that differ, with lost approvals first.
fn changes(before: &Engine, after: &Engine, now: Timestamp) -> Vec<Change> {
    let pending = before.pending().verdicts().zip(after.pending().verdicts()).map(
        |((request, old), (_, new))| Change {
            request: request.clone(),
            before: old.outcome,
            after: new.clone(),
            is_unknown: false,
        },
    );
    let renewals = before.facts().nodes().filter_map(|node| {
        let (old, new) =
            (Forecast::for_command(before, node, now)?, Forecast::for_command(after, node, now)?);
        let is_unknown = old.is_unknown || new.is_unknown;
        Some(Change {
            request: new.request,
            before: old.verdict.outcome,
            after: new.verdict,
            is_unknown,
        })
    });
    let mut changes =
        Vec::from_iter(pending.chain(renewals).filter(|it| it.before != it.after.outcome));
    changes
        .sort_by_cached_key(|it| (!it.is_loss(), it.request.node.clone(), it.request.name.clone()));
    changes
}

fn show(page: &mut Page, change @ Change { request, before, after, .. }: &Change, engine: &Engine) {
    let node = request.node.as_ref().map_or("no valid node", |node| node.as_str());
    let what = match &*request.name {
        "" => "next renewal".to_owned(),
        name => format!("{} request {}", request.kind, escaped(name)),
    };
    let style = match after.outcome {
        Outcome::Approve => GOOD,
        _ if change.is_loss() => BAD,
        _ => DOUBTFUL,
    };
    let doubt = if change.is_unknown { ", as far as could be read" } else { "" };
    page.heading(style, &format!("{node}, {what}: {before} -> {}{doubt}", after.outcome));
    if after.outcome == Outcome::Approve {
        page.item(2, GOOD, "yes   ", &grounds(after));
    }
    show_reasons(page, explained(engine, (request, after)));
}

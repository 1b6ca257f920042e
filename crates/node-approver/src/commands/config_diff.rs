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
use crate::config::{Loaded, or_stdin};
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

pub async fn run(global: &Global, DiffArgs { file, report }: DiffArgs) -> Result<ExitStatus> {
    let is_contested = file == Path::new("-") && report.from.contains(&file);
    ensure!(!is_contested, "the file and the dump cannot both come from standard input");
    let new = Loaded::load(or_stdin(&file))?.config;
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
        let (style, lost) = if losses == 0 {
            (GOOD, "no approval".into())
        } else {
            (BAD, count(losses, "approval"))
        };
        let summary =
            format!("{} would change, and {lost} be lost.", count(changes.len(), "verdict"));
        page.say(
            0,
            style.bold(),
            if changes.is_empty() { "No verdict would change." } else { &summary },
        );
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
    let change = |request, before, after, is_unknown| Change { request, before, after, is_unknown };
    let pending = before.pending().verdicts().zip(after.pending().verdicts());
    let pending =
        pending.map(|(old, new)| change(old.0.clone(), old.1.outcome, new.1.clone(), false));
    let renewals = before.facts().nodes().filter_map(|node| {
        let [old, new] = [before, after].map(|engine| Forecast::for_command(engine, node, now));
        let (old, new) = old.zip(new)?;
        Some(change(
            new.request,
            old.verdict.outcome,
            new.verdict,
            old.is_unknown || new.is_unknown,
        ))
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

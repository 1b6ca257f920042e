//! `config`: checks a file, shows the one in force, and says what a new one would change.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use itertools::Itertools;
use jiff::Timestamp;
use node_approver_controller::status;
use node_approver_core::{Config, Engine, Outcome, Request, Verdict};
use node_approver_explain::{Finding, Forecast, explained, grounds, too_wide, unread_sources};
use node_approver_program::{ExitStatus, Global, terminal};
use node_approver_types::{count, escaped, time};
use serde_json::{Value, json};

use super::input::ReportArgs;
use super::snapshot::{Extra, Snapshot};
use super::{config_init, setup};
use crate::config::{self, Loaded};
use crate::render::diagnosis::{show_reasons, show_unchecked};
use crate::render::{BAD, DOUBTFUL, Format, GOOD, PLAIN, Page, json};

const CHANGES_SHOWN: usize = 20;

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Print a file under which the cluster's present nodes get their serving certificates
    #[command(after_help = "\
Examples:
  node-approver config init > config.yaml
  node-approver config init --hosts > config.yaml
  node-approver config init --helm > values.yaml")]
    Init {
        /// Print values for the Helm chart, with the file under `config`
        #[arg(long)]
        helm: bool,
        /// Declare each of today's nodes as a host, in place of rules
        #[arg(long)]
        hosts: bool,
    },
    /// Check a file, without a cluster
    #[command(after_help = "Example:\n  node-approver config check config.yaml")]
    Check {
        /// The file, or - for standard input [default: that of --config]
        file: Option<PathBuf>,
    },
    /// Show whose pending request or next renewal a file would decide otherwise
    #[command(after_help = "\
Example:
  node-approver config diff new.yaml    Exits with 1 if a node would lose its approval")]
    Diff {
        /// The new file, or - for standard input. It is compared with --config, else the approver's
        file: PathBuf,
        #[command(flatten)]
        report: ReportArgs,
    },
    /// Print the configuration that the running approver has, with its defaults
    #[command(after_help = "Example:\n  node-approver config show")]
    Show,
    /// Print the file's JSON Schema, for editors
    #[command(after_help = "Example:\n  node-approver config schema > node-approver.schema.json")]
    Schema,
}

pub async fn run(global: &Global, command: ConfigCommand) -> Result<ExitStatus> {
    match command {
        ConfigCommand::Init { helm, hosts } => config_init::init(global, helm, hosts).await?,
        ConfigCommand::Check { file } => check(file.or(global.config.clone()))?,
        ConfigCommand::Diff { file, report } => return diff(global, file, report).await,
        ConfigCommand::Show => show(global).await?,
        ConfigCommand::Schema => terminal::print_json(&config::schema())?,
    }
    Ok(ExitStatus::AllWell)
}

fn check(file: Option<PathBuf>) -> Result<()> {
    let file = file.context("name the file to check")?;
    let config = Loaded::load(config::or_stdin(&file))?.config;
    terminal::print(&format!(
        "{} is valid: {}, {}, {}\n",
        file.display(),
        count(config.machines.len(), "Machine API"),
        count(config.hosts.len(), "declared host"),
        count(config.serving.rules.len(), "rule"),
    ))?;
    let findings = too_wide(&config, &config.hosts, Timestamp::now());
    for Finding { code, message, remedy, .. } in findings {
        terminal::note(&format!("warning: {message} ({code}). {remedy}"));
    }
    Ok(())
}

/// What the approver has published, which is the last valid file that it read.
async fn show(global: &Global) -> Result<()> {
    let (api, namespace) = setup::connect(global).await?;
    let statuses = status::Status::read(&api, &namespace).await?;
    let origin = format!("ConfigMap {namespace}/{}", status::NAME);
    ensure!(
        !statuses.is_empty(),
        "no approver has published its configuration in {origin}; pass --namespace if it runs elsewhere"
    );
    for (index, status) in statuses.into_iter().enumerate() {
        let text = status.config.context("the approver's configuration is too large to publish")?;
        let loaded = Loaded::parse(text.as_bytes(), &origin)?;
        let complete = config::with_defaults(loaded.canonical(), &config::schema());
        let yaml = serde_saphyr::to_string(&complete)?;
        terminal::print(&format!(
            "{}# In force for the approver that started at {}, with the defaults filled in.\n\
             # configSHA256: {}\n",
            if index > 0 { "---\n" } else { "" },
            time(status.started),
            loaded.sha256(),
        ))?;
        terminal::print(&String::from_iter(yaml.lines().map(|line| escaped(line) + "\n")))?;
    }
    Ok(())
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

    fn show(&self, page: &mut Page, engine: &Engine) {
        let Self { request, before, after, is_unknown } = self;
        let node = request.node.as_ref().map_or("no valid node", |node| node.as_str());
        let what = match &*request.name {
            "" => "next renewal".to_owned(),
            name => format!("{} request {}", request.kind, escaped(name)),
        };
        let style = match after.outcome {
            Outcome::Approve => GOOD,
            _ if self.is_loss() => BAD,
            _ => DOUBTFUL,
        };
        let doubt = if *is_unknown { ", as far as could be read" } else { "" };
        page.heading(style, &format!("{node}, {what}: {before} -> {}{doubt}", after.outcome));
        if after.outcome == Outcome::Approve {
            page.item(2, GOOD, "yes   ", &grounds(after));
        }
        show_reasons(page, explained(engine, (request, after)).collect());
    }
}

async fn diff(global: &Global, file: PathBuf, report: ReportArgs) -> Result<ExitStatus> {
    let is_contested = file == Path::new("-") && report.from.contains(&file);
    ensure!(!is_contested, "the file and the dump cannot both come from standard input");
    let new = Loaded::load(config::or_stdin(&file))?.config;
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
                "reasons": json::reasons(explained(&after, (request, verdict)).collect()),
            })
        });
        let changes = Value::from_iter(changes);
        terminal::print_json(&json!({"changes": changes, "unchecked": json::unchecked(&gaps)}))?;
    } else {
        let mut page = snapshot.page();
        changes.iter().take(CHANGES_SHOWN).for_each(|change| change.show(&mut page, &after));
        if let more @ 1.. = changes.len().saturating_sub(CHANGES_SHOWN) {
            page.gap();
            page.say(0, PLAIN, &format!("And {more} more; `-o json` lists all."));
        }
        show_unchecked(&mut page, &gaps);
        let lost = if losses == 0 { "no approval" } else { &count(losses, "approval") };
        let summary = match changes.len() {
            0 => "No verdict would change.",
            changed => &format!("{} would change, and {lost} be lost.", count(changed, "verdict")),
        };
        page.heading(if losses == 0 { GOOD } else { BAD }, summary);
        page.print()?;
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
    let pending = before.pending.verdicts().zip(after.pending.verdicts());
    let pending =
        pending.map(|(old, new)| change(old.0.clone(), old.1.outcome, new.1.clone(), false));
    let renewals = before.facts().nodes().filter_map(|node| {
        let [old, new] = [before, after].map(|engine| Forecast::for_command(engine, node, now));
        let (old, new) = old.zip(new)?;
        let is_unknown = old.is_unknown || new.is_unknown;
        Some(change(new.request, old.verdict.outcome, new.verdict, is_unknown))
    });
    let rank = |it: &Change| (!it.is_loss(), it.request.node.clone(), it.request.name.clone());
    let changes = pending.chain(renewals).filter(|it| it.before != it.after.outcome);
    changes.sorted_by_cached_key(rank).collect()
}

//! `config check`, `config show` and `config schema`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use jiff::Timestamp;
use node_approver_controller::status;
use node_approver_explain::diagnose::{Finding, too_wide};
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::text::{count, escaped, time};

use super::config_diff::{self, DiffArgs};
use super::{config_init, locate};
use crate::config::{self, Loaded};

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
    Diff(DiffArgs),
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
        ConfigCommand::Diff(arguments) => return config_diff::run(global, arguments).await,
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
    let (api, namespace) = locate::connect(global).await?;
    let statuses = status::Status::read(&api, &namespace).await?;
    let origin = format!("ConfigMap {namespace}/{}", status::NAME);
    ensure!(
        !statuses.is_empty(),
        "no approver has published its configuration in {origin}; pass --namespace if it runs elsewhere"
    );
    for (index, status) in statuses.into_iter().enumerate() {
        let text = status.config.context("the approver's configuration is too large to publish")?;
        let loaded = Loaded::parse(text.as_bytes(), &origin)?;
        let yaml =
            serde_saphyr::to_string(&config::with_defaults(loaded.canonical(), &config::schema()))?;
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

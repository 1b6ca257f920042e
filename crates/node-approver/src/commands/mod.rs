//! One module for each command.

mod admin;
mod config;
mod config_diff;
mod config_init;
mod contexts;
mod doctor;
mod dump_time;
mod evidence;
mod explain;
mod follow;
mod hosts;
mod nodes;
mod observe;
mod quarantine;
mod recover;
mod renewal_warning;
mod run;
mod setup;
mod wait;

use anyhow::Result;
use clap::CommandFactory;
pub use node_approver_program::exit::Status;

pub use self::run::stand_in;
use crate::cli::{Cli, Command, ConfigCommand};
use crate::{logging, terminal};

pub async fn execute(Cli { command, global }: Cli) -> Result<Status> {
    if !matches!(command, Command::Run(_) | Command::Fleet(_) | Command::Agent(_)) {
        logging::start_for_command();
    }
    match command {
        Command::Run(arguments) => run::run(global, arguments).await,
        Command::Agent(arguments) => node_approver_agent::run(global, arguments).await,
        Command::Fleet(arguments) => run::fleet(global, arguments).await,
        Command::Explain(arguments) => explain::run(&global, arguments).await,
        Command::Doctor(arguments) => doctor::run(&global, arguments).await,
        Command::Nodes(arguments) => nodes::run(&global, arguments).await,
        Command::Wait(arguments) => wait::run(&global, arguments).await,
        Command::Recover(arguments) => recover::run(&global, arguments).await,
        Command::Hosts(command) => hosts::run(&global, command).await,
        Command::Quarantine(arguments) => quarantine::run(&global, arguments).await,
        Command::Config(ConfigCommand::Check { file }) => config::check(file.or(global.config)),
        Command::Config(ConfigCommand::Diff(arguments)) => {
            config_diff::run(&global, arguments).await
        }
        Command::Config(ConfigCommand::Init { helm, hosts }) => {
            config_init::init(&global, helm, hosts).await
        }
        Command::Config(ConfigCommand::Show) => config::show(&global).await,
        Command::Config(ConfigCommand::Schema) => config::schema(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "node-approver", &mut script);
            // For bash, clap_complete 4.6 spells the hyphen in our name in two ways, and then
            // completes nothing after a command.
            let script = String::from_utf8_lossy(&script);
            terminal::print(&script.replace("node__subcmd__approver", "node__approver"))?;
            Ok(Status::AllWell)
        }
    }
}

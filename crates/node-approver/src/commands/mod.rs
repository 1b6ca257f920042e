//! From the process's name and arguments to a command. Each has its arguments in its own module.

mod admin;
mod config;
mod config_init;
mod contexts;
mod doctor;
mod explain;
mod follow;
mod hosts;
mod input;
mod nodes;
mod quarantine;
mod recover;
mod run;
mod settle;
mod setup;
mod snapshot;
mod wait;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use node_approver_program::{ExitStatus, Global, exit_after, logging, terminal};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::compat::{kubelet_csr_approver, machine_approver};

/// Approves kubelets' client and serving certificate requests.
#[derive(Debug, Parser)]
#[command(
    name = "node-approver",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  node-approver doctor                 Is every node able to join and to serve?
  node-approver nodes                  Will every node's next renewal pass?
  node-approver explain                Why does a request wait?
  node-approver run --dry-run          What would be approved?

Exit status: 0 all is well, 1 something is held, found or timed out, 2 it could not run."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the controller
    Run(run::RunArgs),
    /// Run a controller for each of many clusters, from outside them
    Fleet(run::FleetArgs),
    /// Say of each pending request why it waits, and what would fix it
    Explain(explain::ExplainArgs),
    /// Check the whole chain from request to working kubelet, for every node
    Doctor(doctor::DoctorArgs),
    /// List each node's certificates, whether it serves, and the verdict on its next renewal
    Nodes(nodes::NodesArgs),
    /// Block until nodes have both certificates and really serve
    Wait(wait::WaitArgs),
    /// Bring back nodes whose certificates have expired
    Recover(recover::RecoverArgs),
    /// On a node: get the kubelet a client certificate, with a proof of who asks
    #[command(after_help = "\
Here --kubeconfig is the credential to ask with, by default the kubelet's bootstrap kubeconfig.

Examples:
  node-approver agent --kubeconfig agent.kubeconfig      Keep watching, as a unit does
  node-approver agent --key tpm:/dev/tpmrm0 --timeout 5m
  node-approver agent keys")]
    #[cfg(target_os = "linux")]
    Agent(node_approver_agent::AgentArgs),
    /// Add, list, reopen or remove declared hosts
    #[command(subcommand)]
    Hosts(hosts::HostsCommand),
    /// Approve nothing in a node's name, and have Kubernetes refuse its renewals
    Quarantine(quarantine::QuarantineArgs),
    /// Say which key is a node's own, when its name has a second holder
    Settle(settle::SettleArgs),
    /// Before the gate is removed: deny waiting requests in a Node's or a quarantined name
    #[command(after_help = "Example:\n  node-approver deny-parked")]
    DenyParked,
    /// Draft, check, compare or describe the configuration file
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Print a shell's completion script
    #[command(after_help = "\
Example:
  node-approver completions bash > /etc/bash_completion.d/node-approver")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let path = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // A fleet, `--all-contexts` and handshakes take more connections than the usual 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    exit_after(dispatch(&name))
}

async fn dispatch(name: &str) -> Result<ExitStatus> {
    let arguments: Vec<String> =
        env::args_os().skip(1).map(|a| a.to_string_lossy().into_owned()).collect();
    let environment = |name: &str| env::var(name).ok();
    // kubelet-csr-approver's chart cannot set a command, but always passes this flag first.
    let is_its_chart = arguments.first().is_some_and(|first| first == "-metrics-bind-address");
    let translation = if name == machine_approver::NAME {
        machine_approver::parse(&arguments, &environment)
    } else if name == kubelet_csr_approver::NAME || is_its_chart {
        kubelet_csr_approver::parse(&arguments, &environment)
    } else {
        let shown =
            if name.starts_with("kubectl-") { "kubectl node-approver" } else { "node-approver" };
        let matches = Cli::command().bin_name(shown).get_matches();
        return execute(Cli::from_arg_matches(&matches)?).await;
    };
    run::stand_in(translation).await.map(|()| ExitStatus::AllWell)
}

async fn execute(Cli { command, global }: Cli) -> Result<ExitStatus> {
    match command {
        Command::Run(_) | Command::Fleet(_) => {}
        #[cfg(target_os = "linux")]
        Command::Agent(_) => {}
        _ => logging::start_for_command(),
    }
    match command {
        #[cfg(target_os = "linux")]
        Command::Agent(arguments) => return node_approver_agent::run(global, arguments).await,
        Command::Explain(arguments) => return explain::run(&global, arguments).await,
        Command::Doctor(it) => return it.contexts.print(&global, doctor::examine, &it).await,
        Command::Nodes(it) => return it.contexts.print(&global, nodes::examine, &it).await,
        Command::Wait(arguments) => return wait::run(&global, arguments).await,
        Command::Recover(arguments) => return recover::run(&global, arguments).await,
        Command::Quarantine(arguments) => return quarantine::run(&global, arguments).await,
        Command::Config(command) => return config::run(&global, command).await,
        Command::Run(arguments) => run::run(global, arguments).await?,
        Command::Fleet(arguments) => run::fleet(global, arguments).await?,
        Command::Hosts(command) => hosts::run(&global, command).await?,
        Command::Settle(arguments) => settle::run(&global, arguments).await?,
        Command::DenyParked => deny_parked(&global).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "node-approver", &mut script);
            // For bash, clap_complete 4.6 spells the hyphen in our name in two ways, and then
            // completes nothing after a command.
            let script = String::from_utf8_lossy(&script);
            terminal::print(&script.replace("node__subcmd__approver", "node__approver"))?;
        }
    }
    Ok(ExitStatus::AllWell)
}

async fn deny_parked(global: &Global) -> Result<()> {
    let (api, namespace) = setup::connect(global).await?;
    let denied = node_approver_controller::parked::deny(&api, &namespace).await;
    let denied = denied.context("requests may still be parked, so keep the gate and try again")?;
    terminal::print(&format!("Denied {}.\n", node_approver_types::count(denied, "request")))
}

//! The list of commands. Each has its arguments in its own module.

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::{logging, terminal};

use crate::commands::{
    config, doctor, explain, hosts, locate, nodes, quarantine, recover, run, settle, wait,
};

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
pub struct Cli {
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

pub async fn execute(Cli { command, global }: Cli) -> Result<ExitStatus> {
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
        Command::Doctor(arguments) => return doctor::run(&global, arguments).await,
        Command::Nodes(arguments) => return nodes::run(&global, arguments).await,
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
    let (api, namespace) = locate::connect(global).await?;
    let denied = node_approver_controller::parked::deny(&api, &namespace).await;
    let denied = denied.context("requests may still be parked, so keep the gate and try again")?;
    terminal::print(&format!("Denied {}.\n", node_approver_types::text::count(denied, "request")))
}

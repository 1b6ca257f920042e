//! `node-approver agent` as a binary of its own, without the approver's code.

use clap::Parser;
use node_approver_agent::AgentArgs;
use node_approver_program::arguments::Global;
use node_approver_program::exit;

/// Gets the kubelet a client certificate, with a proof of who asks.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    mut_arg("kubeconfig", |it| it.help("The credential to ask with [default: the kubelet's bootstrap kubeconfig]")),
    // `node-approver agent` accepts these two and ignores them, so the same flags work here.
    mut_arg("config", |it| it.hide(true)),
    mut_arg("namespace", |it| it.hide(true)),
    mut_subcommands(|it| it.after_help(None)),
    after_help = "\
Examples:
  node-approver-agent --kubeconfig agent.kubeconfig      Keep watching, as a unit does
  node-approver-agent --key tpm:/dev/tpmrm0 --timeout 5m
  node-approver-agent keys

Exit status: 0 all is well, 1 it timed out, 2 it could not run."
)]
struct Cli {
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    global: Global,
}

fn main() -> std::process::ExitCode {
    let Cli { agent, global } = Cli::parse();
    exit::after(node_approver_agent::run(global, agent))
}

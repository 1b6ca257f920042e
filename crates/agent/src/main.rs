//! `node-approver agent` as a binary of its own, without the approver's code.

use clap::Parser;
use node_approver_agent::Cli;

fn main() -> std::process::ExitCode {
    let Cli { agent, global } = Cli::parse();
    node_approver_program::exit_after(node_approver_agent::run(global, agent))
}

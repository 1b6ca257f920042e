//! `hosts`: adds, lists, reopens and removes DeclaredHosts, with the person's own rights.

mod add;
mod list;
mod token;
mod window;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;
use node_approver_api::{DEADLINE, Failure};
use node_approver_controller::objects::declared_host::{self, KIND, RESOURCE};
use node_approver_controller::objects::undecodable::stand_in;
use node_approver_core::config::Config;
use node_approver_core::model::{Host, Object, Source};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;
use serde_json::Value;

use self::add::AddHostArgs;
use self::window::WindowArgs;
use super::admin::Admin;
use super::setup;
use crate::render::Format;

#[derive(Debug, Subcommand)]
pub enum HostsCommand {
    /// Declare a host, and let one machine join as it
    #[command(after_help = "\
Examples:
  node-approver hosts add rack1-03 192.0.2.13 --token   Also print the command that joins it
  node-approver hosts add rack1-04 192.0.2.14 --key ssh_host_ed25519_key.pub")]
    Add(AddHostArgs),
    /// Show each declared host, and whether a machine may join as it
    #[command(after_help = "Example:\n  node-approver hosts list")]
    List {
        /// The form of the result
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Let one more machine join under a host's name
    #[command(after_help = "Example:\n  node-approver hosts reopen rack1-03 --token")]
    Reopen {
        /// The host's name
        #[arg(value_parser = node_argument)]
        name: NodeName,
        #[command(flatten)]
        window: WindowArgs,
    },
    /// Delete a host, and the token that was made for it
    #[command(after_help = "Example:\n  node-approver hosts remove rack1-03")]
    Remove {
        /// The host's name
        #[arg(value_parser = node_argument)]
        name: NodeName,
    },
}

pub async fn run(global: &Global, command: HostsCommand) -> Result<ExitStatus> {
    // A mistake in a file is worth hearing of before any in the connection.
    let keys =
        if let HostsCommand::Add(arguments) = &command { arguments.keys()? } else { Vec::new() };
    let admin = Admin::connect(global).await?;
    let config = match setup::config_in_force(global, &admin.api, &admin.namespace).await {
        Err(error) if matches!(command, HostsCommand::List { .. }) => {
            terminal::note(&format!("warning: going without the file's hosts: {error:#}"));
            Config::default()
        }
        config => config?,
    };
    let declared = admin.api.read_all(RESOURCE.collection(Some(&admin.namespace)), host_of);
    let mut known: Vec<_> = match declared.await {
        Err(error) if error.kind != Failure::NotFound => return Err(error.into()),
        Err(_) if !matches!(command, HostsCommand::List { .. }) => bail!(
            "this cluster has no {KIND} API; upgrade the chart or the manifests, which install it"
        ),
        hosts => hosts.unwrap_or_default(),
    };
    known.extend(config.hosts.iter().cloned());
    match command {
        HostsCommand::Add(arguments) => add::run(&admin, &known, &config, arguments, &keys).await,
        HostsCommand::List { output } => list::run(&admin, &known, output).await,
        HostsCommand::Reopen { name, window } => {
            window::reopen(&admin, &name, &stored(&admin, &known, &name).await?, &window).await
        }
        HostsCommand::Remove { name } => remove(&admin, &known, &name).await,
    }?;
    Ok(ExitStatus::AllWell)
}

/// The host as the approver sees it, also if it does not decode.
fn host_of(json: &[u8]) -> Option<Arc<Host>> {
    let error = match declared_host::decode(json) {
        Ok(host) => return Some(host.into()),
        Err(error) => error,
    };
    let Some(Object::Host(host)) = stand_in(&Source::DeclaredHosts, json, &error) else {
        return None;
    };
    terminal::note(&format!(
        "warning: {name} admits nobody, since it does not decode: {error}. Correct it, or \
         run `node-approver hosts remove {name}`.",
        name = escaped(&host.name)
    ));
    Some(host)
}

async fn remove(admin: &Admin, known: &[Arc<Host>], name: &NodeName) -> Result<()> {
    let (object, path) = (stored(admin, known, name).await?, admin.path(&RESOURCE, name.as_str()));
    let removed = async {
        admin.api.delete(&format!("{path}?dryRun=All"), DEADLINE).await?;
        token::delete_that_of(admin, &object).await?;
        anyhow::Ok(admin.api.delete(&path, DEADLINE).await?)
    };
    removed.await.with_context(|| format!("cannot remove {name}"))?;
    terminal::note(&format!("{name} is removed."));
    if admin.node(name).await.is_ok_and(|node| node.is_some()) {
        terminal::note(&format!(
            "Its Node is still there: run `kubectl delete node {name}`. To keep the machine from \
             renewing its client certificate, run `node-approver quarantine {name}`."
        ));
    }
    Ok(())
}

/// The DeclaredHost of this name, as the API server has it.
async fn stored(admin: &Admin, known: &[Arc<Host>], name: &NodeName) -> Result<Value> {
    let is_in_file = known.iter().any(|it| &*it.name == name.as_str());
    admin.get(&admin.path(&RESOURCE, name.as_str())).await?.ok_or_else(|| match is_in_file {
        true => anyhow!("{name} is declared in the approver's configuration file; change it there"),
        false => {
            anyhow!("there is no {KIND} {name}; `node-approver hosts list` shows those there are")
        }
    })
}

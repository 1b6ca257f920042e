//! `hosts`: adds, lists, reopens and removes DeclaredHosts, with the person's own rights.

mod join;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use jiff::Timestamp;
use node_approver_api::{DEADLINE, Failure};
use node_approver_controller::objects::declared_host::{self, KIND, RESOURCE};
use node_approver_controller::objects::stand_in;
use node_approver_core::{Config, Host, Object, Source};
use node_approver_program::{Global, node_argument, terminal};
use node_approver_types::{Name, NodeName, escaped, list, time};
use serde_json::{Value, json};

use self::join::Window;
use super::admin::Admin;
use super::setup;
use crate::render::{Format, PLAIN, Page};

#[derive(Debug, Subcommand)]
pub enum HostsCommand {
    /// Declare a host, and let one machine join as it
    #[command(after_help = "\
Examples:
  node-approver hosts add rack1-03 192.0.2.13 --token   Also print the command that joins it
  node-approver hosts add rack1-04 192.0.2.14 --key ssh_host_ed25519_key.pub")]
    Add {
        /// The name of its Node
        #[arg(value_parser = node_argument)]
        name: NodeName,
        /// The other DNS names and the IP addresses that its serving certificate may have
        #[arg(value_name = "ADDRESS", value_delimiter = ',')]
        addresses: Vec<Name>,
        /// Public keys, one of which it must prove; - is standard input. May be repeated
        #[arg(long, value_name = "FILE")]
        key: Vec<PathBuf>,
        #[command(flatten)]
        window: Window,
    },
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
        window: Window,
    },
    /// Delete a host, and the token that was made for it
    #[command(after_help = "Example:\n  node-approver hosts remove rack1-03")]
    Remove {
        /// The host's name
        #[arg(value_parser = node_argument)]
        name: NodeName,
    },
}

pub async fn run(global: &Global, command: HostsCommand) -> Result<()> {
    // A mistake in a file is worth hearing of before any in the connection.
    let keys = join::keys_in(if let HostsCommand::Add { key, .. } = &command { key } else { &[] })?;
    let (admin, is_list) =
        (&Admin::connect(global).await?, matches!(command, HostsCommand::List { .. }));
    let config = match setup::config_in_force(global, &admin.api, &admin.namespace).await {
        Err(error) if is_list => {
            terminal::note(&format!("warning: going without the file's hosts: {error:#}"));
            Config::default()
        }
        config => config?,
    };
    let declared = admin.api.read_all(RESOURCE.collection(Some(&admin.namespace)), host_of);
    let mut known: Vec<_> = match declared.await {
        Err(error) if error.kind != Failure::NotFound => return Err(error.into()),
        Err(_) if !is_list => bail!(
            "this cluster has no {KIND} API; upgrade the chart or the manifests, which install it"
        ),
        hosts => hosts.unwrap_or_default(),
    };
    known.extend(config.hosts.iter().cloned());
    match command {
        HostsCommand::Add { name, addresses, window, .. } => {
            let host = Host::declared(&name, &addresses, None);
            known.iter().try_for_each(|other| check_is_apart(&host, other, &config))?;
            let spec = json!({"addresses": host.addresses.get(1..), "keys": keys});
            join::add(admin, &name, spec, window).await
        }
        HostsCommand::List { output } => show(admin, &known, output).await,
        HostsCommand::Reopen { name, window } => {
            join::reopen(admin, &name, stored(admin, &known, &name).await?, window).await
        }
        HostsCommand::Remove { name } => remove(admin, &known, &name).await,
    }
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

/// The DeclaredHost of this name, as the API server has it.
async fn stored(admin: &Admin, known: &[Arc<Host>], name: &NodeName) -> Result<Value> {
    match admin.api.read(&RESOURCE.object(Some(&admin.namespace), name.as_str())).await? {
        Some(object) => Ok(object),
        None if known.iter().any(|it| &*it.name == name.as_str()) => {
            bail!("{name} is declared in the approver's configuration file; change it there")
        }
        _ => bail!("there is no {KIND} {name}; `node-approver hosts list` shows those there are"),
    }
}

fn check_is_apart(host: &Host, other: &Host, config: &Config) -> Result<()> {
    let (name, shared) = (&host.name, &config.serving.shared_addresses);
    let taken =
        host.addresses.iter().find(|it| other.addresses.contains(it) && !shared.contains(it));
    if other.name == *name {
        // One in the configuration file may be declared again, so that it can move out of it.
        ensure!(
            is_in_file(other),
            "{name} is declared already; for another machine under its name, run `node-approver hosts reopen {name}`"
        );
    } else if let Some(taken) = taken {
        bail!(
            "{taken} already belongs to {other}; if they share it, list it under serving.sharedAddresses"
        );
    }
    Ok(())
}

fn is_in_file(host: &Host) -> bool {
    host.declaration.is_none() && !host.is_undecodable()
}

async fn show(admin: &Admin, known: &[Arc<Host>], output: Format) -> Result<()> {
    let (quarantines, now) = (admin.in_quarantine().await?, Timestamp::now());
    let (mut table, mut hosts) = (Vec::new(), Vec::new());
    for host in known {
        let open = host.join_until.end().filter(|end| now < *end).map(time).unwrap_or_default();
        let joined = host.declaration.as_ref().and_then(|it| it.status.joined_at);
        let joined = joined.map(time).unwrap_or_default();
        let state = match () {
            () if quarantines.iter().any(|it| it.node.as_str() == &*host.name) => "quarantined",
            () if host.is_undecodable() => "unreadable",
            () if !open.is_empty() => "open",
            () if !joined.is_empty() => "joined",
            () => "shut",
        };
        let proofs = host.enrolment.iter().filter(|_| !host.is_undecodable()).flat_map(|it| {
            [it.requester.as_ref().map(|_| "requester"), (it.keys != Ok(vec![])).then_some("key")]
        });
        let proofs: Vec<_> = proofs.flatten().collect();
        let from = if is_in_file(host) { "file" } else { "object" };
        let addresses = host.addresses.get(1..).unwrap_or_default();
        hosts.push(json!({
            "name": host.name, "state": state, "openUntil": open, "joined": joined,
            "proofs": proofs, "from": from, "addresses": addresses,
        }));
        let addresses = list(addresses, usize::MAX);
        let cells = [&*host.name, state, &open, &joined, &proofs.join(","), from, &addresses];
        table.push((PLAIN, cells.map(|cell| if cell.is_empty() { "-" } else { cell }.to_owned())));
    }
    if output == Format::Json {
        return terminal::print_json(&json!({"hosts": hosts}));
    }
    let mut page = Page::new();
    let headings = ["NAME", "STATE", "OPEN UNTIL", "JOINED", "PROOF", "FROM", "ADDRESSES"];
    page.table(headings, table);
    page.print()
}

async fn remove(admin: &Admin, known: &[Arc<Host>], name: &NodeName) -> Result<()> {
    let object = stored(admin, known, name).await?;
    let path = RESOURCE.object(Some(&admin.namespace), name.as_str());
    let removed = async {
        admin.api.delete(&format!("{path}?dryRun=All"), DEADLINE).await?;
        join::delete_token(admin, &object).await?;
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

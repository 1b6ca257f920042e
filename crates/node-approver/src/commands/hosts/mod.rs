//! `hosts`: adds, lists, reopens and removes DeclaredHosts, with the person's own rights.

mod list;
mod token;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use node_approver_api::Failure;
use node_approver_controller::identity::Identity;
use node_approver_controller::objects::declared_host::{self, API_VERSION, KIND, RESOURCE};
use node_approver_controller::status;
use node_approver_core::config::Config;
use node_approver_core::model::Host;
use node_approver_proof::Enrolment;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, time};
use regex::Regex;
use serde_json::{Value, json};

use self::token::Token;
use super::admin::{Admin, DEADLINE};
use super::{Status, quarantine};
use crate::cli::{AddHostArgs, Global, HostsCommand, WindowArgs};
use crate::config::{self, Loaded};
use crate::terminal;

pub async fn run(global: &Global, command: HostsCommand) -> Result<Status> {
    // A mistake in a file is worth hearing of before any in the connection.
    let files = if let HostsCommand::Add(arguments) = &command { &*arguments.key } else { &[] };
    let keys = files.iter().map(|file| keys_in(file)).collect::<Result<Vec<_>>>()?.concat();
    let admin = Admin::connect(global).await?;
    let published = status::Status::read(&admin.api, &admin.namespace).await.unwrap_or_default();
    let config = published
        .into_iter()
        .next()
        .and_then(|it| Loaded::parse(it.config?.as_bytes(), status::NAME).ok());
    let config = config.map(|loaded| loaded.config).unwrap_or_default();
    let objects = match admin.list(RESOURCE.collection(Some(&admin.namespace))).await {
        Err(error) if error.kind != Failure::NotFound => return Err(error.into()),
        Err(_) if !matches!(command, HostsCommand::List { .. }) => bail!(
            "this cluster has no {KIND} API; upgrade the chart or the manifests, which install it"
        ),
        objects => objects.unwrap_or_default(),
    };
    let known = objects.iter().map(|json| declared_host::decode(json).map(Arc::new));
    let mut known = known.collect::<Result<Vec<_>, _>>()?;
    known.extend(config.hosts.iter().cloned());
    match command {
        HostsCommand::Add(arguments) => add(&admin, &known, &config, arguments, &keys).await,
        HostsCommand::List { output } => list::run(&admin, &known, output).await,
        HostsCommand::Reopen { name, window } => reopen(&admin, &known, &name, &window).await,
        HostsCommand::Remove { name } => remove(&admin, &known, &name).await,
    }?;
    Ok(Status::AllWell)
}

async fn add(
    admin: &Admin,
    known: &[Arc<Host>],
    config: &Config,
    arguments: AddHostArgs,
    keys: &[String],
) -> Result<()> {
    let AddHostArgs { name, addresses, window, .. } = arguments;
    let host = Host::declared(&name, &addresses, None);
    check_is_free(&host, known, config)?;
    let has_node = admin.node(&name).await?.is_some();
    ensure!(
        !(has_node && window.token),
        "Node {name} exists, so no machine can join under its name; leave out --token, or delete it"
    );
    let wants_window = !has_node && (window.token || !window.join_for.is_zero());
    let until =
        if wants_window { Some(end_of(admin, &name, window.join_for).await?) } else { None };
    let mut object = json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": {"addresses": host.addresses.get(1..), "joinUntil": until.map(time), "keys": keys},
    });
    let token = match until.filter(|_| window.token) {
        Some(until) => Some(Token::create(admin, &name, until).await?),
        None => None,
    };
    token.iter().for_each(|token| token.bind(&mut object));
    let path = RESOURCE.path(Some(&admin.namespace));
    let created = admin.api.post(&path, object.to_string(), DEADLINE).await;
    let outcome = created.with_context(|| format!("cannot declare {name}")).map(|_| match until {
        Some(until) => {
            format!("{name} is declared, and one machine may join as it until {}.", time(until))
        }
        None if has_node => {
            format!("{name} is declared. Its Node exists, so it has no join window.")
        }
        None => format!("{name} is declared, without a join window."),
    });
    conclude(admin, &name, outcome, token).await
}

async fn reopen(
    admin: &Admin,
    known: &[Arc<Host>],
    name: &NodeName,
    window: &WindowArgs,
) -> Result<()> {
    let (old, until) =
        (stored(admin, known, name).await?, end_of(admin, name, window.join_for).await?);
    let node = admin.node(name).await?;
    let reopened = |object: &[u8]| {
        let declaration =
            declared_host::decode(object)?.declaration.context("it is no DeclaredHost")?;
        let reopened = declaration.seeing(node.as_ref()).reopened(until);
        anyhow::Ok(declared_host::status_write(&admin.namespace, &reopened))
    };
    let token = if window.token { Some(Token::create(admin, name, until).await?) } else { None };
    let write = async {
        let (path, mut body) = reopened(old.to_string().as_bytes())?;
        // The new requester comes first, so that the window is never open to the old one.
        if let Some(token) = &token {
            admin.api.put(&format!("{path}?dryRun=All"), body, DEADLINE).await?;
            let (mut new, path) = (old.clone(), admin.own(&RESOURCE, name.as_str()));
            token.bind(&mut new);
            (_, body) = reopened(&admin.api.put(&path, new.to_string(), DEADLINE).await?)?;
            token::delete_that_of(admin, &old).await?;
        }
        admin.api.put(&path, body, DEADLINE).await?;
        let mut text = format!("One machine may join as {name} until {}.", time(until));
        if node.is_some() {
            text +=
                &format!("\nFirst switch the old one off, and run `kubectl delete node {name}`.");
        }
        if let (None, Some(requester)) =
            (&token, old.pointer("/spec/requester").and_then(Value::as_str))
        {
            text +=
                &format!("\nIt must ask as {}. For a new token, add --token.", escaped(requester));
        }
        anyhow::Ok(text)
    };
    let outcome = write.await.with_context(|| format!("cannot reopen {name}"));
    conclude(admin, name, outcome, token).await
}

async fn remove(admin: &Admin, known: &[Arc<Host>], name: &NodeName) -> Result<()> {
    let (object, path) = (stored(admin, known, name).await?, admin.own(&RESOURCE, name.as_str()));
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

/// Shows the token with the good news, or takes it back.
async fn conclude(
    admin: &Admin,
    name: &NodeName,
    outcome: Result<String>,
    token: Option<Token>,
) -> Result<()> {
    if let (Err(_), Some(token)) = (&outcome, &token) {
        token.withdraw(admin).await;
    }
    terminal::note(&outcome?);
    match token {
        Some(token) => token.print(admin, name).await,
        None => Ok(()),
    }
}

fn check_is_free(host: &Host, known: &[Arc<Host>], config: &Config) -> Result<()> {
    let (name, shared) = (&host.name, &config.serving.shared_addresses);
    for other in known {
        if other.name == *name {
            // So that a host can move out of the file without a gap.
            ensure!(
                other.declaration.is_none(),
                "{name} is declared already; for another machine under its name, run `node-approver hosts reopen {name}`"
            );
        } else if let Some(taken) =
            host.addresses.iter().find(|it| other.addresses.contains(it) && !shared.contains(it))
        {
            bail!(
                "{taken} already belongs to {other}; if they share it, list it under serving.sharedAddresses"
            );
        }
    }
    Ok(())
}

/// When a window that opens now ends, by the API server's clock.
async fn end_of(admin: &Admin, name: &NodeName, length: Duration) -> Result<Timestamp> {
    ensure!(!length.is_zero(), "with --join-for 0, no machine could join");
    ensure!(
        quarantine::standing(admin).await.unwrap_or_default().iter().all(|it| it.node != *name),
        "{name} is in quarantine; first run `node-approver quarantine --lift {name}`"
    );
    Identity::of(&admin.api).await.now.checked_add(length).ok().context("--join-for is too long")
}

async fn stored(admin: &Admin, known: &[Arc<Host>], name: &NodeName) -> Result<Value> {
    let is_in_file = known.iter().any(|it| &*it.name == name.as_str());
    admin.get(&admin.own(&RESOURCE, name.as_str())).await?.ok_or_else(|| match is_in_file {
        true => anyhow!("{name} is declared in the approver's configuration file; change it there"),
        false => {
            anyhow!("there is no {KIND} {name}; `node-approver hosts list` shows those there are")
        }
    })
}

/// The public keys in a file, without the comments and host names around them.
fn keys_in(file: &Path) -> Result<Vec<String>> {
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    let text = config::decode(&config::read(path)?, path)?.replace('\r', "\n");
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let text = words.collect::<Vec<_>>().join("\n");
    if let Some(Err(error)) = Enrolment::read(Some(&text), None).map(|it| it.keys.clone()) {
        bail!("{}: {error}", file.display());
    }
    let key =
        Regex::new(r"(ssh|ecdsa)-[a-z0-9-]+ AAAA[A-Za-z0-9+/=]+|(?i:tpm-ek:sha256:[0-9a-f]{64})")?;
    Ok(key.find_iter(&text).map(|key| key.as_str().to_owned()).collect())
}

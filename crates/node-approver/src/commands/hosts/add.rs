//! `hosts add`: declares a host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use node_approver_api::DEADLINE;
use node_approver_controller::objects::declared_host::{API_VERSION, KIND, RESOURCE};
use node_approver_core::config::Config;
use node_approver_core::model::Host;
use node_approver_program::arguments::node_argument;
use node_approver_proof::{Enrolment, HostKeyError};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::time;
use regex::Regex;
use serde_json::json;

use super::token;
use super::window::{WindowArgs, end_of, note_waiting};
use crate::commands::admin::Admin;
use crate::config;

#[derive(Debug, Args)]
pub struct AddHostArgs {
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
    window: WindowArgs,
}

impl AddHostArgs {
    pub fn keys(&self) -> Result<Vec<String>> {
        let texts = self.key.iter().map(|file| key_lines(file)).collect::<Result<Vec<_>>>()?;
        // All files are read as one, since one may revoke a key of another.
        let text = texts.join("\n");
        let Some(enrolment) = Enrolment::read(Some(&*text).filter(|_| !texts.is_empty()), None)
        else {
            return Ok(Vec::new());
        };
        let enrolled = enrolment.keys.context("cannot enrol --key")?;
        let key = Regex::new(
            r"(ssh|ecdsa)-[a-z0-9-]+ AAAA[A-Za-z0-9+/=]+|(?i:tpm-ek:sha256:[0-9a-f]{64})|(?m:^oidc:.+)",
        )?;
        let keys = key.find_iter(&text).map(|key| key.as_str().to_owned());
        Ok(keys.filter(|key| key.parse().is_ok_and(|key| enrolled.contains(&key))).collect())
    }
}

pub async fn run(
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
    if until.is_some() && !window.token {
        note_waiting(admin, &name).await;
    }
    let mut object = json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": {"addresses": host.addresses.get(1..), "joinUntil": until.map(time), "keys": keys},
    });
    let outcome = match until {
        Some(until) => {
            format!("{name} is declared, and one machine may join as it until {}.", time(until))
        }
        None if has_node => {
            format!("{name} is declared. Its Node exists, so it has no join window.")
        }
        None => format!("{name} is declared, without a join window."),
    };
    token::write_host(admin, &name, until.filter(|_| window.token), async |token| {
        token.inspect(|token| token.bind(&mut object));
        let path = RESOURCE.path(Some(&admin.namespace));
        let created = admin.api.post(&path, object.to_string(), DEADLINE).await;
        created.map(|_| outcome).with_context(|| format!("cannot declare {name}"))
    })
    .await
}

fn check_is_free(host: &Host, known: &[Arc<Host>], config: &Config) -> Result<()> {
    let (name, shared) = (&host.name, &config.serving.shared_addresses);
    for other in known {
        if other.name == *name {
            // One in the configuration file may be declared again, so that it can move out of it.
            ensure!(
                other.declaration.is_none() && !other.is_undecodable(),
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

/// The lines of a file of public keys, without comments.
fn key_lines(file: &Path) -> Result<String> {
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    let text = config::decode(&config::read(path)?, path)?.replace('\r', "\n");
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.map(|line| match line.trim() {
        subject if subject.starts_with("oidc:") => subject.to_owned(),
        _ => line.split_whitespace().collect::<Vec<_>>().join(" "),
    });
    let text = words.collect::<Vec<_>>().join("\n");
    match Enrolment::read(Some(&text), None).map(|it| it.keys) {
        Some(Err(error)) if error != HostKeyError::Marked => bail!("{}: {error}", file.display()),
        _ => Ok(text),
    }
}

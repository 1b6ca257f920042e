//! The time in which a machine may join as a host, and `hosts reopen`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use node_approver_api::{DEADLINE, Resource};
use node_approver_controller::identity::Identity;
use node_approver_controller::objects;
use node_approver_controller::objects::declared_host::{self, RESOURCE};
use node_approver_core::model::{CsrState, Kind};
use node_approver_core::request::Request;
use node_approver_program::arguments::duration;
use node_approver_program::terminal;
use node_approver_types::name::NodeName;
use node_approver_types::text::{escaped, time};
use serde_json::Value;

use super::token::{self, Token};
use crate::commands::admin::Admin;
use crate::commands::quarantine;

#[derive(Debug, Args)]
pub struct WindowArgs {
    /// How long a machine may take to join
    #[arg(long, value_name = "TIME", default_value = "2h", value_parser = duration)]
    pub join_for: Duration,
    /// Make a bootstrap token that serves this host alone, and print the join command
    #[arg(long)]
    pub token: bool,
}

/// When a window that opens now ends, by the API server's clock.
pub async fn end_of(admin: &Admin, name: &NodeName, length: Duration) -> Result<Timestamp> {
    ensure!(!length.is_zero(), "with --join-for 0, no machine could join");
    ensure!(
        quarantine::in_force(admin).await.unwrap_or_default().iter().all(|it| it.node != *name),
        "{name} is in quarantine; first run `node-approver quarantine --lift {name}`"
    );
    Identity::of(&admin.api).await.now.checked_add(length).ok().context("--join-for is too long")
}

/// Names the bootstrap requests that a first window may admit at once. They were made before it.
pub async fn note_waiting(admin: &Admin, name: &NodeName) {
    let waiting = |json: &[u8]| {
        let csr = objects::csr(json).ok().filter(|csr| csr.state == CsrState::Pending)?;
        let request = Request::read(&csr, Timestamp::now());
        request.filter(|it| (it.kind, it.node.as_ref()) == (Kind::Client, Some(name)))
    };
    let requests = admin.api.read_all::<_, Vec<_>>(Resource::CSRS.collection(None), waiting);
    for request in requests.await.unwrap_or_default() {
        let (csr, asker) = (escaped(&request.name), escaped(&request.username));
        terminal::note(&format!(
            "{asker} has been waiting since {} to join as {name}, in {csr}. If that is not your \
             machine, run `node-approver quarantine {name}`.",
            time(request.created)
        ));
    }
}

/// `old` is the stored DeclaredHost.
pub async fn reopen(
    admin: &Admin,
    name: &NodeName,
    old: &Value,
    window: &WindowArgs,
) -> Result<()> {
    // The API server dates requests to the second, and none from before may share the window's first.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let until = end_of(admin, name, window.join_for).await?;
    let node = admin.node(name).await?;
    let reopened = |object: &[u8]| {
        let declaration =
            declared_host::decode(object)?.declaration.context("it is no DeclaredHost")?;
        let reopened = declaration.seeing(node.as_ref()).reopened(until);
        anyhow::Ok(declared_host::status_write(&admin.namespace, &reopened))
    };
    let write = async |token: Option<&Token>| {
        let (path, mut body) = reopened(old.to_string().as_bytes())?;
        // The new requester comes first, so that the window is never open to the old one.
        if let Some(token) = token {
            admin.api.put(&format!("{path}?dryRun=All"), body, DEADLINE).await?;
            let (mut new, path) = (old.clone(), admin.path(&RESOURCE, name.as_str()));
            token.bind(&mut new);
            (_, body) = reopened(&admin.api.put(&path, new.to_string(), DEADLINE).await?)?;
            token::delete_that_of(admin, old).await?;
        }
        admin.api.put(&path, body, DEADLINE).await?;
        let mut text = format!("One machine may join as {name} until {}.", time(until));
        if node.is_some() {
            text +=
                &format!("\nFirst switch the old one off, and run `kubectl delete node {name}`.");
        }
        if let (None, Some(requester)) =
            (token, old.pointer("/spec/requester").and_then(Value::as_str))
        {
            text +=
                &format!("\nIt must ask as {}. For a new token, add --token.", escaped(requester));
        }
        anyhow::Ok(text)
    };
    token::write_host(admin, name, window.token.then_some(until), async |token| {
        write(token).await.with_context(|| format!("cannot reopen {name}"))
    })
    .await
}

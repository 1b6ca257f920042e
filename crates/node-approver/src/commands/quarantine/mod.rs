//! `quarantine`: cuts a node off as far as Kubernetes allows, and says how far that is.

mod enforce;
mod holdings;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use node_approver_controller::identity::Identity;
use node_approver_core::quarantine::{DATA_KEY, LABEL, Quarantine};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::{ExitStatus, sentence};
use node_approver_program::terminal;
use node_approver_types::name::NodeName;
use node_approver_types::text::{quoted, time};
use serde_json::{Value, json};

use self::enforce::Enforcer;
use super::admin::Admin;
use crate::json::at;
use crate::render::{BAD, PLAIN, Page, STRONG};

/// Kubernetes dates requests to the second. So a lift takes effect at the next second, and the
/// command waits until then.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);
/// An approver may take 30 s to find an API server that has restarted.
const PATIENCE: Duration = Duration::from_secs(40);
const RETRY: &str = "Mend that, and run this again.";
const UNKNOWN_CERTIFICATES: &str = "It may have more certificates, which last longer";
const UNKNOWN_HOST_KEYS: &str = "Its host's SSH keys cannot be read, so they are not void";

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  node-approver quarantine worker-3 --reason 'incident 4711'
  node-approver quarantine                           Who is in quarantine?
  node-approver quarantine --lift worker-3           Once it is reinstalled")]
pub struct QuarantineArgs {
    /// The node's name [default: list those in quarantine]
    #[arg(value_parser = node_argument)]
    node: Option<NodeName>,
    /// Why, for those who come after you
    #[arg(long, value_name = "TEXT", requires = "node", conflicts_with = "lift")]
    reason: Option<String>,
    /// End it. The node's history and keys stay void
    #[arg(long, requires = "node")]
    lift: bool,
}

pub async fn run(global: &Global, arguments: QuarantineArgs) -> Result<ExitStatus> {
    let (admin, mut page) = (Admin::connect(global).await?, Page::new(terminal::width()));
    let Some(node) = arguments.node else {
        let in_force = admin.in_quarantine().await?;
        in_force.iter().for_each(|quarantine| page.say(0, PLAIN, &summary(quarantine)));
        if in_force.is_empty() {
            page.say(0, PLAIN, "No node is in quarantine.");
        }
        return terminal::print(&page.finish()).map(|()| ExitStatus::AllWell);
    };
    let patience = global.overrides().request_timeout.unwrap_or(PATIENCE);
    let it = Enforcer { admin, node, patience };
    if arguments.lift {
        lift(global, &it, page).await
    } else {
        impose(global, &it, page, arguments.reason).await
    }
}

async fn impose(
    global: &Global,
    enforcer: &Enforcer,
    mut page: Page,
    reason: Option<String>,
) -> Result<ExitStatus> {
    let Enforcer { admin, node, .. } = enforcer;
    let (mut quarantine, version) = load(admin, node).await?;
    if quarantine.since.is_none() || quarantine.lifted.is_some() {
        let Identity { user, now } = Identity::of(&admin.api).await;
        (quarantine.since, quarantine.by) = (Some(now), Some(user));
        (quarantine.reason, quarantine.lifted, quarantine.lifted_by) = (None, None, None);
    }
    quarantine.reason = reason.or(quarantine.reason);
    store(admin, &quarantine, version).await.context(format!("{node} is not in quarantine"))?;
    page.say(0, STRONG, &summary(&quarantine));
    let policy = enforcer.create_policy().await;
    let mut holds = tell(&mut page, policy, "It can still renew its certificate, and write");
    holds &= tell(&mut page, enforcer.cordon().await, "Its Node is not cordoned");

    // Only now can it get no further certificate.
    let (mut quarantine, version) = load(admin, node).await?;
    tell(&mut page, holdings::certificates(admin, &mut quarantine).await, UNKNOWN_CERTIFICATES);
    tell(&mut page, holdings::host_keys(global, &mut quarantine).await, UNKNOWN_HOST_KEYS);
    store(admin, &quarantine, version).await.context("cannot store its keys; run this again")?;
    holds &= tell(&mut page, enforcer.confirm().await, "It would not be obeyed");

    let pods = holdings::show_pods(admin, node, &mut page).await;
    tell(&mut page, pods.map(|()| ""), "Its pods are not known");
    // The page would wrap its YAML.
    let advice = format!(
        include_str!("advice.txt"),
        node = node,
        name = Quarantine::object_name(node),
        client = until(quarantine.client_not_after),
        serving = until(quarantine.serving_not_after),
    );
    terminal::print(&(page.finish() + &advice))?;
    admin.warn_of_bypass().await;
    Ok(ExitStatus::well_if(holds))
}

async fn lift(global: &Global, enforcer: &Enforcer, mut page: Page) -> Result<ExitStatus> {
    let Enforcer { admin, node, .. } = enforcer;
    let (mut quarantine, version) = load(admin, node).await?;
    let absent = "is not in quarantine; `node-approver quarantine` lists those that are";
    ensure!(version.is_string(), "{node} {absent}");
    page.say(0, STRONG, &format!("The quarantine of {node} is lifted."));
    page.say(0, PLAIN, "Its earlier requests, history and keys stay void.");
    // Not on a second run, when the new key may be enrolled.
    if quarantine.lifted.is_none() {
        let voided = holdings::host_keys(global, &mut quarantine).await.context(UNKNOWN_HOST_KEYS);
        tell(&mut page, Ok(voided.context("the quarantine stands")?), "");
        tell(&mut page, holdings::certificates(admin, &mut quarantine).await, UNKNOWN_CERTIFICATES);
        let Identity { user, now } = Identity::of(&admin.api).await;
        (quarantine.lifted, quarantine.lifted_by) = (Some(now.checked_add(ROUNDING)?), Some(user));
    }
    store(admin, &quarantine, version).await.context("the quarantine stands")?;
    tokio::time::sleep(ROUNDING.unsigned_abs()).await;
    let policy = enforcer.delete_policy().await;
    let mut holds = tell(&mut page, policy, "Kubernetes may still refuse its writes");
    holds &= tell(&mut page, enforcer.confirm().await, "It would not be obeyed");
    if quarantine.client_not_after.is_none_or(|end| Timestamp::now() < end) {
        let renewal = if admin.has_gate().await { "" } else { ", and can renew that again" };
        page.say(0, PLAIN, &format!(
            "Whoever has a copy of its old client certificate and key can act as this node {}{renewal}.",
            until(quarantine.client_not_after)
        ));
    }
    page.say(0, PLAIN, &format!("If you kept its Node, run `kubectl uncordon {node}`."));
    page.say(0, PLAIN, "If you gave the API servers an authorizer entry for it, take that out.");
    terminal::print(&page.finish())?;
    Ok(ExitStatus::well_if(holds))
}

/// Says how a step ended, if there is anything to say, and returns whether it succeeded.
fn tell(page: &mut Page, outcome: Result<&str>, failure: &str) -> bool {
    match &outcome {
        Ok("") => {}
        Ok(success) => page.say(0, PLAIN, success),
        Err(why) => page.say(0, BAD, &format!("{failure}: {}. {RETRY}", sentence(why))),
    }
    outcome.is_ok()
}

/// The stored quarantine or a new one. Also returns the `resourceVersion` of a stored one.
async fn load(admin: &Admin, node: &NodeName) -> Result<(Quarantine, Value)> {
    let name = Quarantine::object_name(node);
    let stored = admin.config_map(&name).await?;
    let read = Quarantine::read(&name, at(&stored, &["data", DATA_KEY]).as_str());
    let quarantine = read.filter(|it| it.node == *node).unwrap_or(Quarantine::of(node.clone()));
    Ok((quarantine, at(&stored, &["metadata", "resourceVersion"]).clone()))
}

async fn store(admin: &Admin, quarantine: &Quarantine, version: Value) -> Result<()> {
    let name = Quarantine::object_name(&quarantine.node);
    let quarantine = Quarantine { revision: Some(fastrand::u32(..)), ..quarantine.clone() };
    let map = json!({
        "metadata": {"name": name, "resourceVersion": version, "labels": {LABEL: "true"}},
        "data": {DATA_KEY: serde_json::to_string_pretty(&quarantine)?},
    });
    admin.write_config_map(&map).await
}

fn summary(Quarantine { node, since, by, reason, .. }: &Quarantine) -> String {
    let details = [
        since.map(|since| format!(" since {}", time(since))),
        by.as_ref().map(|person| format!(", by {}", quoted(person))),
        reason.as_ref().map(|reason| format!(": {}", quoted(reason))),
    ];
    format!("{node} is in quarantine{}.", String::from_iter(details.into_iter().flatten()))
}

fn until(recorded: Option<Timestamp>) -> String {
    let unknown = "a time that is not on record: by default a year from its issue";
    format!("until {}", recorded.map_or(unknown.to_owned(), time))
}

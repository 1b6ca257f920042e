//! `quarantine`: cuts a node off as far as Kubernetes allows, and says how far that is.

mod policy;

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Failure, Resource};
use node_approver_controller::identity::Identity;
use node_approver_controller::objects;
use node_approver_core::quarantine::{DATA_KEY, LABEL, Quarantine};
use node_approver_core::record::{self, Record};
use node_approver_program::arguments::{Global, node_argument};
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::name::NodeName;
use node_approver_types::text::{quoted, time};
use serde_json::{Value, json};

use super::admin::{Admin, DEADLINE};
use crate::render::{PLAIN, Page, STRONG};

/// Kubernetes dates requests to the second. So a lift takes effect at the next second, and the
/// command waits until then.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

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
    let admin = Admin::connect(global).await?;
    let mut page = Page::new(terminal::width());
    let status = match &arguments.node {
        None => list(&admin, &mut page).await,
        Some(node) if arguments.lift => lift(&admin, node, &mut page).await,
        Some(node) => impose(&admin, node, arguments.reason, &mut page).await,
    };
    terminal::print(&page.finish())?;
    status
}

/// The quarantines that have not been lifted.
pub async fn in_force(admin: &Admin) -> Result<Vec<Quarantine>> {
    let all = Resource::CONFIG_MAPS.collection(Some(&admin.namespace));
    let all = admin.list(all.labels(&format!("{LABEL}=true"))).await?;
    let all = all.iter().filter_map(|json| objects::quarantine(json).ok()?);
    Ok(all.filter(|quarantine| quarantine.lifted.is_none()).collect())
}

async fn list(admin: &Admin, page: &mut Page) -> Result<ExitStatus> {
    let in_force = in_force(admin).await?;
    in_force.iter().for_each(|quarantine| page.say(0, PLAIN, &summary(quarantine)));
    if in_force.is_empty() {
        page.say(0, PLAIN, "No node is in quarantine.");
    }
    Ok(ExitStatus::AllWell)
}

async fn impose(
    admin: &Admin,
    node: &NodeName,
    reason: Option<String>,
    page: &mut Page,
) -> Result<ExitStatus> {
    let (mut quarantine, version) = load(admin, node).await?;
    if quarantine.since.is_none() || quarantine.lifted.is_some() {
        let Identity { user, now } = Identity::of(&admin.api).await;
        let (since, by) = (Some(now), Some(user));
        quarantine =
            Quarantine { since, by, reason: None, lifted: None, lifted_by: None, ..quarantine };
    }
    quarantine.reason = reason.or(quarantine.reason);
    store(admin, &quarantine, version)
        .await
        .with_context(|| format!("{node} is not in quarantine"))?;
    page.say(0, STRONG, &summary(&quarantine));
    page.say(
        0,
        PLAIN,
        "node-approver approves nothing in its name, and its history and keys are void.",
    );

    let refusal = policy::create(admin, node).await;
    page.say(0, PLAIN, &match &refusal {
        Ok(()) => "Kubernetes refuses its own requests, so it cannot renew.".to_owned(),
        Err(error) if error.kind == Failure::NotFound => {
            "It can still renew its client certificate: to refuse that takes Kubernetes 1.30.".to_owned()
        }
        Err(error) => format!(
            "It can still renew its client certificate, until you run this again with success: {error}"
        ),
    });
    page.heading(STRONG, "Certificates cannot be revoked. It can still:");
    let (client, serving) =
        (until(quarantine.client_not_after), until(quarantine.serving_not_after));
    page.item(2, PLAIN, "- ", &format!(
        "act as this node, also by making its Node again, and read the Secrets of the pods on it, {client}"
    ));
    page.item(2, PLAIN, "- ", &format!("serve under the names that it has, {serving}"));
    page.say(0, PLAIN, &format!(
        "Switch it off or cut its network, run `kubectl delete node {node}`, and replace those Secrets."
    ));
    if admin.node(node).await.is_ok_and(|found| found.is_none()) {
        terminal::note(&format!(
            "warning: there is no Node {node}; check that this is the name you meant"
        ));
    }
    admin.warn_of_bypass().await;
    Ok(ExitStatus::well_if(refusal.is_ok()))
}

async fn lift(admin: &Admin, node: &NodeName, page: &mut Page) -> Result<ExitStatus> {
    let (mut quarantine, version) = load(admin, node).await?;
    if version.is_none() {
        bail!("{node} is not in quarantine; `node-approver quarantine` lists those that are");
    }
    if quarantine.lifted.is_none() {
        let Identity { user, now } = Identity::of(&admin.api).await;
        (quarantine.lifted, quarantine.lifted_by) = (Some(now.checked_add(ROUNDING)?), Some(user));
        store(admin, &quarantine, version).await.context("the quarantine stands")?;
        tokio::time::sleep(ROUNDING.unsigned_abs()).await;
    }
    page.say(0, STRONG, &format!("The quarantine of {node} is lifted."));
    page.say(0, PLAIN, "Its earlier requests, history and keys stay void.");
    if quarantine.client_not_after.is_none_or(|end| Timestamp::now() < end) {
        page.say(0, PLAIN, &format!(
            "Whoever has a copy of its old client certificate and key can renew that again, {}.",
            until(quarantine.client_not_after)
        ));
    }
    let deleted = policy::delete(admin, node).await;
    deleted.context(
        "Kubernetes may still refuse its requests, until you run this again with success",
    )?;
    Ok(ExitStatus::AllWell)
}

/// The stored quarantine or a new one, with the keys and expiries from the node's record. Also
/// returns the `resourceVersion` of a stored one.
async fn load(admin: &Admin, node: &NodeName) -> Result<(Quarantine, Option<Value>)> {
    let name = Quarantine::object_name(node);
    let stored = admin.get(&admin.path(&Resource::CONFIG_MAPS, &name)).await?;
    let mut quarantine = Quarantine::read(&name, data(&stored, DATA_KEY))
        .filter(|quarantine| quarantine.node == *node)
        .unwrap_or_else(|| Quarantine::of(node.clone()));
    let record =
        admin.get(&admin.path(&Resource::CONFIG_MAPS, &record::object_name_of(node))).await?;
    if let Some(text) = data(&record, record::DATA_KEY)
        && let Ok(Record { client, serving, client_keys, .. }) = Record::decode(text)
    {
        quarantine.keys.extend(client_keys.iter().map(|recorded| recorded.key));
        let clients = client_keys.iter().map(|recorded| recorded.lifetime).chain(client);
        quarantine.client_not_after =
            quarantine.client_not_after.max(clients.map(|it| it.not_after).max());
        quarantine.serving_not_after =
            quarantine.serving_not_after.max(serving.map(|it| it.lifetime.not_after));
    }
    Ok((quarantine, stored.and_then(|map| map.pointer("/metadata/resourceVersion").cloned())))
}

fn data<'m>(map: &'m Option<Value>, key: &str) -> Option<&'m str> {
    map.as_ref()?.get("data")?.get(key)?.as_str()
}

async fn store(admin: &Admin, quarantine: &Quarantine, version: Option<Value>) -> Result<()> {
    let (maps, name) = (Resource::CONFIG_MAPS, Quarantine::object_name(&quarantine.node));
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "resourceVersion": version, "labels": {LABEL: "true"}},
        "data": {DATA_KEY: serde_json::to_string_pretty(quarantine)?},
    });
    match version {
        Some(_) => admin.api.put(&admin.path(&maps, &name), map.to_string(), DEADLINE).await?,
        None => {
            admin.api.post(&maps.path(Some(&admin.namespace)), map.to_string(), DEADLINE).await?
        }
    };
    Ok(())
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
    match recorded {
        Some(end) => format!("until {}", time(end)),
        None => "until a time that is not on record: by default a year from its issue".to_owned(),
    }
}

//! `quarantine`: cuts a node off as far as Kubernetes allows, and says what it still holds.

mod enforce;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use node_approver_api::Resource;
use node_approver_controller::objects;
use node_approver_core::quarantine::{DATA_KEY, LABEL, Quarantine};
use node_approver_core::record::{self, Record};
use node_approver_core::{CsrState, Kind, Provides, kind_of};
use node_approver_program::{ExitStatus, Global, node_argument, sentence, terminal};
use node_approver_proof::ProofKind;
use node_approver_types::{Certificate, KeyId, NodeName, certificate_blocks, list, quoted, time};
use serde_json::{Value, json};

use super::admin::{Admin, Identity};
use super::snapshot::{Extra, Snapshot};
use crate::json::at;
use crate::render::{BAD, PLAIN, Page, STRONG};

/// Kubernetes dates requests to the second. So a lift takes effect at the next second, and the
/// command waits until then.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);
const RETRY: &str = "Mend that, and run this again.";
const UNKNOWN_CERTIFICATES: &str = "It may have more certificates, which last longer";
const UNKNOWN_HOST_KEYS: &str = "Its host's SSH keys cannot be read, so they are not void";
/// A node that renews without end must not make its quarantine too large to store.
const MOST_KEYS: usize = 1000;
/// Our container's name, and those in the Deployments that we can run in.
const APPROVERS: [&str; 3] =
    ["node-approver", "kubelet-csr-approver", "machine-approver-controller"];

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
    let admin = &Admin::connect(global).await?;
    if let QuarantineArgs { node: Some(node), reason, lift } = arguments {
        return if lift { end(admin, &node).await } else { impose(admin, &node, reason).await };
    }
    let (in_force, mut page) = (admin.in_quarantine().await?, Page::new());
    in_force.iter().for_each(|quarantine| page.say(0, PLAIN, &summary(quarantine)));
    if in_force.is_empty() {
        page.say(0, PLAIN, "No node is in quarantine.");
    }
    page.print().map(|()| ExitStatus::AllWell)
}

async fn impose(admin: &Admin, node: &NodeName, reason: Option<String>) -> Result<ExitStatus> {
    let mut page = Page::new();
    let (mut quarantine, version) = load(admin, node).await?;
    if quarantine.since.is_none() || quarantine.lifted.is_some() {
        let Identity { user, now } = Identity::of(&admin.api).await;
        (quarantine.since, quarantine.by) = (Some(now), Some(user));
        (quarantine.reason, quarantine.lifted, quarantine.lifted_by) = (None, None, None);
    }
    quarantine.reason = reason.or(quarantine.reason);
    store(admin, &quarantine, version).await.context(format!("{node} is not in quarantine"))?;
    page.say(0, STRONG, &summary(&quarantine));
    let policy = enforce::create_policy(admin, node).await;
    let mut holds = tell(&mut page, policy, "It can still renew its certificate, and write");
    holds &= tell(&mut page, enforce::cordon(admin, node).await, "Its Node is not cordoned");

    // Only now can it get no further certificate.
    let (mut quarantine, version) = load(admin, node).await?;
    tell(&mut page, note_certificates(admin, &mut quarantine).await, UNKNOWN_CERTIFICATES);
    tell(&mut page, void_host_keys(admin, &mut quarantine).await, UNKNOWN_HOST_KEYS);
    store(admin, &quarantine, version).await.context("cannot store its keys; run this again")?;
    holds &= tell(&mut page, enforce::confirm(admin).await, "It would not be obeyed");

    let pods = show_pods(admin, node, &mut page).await;
    tell(&mut page, pods.map(|()| ""), "Its pods are not known");
    // The page would wrap its YAML.
    let advice = format!(
        include_str!("advice.txt"),
        node = node,
        name = Quarantine::object_name(node),
        client = until(quarantine.client_not_after),
        serving = until(quarantine.serving_not_after),
    );
    terminal::print(&(page.text + &advice))?;
    admin.warn_of_bypass().await;
    Ok(ExitStatus::well_if(holds))
}

async fn end(admin: &Admin, node: &NodeName) -> Result<ExitStatus> {
    let mut page = Page::new();
    let (mut quarantine, version) = load(admin, node).await?;
    let absent = "is not in quarantine; `node-approver quarantine` lists those that are";
    ensure!(version.is_string(), "{node} {absent}");
    page.say(0, STRONG, &format!("The quarantine of {node} is lifted."));
    page.say(0, PLAIN, "Its earlier requests, history and keys stay void.");
    // Not on a second run, when the new key may be enrolled.
    if quarantine.lifted.is_none() {
        let voided = void_host_keys(admin, &mut quarantine).await.context(UNKNOWN_HOST_KEYS);
        tell(&mut page, Ok(voided.context("the quarantine stands")?), "");
        tell(&mut page, note_certificates(admin, &mut quarantine).await, UNKNOWN_CERTIFICATES);
        let Identity { user, now } = Identity::of(&admin.api).await;
        (quarantine.lifted, quarantine.lifted_by) = (Some(now.checked_add(ROUNDING)?), Some(user));
    }
    store(admin, &quarantine, version).await.context("the quarantine stands")?;
    tokio::time::sleep(ROUNDING.unsigned_abs()).await;
    let policy = enforce::delete_policy(admin, node).await;
    let mut holds = tell(&mut page, policy, "Kubernetes may still refuse its writes");
    holds &= tell(&mut page, enforce::confirm(admin).await, "It would not be obeyed");
    if quarantine.client_not_after.is_none_or(|end| Timestamp::now() < end) {
        let renewal = if admin.has_gate().await { "" } else { ", and can renew that again" };
        page.say(0, PLAIN, &format!(
            "Whoever has a copy of its old client certificate and key can act as this node {}{renewal}.",
            until(quarantine.client_not_after)
        ));
    }
    page.say(0, PLAIN, &format!("If you kept its Node, run `kubectl uncordon {node}`."));
    page.say(0, PLAIN, "If you gave the API servers an authorizer entry for it, take that out.");
    page.print()?;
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
    let since = since.map(|since| format!(" since {}", time(since))).unwrap_or_default();
    let by = by.as_ref().map(|person| format!(", by {}", quoted(person))).unwrap_or_default();
    let reason = reason.as_ref().map(|reason| format!(": {}", quoted(reason))).unwrap_or_default();
    format!("{node} is in quarantine{since}{by}{reason}.")
}

fn until(recorded: Option<Timestamp>) -> String {
    let unknown = "a time that is not on record: by default a year from its issue";
    format!("until {}", recorded.map_or(unknown.to_owned(), time))
}

/// What is missed here stops nothing, since the node's certificates are void by their dates too.
async fn note_certificates(admin: &Admin, quarantine: &mut Quarantine) -> Result<&'static str> {
    let recorded = from_record(admin, quarantine).await;
    recorded.and(from_requests(admin, quarantine).await).map(|()| "")
}

async fn from_record(admin: &Admin, quarantine: &mut Quarantine) -> Result<()> {
    let name = record::object_name_of(&quarantine.node);
    let map = admin.config_map(&name).await?;
    let Some(text) = at(&map, &["data", record::DATA_KEY]).as_str() else { return Ok(()) };
    let record = Record::decode(text).ok().context(format!("the ConfigMap {name} is damaged"))?;
    quarantine.keys.extend(record.keys());
    Kind::BOTH.into_iter().for_each(|kind| note_expiry(quarantine, kind, record.last_expiry(kind)));
    Ok(())
}

async fn from_requests(admin: &Admin, quarantine: &mut Quarantine) -> Result<()> {
    let all = admin.api.read_all(Resource::CSRS.collection(None), |json| objects::csr(json).ok());
    let all: Vec<_> = all.await?;
    for csr in all {
        if let Some(kind) = kind_of(&csr)
            && let CsrState::Approved { certificate: Some(pem), .. } = &csr.state
            && let Some(der) = certificate_blocks(pem).first()
            && let Some(issued) = Certificate::from_der(der)
            && issued.node().as_ref() == Some(&quarantine.node)
        {
            note_expiry(quarantine, kind, Some(issued.not_after));
            if kind == Kind::Client && quarantine.keys.len() < MOST_KEYS {
                quarantine.keys.extend(KeyId::of_certificate(der));
            }
        }
    }
    Ok(())
}

/// Only SSH keys: a TPM's key cannot be copied, and outlasts a reinstall.
async fn void_host_keys(admin: &Admin, quarantine: &mut Quarantine) -> Result<&'static str> {
    let Snapshot { engine, now, setup, .. } =
        Snapshot::of_cluster(&admin.global, Extra::default()).await?;
    let mut advice = "";
    for host in engine.query(now).descriptions_of(&quarantine.node) {
        let Some(enrolment) = &host.enrolment else { continue };
        let keys = enrolment.keys.clone().with_context(|| host.to_string())?;
        for key in keys.iter().filter(|key| key.kind == ProofKind::Ssh) {
            quarantine.keys.insert(key.id);
            advice = "The SSH keys enrolled for its host are void for good. Enrol its new key after \
                      the lift, which voids all that are enrolled by then.";
        }
    }
    // The last gap is then the kubelet CA, which has no part in this.
    if let Some(gap) = setup.gaps.iter().rev().nth(setup.is_ca_guessed.into()) {
        bail!("{}: {}", gap.check, gap.cause);
    }
    for (source, state) in &engine.facts().sources {
        let cause = node_approver_explain::source_problem(state).unwrap_or_default();
        ensure!(state.listed || source.provides() != Provides::Hosts, "{source}: {cause}");
    }
    Ok(advice)
}

fn note_expiry(quarantine: &mut Quarantine, kind: Kind, end: Option<Timestamp>) {
    let latest = match kind {
        Kind::Client => &mut quarantine.client_not_after,
        Kind::Serving => &mut quarantine.serving_not_after,
    };
    *latest = end.max(*latest);
}

async fn show_pods(admin: &Admin, node: &NodeName, page: &mut Page) -> Result<()> {
    page.heading(PLAIN, "It holds the tokens and Secrets of these pods:");
    let pods = Resource::v1("", "pods").collection(None).fields(&format!("spec.nodeName={node}"));
    let pods: Vec<Value> = admin.api.read_all(pods, |json| admin.api.parse(json).ok()).await?;
    if pods.is_empty() {
        page.say(2, PLAIN, "No pod is on it now.");
    }
    for pod in pods {
        let text = |pointer| pod.pointer(pointer).and_then(Value::as_str).unwrap_or("none");
        let (namespace, name) = (text("/metadata/namespace"), text("/metadata/name"));
        let secrets = BTreeSet::from_iter(secrets("", at(&pod, &["spec"])));
        let secrets = if secrets.is_empty() { "none".into() } else { list(secrets, usize::MAX) };
        let account = text("/spec/serviceAccountName");
        let line = format!("{namespace}/{name}: service account {account}; Secrets: {secrets}");
        page.item(2, PLAIN, "- ", &line);
        let containers = at(&pod, &["spec", "containers"]).as_array().into_iter();
        if containers.flatten().any(|it| APPROVERS.iter().any(|name| it["name"] == *name)) {
            page.say(4, BAD, &format!(
                "This is the approver. Its token can approve any node's certificate, and undo this \
                 quarantine. Run `kubectl delete pod --force --namespace {namespace} {name}` now, \
                 replace any token that is in a file there, run this command again, and check what \
                 was approved meanwhile."
            ));
        }
    }
    Ok(())
}

/// The Secrets named in a part of a pod's spec. Each kind of volume has a field of its own.
fn secrets<'v>(field: &str, value: &'v Value) -> Vec<&'v str> {
    match value {
        Value::String(name) if field == "secretName" => vec![name],
        Value::Array(items) => items.iter().flat_map(|item| secrets(field, item)).collect(),
        Value::Object(fields) => {
            let own = value["name"].as_str().filter(|_| field.to_lowercase().contains("secret"));
            fields.iter().flat_map(|(field, inner)| secrets(field, inner)).chain(own).collect()
        }
        _ => Vec::new(),
    }
}

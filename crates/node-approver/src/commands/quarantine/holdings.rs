//! What the machine holds: the keys that it has had, its certificates, and its pods' credentials.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use node_approver_api::Resource;
use node_approver_controller::objects;
use node_approver_core::model::{CsrState, Kind, Provides};
use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::{self, Record};
use node_approver_core::request::kind_of;
use node_approver_program::arguments::Global;
use node_approver_proof::ProofKind;
use node_approver_types::certificate::{Certificate, certificate_blocks};
use node_approver_types::key::KeyId;
use node_approver_types::name::NodeName;
use node_approver_types::text::list;
use serde_json::Value;

use crate::commands::admin::Admin;
use crate::commands::snapshot::{Extra, Snapshot};
use crate::json::at;
use crate::render::{BAD, PLAIN, Page};

/// A node that renews without end must not make its quarantine too large to store.
const MOST_KEYS: usize = 1000;
/// Our container's name, and those in the Deployments that we can run in.
const APPROVERS: [&str; 3] =
    ["node-approver", "kubelet-csr-approver", "machine-approver-controller"];

/// What is missed here stops nothing, since the node's certificates are void by their dates too.
pub async fn certificates(admin: &Admin, quarantine: &mut Quarantine) -> Result<&'static str> {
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
pub async fn host_keys(global: &Global, quarantine: &mut Quarantine) -> Result<&'static str> {
    let Snapshot { engine, now, setup, .. } =
        Snapshot::of_cluster(global, Extra::default()).await?;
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
    for (source, state) in engine.facts().sources() {
        let cause = node_approver_explain::source_problem(state).unwrap_or_default();
        ensure!(state.listed || source.provides() != Provides::Hosts, "{source}: {cause}");
    }
    Ok(advice)
}

fn note_expiry(quarantine: &mut Quarantine, kind: Kind, end: Option<jiff::Timestamp>) {
    let latest = match kind {
        Kind::Client => &mut quarantine.client_not_after,
        Kind::Serving => &mut quarantine.serving_not_after,
    };
    *latest = end.max(*latest);
}

pub async fn show_pods(admin: &Admin, node: &NodeName, page: &mut Page) -> Result<()> {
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

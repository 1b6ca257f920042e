//! Requests that wait behind the gate. Once it is gone Kubernetes approves them, even if the token
//! that asked has long been deleted.

use std::collections::HashSet;

use jiff::Timestamp;
use node_approver_api::{Api, ApiError, DEADLINE, Failure, Resource};
use node_approver_core::{CsrState, Kind, Object, Request, Source, quarantine};
use serde_json::{Value, json};

use crate::objects;
use crate::writes::render;

/// Denies those in the name of a Node, unless it asks itself, and those in a quarantined name.
/// A kubelet that is denied asks again. Returns how many there were.
pub async fn deny(api: &Api, namespace: &str) -> Result<usize, ApiError> {
    let name = |json: &[u8]| objects::key(json, false).ok();
    let nodes: HashSet<_> = api.read_all(Resource::NODES.collection(None), name).await?;
    let quarantines = Resource::CONFIG_MAPS.collection(Some(namespace)).labels(quarantine::LABEL);
    let standing = |json: &[u8]| {
        let stand_in = |error| objects::stand_in(&Source::Quarantines, json, &error);
        match objects::decode(&Source::Quarantines, json).unwrap_or_else(stand_in)? {
            Object::Quarantine(it) if it.lifted.is_none() => Some(it.node.clone()),
            _ => None,
        }
    };
    let quarantined: HashSet<_> = api.read_all(quarantines, standing).await?;
    // Kubernetes may read a name where we read none.
    let is_dangerous = |request: Request| {
        request.node.as_ref().is_none_or(|node| {
            quarantined.contains(node)
                || nodes.contains(node.as_str()) && !request.is_from_its_node()
        })
    };

    let (mut denied, mut failure) = (0, None);
    let signer = format!("spec.signerName={}", Kind::Client.signer());
    let mut list = api.list(Resource::CSRS.collection(None).fields(&signer), DEADLINE);
    while let Some(json) = list.next().await? {
        let parked = match objects::csr(&json) {
            Ok(csr) if csr.state == CsrState::Pending => Request::read(&csr, Timestamp::now())
                .is_some_and(is_dangerous)
                .then(|| (csr.name.to_string(), csr.envelope.to_string())),
            Ok(_) => None,
            Err(_) => undecided(&json),
        };
        let Some((name, envelope)) = parked else { continue };
        let denial = render::condition("Denied", "NodeCSRParked", "The gate is being removed.");
        let body = render::request(&envelope, None, Some(denial)).unwrap_or_default();
        let path = Resource::CSRS.object(None, &name) + "/approval";
        // One that cannot be written must not shield the rest.
        match api.put(&path, body, DEADLINE).await {
            Ok(_) => denied += 1,
            Err(error) if error.kind == Failure::NotFound => {}
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(denied), Err)
}

/// The name and the envelope of a request that does not decode, unless it has been decided.
fn undecided(json: &[u8]) -> Option<(String, String)> {
    let request: Value = serde_json::from_slice(json).ok()?;
    let metadata =
        request.get("metadata").filter(|_| request.pointer("/status/conditions/0").is_none())?;
    let envelope = json!({"metadata": metadata, "status": {"conditions": []}});
    Some((metadata.get("name")?.as_str()?.to_owned(), envelope.to_string()))
}

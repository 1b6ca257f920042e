//! Requests that wait behind the gate. Once it is gone Kubernetes approves them, even if the token
//! that asked has long been deleted.

use std::collections::HashSet;

use jiff::Timestamp;
use node_approver_api::{Api, ApiError, DEADLINE, Failure, Resource};
use node_approver_core::model::{CsrState, Kind};
use node_approver_core::quarantine;
use node_approver_core::request::Request;

use crate::objects;
use crate::writes::render;

/// Denies those in the name of a Node, unless it asks itself, and those in a quarantined name.
/// A kubelet that is denied asks again. Returns how many there were.
pub async fn deny(api: &Api, namespace: &str) -> Result<usize, ApiError> {
    let name = |json: &[u8]| Some(objects::node(json).ok()?.name);
    let nodes: HashSet<_> = api.read_all(Resource::NODES.collection(None), name).await?;
    let quarantines = Resource::CONFIG_MAPS.collection(Some(namespace)).labels(quarantine::LABEL);
    let standing =
        |json: &[u8]| Some(objects::quarantine(json).ok()?.filter(|it| it.lifted.is_none())?.node);
    let quarantined: HashSet<_> = api.read_all(quarantines, standing).await?;
    // Kubernetes may read a name where we read none.
    let is_dangerous = |request: Request| {
        request.node.as_ref().is_none_or(|node| {
            quarantined.contains(node) || nodes.contains(node) && !request.is_from_its_node()
        })
    };

    let (mut denied, mut failure) = (0, None);
    let signer = format!("spec.signerName={}", Kind::Client.signer());
    let mut list = api.list(Resource::CSRS.collection(None).fields(&signer), DEADLINE);
    while let Some(json) = list.next().await? {
        let csr = objects::csr(&json).map_err(|error| api.malformed(error))?;
        if csr.state == CsrState::Pending
            && Request::read(&csr, Timestamp::now()).is_some_and(is_dangerous)
        {
            let denial = render::condition("Denied", "NodeCSRParked", "The gate is being removed.");
            let body = render::request(&csr.envelope, None, Some(denial)).unwrap_or_default();
            let path = Resource::CSRS.object(None, &csr.name) + "/approval";
            // One that cannot be written must not shield the rest.
            match api.put(&path, body, DEADLINE).await {
                Ok(_) => denied += 1,
                Err(error) if error.kind == Failure::NotFound => {}
                Err(error) => failure = Some(error),
            }
        }
    }
    failure.map_or(Ok(denied), Err)
}

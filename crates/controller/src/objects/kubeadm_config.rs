//! Cluster API's KubeadmConfigs, each with the bootstrap token that was made for one Machine.

use std::sync::Arc;

use node_approver_api::{Collection, Resource};
use node_approver_core::{BoundToken, Inventory, Object};
use serde_json::Value;

use super::json::Result;

pub const GROUP: &str = "bootstrap.cluster.x-k8s.io";
pub const KIND: &str = "KubeadmConfig";

/// The server filters by cluster. Otherwise each cluster of a fleet would receive those of all.
pub(crate) fn collection(resource: &Resource, scope: &Inventory) -> Collection {
    let all = resource.collection(scope.namespace.as_deref());
    match &scope.cluster {
        Some(cluster) => all.labels(&format!("cluster.x-k8s.io/cluster-name={cluster}")),
        None => all,
    }
}

/// `None` if it is out of scope, has no token yet, or is a MachinePool's, whose token is shared.
pub(crate) fn token(scope: &Arc<Inventory>, json: &[u8]) -> Result<Option<Object>> {
    // Read without types, so that no error can quote the token.
    let object: Value = serde_json::from_slice(json)?;
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let namespace = text("/metadata/namespace");
    let cluster = text("/metadata/labels/cluster.x-k8s.io~1cluster-name");
    let bound = || {
        let mut owners = object.pointer("/metadata/ownerReferences")?.as_array()?.iter();
        let machine = owners.find(|owner| owner.get("kind").is_some_and(|it| it == "Machine"))?;
        let (id, _) = text("/spec/joinConfiguration/discovery/tlsBootstrapToken")
            .filter(|token| !token.is_empty())
            .or(text("/spec/joinConfiguration/discovery/bootstrapToken/token"))?
            .split_once('.')?;
        Some(BoundToken {
            inventory: scope.clone(),
            namespace: namespace.map(Into::into),
            machine: machine.get("name")?.as_str()?.into(),
            requester: format!("system:bootstrap:{id}").into(),
        })
    };
    let token = bound().filter(|_| scope.includes(namespace, cluster));
    Ok(token.map(|token| Object::Token(token.into())))
}

//! One adapter for each API that lists hosts. docs/architecture.md says how to add another.

mod bare_metal_host;
mod described;
mod gardener;
mod machine;
mod node_claim;
#[cfg(test)]
mod tests;

use node_approver_core::model::{Host, HostApi, Inventory};

pub(crate) use self::machine::{fleet_key, fleet_prefix};
use super::json::DecodeError;

/// The host that an object of `scope`'s API describes. `None` if it is outside the scope's
/// namespace or cluster, or is nobody's node.
pub fn host(scope: &Inventory, json: &[u8]) -> Result<Option<Host>, DecodeError> {
    let described = match scope.api {
        HostApi::OpenShift => Some(machine::openshift(json)?),
        HostApi::ClusterApi => Some(machine::cluster_api(json)?),
        HostApi::Kubermatic => Some(machine::kubermatic(json)?),
        HostApi::Gardener => Some(gardener::describe(json)?),
        HostApi::BareMetalHost => bare_metal_host::describe(json)?,
        HostApi::NodeClaim => Some(node_claim::describe(json)?),
        HostApi::Declared => None,
    };
    Ok(described.filter(|host| host.is_within(scope)).map(|host| host.into_host(scope.api)))
}

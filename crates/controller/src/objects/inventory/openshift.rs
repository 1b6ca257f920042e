//! Machines of `machine.openshift.io`.

use node_approver_core::model::HostState;

use super::{Described, MachineSpec, MachineStatus};
use crate::objects::json::{DecodeError, parts};

pub(super) fn describe(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let (metadata, spec, status) = parts::<MachineSpec, MachineStatus>(json)?;
    Ok(Described {
        cluster: metadata.labels.get("machine.openshift.io/cluster-api-cluster"),
        node_names: status.node_names(),
        addresses: status.addresses(),
        link: status.link()?,
        provider_id: spec.provider_id,
        ended: match status.phase.as_deref() {
            Some("Deleting") => Some(HostState::Deleting),
            Some("Failed") => Some(HostState::Failed),
            _ => None,
        },
        metadata,
        ..Described::default()
    })
}

//! Machines of `cluster.k8s.io`, as Kubermatic's machine-controller keeps them.

use node_approver_core::model::HostState;

use super::{Described, MachineSpec, MachineStatus};
use crate::objects::json::{DecodeError, non_empty, parts};

pub(super) fn describe(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let (metadata, spec, status) = parts::<MachineSpec, MachineStatus>(json)?;
    Ok(Described {
        metadata,
        node_names: status.node_names(),
        addresses: status.addresses(),
        link: status.link()?,
        provider_id: spec.provider_id,
        ended: non_empty(&status.error_reason).map(|_| HostState::Failed),
        ..Described::default()
    })
}

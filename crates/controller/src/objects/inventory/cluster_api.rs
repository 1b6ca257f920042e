//! Machines of `cluster.x-k8s.io`. `v1beta1` and `v1beta2` agree on every field we read.

use node_approver_core::model::HostState;

use super::{Described, MachineSpec, MachineStatus};
use crate::objects::json::{DecodeError, parts};

pub(super) fn describe(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let (metadata, spec, status) = parts::<MachineSpec, MachineStatus>(json)?;
    Ok(Described {
        metadata,
        // The field is immutable; the label that mirrors it is not.
        cluster: spec.cluster_name,
        node_names: status.node_names(),
        addresses: status.addresses(),
        link: status.link()?,
        provider_id: spec.provider_id,
        ended: match status.phase.as_deref() {
            Some("Deleting" | "Deleted") => Some(HostState::Deleting),
            // Set only before v1.11. Since then no failure is final, so the fields that remain
            // under `status.deprecated` must not stop a Machine that recovers from joining.
            Some("Failed") => Some(HostState::Failed),
            _ => None,
        },
        ..Described::default()
    })
}

//! What an adapter reads from its object, and how that becomes a host.

use jiff::Timestamp;
use node_approver_core::model::{
    Host, HostApi, HostState, Inventory, JOIN_UNTIL_ANNOTATION, JoinUntil,
};
use node_approver_proof::{Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
use node_approver_types::name::{Name, NodeName};

use crate::objects::json::{Metadata, Text, non_empty, without_repeats};

#[derive(Default)]
pub(super) struct Described<'a> {
    pub metadata: Metadata<'a>,
    pub cluster: Option<Text<'a>>,
    /// When the join window opens. Without it, that is when the object was created.
    pub provisioned: Option<Timestamp>,
    pub node_names: Vec<Name>,
    pub addresses: Vec<Name>,
    pub link: Option<NodeName>,
    pub provider_id: Option<Text<'a>>,
    /// `None` while it is live.
    pub ended: Option<HostState>,
    pub is_control_plane: bool,
}

impl Described<'_> {
    pub fn is_within(&self, scope: &Inventory) -> bool {
        let namespace = non_empty(&self.metadata.namespace);
        scope.namespace.as_deref().is_none_or(|wanted| namespace == Some(wanted))
            && scope.cluster.as_deref().is_none_or(|wanted| self.cluster.as_deref() == Some(wanted))
    }

    pub fn into_host(self, api: HostApi) -> Host {
        let Self { metadata, node_names, addresses, .. } = self;
        let deleting = metadata.deletion_timestamp.map(|_| HostState::Deleting);
        let join_until = metadata.annotations.get(JOIN_UNTIL_ANNOTATION).map(|text| {
            let start = metadata.stamp(&[
                "f:metadata",
                "f:annotations",
                &format!("f:{JOIN_UNTIL_ANNOTATION}"),
            ]);
            match text.trim().parse() {
                Ok(end) => JoinUntil::new(Some(end), start),
                Err(_) => JoinUntil::Unreadable((*text).into()),
            }
        });
        let [keys, requester] =
            [KEYS_ANNOTATION, REQUESTER_ANNOTATION].map(|key| metadata.annotations.get(key));
        Host {
            api,
            namespace: non_empty(&metadata.namespace).map(Into::into),
            name: (*metadata.name).into(),
            // An object without a creation time gets a window that closed long ago.
            created: Some(self.provisioned.or(metadata.creation_timestamp).unwrap_or_default()),
            addresses: without_repeats(addresses.into_iter().chain(node_names.iter().cloned())),
            node_names: without_repeats(node_names.into_iter()),
            link: self.link,
            provider_id: non_empty(&self.provider_id).map(Into::into),
            state: deleting.or(self.ended).unwrap_or(HostState::Live),
            is_control_plane: self.is_control_plane,
            join_until: join_until.unwrap_or(JoinUntil::Unset),
            enrolment: Enrolment::read(keys.as_deref(), requester.as_deref()),
            ..Host::default()
        }
    }
}

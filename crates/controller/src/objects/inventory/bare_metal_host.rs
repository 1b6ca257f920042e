//! BareMetalHosts of `metal3.io`: what inspection found on a server that is now in use.

use std::net::IpAddr;

use node_approver_core::model::HostState;
use node_approver_types::name::{DnsName, Name};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::described::Described;
use crate::objects::json::{DecodeError, Entries, Lazy, Text, parts};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    hardware: Option<Hardware<'a>>,
    provisioning: Option<Provisioning<'a>>,
    error_type: Option<Text<'a>>,
    operation_history: Lazy<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Hardware<'a> {
    hostname: Text<'a>,
    nics: Entries<'a>,
}

#[derive(Deserialize)]
struct Provisioning<'a> {
    #[serde(borrow, default)]
    state: Text<'a>,
}

pub(super) fn describe(json: &[u8]) -> Result<Option<Described<'_>>, DecodeError> {
    let (metadata, _, status) = parts::<IgnoredAny, Status>(json)?;
    let failed = status.error_type.as_deref() == Some("provisioning error");
    let ended = match status.provisioning.as_ref().map(|provisioning| &*provisioning.state) {
        Some("provisioning" | "provisioned" | "externally provisioned" | "unmanaged") => {
            failed.then_some(HostState::Failed)
        }
        Some("deprovisioning" | "deleting" | "powering off before delete") => {
            Some(HostState::Deleting)
        }
        // A spare server is nobody's node, and its inspection address is back in the DHCP pool.
        _ => return Ok(None),
    };
    let Hardware { hostname, nics } = status.hardware.unwrap_or_default();
    // Inspection reports `localhost` where DHCP gave no name.
    let hostname = hostname.parse::<DnsName>().ok().filter(|n| n.first_label() != "localhost");
    Ok(Some(Described {
        metadata,
        // A server is registered once and provisioned many times.
        provisioned: status.operation_history.field("provision").field("start").parse(),
        node_names: hostname.into_iter().map(Name::from).collect(),
        addresses: nics
            .iter()
            .filter_map(|nic| nic.field("ip").parse::<IpAddr>())
            .map(Name::from)
            .collect(),
        ended,
        ..Described::default()
    }))
}

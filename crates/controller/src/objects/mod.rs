//! Pure decoders from one object's JSON to the core's slim types.
//!
//! They borrow from the input and step over everything they do not use. An entry of a list that
//! does not parse is skipped; a field whose loss could widen an approval fails the whole object.

mod adapters;
mod config_map;
mod csr;
pub mod declared_host;
pub mod inventory;
mod json;
pub mod kubeadm_config;
mod network;
mod node;
mod universal;

pub(crate) use adapters::Scope;
pub use adapters::{ADAPTERS, Adapter};
pub use config_map::{CaLocation, quarantine, record};
pub use csr::csr;
pub use json::{DecodeError, key};
pub use network::{egress_ip, host_subnet, network_ranges, service_cidr_ranges, service_ranges};
pub use node::{NODE_LEASE_NAMESPACE, heartbeat, node};
pub use universal::{Decoded, UniversalDecoder};

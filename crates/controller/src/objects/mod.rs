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
pub mod messages;
mod network;
mod node;

pub use adapters::{ADAPTERS, Adapter, Decoded, UniversalDecoder, stand_in};
pub(crate) use adapters::{Selection, decode, spans_namespaces};
pub(crate) use config_map::CaLocation;
pub use config_map::quarantine;
pub use csr::csr;
pub(crate) use json::key;
pub use json::{DecodeError, Lazy};
pub(crate) use network::host_subnet;
pub(crate) use node::heartbeat;
pub use node::{NODE_LEASE_NAMESPACE, node};

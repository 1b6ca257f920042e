//! The slim forms of cluster objects, and the updates that carry them.

mod csr;
mod declaration;
mod host;
mod host_api;
mod inventory;
pub(crate) mod issuer;
mod lookup;
mod node;
mod source;
mod token;
mod update;

pub use crate::kind::Kind;
pub use csr::{APPROVAL_REASON, Csr, CsrCondition, CsrState, REASON_ANNOTATION};
pub use declaration::{Declaration, HOST_TOKEN_GROUP, JoinState, JoinStatus};
pub use host::{Host, HostState, JOIN_UNTIL_ANNOTATION, JoinUntil, Window};
pub use host_api::HostApi;
pub(crate) use host_api::Role;
pub use inventory::Inventory;
pub use lookup::{Answer, Heartbeat, Lookup};
pub use node::{EgressAssignment, Node};
pub use source::{GATE_NAME, Provides, Source};
pub use token::BoundToken;
pub use update::{Object, ObjectKey, Update};

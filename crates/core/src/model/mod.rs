//! The slim forms of cluster objects, and the updates that carry them.

mod csr;
mod declaration;
mod entries;
mod host;
mod lookup;
mod node;
mod source;
mod update;

pub use crate::code::Kind;
pub use csr::{APPROVAL_REASON, Csr, CsrCondition, CsrState, REASON_ANNOTATION};
pub use declaration::{Declaration, HOST_TOKEN_GROUP, JoinState, JoinStatus};
pub use entries::{Inventory, Issuer, IssuerKind};
pub(crate) use host::Role;
pub use host::{Host, HostApi, HostState, JOIN_UNTIL_ANNOTATION, JoinUntil, Window};
pub use lookup::{Answer, Heartbeat, Lookup};
pub use node::Node;
pub use source::{GATE_NAME, Provides, Source};
pub use update::{BoundToken, EgressAssignment, Object, ObjectKey, Update};

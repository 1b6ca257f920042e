//! The agent runs as root beside the kubelet, and gets it a client certificate when it has no
//! valid one. Both `node-approver-agent` and `node-approver agent` call [`run`].

mod agent;
mod arguments;
mod control_plane;
mod drill;
mod install;
mod keys;
mod kubelet;
mod process;
mod request;
mod store;
mod token;
mod tpm;

pub use agent::run;
pub use arguments::{AgentArgs, Cli};

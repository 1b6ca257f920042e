//! The agent runs as root beside the kubelet, and gets it a client certificate when it has no
//! valid one. Both `node-approver-agent` and `node-approver agent` call [`run`].

mod agent;
mod arguments;
mod bootstrap;
mod csr;
mod install;
mod keys;
mod next_key;
mod request;
mod store;
mod token;
mod tpm;
mod warnings;

pub use agent::run;
pub use arguments::AgentArgs;

//! How the process runs: all that comes from flags, and not from the configuration file.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use node_approver_api::{Connection, Overrides};
use node_approver_controller::{ClusterOperator, LeaseSettings};
use node_approver_core::ObjectKey;

use super::tls::TlsProfile;

pub const DEFAULT_NAMESPACE: &str = "node-approver";
pub const DEFAULT_LEASE: &str = "node-approver";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProcessOptions {
    /// The cluster with the requests, the Nodes and the Lease.
    pub workload: Connection,
    pub overrides: Overrides,
    /// Holds the Lease and the records.
    pub namespace: String,
    /// Health and metrics are served on each. There may be none.
    pub listen: Vec<ListenAddress>,
    pub listen_securely: Option<SecureListener>,
    pub leader_election: Option<LeaseSettings>,
    pub cluster_operator: Option<ClusterOperator>,
    pub dry_run: bool,
    /// Whether it may have no more rights than the program that it replaces.
    pub is_drop_in: bool,
}

/// HTTPS, with metrics only for those whom the API server allows to get `/metrics`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecureListener {
    pub address: ListenAddress,
    /// The folder with `tls.crt` and `tls.key`.
    pub certificates: PathBuf,
    /// With `None`, the cluster's profile is followed.
    pub profile: Option<TlsProfile>,
}

/// An address to serve on, as Go programs write it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub enum ListenAddress {
    /// `:8080`: every interface, in whichever IP versions the machine has.
    #[display(":{_0}")]
    Everywhere(u16),
    At(SocketAddr),
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.split_once(':') {
            Some(("", port)) => port.parse().ok().map(Self::Everywhere),
            Some(("localhost", port)) => {
                port.parse().ok().map(|port| Self::At((Ipv4Addr::LOCALHOST, port).into()))
            }
            _ => text.parse().ok().map(Self::At),
        };
        address.ok_or("is not an address to listen on; write it like :8080 or 127.0.0.1:8080")
    }
}

/// Reads a cluster's name. It goes into metrics' labels unescaped, so few characters are allowed.
pub fn cluster_name(text: &str) -> Result<ObjectKey, &'static str> {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "-_./@:+ ()".contains(it));
    (is_plain && !text.is_empty()).then(|| text.into()).ok_or("use letters, digits and - _ . /")
}

//! The controller as a program: its endpoints, signals and shutdown, for one cluster or a fleet.

mod audit;
mod door;
mod fallback;
pub mod fleet;
mod http;
mod manager;
mod metrics;
mod options;
mod process;
mod renewals;
mod review;
mod tls;
mod trouble;

pub use self::audit::AuditLog;
pub use self::manager::run;
pub use self::options::{
    DEFAULT_LEASE, DEFAULT_NAMESPACE, ListenAddress, ProcessOptions, SecureListener, cluster_name,
};
pub use self::process::{Process, Reloads};
pub use self::tls::{CERTIFICATE_FILE, TlsProfile};

//! Talking to one API server: requests with deadlines, lists and watches, and discovery.
//!
//! Lists and watches move raw JSON bytes. The caller decodes the few fields that it uses.

mod backoff;
mod budget;
mod client;
mod connection;
mod connector;
mod discovery;
mod error;
mod fetch;
mod files;
pub mod framing;
mod kubeconfig;
mod list;
mod oidc;
mod path;
mod plugin;
mod server_names;
mod tls;
mod transport;
mod url;
mod watch;

pub use backoff::{Backoff, Timeout};
pub use budget::{Budget, Connections};
pub use client::Api;
pub use connection::{Access, ConnectError, Connection, Credentials, Overrides};
pub use discovery::Discovery;
pub use error::{ApiError, Failure, unless};
pub use fetch::Fetcher;
pub use files::read_yaml;
pub use list::{DEADLINE, LONG_DEADLINE, List, unless_forbidden};
pub use oidc::token_expiry;
pub use path::{Collection, Resource};
pub use server_names::ServerNames;
pub use tls::Trust;
pub use watch::{Event, Watcher};

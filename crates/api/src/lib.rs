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
pub mod framing;
mod kubeconfig;
mod list;
mod objects;
mod oidc;
mod path;
mod reload;
mod server_names;
mod tenant;
mod transport;
mod user;
mod watch;

pub use backoff::{Backoff, Timeout};
pub use budget::{Budget, Connections};
pub use client::Api;
pub use connection::{ConnectError, Connection, Credentials, Overrides};
pub use discovery::Discovery;
pub use error::{ApiError, Failure};
pub use fetch::Fetcher;
pub use list::List;
pub use objects::{DEADLINE, unless_forbidden};
pub use path::{Collection, Resource};
pub use server_names::ServerNames;
pub use user::User;
pub use watch::{Event, Watcher};

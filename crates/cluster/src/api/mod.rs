//! Talking to one API server: requests with deadlines, lists and watches, and discovery.
//!
//! Everything here moves raw JSON bytes. [`crate::objects`] decodes the few fields we use.

mod backoff;
mod client;
mod connection;
mod discovery;
mod error;
mod framing;
mod list;
mod oidc;
mod path;
mod server_names;
mod tenant;
mod transport;
mod watch;

pub use backoff::Backoff;
#[doc(hidden)]
pub use backoff::Timeout;
pub use client::Api;
pub use connection::{ConnectError, Connection, Credentials, Overrides};
pub use discovery::Discovery;
pub use error::{ApiError, Failure};
pub use list::List;
pub use path::{Collection, Resource};
pub(crate) use server_names::ServerNames;
pub use watch::{Event, Watcher};

#[expect(deprecated, reason = "it was released under this name")]
pub use crate::deprecated::Patience;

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
mod path;
mod transport;
mod watch;

pub use backoff::{Backoff, Patience};
pub use client::Api;
pub use connection::{ConnectError, Connection};
pub use discovery::Discovery;
pub use error::{ApiError, Failure};
pub use list::List;
pub use path::{Collection, Resource};
pub use watch::{Event, Watcher};

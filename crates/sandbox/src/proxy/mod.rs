//! An HTTPS proxy in front of the API server, which misbehaves on request and notes what it sees.

mod exchange;
mod relay;
mod tearing;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rustls::ServerConfig;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::exchange::Exchange;
use crate::api::transport::Transport;
use crate::cluster::Cluster;
use crate::pki::provider;
use crate::runtime::{lock, runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Nothing moves until [`FaultProxy::heal`], and then everything goes on.
    Stall,
    /// The connection closes in place of the request being passed on.
    Drop,
    /// A write is passed on, and the connection closes in place of its answer.
    LoseAnswers,
    /// A watch breaks off in the middle of its next event.
    TearWatches,
    /// The proxy answers with this status itself.
    Answer(u16),
}

/// Which requests a [`Trouble`] hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Everything,
    /// Writes to a CSR's approval subresource.
    Approvals,
    /// Requests whose path ends like this.
    Path(&'static str),
}

#[derive(Clone, Copy, Default)]
struct Orders {
    trouble: Option<(Trouble, Target)>,
    /// Counters, so that a connection can tell what has been ordered since it opened.
    cuts: u64,
    silences: u64,
}

struct Shared {
    orders: watch::Sender<Orders>,
    tls: Mutex<Arc<ServerConfig>>,
    upstream: Transport,
    exchanges: Mutex<Vec<Arc<Exchange>>>,
}

/// Listens on loopback until dropped; see [`Cluster::kubeconfig_through`]. It passes on bearer
/// tokens, but cannot pass on client certificates. While the API server is down, it drops requests.
pub struct FaultProxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl FaultProxy {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let listener = runtime()?.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let shared = Arc::new(Shared {
            orders: watch::Sender::default(),
            tls: Mutex::new(tls_under_serving_ca(cluster)?),
            upstream: Transport::new(cluster.address()),
            exchanges: Mutex::default(),
        });
        shared.upstream.trust(&cluster.ca_bundle())?;
        let address = listener.local_addr()?;
        let task = runtime()?.spawn(relay::accept(listener, shared.clone()));
        Ok(Self { address, shared, task })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes one more cluster of this API server: a copy of an embedded kubeconfig, under which the
    /// approver's namespace stands for `namespace`. So it has a Lease and records of its own.
    pub fn tenant(&self, kubeconfig: &Value, namespace: &str) -> Value {
        let mut kubeconfig = kubeconfig.clone();
        if let Some(server) = kubeconfig.pointer_mut("/clusters/0/cluster/server") {
            *server = format!("https://{}/as/{namespace}", self.address).into();
        }
        kubeconfig
    }

    /// Catches up with [`Cluster::rotate_serving_ca`], for new connections.
    pub fn follow_rotation(&self, cluster: &Cluster) -> Result<()> {
        *lock(&self.shared.tls) = tls_under_serving_ca(cluster)?;
        self.shared.upstream.trust(&cluster.ca_bundle())
    }

    /// Replaces the trouble there was.
    pub fn inflict(&self, trouble: Trouble, target: Target) {
        self.shared.orders.send_modify(|orders| orders.trouble = Some((trouble, target)));
    }

    pub fn heal(&self) {
        self.shared.orders.send_modify(|orders| orders.trouble = None);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.shared.orders.send_modify(|orders| orders.cuts += 1);
    }

    /// The connections that are open now stay open, and never carry another byte.
    pub fn silence(&self) {
        self.shared.orders.send_modify(|orders| orders.silences += 1);
    }

    /// The requests since [`Self::forget`], in the order they arrived.
    pub fn exchanges(&self) -> Vec<Arc<Exchange>> {
        lock(&self.shared.exchanges).clone()
    }

    pub fn forget(&self) {
        lock(&self.shared.exchanges).clear();
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn tls_under_serving_ca(cluster: &Cluster) -> Result<Arc<ServerConfig>> {
    let (chain, key) = cluster.serving_ca().server(&["127.0.0.1"])?.der()?;
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?))
}

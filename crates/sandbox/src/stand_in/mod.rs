//! Stand-ins for kubelets, where a real one is too slow or cannot be isolated.

mod listener;

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

pub use self::listener::TlsListener;
use crate::api::transport::Transport;
use crate::api::{Api, Identity};
use crate::cluster::Cluster;
use crate::fixtures::{Csr, Node, Request};
use crate::pki::Credential;

/// Goes through a kubelet's join, whole or step by step. Someone else must approve its requests.
pub struct StandIn {
    api: Api,
    name: String,
    ip: String,
    outages: AtomicUsize,
    pub listener: TlsListener,
    /// The client certificate that it first joined with.
    pub credential: OnceLock<Credential>,
}

impl StandIn {
    /// Listens on the loopback address `ip`, with no certificate yet.
    pub fn new(api: &Api, name: &str, ip: &str) -> Result<Self> {
        let listener = TlsListener::alerting(ip)?;
        let (outages, credential) = Default::default();
        Ok(Self {
            api: api.clone(),
            name: name.into(),
            ip: ip.into(),
            outages,
            listener,
            credential,
        })
    }

    /// Returns once it serves.
    pub fn join(&self) -> Result<()> {
        let credential = self.request_client()?.wait_credential()?;
        self.credential.get_or_init(|| credential);
        self.resume()
    }

    /// What follows once it has a client certificate.
    pub fn resume(&self) -> Result<()> {
        self.register()?;
        self.serve(&self.request_serving()?)
    }

    /// Joins, and then renews its Lease until [`Self::switch_off`] or an error.
    pub fn join_and_heartbeat(&self) -> Result<()> {
        let outages = self.outages.load(Ordering::SeqCst);
        self.join()?;
        while self.outages.load(Ordering::SeqCst) == outages {
            self.api.heartbeat(&self.name)?;
            std::thread::sleep(Duration::from_secs(10));
        }
        Ok(())
    }

    /// Drops its certificate, and ends its heartbeats.
    pub fn switch_off(&self) {
        self.outages.fetch_add(1, Ordering::SeqCst);
        self.listener.alert();
    }

    pub fn request_client(&self) -> Result<Request> {
        self.api.submit(Csr::client(&self.name))
    }

    /// Creates or updates its Node, and sends one heartbeat.
    pub fn register(&self) -> Result<()> {
        let node = Node::new(&self.name).addresses(&[&self.ip, &self.name]);
        let api = self.api.impersonating(Identity::node(&self.name));
        api.apply(node.port(self.listener.port()))?;
        api.heartbeat(&self.name)
    }

    /// Asks for its name and address.
    pub fn request_serving(&self) -> Result<Request> {
        self.api.submit(Csr::serving(&self.name, &[&self.name, &self.ip]))
    }

    /// Waits for the request's certificate, and presents it from then on.
    pub fn serve(&self, request: &Request) -> Result<()> {
        self.listener.serve(&request.wait_credential()?)
    }
}

impl Cluster {
    /// The answer to `/healthz` from the kubelet at `address`, over TLS that is verified against
    /// the cluster's authorities and that address.
    pub fn kubelet_health(&self, address: SocketAddr) -> Result<String> {
        let transport = Transport::new(address);
        transport.trust(&self.ca_bundle())?;
        let request = http::Request::get("/healthz")
            .header("authorization", format!("Bearer {}", self.admin_token()))
            .body(Default::default())?;
        let (status, body) = transport.exchange(request, Duration::from_secs(10))?;
        let body = String::from_utf8_lossy(&body).into_owned();
        ensure!(status == 200, "the kubelet answered {status}: {body}");
        Ok(body)
    }
}

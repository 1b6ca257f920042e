//! A control plane: etcd, the API server and the signer.

mod access;
mod builder;
mod servers;
mod trust;

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::access::ServiceAccount;
pub use self::builder::ClusterBuilder;
use self::trust::Authorities;
use crate::api::transport::Transport;
use crate::api::{Api, resource};
use crate::files::Scratch;
use crate::pki::YEAR;
use crate::port::Port;
use crate::process::Process;
use crate::wait::try_wait_for;

/// A running control plane. It dereferences to an admin's [`Api`].
///
/// It starts with the namespace `node-approver`, holding `kube-root-ca.crt`, and any authenticated
/// user may submit requests. Services are in 10.96.0.0/24. No controller runs but the signer, so
/// nothing is collected as garbage and Nodes keep the conditions they are given.
/// The API server refuses to proxy to Nodes with loopback addresses.
pub struct Cluster {
    // Fields drop in order: the processes end before their folder goes.
    signer: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    dir: Scratch,
    api: Api,
    transport: Arc<Transport>,
    admin_token: String,
    authorities: Mutex<Authorities>,
    signing_duration: Mutex<Duration>,
    options: ClusterBuilder,
    api_port: Port,
    etcd_port: Port,
    etcd_peer_port: Port,
}

impl Cluster {
    /// The approver's default namespace.
    pub const NAMESPACE: &str = "node-approver";

    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    fn launch(options: ClusterBuilder) -> Result<Self> {
        let api_port = Port::reserve()?;
        let transport = Arc::new(Transport::new(api_port.address()));
        let admin_token = access::random_token(32)?;
        let cluster = Self {
            signer: Mutex::default(),
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            dir: Scratch::in_memory()?,
            api: Api::new(transport.clone(), &admin_token),
            transport,
            admin_token,
            authorities: Mutex::new(Authorities::new()?),
            signing_duration: Mutex::new(options.signing_duration.unwrap_or(YEAR)),
            options,
            api_port,
            etcd_port: Port::reserve()?,
            etcd_peer_port: Port::reserve()?,
        };
        cluster.write_certificates()?;
        cluster.write_admin_access()?;
        cluster.start_etcd()?;
        cluster.start_api_server()?;
        if !cluster.options.signer_off {
            cluster.start_signer()?;
        }
        cluster.populate()?;
        Ok(cluster)
    }

    fn populate(&self) -> Result<()> {
        self.create_namespace(Self::NAMESPACE)?;
        self.publish_root_ca(Self::NAMESPACE)?;
        self.bind_group("system:node-bootstrapper", "system:authenticated")?;
        self.install_all(&self.options.crds)?;
        try_wait_for("the Service kubernetes", || {
            self.find(resource::SERVICES.within("default"), "kubernetes")
        })?;
        Ok(())
    }

    /// Where the API server listens, also after a restart.
    pub fn address(&self) -> SocketAddr {
        self.api_port.address()
    }

    /// The cluster's scratch folder, which is removed with it.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// With [`ClusterBuilder::audit_log`]: one event for each finished request, and one for the
    /// start of each watch, oldest first.
    pub fn audit_events(&self) -> Result<Vec<Value>> {
        let log = std::fs::read(self.audit_log()).context("the cluster keeps no audit log")?;
        let complete = log.split_inclusive(|&byte| byte == b'\n').filter(|l| l.ends_with(b"\n"));
        Ok(complete.map(serde_json::from_slice).collect::<Result<_, _>>()?)
    }

    /// The file behind [`Self::audit_events`], one JSON event a line.
    pub fn audit_log(&self) -> PathBuf {
        self.file("audit.jsonl")
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Api {
    /// Does nothing if it exists.
    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
        Ok(())
    }
}

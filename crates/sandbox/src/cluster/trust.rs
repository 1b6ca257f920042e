//! The cluster's certificate authorities: their files, rotation and publication.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::Cluster;
use crate::api::transport::Transport;
use crate::files::replace;
use crate::pki::{Authority, Credential, YEAR};
use crate::runtime::lock;
use crate::wait::wait_for;

const SERVER_NAMES: [&str; 7] = [
    "127.0.0.1",
    "10.96.0.1",
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

pub(super) struct Authorities {
    /// Issues client certificates, and at first everything else.
    pub(super) root: Authority,
    serving: Authority,
    signer: Authority,
    /// Every authority there has been, as PEM.
    bundle: String,
}

impl Authorities {
    pub(super) fn new() -> Result<Self> {
        let root = Authority::new("sandbox", 10 * YEAR)?;
        Ok(Self { serving: root.clone(), signer: root.clone(), bundle: root.pem().into(), root })
    }
}

impl Cluster {
    pub(super) fn write_certificates(&self) -> Result<()> {
        let root = lock(&self.authorities).root.clone();
        let to_kubelets = root.client("kube-apiserver-kubelet-client", Some("system:masters"))?;
        self.write_joined("kubelet-client.pem", &to_kubelets)?;
        self.write_pair("service-accounts", &root.client("service-accounts", None)?)?;
        self.write_pair("signer", root.credential())?;
        replace(&self.file("bundle.crt"), root.pem())?;
        self.serve_under(&root)
    }

    /// The authority that signs approved requests now.
    pub fn signer_ca(&self) -> Authority {
        lock(&self.authorities).signer.clone()
    }

    /// The authority of the API server's certificate now.
    pub fn serving_ca(&self) -> Authority {
        lock(&self.authorities).serving.clone()
    }

    /// The file that holds [`Self::serving_ca`] alone. Kubeconfigs refer to it.
    pub fn serving_ca_file(&self) -> PathBuf {
        self.file("serving-ca.crt")
    }

    /// Every authority the cluster has had, as PEM.
    pub fn ca_bundle(&self) -> String {
        lock(&self.authorities).bundle.clone()
    }

    /// Gives the signer a new authority, restarting it if it runs. Nothing is published.
    pub fn rotate_signer_ca(&self, lifetime: Duration) -> Result<Authority> {
        let signer = self.add_authority("signer", lifetime)?;
        self.write_pair("signer", signer.credential())?;
        lock(&self.authorities).signer = signer.clone();
        if lock(&self.signer).is_some() {
            self.start_signer()?;
        }
        Ok(signer)
    }

    /// Moves the API server to a certificate from a new authority, and rewrites
    /// [`Self::serving_ca_file`]. Open connections stay; restart the API server to end them.
    pub fn rotate_serving_ca(&self) -> Result<Authority> {
        let serving = self.add_authority("serving", 10 * YEAR)?;
        self.serve_under(&serving)?;
        if lock(&self.api_server).is_some() {
            let fresh = Transport::new(self.address());
            fresh.trust(serving.pem())?;
            let api = crate::Api::new(fresh.into(), &self.admin_token);
            wait_for("the API server's new certificate", || api.get_raw("/livez/ping").ok())?;
        }
        // The controller manager reads a kubeconfig's authority only once.
        if lock(&self.signer).is_some() {
            self.start_signer()?;
        }
        Ok(serving)
    }

    /// Publishes [`Self::ca_bundle`] as `kube-root-ca.crt`, as the controller manager would.
    pub fn publish_root_ca(&self, namespace: &str) -> Result<()> {
        self.publish(namespace, "kube-root-ca.crt", "ca.crt", &self.ca_bundle())
    }

    /// Writes one key of a ConfigMap, creating the ConfigMap and its namespace if need be.
    pub fn publish(&self, namespace: &str, name: &str, key: &str, value: &str) -> Result<()> {
        self.create_namespace(namespace)?;
        self.apply(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": namespace, "name": name},
            "data": {key: value},
        }))?;
        Ok(())
    }

    fn add_authority(&self, role: &str, lifetime: Duration) -> Result<Authority> {
        let authority = Authority::new(&format!("{role}-{:08x}", fastrand::u32(..)), lifetime)?;
        let mut authorities = lock(&self.authorities);
        authorities.bundle.push_str(authority.pem());
        replace(&self.file("bundle.crt"), &authorities.bundle)?;
        Ok(authority)
    }

    fn serve_under(&self, authority: &Authority) -> Result<()> {
        let extra = self.options.server_names.iter().map(String::as_str);
        let names: Vec<&str> = SERVER_NAMES.into_iter().chain(extra).collect();
        self.transport.trust(&self.ca_bundle())?;
        self.write_joined("server.pem", &authority.server(&names)?)?;
        lock(&self.authorities).serving = authority.clone();
        replace(&self.serving_ca_file(), authority.pem())
    }

    /// Certificate and key in one file, so that they change together.
    fn write_joined(&self, name: &str, credential: &Credential) -> Result<()> {
        replace(&self.file(name), format!("{}{}", credential.certificate, credential.key))
    }

    fn write_pair(&self, stem: &str, credential: &Credential) -> Result<()> {
        replace(&self.file(&format!("{stem}.key")), &credential.key)?;
        replace(&self.file(&format!("{stem}.crt")), &credential.certificate)
    }
}

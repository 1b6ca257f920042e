//! The choices to make before a cluster starts.

use std::time::Duration;

use anyhow::Result;

use super::Cluster;
use crate::fixtures::Crd;

#[derive(Clone, Debug, Default)]
pub struct ClusterBuilder {
    pub(super) signing_duration: Option<Duration>,
    pub(super) signer_off: bool,
    pub(super) built_in_approver: bool,
    pub(super) is_old: bool,
    pub(super) is_own_issuer: bool,
    pub(super) audit_log: bool,
    pub(super) server_names: Vec<String>,
    pub(super) api_server_flags: Vec<String>,
    pub(super) controller_manager_flags: Vec<String>,
    pub(super) crds: Vec<Crd>,
}

impl ClusterBuilder {
    /// The lifetime of issued certificates; a year by default. The signer backdates them 5 minutes.
    pub fn signing_duration(mut self, duration: Duration) -> Self {
        self.signing_duration = Some(duration);
        self
    }

    /// Runs the API server of Kubernetes 1.31.
    pub fn old_api_server(mut self) -> Self {
        self.is_old = true;
        self
    }

    /// Runs no controller manager until [`Cluster::start_signer`], which also saves time.
    pub fn signer_off(mut self) -> Self {
        self.signer_off = true;
        self
    }

    /// Also runs Kubernetes' own approver, which acts once a binding allows it to.
    pub fn built_in_approver(mut self) -> Self {
        self.built_in_approver = true;
        self
    }

    /// Service accounts' tokens name the API server's own address as their issuer.
    pub fn own_issuer(mut self) -> Self {
        self.is_own_issuer = true;
        self
    }

    /// Records every request but the API server's own; see [`Cluster::audit_events`].
    pub fn audit_log(mut self) -> Self {
        self.audit_log = true;
        self
    }

    /// More names and addresses for the API server's certificate.
    pub fn server_names(mut self, names: &[&str]) -> Self {
        self.server_names.extend(names.iter().map(|&name| name.into()));
        self
    }

    pub fn api_server_flag(mut self, flag: &str) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    pub fn controller_manager_flag(mut self, flag: &str) -> Self {
        self.controller_manager_flags.push(flag.into());
        self
    }

    pub fn crds(mut self, crds: &[Crd]) -> Self {
        self.crds.extend(crds);
        self
    }

    pub fn start(self) -> Result<Cluster> {
        Cluster::launch(self)
    }
}

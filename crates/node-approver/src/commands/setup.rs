//! Finds out how the approver runs, so that a command decides as it does.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use node_approver_cluster::api::{Api, Failure};
use node_approver_cluster::approvers;
use node_approver_cluster::snapshot::check_access;
use node_approver_cluster::status::{self, Status};
use node_approver_core::diagnose::Unchecked;
use node_approver_core::settings::{Configuration, KubeletCa};

use crate::cli::{DEFAULT_LEASE, DEFAULT_NAMESPACE, Global};
use crate::compat::machine_approver;
use crate::config::Loaded;

/// Where to look for an approver: in our namespace, else where OpenShift's own is deployed.
pub const USUAL_LEASES: [(&str, &str); 2] =
    [(DEFAULT_NAMESPACE, DEFAULT_LEASE), (machine_approver::NAMESPACE, machine_approver::LEASE)];

pub struct Setup {
    pub namespace: String,
    pub config: Configuration,
    /// When the approver started, if that is known.
    pub started: Option<Timestamp>,
    /// `None` if it runs without leader election.
    pub lease: Option<String>,
    /// Its kubelet CA is in a file that we lack, so the one that we find may be another.
    pub is_ca_guessed: bool,
    /// What of its configuration we lack.
    pub gaps: Vec<Unchecked>,
    /// The first of those that could let us approve what the approver would not.
    weakness: Option<Unchecked>,
}

impl Setup {
    pub async fn live(global: &Global) -> Result<(Api, Self)> {
        // A mistake in the file is worth hearing of before any in the connection.
        let own = own_settings(global)?;
        let api = global.connect().await?;
        let namespace = match global.namespace.clone().or_else(Api::pod_namespace) {
            Some(namespace) => namespace,
            None => usual_namespace(&api).await?.to_owned(),
        };
        let (status, gap) = match Status::read(&api, &namespace).await {
            Err(error) if error.kind == Failure::Forbidden => (None, Some(error.to_string())),
            other => (other?, None),
        };
        let gap = gap.filter(|_| own.is_none());
        let mut setup = Self::new(namespace, own, status)?;
        if let Some(gap) = gap.map(|cause| configuration_gap(&cause)) {
            setup.gaps.push(setup.weakness.insert(gap).clone());
        }
        Ok((api, setup))
    }

    /// `own` is the file given on the command line, which outranks the published one.
    pub fn new(
        namespace: String,
        own: Option<Configuration>,
        status: Option<Status>,
    ) -> Result<Self> {
        let usual = USUAL_LEASES.into_iter().find(|(usual, _)| *usual == namespace);
        let usual_lease = usual.map_or(DEFAULT_LEASE, |(_, lease)| lease);
        let lease =
            status.as_ref().map_or(Some(usual_lease.to_owned()), |status| status.lease.clone());
        let started = status.as_ref().map(|status| status.started);
        let (config, gaps) = Default::default();
        let mut setup =
            Self { namespace, config, started, lease, is_ca_guessed: false, gaps, weakness: None };
        match (own, status.map(|status| status.config)) {
            (Some(own), _) => setup.config = own,
            (None, None) => {}
            (None, Some(None)) => {
                bail!("the approver's configuration is too large to publish; pass it with --config")
            }
            (None, Some(Some(text))) => {
                let origin = format!("ConfigMap {}/{}", setup.namespace, status::NAME);
                let loaded = Loaded::parse(text.as_bytes(), origin);
                let loaded =
                    loaded.context("cannot use the approver's configuration; pass --config")?;
                setup.config = loaded.configuration;
                setup.drop_paths();
            }
        }
        Ok(setup)
    }

    /// For a command that writes approvals.
    pub async fn require_whole_policy(&self, api: &Api) -> Result<()> {
        let Some(Unchecked { check, cause }) = &self.weakness else { return Ok(()) };
        // No file would help someone who may not even list the requests.
        check_access(api).await?;
        bail!("cannot approve without {check}: {cause}")
    }

    /// A path in the pod means nothing here, and a kubeconfig can name a program to run. So no path
    /// that comes from the cluster is ever opened.
    fn drop_paths(&mut self) {
        let settings = Arc::make_mut(&mut self.config.settings);
        for remote in settings.inventories.extract_if(.., |it| it.kubeconfig.is_some()) {
            let cause = "it is in another cluster; pass --config with a kubeconfig for that";
            self.gaps.push(Unchecked { check: remote.to_string(), cause: cause.to_owned() });
        }
        self.weakness = self.gaps.first().cloned();
        if settings.kubelet_ca.take_if(|ca| matches!(ca, KubeletCa::File(_))).is_some() {
            let check = "the approver's kubelet CA".to_owned();
            let cause =
                "it is in a file, so the cluster's usual one is taken instead; pass --config";
            self.gaps.push(Unchecked { check, cause: cause.to_owned() });
            self.is_ca_guessed = true;
        }
    }
}

pub fn own_settings(global: &Global) -> Result<Option<Configuration>> {
    Ok(global.config.as_deref().map(Loaded::load).transpose()?.map(|loaded| loaded.configuration))
}

pub fn configuration_gap(cause: &str) -> Unchecked {
    Unchecked {
        check: "the approver's configuration".to_owned(),
        cause: format!("{cause}; pass --config"),
    }
}

async fn usual_namespace(api: &Api) -> Result<&'static str> {
    for (namespace, lease) in USUAL_LEASES {
        match approvers::lease(api, namespace, lease).await {
            Ok(Some(_)) => return Ok(namespace),
            Err(error) if error.kind != Failure::Forbidden => return Err(error.into()),
            _ => {}
        }
    }
    Ok(DEFAULT_NAMESPACE)
}

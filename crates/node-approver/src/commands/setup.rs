//! Finds out where and how the approver runs, so that a command decides as it does.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Failure, Resource, unless_forbidden};
use node_approver_controller::approvers;
use node_approver_controller::status::{self, Status};
use node_approver_core::{Config, HostApi, Inventory, KubeletCa};
use node_approver_explain::{IN_ANOTHER_CLUSTER, Unchecked};
use node_approver_program::{Global, terminal};
use node_approver_types::{escaped, list};
use serde_json::Value;

use crate::compat::{kubelet_csr_approver, machine_approver};
use crate::config::Loaded;
use crate::json::at;
use crate::run::{DEFAULT_LEASE, DEFAULT_NAMESPACE};

/// Where to look for an approver: in our namespace, else where OpenShift's own is deployed.
pub const USUAL_LEASES: [(&str, &str); 2] =
    [(DEFAULT_NAMESPACE, DEFAULT_LEASE), (machine_approver::NAMESPACE, machine_approver::LEASE)];

#[derive(Default)]
pub struct Setup {
    pub namespace: String,
    pub config: Config,
    /// No configuration was given or found.
    pub is_default: bool,
    /// When the approver started, if that is known.
    pub started: Option<Timestamp>,
    /// `None` if it runs without leader election.
    pub lease: Option<String>,
    /// Why it rejects the configuration that is on disk now.
    pub config_error: Option<String>,
    /// The approver reads the kubelet CA from a file that we lack, so we may be using another CA.
    pub is_ca_guessed: bool,
    /// The parts of the approver's configuration that we lack.
    pub gaps: Vec<Unchecked>,
    /// The first gap that could let us approve what the approver would not.
    pub unsafe_gap: Option<Unchecked>,
}

impl Setup {
    pub async fn live(global: &Global) -> Result<(Api, Self)> {
        // A mistake in the file is worth hearing of before any in the connection.
        let given = given_config(global)?;
        let api = global.connect().await?;
        let (namespace, doubt) = locate(&api, global.namespace.as_deref()).await?;
        let (statuses, unread) = read_statuses(&api, &namespace).await?;
        let unread = unread.filter(|_| given.is_none()).map(|cause| configuration_gap(&cause));
        let mut setup = Self::new(namespace, given, &statuses)?;
        for gap in unread.into_iter().chain(doubt.map(|it| gap("the approver's namespace", it))) {
            setup.gaps.push(gap.clone());
            setup.unsafe_gap = Some(gap);
        }
        Ok((api, setup))
    }

    /// `given` is the file on the command line, which outranks the published one.
    pub fn new(namespace: String, given: Option<Config>, statuses: &[Status]) -> Result<Self> {
        let status = statuses.first();
        let usual = USUAL_LEASES.into_iter().find(|(usual, _)| *usual == namespace);
        let usual_lease = usual.map_or(DEFAULT_LEASE, |(_, lease)| lease);
        let lease = status.map_or(Some(usual_lease.to_owned()), |status| status.lease.clone());
        let started = status.map(|status| status.started);
        let config_error = statuses.iter().find_map(|status| status.config_error.clone());
        let mut setup = Self { namespace, started, lease, config_error, ..Self::default() };
        if let Some(config) = given {
            return Ok(Self { config, ..setup });
        }
        let [first, peers @ ..] = statuses else { return Ok(Self { is_default: true, ..setup }) };
        setup.config = setup.published(first)?;
        // Approvers side by side differ in their Machines.
        for peer in peers {
            let (mut theirs, ours) = (setup.published(peer)?.machines, &mut setup.config.machines);
            theirs.retain(|it| ours.iter().all(|our| our.api != it.api));
            ours.extend(theirs);
        }
        setup.drop_paths();
        Ok(setup)
    }

    fn published(&self, status: &Status) -> Result<Config> {
        let why = "the approver's configuration is too large to publish; pass it with --config";
        let text = status.config.as_ref().context(why)?;
        let origin = format!("ConfigMap {}/{}", self.namespace, status::NAME);
        let loaded = Loaded::parse(text.as_bytes(), origin);
        Ok(loaded.context("cannot use the approver's configuration; pass --config")?.config)
    }

    /// If there is neither a status nor a Lease, takes the flags of kubelet-csr-approver's
    /// Deployment, since its role allows no status. Only for commands that write nothing.
    pub async fn or_deployed(mut self, global: &Global, api: &Api) -> Result<Self> {
        let has_lease = async |namespace: &str, name: &str| {
            matches!(approvers::lease(api, namespace, name).await, Ok(Some(_)))
        };
        let lease = self.lease.as_deref().unwrap_or(DEFAULT_LEASE);
        if self.started.is_some() || has_lease(&self.namespace, lease).await {
            return Ok(self);
        }
        let found = kubelet_csr_approver::find(api, global.namespace.as_deref()).await?;
        let Some(deployed) = found else { return Ok(self) };
        let is_wanted = global.config.is_none();
        (self.namespace, self.gaps) = (deployed.namespace, Vec::new());
        match deployed.translation {
            Ok((document, lease)) => {
                let text = kubelet_csr_approver::with_remedies_in_flags(document);
                if is_wanted {
                    self.config = Loaded::parse(text.as_bytes(), deployed.origin)?.config;
                }
                (self.lease, self.is_default) = (lease, false);
            }
            Err(error) => {
                self.gaps.extend(is_wanted.then(|| configuration_gap(&format!("{error:#}"))));
                let lease = kubelet_csr_approver::NAME;
                self.lease = has_lease(&self.namespace, lease).await.then(|| lease.to_owned());
            }
        }
        Ok(self)
    }

    /// For a command that approves nothing. If no configuration is known, any host may explain a node.
    pub fn any_hosts(&self) -> Config {
        let all = HostApi::APIS.iter().map(|api| Inventory::all_of(*api).into());
        let machines = if self.is_default { all.collect() } else { self.config.machines.clone() };
        Config { machines, ..self.config.clone() }
    }

    pub fn warn_of_gaps(&self) {
        for Unchecked { check, cause } in &self.gaps {
            terminal::note(&format!("warning: going without {check}: {cause}"));
        }
    }

    /// A path in the pod means nothing here, and a kubeconfig can name a program to run. So no path
    /// that comes from the cluster is ever opened.
    fn drop_paths(&mut self) {
        for remote in self.config.machines.extract_if(.., |it| it.kubeconfig.is_some()) {
            self.gaps.push(gap(&remote, IN_ANOTHER_CLUSTER));
            self.config.unreachable_machines.push(remote);
        }
        self.unsafe_gap = self.gaps.first().cloned();
        for issuer in self.config.issuers.iter_mut().map(Arc::make_mut) {
            issuer.has_remote_files = issuer.keys_file.take().or(issuer.ca_file.take()).is_some();
        }
        if self.config.kubelet_ca.take_if(|ca| matches!(ca, KubeletCa::File(_))).is_some() {
            let cause =
                "it is in a file, so the cluster's usual one is taken instead; pass --config";
            self.gaps.push(gap("the approver's kubelet CA", cause));
            self.is_ca_guessed = true;
        }
    }
}

pub fn given_config(global: &Global) -> Result<Option<Config>> {
    Ok(global.config.as_deref().map(Loaded::load).transpose()?.map(|loaded| loaded.config))
}

pub fn configuration_gap(cause: &str) -> Unchecked {
    gap("the approver's configuration", format!("{cause}; pass --config"))
}

pub fn gap(check: impl ToString, cause: impl ToString) -> Unchecked {
    Unchecked { check: check.to_string(), cause: cause.to_string() }
}

/// The one given, else the published one. The defaults only where no approver has run.
pub async fn config_in_force(global: &Global, api: &Api, namespace: &str) -> Result<Config> {
    if let Some(given) = given_config(global)? {
        return Ok(given);
    }
    match read_statuses(api, namespace).await? {
        (_, Some(why)) => bail!("cannot read the approver's configuration: {why}; pass --config"),
        (statuses, None) => Ok(Setup::new(namespace.to_owned(), None, &statuses)?.config),
    }
}

/// What is published, and why an approver's status may be missing from that.
async fn read_statuses(api: &Api, namespace: &str) -> Result<(Vec<Status>, Option<String>)> {
    let lost = format!("the ConfigMap {namespace}/{} is missing or damaged", status::NAME);
    Ok(match Status::read(api, namespace).await {
        Err(error) if error.kind == Failure::Forbidden => (Vec::new(), Some(error.to_string())),
        Ok(none) if none.is_empty() => (none, has_run_in(api, namespace).await?.then_some(lost)),
        statuses => (statuses?, None),
    })
}

/// The cluster and the approver's namespace, or an error if that is in doubt.
pub async fn connect(global: &Global) -> Result<(Api, String)> {
    let api = global.connect().await?;
    match locate(&api, global.namespace.as_deref()).await? {
        (_, Some(doubt)) => bail!("cannot tell the approver's namespace: {doubt}"),
        (namespace, None) => Ok((api, namespace)),
    }
}

/// The namespace, and why the approver may be in another.
///
/// Any tenant can write a status in its own namespace. So one counts only in a namespace that is
/// `given`, ours, a usual one, or that of an account to which the chart gives cluster-wide rights.
async fn locate(api: &Api, given: Option<&str>) -> Result<(String, Option<String>)> {
    let at = |namespace: &str, doubt| Ok((namespace.to_owned(), doubt));
    if let Some(own) = given.map(str::to_owned).or_else(Api::pod_namespace)
        && has_run_in(api, &own).await?
    {
        return at(&own, None);
    }
    let bindings =
        Resource::ROLE_BINDINGS.collection(None).labels("app.kubernetes.io/name=node-approver");
    let installed: BTreeSet<_> = unless_forbidden(api.read_all(bindings, of_release).await)?;
    if let Some(given) = given.filter(|given| installed.contains(*given)) {
        return at(given, None);
    }
    let mut usual = BTreeSet::new();
    for namespace in [DEFAULT_NAMESPACE, machine_approver::NAMESPACE] {
        usual.extend(has_run_in(api, namespace).await?.then(|| namespace.to_owned()));
    }
    let statuses = Resource::CONFIG_MAPS.collection(None).named(status::NAME);
    let namespace = |json: &[u8]| namespace_in(api.parse::<Value>(json).ok()?.get("metadata")?);
    let published = api.read_all::<_, BTreeSet<_>>(statuses, namespace).await;
    let blind = published.as_ref().err().map(|error| format!("{error}; pass --namespace"));
    let mut found = &unless_forbidden(published)? | &usual;
    // What an earlier install has left behind does not outrank a release that is there.
    if !found.is_disjoint(&installed) {
        found = &found & &installed;
    }
    let is_trusted =
        |it: &String| given.is_none() && (usual.contains(it) || installed.contains(it));
    match (found.first(), given) {
        (Some(only), _) if found.len() == 1 && is_trusted(only) => at(only, None),
        (Some(_), _) => {
            let doubt = format!(
                "an approver's status is published in {}; pass --namespace with the one that is \
                 yours, or else delete the ConfigMap {} there",
                list(found.iter().map(|it| escaped(it)), 5),
                status::NAME
            );
            let likely = found.iter().find(|it| is_trusted(it)).map(String::as_str);
            at(given.or(likely).unwrap_or(DEFAULT_NAMESPACE), Some(doubt))
        }
        (None, Some(given)) => at(given, None),
        // None of ours has run yet.
        (None, None) => {
            let lease = approvers::lease(api, machine_approver::NAMESPACE, machine_approver::LEASE);
            let openshift = unless_forbidden(lease.await)?.map(|_| machine_approver::NAMESPACE);
            let release = installed.first().filter(|_| !installed.contains(DEFAULT_NAMESPACE));
            at(release.map(String::as_str).or(openshift).unwrap_or(DEFAULT_NAMESPACE), blind)
        }
    }
}

/// Whether we can see a status or a Lease of ours there.
async fn has_run_in(api: &Api, namespace: &str) -> Result<bool, ApiError> {
    Ok(!unless_forbidden(status::read_json(api, namespace).await)?.is_empty()
        || unless_forbidden(approvers::lease(api, namespace, DEFAULT_LEASE).await)?.is_some())
}

/// The approver's account is named after the release. Viewers and agents have bindings too.
fn of_release(json: &[u8]) -> Option<String> {
    let binding: Value = serde_json::from_slice(json).ok()?;
    let release = at(&binding, &["metadata", "labels", "app.kubernetes.io/instance"]);
    namespace_in(binding.pointer("/subjects/0").filter(|it| it["name"] == *release)?)
}

fn namespace_in(object: &Value) -> Option<String> {
    object["namespace"].as_str().map(str::to_owned)
}

//! The flags and environment of OpenShift's machine-approver.

mod metrics;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use node_approver_api::Connection;
use node_approver_controller::cluster_operator::ClusterOperator;
use node_approver_controller::lease::LeaseSettings;
use node_approver_core::model::HostApi;
use node_approver_types::name::NodeName;
use node_approver_types::text::quoted;
use serde_json::{Map, Value, json};
use tracing::Level;

use super::config_source::{ConfigSource, MACHINE_APPROVER, Translation, with_defaults};
use super::flags::UsageError::{self, Invalid};
use super::flags::{Environment, Flags, Program, flag};
use crate::config::{IN_CLUSTER, api_and_version};
use crate::run::ProcessOptions;

pub const NAME: &str = MACHINE_APPROVER;
pub const NAMESPACE: &str = "openshift-cluster-machine-approver";
pub const LEASE: &str = "cluster-machine-approver-leader";

const PROGRAM: Program = Program {
    name: NAME,
    summary: "node-approver with the flags of OpenShift's machine-approver.\n\
              It also reads RELEASE_VERSION, METRICS_PORT and METRICS_BIND_ADDRESS.",
    flags: &[
        flag("config", "", "machine-approver's file, or node-approver's with `version: 1`"),
        flag("api-group-version", "machine.openshift.io", "Machine APIs, as group[/version],..."),
        flag("apigroup", "", "The old spelling of --api-group-version"),
        flag(
            "management-cluster-kubeconfig",
            "",
            "The cluster with the Machines, if not the pod's",
        ),
        flag("workload-cluster-kubeconfig", "", "The cluster with the Nodes, if not the pod's"),
        flag("machine-namespace", "", "Only Machines in this namespace"),
        flag("disable-status-controller", "false", "Do not report the ClusterOperator"),
        flag("leader-elect", "true", "Write only while holding the Lease"),
        flag("leader-elect-lease-duration", "137s", "How long others wait for a silent leader"),
        flag("leader-elect-renew-deadline", "107s", "How long a leader writes without a renewal"),
        flag("leader-elect-retry-period", "26s", "The time between attempts"),
        flag("leader-elect-resource-name", LEASE, "The Lease"),
        flag(
            "leader-elect-resource-namespace",
            NAMESPACE,
            "The namespace of the Lease and the records",
        ),
        flag("metrics-bind-address", "", "Serve metrics here over HTTPS, to authorized tokens"),
        flag("tls-min-version", "", "For HTTPS, such as VersionTLS13"),
        flag("tls-cipher-suites", "", "For HTTPS with TLS 1.2, by Go's names"),
        flag("tls-curve-preferences", "", "For HTTPS, by the groups' numbers"),
        flag("v", "0", "From 4 on, log in detail"),
        flag("dry-run", "false", "Decide and log, but write nothing"),
        flag("max-concurrent-reconciles", "1", ""),
        flag("kubeconfig", "", ""),
        flag("add_dir_header", "false", ""),
        flag("alsologtostderr", "false", ""),
        flag("alsologtostderrthreshold", "", ""),
        flag("legacy_stderr_threshold_behavior", "true", ""),
        flag("log_backtrace_at", "", ""),
        flag("log_dir", "", ""),
        flag("log_file", "", ""),
        flag("log_file_max_size", "", ""),
        flag("logtostderr", "true", ""),
        flag("one_output", "false", ""),
        flag("skip_headers", "false", ""),
        flag("skip_log_headers", "false", ""),
        flag("stderrthreshold", "", ""),
        flag("vmodule", "", ""),
    ],
};

/// `arguments` does not include the program's name.
pub fn parse(
    arguments: &[String],
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Translation, UsageError> {
    let flags = PROGRAM.parse(arguments)?;
    let options = options(&flags, &|name| environment(name).filter(|value| !value.is_empty()))?;
    let machines = machines(&flags)?;
    let config = match flags.text("config") {
        Some(path) => ConfigSource::MachineApproverFile { path: path.into(), machines },
        None => ConfigSource::Flags(with_defaults(json!({}), &machines)),
    };
    let log_level = if flags.number("v", 0..=i32::MAX)? < 4 { Level::INFO } else { Level::DEBUG };
    Ok(Translation { options, log_level, config })
}

fn options(flags: &Flags, environment: Environment) -> Result<ProcessOptions, UsageError> {
    flags.number("max-concurrent-reconciles", 0..=i32::MAX)?;
    let workload = flags.text("workload-cluster-kubeconfig").map(PathBuf::from);
    let namespace = flags.parse("leader-elect-resource-namespace", object_name)?;
    let election = LeaseSettings {
        namespace: namespace.clone(),
        name: flags.parse("leader-elect-resource-name", object_name)?,
        lease_duration: flags.duration("leader-elect-lease-duration")?,
        renew_deadline: flags.duration("leader-elect-renew-deadline")?,
        retry_period: flags.duration("leader-elect-retry-period")?,
    };
    let (listen, listen_securely) = metrics::listeners(flags, environment)?;
    let release_version = environment("RELEASE_VERSION");
    let operator = ClusterOperator { release_version, namespace: namespace.clone() };
    Ok(ProcessOptions {
        is_drop_in: true,
        workload: Connection { kubeconfig: workload, context: None },
        overrides: Default::default(),
        namespace,
        listen,
        listen_securely,
        leader_election: flags.switch("leader-elect")?.then_some(election),
        cluster_operator: (!flags.switch("disable-status-controller")?).then_some(operator),
        dry_run: flags.switch("dry-run")?,
    })
}

fn object_name(text: &str) -> Result<String, String> {
    text.parse::<NodeName>().map(Into::into).map_err(|_| "is not a Kubernetes name".to_owned())
}

fn machines(flags: &Flags) -> Result<Value, UsageError> {
    let mut keys = Map::new();
    if flags.text("machine-namespace").is_some() {
        keys.insert("namespace".into(), flags.parse("machine-namespace", object_name)?.into());
    }
    if flags.text("management-cluster-kubeconfig").is_some() {
        // In the configuration, a relative path would start from the file's folder.
        let path = flags.parse("management-cluster-kubeconfig", |path| {
            std::path::absolute(path).map_err(|error| format!("cannot be found: {error}"))
        })?;
        keys.insert("kubeconfig".into(), path.to_string_lossy().into());
    } else if flags.text("workload-cluster-kubeconfig").is_some() {
        // As under HyperShift: the Machines are where the pod is, and the Nodes are not.
        keys.insert("kubeconfig".into(), IN_CLUSTER.into());
    }
    let entry = |api: String| {
        let mut entry = keys.clone();
        entry.insert("api".into(), api.into());
        Value::Object(entry)
    };
    Ok(apis(flags)?.into_iter().map(entry).collect())
}

/// Keeps one entry for each group, since all its versions show the same Machines.
fn apis(flags: &Flags) -> Result<Vec<String>, UsageError> {
    let old = flags.text("apigroup");
    let new: Vec<&str> = flags.all("api-group-version").flat_map(|list| list.split(',')).collect();
    let (flag, given) = match old.as_deref() {
        Some(_) if !new.is_empty() => {
            return Err(Invalid("give --api-group-version or --apigroup, not both".to_owned()));
        }
        Some(old) => ("--apigroup", vec![old]),
        None if new.is_empty() => return Ok(vec![HostApi::OpenShift.group().to_owned()]),
        None => ("--api-group-version", new),
    };
    let mut seen = BTreeSet::new();
    let mut apis = Vec::new();
    for text in given.into_iter().map(str::trim) {
        let (api, _) = api_and_version(text)
            .map_err(|problem| Invalid(format!("{flag}: {} {problem}", quoted(text))))?;
        if seen.insert(api) {
            apis.push(text.to_owned());
        }
    }
    Ok(apis)
}

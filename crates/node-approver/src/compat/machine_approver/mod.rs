//! The flags, environment and file of OpenShift's machine-approver.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, anyhow, bail};
use futures::stream::{self, StreamExt};
use node_approver_api::Connection;
use node_approver_controller::{ClusterOperator, LeaseSettings};
use node_approver_core::{HostApi, OPENSHIFT_BOOTSTRAPPER, api_and_version};
use node_approver_types::{NodeName, quoted};
use serde_json::{Value, json};
use tracing::Level;

use super::{Environment, Flags, Program, Translation, configuration_text, fixed};
use crate::config::{self, ConfigError, Field, IN_CLUSTER, Loaded, Reloads};
use crate::json::{at, set};
use crate::run::ListenAddress::{self, At, Everywhere};
use crate::run::{CERTIFICATE_FILE, ProcessOptions, SecureListener, TlsProfile};
use crate::yaml::Mistake;

pub const NAME: &str = "machine-approver";
pub const NAMESPACE: &str = "openshift-cluster-machine-approver";
pub const LEASE: &str = "cluster-machine-approver-leader";
const UNUSABLE: &str =
    "the --config file may forbid them, and cannot be used (see the approver's log)";
const PLAIN_PORT: &str = "9191";
const SECURE_PORT: u16 = 9192;
const TLS_VERSIONS: [&str; 4] = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];

const PROGRAM: Program = Program {
    name: NAME,
    summary: "node-approver with the flags of OpenShift's machine-approver.\n\
              It also reads RELEASE_VERSION, METRICS_PORT and METRICS_BIND_ADDRESS.",
    flags: &[
        ("config", "", "machine-approver's file, or node-approver's with `version: 1`"),
        ("api-group-version", "machine.openshift.io", "Machine APIs, as group[/version],..."),
        ("apigroup", "", "The old spelling of --api-group-version"),
        ("management-cluster-kubeconfig", "", "The cluster with the Machines, if not the pod's"),
        ("workload-cluster-kubeconfig", "", "The cluster with the Nodes, if not the pod's"),
        ("machine-namespace", "", "Only Machines in this namespace"),
        ("disable-status-controller", "false", "Do not report the ClusterOperator"),
        ("leader-elect", "true", "Write only while holding the Lease"),
        ("leader-elect-lease-duration", "137s", "How long others wait for a silent leader"),
        ("leader-elect-renew-deadline", "107s", "How long a leader writes without a renewal"),
        ("leader-elect-retry-period", "26s", "The time between attempts"),
        ("leader-elect-resource-name", LEASE, "The Lease"),
        (
            "leader-elect-resource-namespace",
            NAMESPACE,
            "The namespace of the Lease and the records",
        ),
        ("metrics-bind-address", "", "Serve metrics here over HTTPS, to authorized tokens"),
        ("tls-min-version", "", "For HTTPS, such as VersionTLS13"),
        ("tls-cipher-suites", "", "For HTTPS with TLS 1.2, by Go's names"),
        ("tls-curve-preferences", "", "For HTTPS, by the groups' numbers"),
        ("v", "0", "From 4 on, log in detail"),
        ("dry-run", "false", "Decide and log, but write nothing"),
    ],
    inert: "max-concurrent-reconciles=1 kubeconfig= add_dir_header=false alsologtostderr=false \
            alsologtostderrthreshold= legacy_stderr_threshold_behavior=true log_backtrace_at= \
            log_dir= log_file= log_file_max_size= logtostderr=true one_output=false \
            skip_headers=false skip_log_headers=false stderrthreshold= vmodule=",
};

pub fn parse(arguments: &[String], environment: Environment) -> Result<Translation> {
    let flags = PROGRAM.parse(arguments, &|_| None)?;
    let options = options(&flags, &|name| environment(name).filter(|value| !value.is_empty()))?;
    let machines = machines(&flags)?;
    let (config, reloads) = match flags.text("config") {
        Some(path) => follow(path.into(), machines)?,
        None => fixed(&with_defaults(json!({}), &machines))?,
    };
    let log_level = if flags.number("v", 0..=i32::MAX)? < 4 { Level::INFO } else { Level::DEBUG };
    Ok(Translation { options, log_level, config, reloads })
}

fn options(flags: &Flags, environment: Environment) -> Result<ProcessOptions> {
    let kubeconfig = flags.text("workload-cluster-kubeconfig").map(PathBuf::from);
    let namespace = flags.get("leader-elect-resource-namespace", object_name)?;
    let election = LeaseSettings {
        namespace: namespace.clone(),
        name: flags.get("leader-elect-resource-name", object_name)?,
        lease_duration: flags.duration("leader-elect-lease-duration")?,
        renew_deadline: flags.duration("leader-elect-renew-deadline")?,
        retry_period: flags.duration("leader-elect-retry-period")?,
    };
    let release_version = environment("RELEASE_VERSION");
    let operator = ClusterOperator { release_version, namespace: namespace.clone() };
    let listen_securely = secure_listener(flags, environment)?;
    let is_plain = listen_securely.is_none() && flags.text("metrics-bind-address").is_none();
    Ok(ProcessOptions {
        is_drop_in: true,
        workload: Connection { kubeconfig, context: None },
        overrides: Default::default(),
        namespace,
        listen: if is_plain { vec![plain_address(environment)?] } else { Vec::new() },
        listen_securely,
        leader_election: flags.switch("leader-elect")?.then_some(election),
        cluster_operator: (!flags.switch("disable-status-controller")?).then_some(operator),
        dry_run: flags.switch("dry-run")?,
    })
}

fn object_name(text: &str) -> Result<String, &'static str> {
    text.parse::<NodeName>().map(|name| name.to_string()).or(Err("is not a Kubernetes name"))
}

/// Keeps one entry for each API group, since all its versions show the same Machines.
fn machines(flags: &Flags) -> Result<Value> {
    let mut entry = json!({});
    if flags.text("machine-namespace").is_some() {
        set(&mut entry, &["namespace"], flags.get("machine-namespace", object_name)?);
    }
    if let Some(path) = flags.text("management-cluster-kubeconfig") {
        // In the configuration, a relative path would start from the file's folder.
        let path = absolute(path).context("cannot find --management-cluster-kubeconfig")?;
        set(&mut entry, &["kubeconfig"], path.to_string_lossy());
    } else if flags.text("workload-cluster-kubeconfig").is_some() {
        // As under HyperShift: the Machines are where the pod is, and the Nodes are not.
        set(&mut entry, &["kubeconfig"], IN_CLUSTER);
    }
    let new = Vec::from_iter(flags.list("api-group-version"));
    let (flag, apis) = match (flags.text("apigroup"), new.is_empty()) {
        (Some(_), false) => bail!("give --api-group-version or --apigroup, not both"),
        (old, true) => ("--apigroup", vec![old.unwrap_or(HostApi::OpenShift.group().into())]),
        (None, false) => ("--api-group-version", new),
    };
    let (mut seen, mut entries) = (BTreeSet::new(), Vec::new());
    for text in apis.iter().map(|it| it.trim()) {
        let api = api_and_version(text).map_err(|it| anyhow!("{flag}: {} {it}", quoted(text)))?.0;
        set(&mut entry, &["api"], text);
        entries.extend(seen.insert(api).then(|| entry.clone()));
    }
    Ok(entries.into())
}

/// Newer releases serve the metrics over HTTPS, and older ones plainly, behind a proxy.
fn secure_listener(flags: &Flags, environment: Environment) -> Result<Option<SecureListener>> {
    let temporary = PathBuf::from(environment("TMPDIR").unwrap_or_else(|| "/tmp".into()));
    let certificates = temporary.join("k8s-metrics-server/serving-certs");
    let address = match flags.text("metrics-bind-address").as_deref() {
        Some("0") => return Ok(None),
        Some(_) => match flags.get("metrics-bind-address", str::parse)? {
            // In Go, 0.0.0.0 includes IPv6.
            At(it) if it.ip().is_unspecified() => Everywhere(it.port()),
            other => other,
        },
        // Only the newer Deployment mounts this. In the older one, the port is its proxy's.
        None if certificates.join(CERTIFICATE_FILE).exists() => Everywhere(SECURE_PORT),
        None => return Ok(None),
    };
    let min_version = flags.get("tls-min-version", |text| {
        let is_known = text.is_empty() || TLS_VERSIONS.contains(&text);
        is_known.then(|| text.to_owned()).ok_or(format!("is none of {}", TLS_VERSIONS.join(", ")))
    })?;
    let list = |name| flags.list(name).filter(|item| !item.is_empty()).collect();
    let (ciphers, groups) = (list("tls-cipher-suites"), list("tls-curve-preferences"));
    let profile = TlsProfile { min_version, ciphers, groups };
    let profile = (profile != TlsProfile::default()).then_some(profile);
    Ok(Some(SecureListener { address, certificates, profile }))
}

fn plain_address(environment: Environment) -> Result<ListenAddress> {
    let (host, port) = (environment("METRICS_BIND_ADDRESS"), environment("METRICS_PORT"));
    // A port alone means every interface.
    let host = host.as_deref().unwrap_or(if port.is_some() { "" } else { "localhost" });
    let port = port.as_deref().unwrap_or(PLAIN_PORT);
    let address = format!("{host}:{port}").parse().or_else(|_| format!("[{host}]:{port}").parse());
    address.or(Err(anyhow!("METRICS_PORT must be a port, and METRICS_BIND_ADDRESS an IP address")))
}

/// Follows the `--config` file. While it is broken, the last good reading stays in force. But if
/// that one set nothing, joins are paused: the broken file was probably meant to forbid them.
fn follow(path: PathBuf, machines: Value) -> Result<(Loaded, Reloads)> {
    let blank = with_defaults(json!({}), &machines);
    let paused = with_defaults(json!({"client": {"pausedBecause": UNUSABLE}}), &machines);
    let paused = Loaded::parse(paused.as_bytes(), &path);
    let (first, readings) = config::follow(Some(path), move |path| load(path, &machines))?;
    let mut is_blank = *first.text == blank;
    let readings = readings.flat_map(move |reading| {
        let pause = (reading.is_err() && is_blank).then(|| paused.clone());
        is_blank = reading.as_ref().is_ok_and(|loaded| *loaded.text == blank);
        stream::iter(pause.into_iter().chain([reading]))
    });
    Ok((first, readings.boxed()))
}

fn load(path: &Path, machines: &Value) -> Result<Loaded, ConfigError> {
    // machine-approver's Deployment mounts an optional ConfigMap.
    let is_missing = path.try_exists().is_ok_and(|exists| !exists);
    let bytes = if is_missing { Vec::new() } else { config::read(path)? };
    let document = document(&config::decode(&bytes, path)?).map_err(|it| it.in_file(path))?;
    Loaded::parse(with_defaults(document, machines).as_bytes(), path)
}

/// The text of `document`, with machine-approver's defaults for the keys that it lacks.
fn with_defaults(mut document: Value, machines: &Value) -> String {
    set(&mut document, &["version"], json!(1));
    if at(&document, &["machines"]).is_null() {
        set(&mut document, &["machines"], machines.clone());
    }
    if at(&document, &["client", "requesters"]).is_null() {
        set(&mut document, &["client", "requesters"], json!([{"user": OPENSHIFT_BOOTSTRAPPER}]));
    }
    configuration_text(NAME, &document)
}

/// The file in our own format. It is checked as it stands, so that errors point at its own lines.
fn document(text: &str) -> Result<Value, Mistake> {
    let file = Field::root(text)?;
    if file.get("version").is_some() {
        return config::interpret(&file, Path::new("")).and_then(|_| config::document(&file));
    }
    let Some(section) = only_key(&file, "nodeClientCert")? else { return Ok(json!({})) };
    let Some(disabled) = only_key(&section, "disabled")? else { return Ok(json!({})) };
    Ok(json!({"client": {"enabled": !disabled.parse(config::boolean)?}}))
}

/// Go matches keys in any case, and HyperShift writes them in lower case.
fn only_key(section: &Field, known: &str) -> Result<Option<Field>, Mistake> {
    let mut found = None;
    for (key, line, value) in section.entries()? {
        if !key.eq_ignore_ascii_case(known) {
            let hint = "for node-approver's own keys, begin the file with `version: 1`";
            let why = format!("unknown key {}; the only one here is {known}", quoted(&key));
            return Err(section.mistake_on(line, format!("{why} ({hint})")));
        }
        if found.replace(value).is_some() {
            return Err(section.mistake_on(line, format!("{known} is already set; keep one")));
        }
    }
    Ok(found)
}

//! Lets one machine join as a host, within a window and with a bootstrap token or keys of its own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use node_approver_api::{DEADLINE, Resource};
use node_approver_controller::objects;
use node_approver_controller::objects::declared_host::{self, API_VERSION, KIND, RESOURCE};
use node_approver_core::{CsrState, HOST_TOKEN_GROUP, Kind, Request};
use node_approver_program::{duration, terminal};
use node_approver_proof::{Enrolment, HostKeyError};
use node_approver_types::{KeyId, NodeName, certificate_blocks, escaped, shell_word, time};
use regex::Regex;
use serde_json::{Value, json};

use crate::commands::admin::{Admin, Identity};
use crate::config;
use crate::json::{at, set};

/// On a DeclaredHost: the ID of the token that was made for it, and that goes with it.
const ANNOTATION: &str = "node-approver/token";
const NAMESPACE: Option<&str> = Some("kube-system");
/// 32 of the 36 characters that a token may have, so that each is as likely as any other.
const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

#[derive(Debug, clap::Args)]
pub struct Window {
    /// How long a machine may take to join
    #[arg(long, value_name = "TIME", default_value = "2h", value_parser = duration)]
    join_for: Duration,
    /// Make a bootstrap token that serves this host alone, and print the join command
    #[arg(long)]
    token: bool,
}

pub async fn add(admin: &Admin, name: &NodeName, spec: Value, window: Window) -> Result<()> {
    let has_node = admin.node(name).await?.is_some();
    ensure!(
        !(has_node && window.token),
        "Node {name} exists, so no machine can join under its name; leave out --token, or delete it"
    );
    let mut object =
        json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec});
    let (mut outcome, mut expiry) = (", without a join window".to_owned(), None);
    if has_node {
        outcome = ". Its Node exists, so it has no join window".to_owned();
    } else if window.token || !window.join_for.is_zero() {
        let until = end_of(admin, name, window.join_for).await?;
        set(&mut object, &["spec", "joinUntil"], time(until));
        outcome = format!(", and one machine may join as it until {}", time(until));
        if window.token { expiry = Some(until) } else { note_waiting(admin, name).await }
    }
    let write = async |object: Value| {
        let created = admin.api.write(&RESOURCE.path(Some(&admin.namespace)), &object).await;
        created.context(format!("cannot declare {name}"))?;
        Ok(format!("{name} is declared{outcome}."))
    };
    write_host(admin, name, object, expiry, write).await
}

/// `old` is the stored DeclaredHost.
pub async fn reopen(admin: &Admin, name: &NodeName, old: Value, window: Window) -> Result<()> {
    // The API server dates requests to the second, and none from before may share the window's first.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let until = end_of(admin, name, window.join_for).await?;
    let node = admin.node(name).await?;
    let mut text = format!("One machine may join as {name} until {}.", time(until));
    if node.is_some() {
        text += &format!("\nFirst switch the old one off, and run `kubectl delete node {name}`.");
    }
    if let Some(requester) = at(&old, &["spec", "requester"]).as_str().filter(|_| !window.token) {
        text += &format!("\nIt must ask as {}. For a new token, add --token.", escaped(requester));
    }
    let reopened = |object: &[u8]| {
        let stored = declared_host::decode(object)?.declaration.context("it is no DeclaredHost")?;
        let reopened = stored.seeing(node.as_ref()).reopened(until);
        anyhow::Ok(declared_host::status_write(&admin.namespace, &reopened))
    };
    let write = async |new: Value| {
        let (path, mut body) = reopened(old.to_string().as_bytes())?;
        // The new requester comes first, so that the window is never open to the old one.
        if window.token {
            admin.api.put(&format!("{path}?dryRun=All"), body, DEADLINE).await?;
            let path = RESOURCE.object(Some(&admin.namespace), name.as_str());
            (_, body) = reopened(&admin.api.put(&path, new.to_string(), DEADLINE).await?)?;
            delete_token(admin, &old).await?;
        }
        anyhow::Ok(admin.api.put(&path, body, DEADLINE).await.map(|_| text)?)
    };
    let write = async |new| write(new).await.context(format!("cannot reopen {name}"));
    write_host(admin, name, old.clone(), window.token.then_some(until), write).await
}

/// When a window that opens now ends, by the API server's clock.
async fn end_of(admin: &Admin, name: &NodeName, length: Duration) -> Result<Timestamp> {
    ensure!(!length.is_zero(), "with --join-for 0, no machine could join");
    ensure!(
        admin.in_quarantine().await.unwrap_or_default().iter().all(|it| it.node != *name),
        "{name} is in quarantine; first run `node-approver quarantine --lift {name}`"
    );
    Identity::of(&admin.api).await.now.checked_add(length).ok().context("--join-for is too long")
}

/// Names the bootstrap requests that a first window may admit at once. They were made before it.
async fn note_waiting(admin: &Admin, name: &NodeName) {
    let waiting = |json: &[u8]| {
        let csr = objects::csr(json).ok().filter(|csr| csr.state == CsrState::Pending)?;
        let request = Request::read(&csr, Timestamp::now());
        request.filter(|it| (it.kind, it.node.as_ref()) == (Kind::Client, Some(name)))
    };
    let requests = admin.api.read_all::<_, Vec<_>>(Resource::CSRS.collection(None), waiting);
    for request in requests.await.unwrap_or_default() {
        let (csr, asker) = (escaped(&request.name), escaped(&request.username));
        terminal::note(&format!(
            "{asker} has been waiting since {} to join as {name}, in {csr}. If that is not your \
             machine, run `node-approver quarantine {name}`.",
            time(request.created)
        ));
    }
}

/// The public keys in these files, without their comments.
pub fn keys_in(files: &[PathBuf]) -> Result<Vec<String>> {
    let mut all = String::new();
    for file in files {
        let path = config::or_stdin(file);
        let text = config::decode(&config::read(path)?, path)?;
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.starts_with('#'));
        let text = String::from_iter(lines.map(|line| match line.starts_with("oidc:") {
            true => format!("{line}\n"),
            false => Vec::from_iter(line.split_whitespace()).join(" ") + "\n",
        }));
        match Enrolment::read(Some(&text), None).map(|it| it.keys) {
            Some(Err(why)) if why != HostKeyError::Marked => bail!("{}: {why}", file.display()),
            _ => all += &text,
        }
    }
    // All files are read as one, since one may revoke a key of another.
    let enrolment = Enrolment::read((!files.is_empty()).then_some(&all), None);
    let enrolled = enrolment.map_or(Ok(Vec::new()), |it| it.keys).context("cannot enrol --key")?;
    let key = Regex::new(
        r"(ssh|ecdsa)-[a-z0-9-]+ AAAA[A-Za-z0-9+/=]+|(?i:tpm-ek:sha256:[0-9a-f]{64})|(?m:^oidc:.+)",
    )?;
    let keys = key.find_iter(&all).map(|key| key.as_str().to_owned());
    Ok(keys.filter(|key| key.parse().is_ok_and(|key| enrolled.contains(&key))).collect())
}

/// Has `write` store the DeclaredHost `object`, and prints the line that it returns. With an
/// `expiry`, a new token is the host's requester. That is printed if the write succeeds.
async fn write_host(
    admin: &Admin,
    host: &NodeName,
    mut object: Value,
    expiry: Option<Timestamp>,
    write: impl AsyncFnOnce(Value) -> Result<String>,
) -> Result<()> {
    let Some(expiry) = expiry else { return write(object).await.map(|line| terminal::note(&line)) };
    let (id, secret) = (random(6)?, random(16)?);
    let stored = json!({
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": format!("bootstrap-token-{id}")},
        "stringData": {
            "description": format!("Serves the DeclaredHost {}/{host} alone.", admin.namespace),
            "token-id": id,
            "token-secret": secret,
            "expiration": time(expiry),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            // Not kubeadm's own group, for which Kubernetes may approve any name.
            "auth-extra-groups": HOST_TOKEN_GROUP,
        },
    });
    let secrets = Resource::SECRETS.path(NAMESPACE);
    admin.api.write(&secrets, &stored).await.context("cannot make a token")?;
    set(&mut object, &["spec", "requester"], format!("system:bootstrap:{id}"));
    set(&mut object, &["metadata", "annotations", ANNOTATION], id.as_str());
    let written = write(object.clone()).await;
    if written.is_err() {
        // If this fails too, the token serves no host until it expires.
        let _ = delete_token(admin, &object).await;
    }
    terminal::note(&written?);
    admin.warn_of_bypass().await;
    // Only the command or the token goes to standard output, so that a script can take it.
    let token = format!("{id}.{secret}");
    let Some((endpoint, pins)) = discovery(admin).await else {
        terminal::note(
            "This cluster has no kubeadm cluster-info. Give the kubelet this bootstrap token:",
        );
        return terminal::print(&format!("{token}\n"));
    };
    terminal::note("Run this on the machine:");
    terminal::print(&format!("kubeadm join {endpoint} --node-name {host} --token {token}{pins}\n"))
}

/// Deletes the token that was made for a DeclaredHost, if one was.
pub async fn delete_token(admin: &Admin, host: &Value) -> Result<()> {
    let Some(id) = at(host, &["metadata", "annotations", ANNOTATION]).as_str() else {
        return Ok(());
    };
    let path = Resource::SECRETS.object(NAMESPACE, &format!("bootstrap-token-{id}"));
    Ok(admin.api.delete(&path, DEADLINE).await?)
}

/// Where nodes reach the API server, and the flags that pin its CAs, as kubeadm publishes them.
async fn discovery(admin: &Admin) -> Option<(String, String)> {
    let path = Resource::CONFIG_MAPS.object(Some("kube-public"), "cluster-info");
    let info = admin.get(&path).await.ok()?;
    let config: Value =
        serde_saphyr::from_str(at(&info, &["data", "kubeconfig"]).as_str()?).ok()?;
    let text = |key| config.pointer("/clusters/0/cluster")?.get(key)?.as_str();
    let certificates =
        certificate_blocks(&BASE64_STANDARD.decode(text("certificate-authority-data")?).ok()?);
    let keys = certificates.iter().filter_map(|der| KeyId::of_certificate(der));
    let pins = keys.map(|key| format!(" --discovery-token-ca-cert-hash sha256:{key}"));
    Some((shell_word(text("server")?.trim_start_matches("https://")), pins.collect()))
}

fn random(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("there is no source of randomness"))?;
    let letters = bytes.iter().filter_map(|byte| ALPHABET.get(usize::from(*byte) % ALPHABET.len()));
    Ok(letters.copied().map(char::from).collect())
}

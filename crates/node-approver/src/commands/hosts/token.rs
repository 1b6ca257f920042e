//! A bootstrap token that serves one host, and the command that joins with it.

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use node_approver_api::{DEADLINE, Resource};
use node_approver_core::model::HOST_TOKEN_GROUP;
use node_approver_program::terminal;
use node_approver_types::certificate::certificate_blocks;
use node_approver_types::key::KeyId;
use node_approver_types::name::NodeName;
use node_approver_types::text::{shell_word, time};
use serde_json::{Value, json};

use crate::commands::admin::Admin;
use crate::json::{at, set};

/// On a DeclaredHost: the ID of the token that was made for it, and that goes with it.
const ANNOTATION: &str = "node-approver/token";
const SECRETS: Resource = Resource::v1("", "secrets");
const NAMESPACE: Option<&str> = Some("kube-system");
/// 32 of the 36 characters that a token may have, so that each is as likely as any other.
const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

/// Has `write` store the DeclaredHost `object`, and prints the line that it returns. With an
/// `expiry`, a new token is the host's requester. That is printed if the write succeeds.
pub async fn write_host(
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
    admin.api.write(&SECRETS.path(NAMESPACE), &stored).await.context("cannot make a token")?;
    set(&mut object, &["spec", "requester"], format!("system:bootstrap:{id}"));
    set(&mut object, &["metadata", "annotations", ANNOTATION], id.as_str());
    let written = write(object.clone()).await;
    if written.is_err() {
        // If this fails too, the token serves no host until it expires.
        let _ = delete_that_of(admin, &object).await;
    }
    terminal::note(&written?);
    admin.warn_of_bypass().await;
    // Only the command or the token goes to standard output, so that a script can take it.
    let Some((endpoint, pins)) = discovery(admin).await else {
        terminal::note(
            "This cluster has no kubeadm cluster-info. Give the kubelet this bootstrap token:",
        );
        return terminal::print(&format!("{id}.{secret}\n"));
    };
    terminal::note("Run this on the machine:");
    terminal::print(&format!(
        "kubeadm join {endpoint} --node-name {host} --token {id}.{secret}{pins}\n"
    ))
}

/// Deletes the token that was made for a DeclaredHost, if one was.
pub async fn delete_that_of(admin: &Admin, host: &Value) -> Result<()> {
    let Some(id) = at(host, &["metadata", "annotations", ANNOTATION]).as_str() else {
        return Ok(());
    };
    let path = SECRETS.object(NAMESPACE, &format!("bootstrap-token-{id}"));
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

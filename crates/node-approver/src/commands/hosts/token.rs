//! A bootstrap token that serves one host, and the command that joins with it.

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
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

/// On a DeclaredHost: the ID of the token that was made for it, and that goes with it.
const ANNOTATION: &str = "node-approver/token";
const SECRETS: Resource = Resource::v1("", "secrets");
const NAMESPACE: Option<&str> = Some("kube-system");
/// 32 of the 36 characters that a token may have, so that each is as likely as any other.
const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

pub struct Token {
    id: String,
    secret: String,
}

/// Writes a host, with a new token if that has an `expiry`. `write` returns the line to print.
/// The token is printed if the write succeeds, and deleted if it fails.
pub async fn write_host(
    admin: &Admin,
    host: &NodeName,
    expiry: Option<Timestamp>,
    write: impl AsyncFnOnce(Option<&Token>) -> Result<String>,
) -> Result<()> {
    let Some(expiry) = expiry else { return write(None).await.map(|line| terminal::note(&line)) };
    let token = Token::create(admin, host, expiry).await?;
    let written = write(Some(&token)).await;
    if written.is_err() {
        // If this fails too, the token serves no host until it expires.
        let _ = delete(admin, &token.id).await;
    }
    terminal::note(&written?);
    token.print(admin, host).await
}

impl Token {
    /// The token is kept out of kubeadm's own group, for which Kubernetes may approve any name.
    async fn create(admin: &Admin, host: &NodeName, until: Timestamp) -> Result<Self> {
        let token = Self { id: random(6)?, secret: random(16)? };
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "bootstrap.kubernetes.io/token",
            "metadata": {"name": secret_name(&token.id)},
            "stringData": {
                "description": format!("Serves the DeclaredHost {}/{host} alone.", admin.namespace),
                "token-id": token.id,
                "token-secret": token.secret,
                "expiration": time(until),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": HOST_TOKEN_GROUP,
            },
        });
        admin.api.write(&SECRETS.path(NAMESPACE), &secret).await.context("cannot make a token")?;
        Ok(token)
    }

    /// Makes it the requester of a DeclaredHost.
    pub fn bind(&self, host: &mut Value) {
        set(host, &["spec", "requester"], format!("system:bootstrap:{}", self.id).into());
        set(host, &["metadata", "annotations", ANNOTATION], self.id.as_str().into());
    }

    /// Only the command or the token goes to standard output, so that a script can take it.
    async fn print(&self, admin: &Admin, host: &NodeName) -> Result<()> {
        let token = format!("{}.{}", self.id, self.secret);
        admin.warn_of_bypass().await;
        let Some((endpoint, keys)) = discovery(admin).await else {
            terminal::note(
                "This cluster has no kubeadm cluster-info. Give the kubelet this bootstrap token:",
            );
            return terminal::print(&format!("{token}\n"));
        };
        let pins = keys.iter().map(|key| format!(" --discovery-token-ca-cert-hash sha256:{key}"));
        terminal::note("Run this on the machine:");
        terminal::print(&format!(
            "kubeadm join {} --node-name {host} --token {token}{}\n",
            shell_word(&endpoint),
            String::from_iter(pins)
        ))
    }
}

/// Deletes the token that was made for a DeclaredHost, if one was.
pub async fn delete_that_of(admin: &Admin, host: &Value) -> Result<()> {
    let id = host.pointer("/metadata/annotations").and_then(|all| all.get(ANNOTATION)?.as_str());
    let Some(id) = id else { return Ok(()) };
    delete(admin, id).await
}

async fn delete(admin: &Admin, id: &str) -> Result<()> {
    Ok(admin.api.delete(&SECRETS.object(NAMESPACE, &secret_name(id)), DEADLINE).await?)
}

/// Where nodes reach the API server, and the keys of its CAs, as kubeadm publishes them.
async fn discovery(admin: &Admin) -> Option<(String, Vec<KeyId>)> {
    let path = Resource::CONFIG_MAPS.object(Some("kube-public"), "cluster-info");
    let info = admin.get(&path).await.ok()??;
    let config: Value = serde_saphyr::from_str(info.pointer("/data/kubeconfig")?.as_str()?).ok()?;
    let text = |key| config.pointer("/clusters/0/cluster")?.get(key)?.as_str();
    let pem = STANDARD.decode(text("certificate-authority-data")?).ok()?;
    let keys =
        certificate_blocks(&pem).iter().filter_map(|der| KeyId::of_certificate(der)).collect();
    Some((text("server")?.trim_start_matches("https://").to_owned(), keys))
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn random(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("there is no source of randomness"))?;
    let letters = bytes.iter().filter_map(|byte| ALPHABET.get(usize::from(*byte) % ALPHABET.len()));
    Ok(letters.copied().map(char::from).collect())
}

/// Sets a nested field, and creates its missing parents.
fn set(object: &mut Value, path: &[&str], value: Value) {
    match (path.split_first(), &mut *object) {
        (Some((key, rest)), Value::Object(map)) => {
            set(map.entry(*key).or_insert(json!({})), rest, value)
        }
        _ => *object = value,
    }
}

//! Hosts that prove who they are, with the agent's own signing code.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use node_approver_proof::{KEYS_ANNOTATION, PROOF_ANNOTATION, Prover, SignedRequest, annotate};
use node_approver_types::KeyId;
use serde_json::json;

use super::nodes::Nodes;
use crate::agent::NodeDisk;
use crate::fixtures::{Csr, Machine, Node};
use crate::pki::{Authority, Credential};

const MINUTE: Duration = Duration::from_mins(1);
const USAGES: [&str; 2] = ["digital signature", "client auth"];

/// A Machine that demands a new SSH host key, and what proves that.
pub(super) fn keyed(name: &str) -> Result<(Machine, Prover)> {
    let disk = NodeDisk::new()?;
    disk.ssh_key("ed25519")?;
    let (prover, public) =
        node_approver_proof::ssh::prover(&std::fs::read_to_string(disk.path("ed25519"))?)?;
    Ok((Machine::openshift(name).annotation(KEYS_ANNOTATION, &public), prover))
}

/// `node`'s client request called `name`, with a proof for the cluster that `authority` stands for.
/// Also gives a request that is the same but for its key, and replays that proof.
pub(super) fn proven(
    node: &str,
    name: &str,
    prover: &Prover,
    authority: &Authority,
) -> Result<(Csr, Csr)> {
    let csr = Csr::client(node).usages(&USAGES);
    let object = csr.object()?;
    let encoded = object.pointer("/spec/request").and_then(|request| request.as_str());
    let pem = String::from_utf8(BASE64_STANDARD.decode(encoded.context("no PKCS #10")?)?)?;
    let signed = SignedRequest {
        name,
        signer: Some(Csr::CLIENT_SIGNER),
        usages: &USAGES.map(Into::into),
        expiration_seconds: None,
        pkcs10: pem.as_bytes(),
    };
    let (chain, _) = authority.credential().der()?;
    let cluster = Vec::from_iter(chain.iter().filter_map(|der| KeyId::of_certificate(der)));
    let proof = annotate(signed, &cluster, Timestamp::now(), std::slice::from_ref(prover))?;
    let replay = csr.with(json!({"metadata": {"annotations": {PROOF_ANNOTATION: proof}}}));
    Ok((replay.clone().pem(&pem), replay))
}

impl Nodes {
    /// Makes a Node that fell silent just before its certificate expired. That is its proof.
    pub(super) fn lock_out(&self, name: &str) -> Result<Prover> {
        let expiry = SystemTime::now() - MINUTE;
        let last = Timestamp::try_from(expiry - MINUTE)?;
        self.api.create(Node::new(name))?;
        self.api.fall_silent(name, last)?;
        let Credential { certificate, key } = self.authority.node_until(name, expiry)?;
        Ok(node_approver_proof::last_certificate::prover(format!("{certificate}{key}").as_bytes())?)
    }
}

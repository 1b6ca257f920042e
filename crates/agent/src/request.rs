//! Sends the agent's request and follows it. The agent's role allows only `create` and `get`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Api, DEADLINE, Resource};
use node_approver_proof::{
    CHALLENGE_REASON, Challenge, DRILL_ANNOTATION, DRILL_REASON, DRILL_SIGNER, DrillReport,
    PROOF_ANNOTATION, Prover, SignedRequest, annotate, audience, tpm,
};
use node_approver_types::key::KeyId;
use serde_json::{Value, json};

use crate::keys::Keys;
use crate::next_key::NextKey;
use crate::pair::Pair;

const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// API servers before 1.25 demand `key encipherment`, whatever the type of key.
const USAGES: [&str; 3] = ["digital signature", "key encipherment", "client auth"];
/// As long as a kubelet waits. A minute later the approver takes a request for abandoned.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(15);

pub(crate) enum Progress {
    Sent,
    /// Why, and how long to pause before looking again.
    Waiting(String, Duration),
    /// The certificate and its key, as PEM.
    Issued(Vec<u8>),
    /// The drill has passed.
    Noted,
    /// The request is too old, or its certificate has expired. Start again with a new key.
    Expired,
}

pub(crate) struct Request {
    pub api: Api,
    /// The API server's time.
    pub now: Timestamp,
    pub provers: Vec<Prover>,
    /// The host's public keys, as `agent keys` prints them but without line breaks.
    pub host_keys: String,
    pub drill: Option<DrillReport>,
}

impl Request {
    /// Sends the request for `key` or the answer to its challenge, whichever is missing.
    pub async fn advance(mut self, key: &NextKey, keys: &mut Keys) -> Result<Progress> {
        let mut name = key.request_name(&self.host_keys, &self.ca_keys());
        let Some(mut csr) = self.get(&name, key).await? else {
            return self.send(&name, key, keys).await;
        };
        let created = text(&csr, "/metadata/creationTimestamp").unwrap_or_default().parse()?;
        let age = self.now.duration_since(created);
        if let Some(challenge) = challenge(&csr) {
            let first = std::mem::replace(&mut name, key.answer_name(&challenge));
            match self.get(&name, key).await? {
                Some(answer) => csr = answer,
                None if age > LONGEST_WAIT => return Ok(Progress::Expired),
                None => {
                    let secret = keys.activate(challenge.clone()).await?;
                    self.provers = vec![tpm::answer(&first, &challenge, &secret)?];
                    return self.send(&name, key, keys).await;
                }
            }
        }
        if denial(&csr, DRILL_REASON).is_some() && self.drill.is_some() {
            return Ok(Progress::Noted);
        }
        let is_refused = condition(&csr, "Denied").or(condition(&csr, "Failed")).is_some();
        let why = if condition(&csr, "Approved").is_some() && !is_refused {
            if let Some(certificate) = text(&csr, "/status/certificate") {
                return self.collect(certificate, &name, key);
            }
            "is approved, and the signer has yet to issue it".into()
        } else if age > LONGEST_WAIT {
            return Ok(Progress::Expired);
        } else if is_refused || text(&csr, "/metadata/deletionTimestamp").is_some() {
            "was denied or has failed; delete it, or the next follows in 15 minutes".into()
        } else if let Some(reason) = text(&csr, "/metadata/annotations/node-approver~1reason") {
            format!("waits: {}", reason.replace('\n', " "))
        } else {
            "waits for the approver".into()
        };
        // Pauses grow with the request's age, to spare a cluster whose nodes are all waiting.
        let pause =
            (age.unsigned_abs() / 8).clamp(Duration::from_millis(200), Duration::from_secs(10));
        Ok(Progress::Waiting(format!("the request {name} {why}"), pause))
    }

    fn collect(&self, base64: &str, name: &str, key: &NextKey) -> Result<Progress> {
        let issued = BASE64_STANDARD.decode(base64).ok().and_then(Pair::parse);
        let issued = issued.filter(|issued| issued.key == key.id).with_context(|| {
            format!("the certificate in the request {name} is not for our key; delete the request")
        })?;
        let is_valid = self.now < issued.certificate.not_after;
        let pem = [issued.pem.trim_ascii_end(), b"\n", key.private_key.as_bytes()].concat();
        Ok(if is_valid { Progress::Issued(pem) } else { Progress::Expired })
    }

    /// A proof names its cluster by the keys of the API server's CAs.
    fn ca_keys(&self) -> Vec<KeyId> {
        self.api.ca().iter().filter_map(|der| KeyId::of_certificate(der)).collect()
    }

    async fn get(&self, name: &str, key: &NextKey) -> Result<Option<Value>> {
        let csr = self.api.read(&Resource::CSRS.object(None, name)).await?;
        let is_ours = |it| text(it, "/spec/request") == Some(&BASE64_STANDARD.encode(&key.pkcs10));
        ensure!(
            csr.iter().all(is_ours),
            "someone else has made a request called {name}; delete it"
        );
        Ok(csr)
    }

    pub async fn send(mut self, name: &str, key: &NextKey, keys: &mut Keys) -> Result<Progress> {
        let (NextKey { node, pkcs10, .. }, ca_keys) = (key, self.ca_keys());
        let signer = if self.drill.is_some() { DRILL_SIGNER } else { SIGNER };
        let request = SignedRequest {
            name,
            signer: Some(signer),
            usages: &USAGES.map(String::from),
            expiration_seconds: None,
            pkcs10: pkcs10.as_bytes(),
        };
        self.provers.extend(keys.tokens(&audience(request, &ca_keys, self.now)?).await?);
        let mut annotations = BTreeMap::new();
        if !self.provers.is_empty() {
            let proofs = annotate(request, &ca_keys, self.now, &self.provers)?;
            annotations.insert(PROOF_ANNOTATION, proofs);
        }
        annotations.extend(self.drill.iter().map(|it| (DRILL_ANNOTATION, json!(it).to_string())));
        let object = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"signerName": signer, "usages": USAGES, "request": BASE64_STANDARD.encode(pkcs10)},
        });
        self.api.post(&Resource::CSRS.path(None), object.to_string(), DEADLINE).await?;
        let what =
            if self.drill.is_some() { "sent a drill" } else { "asked for a client certificate" };
        tracing::info!("{what} for {node} in the request {name}");
        Ok(Progress::Sent)
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> Option<&'a str> {
    object.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

fn condition<'a>(csr: &'a Value, kind: &str) -> Option<&'a Value> {
    csr.pointer("/status/conditions")?.as_array()?.iter().find(|it| it["type"] == kind)
}

fn denial<'a>(csr: &'a Value, reason: &str) -> Option<&'a Value> {
    condition(csr, "Denied").filter(|it| it["reason"] == reason)
}

/// The approver challenges a TPM by denying the request, with the challenge as the message.
fn challenge(csr: &Value) -> Option<Challenge> {
    let denied = denial(csr, CHALLENGE_REASON).filter(|_| condition(csr, "Failed").is_none())?;
    Challenge::in_message(text(denied, "/message")?)
}

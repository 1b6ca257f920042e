//! Sends the agent's request and follows it. The agent's role allows only `create` and `get`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Api, Resource};
use node_approver_proof::{
    DRILL_ANNOTATION, DRILL_SIGNER, DrillReport, PROOF_ANNOTATION, Prover, SignedRequest, annotate,
    audience, tpm,
};
use node_approver_types::key::KeyId;
use serde_json::json;

use crate::csr::Csr;
use crate::keys::{self, KeySource};
use crate::next_key::NextKey;
use crate::pair::Pair;
use crate::token::Endpoints;

const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// API servers before 1.25 demand `key encipherment`, whatever the type of key.
const USAGES: [&str; 3] = ["digital signature", "key encipherment", "client auth"];
/// As long as a kubelet waits. A minute later the approver takes a request for abandoned.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(15);
const DEADLINE: Duration = Duration::from_secs(20);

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

pub(crate) struct Request<'a> {
    pub api: &'a Api,
    pub key: &'a NextKey,
    /// The host's public keys, as `agent keys` prints them but without line breaks.
    pub host_keys: &'a str,
    /// The API server's time.
    pub now: Timestamp,
    pub endpoints: &'a Endpoints,
    pub drill: Option<&'a DrillReport>,
}

impl Request<'_> {
    /// Sends the request or the answer to its challenge, whichever is missing.
    pub async fn advance(
        &self,
        provers: Vec<Prover>,
        sources: &mut [KeySource],
    ) -> Result<Progress> {
        let first = self.key.request_name(self.host_keys, &self.ca_keys());
        let Some(mut csr) = self.get(&first).await? else {
            return self.send(first, provers, sources).await;
        };
        let age = self.now.duration_since(csr.metadata.creation_timestamp);
        if let Some(challenge) = csr.status.challenge() {
            let second = self.key.answer_name(&challenge);
            match self.get(&second).await? {
                Some(answer) => csr = answer,
                None if age > LONGEST_WAIT => return Ok(Progress::Expired),
                None => {
                    let secret = keys::activate_credential(sources, &challenge).await?;
                    let answer = tpm::answer(&first, &challenge, &secret)?;
                    return self.send(second, vec![answer], sources).await;
                }
            }
        }
        let Csr { metadata, status, .. } = csr;
        if status.is_noted_drill() && self.drill.is_some() {
            return Ok(Progress::Noted);
        }
        let is_refused = status.is("Denied") || status.is("Failed");
        let why = if status.is("Approved") && !is_refused {
            if !status.certificate.is_empty() {
                return self.collect(&status.certificate, &metadata.name);
            }
            "is approved, and the signer has yet to issue it".into()
        } else if age > LONGEST_WAIT {
            return Ok(Progress::Expired);
        } else if is_refused || metadata.deletion_timestamp.is_some() {
            "was denied or has failed; delete it, or the next follows in 15 minutes".into()
        } else if let Some(reason) = metadata.annotations.reason {
            format!("waits: {}", reason.replace('\n', " "))
        } else {
            "waits for the approver".into()
        };
        // Pauses grow with the request's age, to spare a cluster whose nodes are all waiting.
        let pause =
            (age.unsigned_abs() / 8).clamp(Duration::from_millis(200), Duration::from_secs(10));
        Ok(Progress::Waiting(format!("the request {} {why}", metadata.name), pause))
    }

    fn collect(&self, base64: &str, name: &str) -> Result<Progress> {
        let issued = BASE64_STANDARD.decode(base64).ok().and_then(Pair::parse);
        let issued = issued.filter(|issued| issued.key == self.key.id).with_context(|| {
            format!("the certificate in the request {name} is not for our key; delete the request")
        })?;
        let is_valid = self.now < issued.certificate.not_after;
        let pem = [issued.pem.trim_ascii_end(), b"\n", self.key.private_key.as_bytes()].concat();
        Ok(if is_valid { Progress::Issued(pem) } else { Progress::Expired })
    }

    /// A proof names its cluster by the keys of the API server's CAs.
    fn ca_keys(&self) -> Vec<KeyId> {
        self.api.ca().iter().filter_map(|der| KeyId::of_certificate(der)).collect()
    }

    async fn get(&self, name: &str) -> Result<Option<Csr>> {
        let found = self.api.get_optional(&Resource::CSRS.object(None, name), DEADLINE).await?;
        let Some(json) = found else { return Ok(None) };
        let csr: Csr = serde_json::from_slice(&json)
            .with_context(|| format!("cannot read the request {name}"))?;
        let is_ours = csr.spec.request == BASE64_STANDARD.encode(&self.key.pkcs10);
        ensure!(is_ours, "someone else has made a request called {name}; delete it");
        Ok(Some(csr))
    }

    pub async fn send(
        &self,
        name: String,
        mut provers: Vec<Prover>,
        sources: &mut [KeySource],
    ) -> Result<Progress> {
        let NextKey { node, pkcs10, .. } = self.key;
        let signer = if self.drill.is_some() { DRILL_SIGNER } else { SIGNER };
        let request = SignedRequest {
            name: &name,
            signer: Some(signer),
            usages: &USAGES.map(String::from),
            expiration_seconds: None,
            pkcs10: pkcs10.as_bytes(),
        };
        let audience = audience(request, &self.ca_keys(), self.now)?;
        provers.extend(keys::tokens(sources, &audience, self.endpoints).await?);
        let mut annotations = BTreeMap::new();
        if !provers.is_empty() {
            annotations
                .insert(PROOF_ANNOTATION, annotate(request, &self.ca_keys(), self.now, &provers)?);
        }
        annotations.extend(self.drill.map(|it| (DRILL_ANNOTATION, json!(it).to_string())));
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

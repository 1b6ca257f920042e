//! Gathers the agent's request, sends it and follows it. Its role allows only `create` and `get`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Api, DEADLINE, Resource};
use node_approver_program::{Global, sentence};
use node_approver_proof::{
    CHALLENGE_REASON, Challenge, DRILL_ANNOTATION, DRILL_REASON, DRILL_SIGNER, DrillReport,
    PROOF_ANNOTATION, Prover, SignedRequest, annotate, audience, last_certificate, tpm,
};
use node_approver_types::{KeyId, escaped};
use serde_json::{Value, json};

use crate::AgentArgs;
use crate::control_plane::Clock;
use crate::keys::Keys;
use crate::kubelet::Kubelet;
use crate::store::{NextKey, Pair, Store};

const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// API servers before 1.25 demand `key encipherment`, whatever the type of key.
const USAGES: [&str; 3] = ["digital signature", "key encipherment", "client auth"];
/// As long as a kubelet waits. A minute later the approver takes a request for abandoned.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(15);
const REPEAT_AFTER: Duration = Duration::from_mins(5);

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
        // The approver challenges a TPM by denying the request, with the challenge as the message.
        let denial = condition(&csr, "Denied").filter(|it| it["reason"] == CHALLENGE_REASON);
        let challenge = denial.and_then(|it| Challenge::in_message(text(it, "/message")?));
        if let Some(challenge) = challenge.filter(|_| condition(&csr, "Failed").is_none()) {
            let first = std::mem::replace(&mut name, key.name(&challenge.message()));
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
        let denial = condition(&csr, "Denied");
        if denial.is_some_and(|it| it["reason"] == DRILL_REASON) && self.drill.is_some() {
            return Ok(Progress::Noted);
        }
        let is_refused = denial.or(condition(&csr, "Failed")).is_some();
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
        let ours = BASE64_STANDARD.encode(&key.pkcs10);
        let is_ours = csr.iter().all(|it| text(it, "/spec/request") == Some(&ours));
        ensure!(is_ours, "someone else has made a request called {name}; delete it");
        Ok(csr)
    }

    pub async fn send(mut self, name: &str, key: &NextKey, keys: &mut Keys) -> Result<Progress> {
        let (node, pkcs10, ca_keys) = (&key.node, key.pkcs10.as_bytes(), self.ca_keys());
        let signer = Some(if self.drill.is_some() { DRILL_SIGNER } else { SIGNER });
        let usages = &USAGES.map(String::from);
        let request = SignedRequest { name, signer, usages, expiration_seconds: None, pkcs10 };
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
        let what = self.drill.map_or("asked for a client certificate", |_| "sent a drill");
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

pub(crate) struct Agent {
    pub global: Global,
    pub arguments: AgentArgs,
    pub store: Store,
    pub api: Option<Api>,
    pub clock: Clock,
    /// Each text with the time when it was logged. The last one is the one that occurred last.
    pub warnings: Vec<(String, Instant)>,
}

impl Agent {
    /// With every proof, since only the approver knows which one it accepts.
    pub async fn request(&mut self, kubelet: &Kubelet, last: Option<&Pair>) -> Result<Request> {
        let (mut provers, mut host_keys) = (Vec::new(), String::new());
        for loaded in self.arguments.keys.load().await {
            if let Some((prover, public_key)) = self.tolerate(loaded)? {
                provers.extend(prover);
                host_keys += &public_key;
            }
        }
        provers.extend(last.and_then(|last| last_certificate::prover(&last.pem).ok()));
        ensure!(
            !provers.is_empty() || !host_keys.is_empty(),
            "there is nothing to prove this node with: {} has no certificate with its key, and no \
             --key names a host key that can be used",
            self.store.current_path().display()
        );
        let api = self.connect(kubelet).await?;
        Ok(Request { now: api.time().await?, api, provers, host_keys, drill: None })
    }

    /// The kubeconfig to ask with.
    pub fn credential(&self, kubelet: &Kubelet) -> Result<PathBuf> {
        self.global.kubeconfig.clone().map_or_else(|| kubelet.credential(), Ok)
    }

    pub async fn connect(&mut self, kubelet: &Kubelet) -> Result<Api> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let path = self.credential(kubelet)?;
        let api =
            Global { kubeconfig: Some(path.clone()), ..self.global.clone() }.connect().await?;
        ensure!(
            !api.ca().is_empty(),
            "the kubeconfig {} has no certificate-authority, by which a proof names its cluster",
            path.display()
        );
        Ok(self.api.insert(api).clone())
    }

    /// Logs each warning only once in five minutes, so that a long wait does not fill the log.
    pub fn warn(&mut self, text: &str) {
        let text = escaped(text);
        self.warnings.retain(|(_, logged_at)| logged_at.elapsed() < REPEAT_AFTER);
        let earlier = self.warnings.extract_if(.., |(logged, _)| *logged == text).next();
        if earlier.is_none() {
            tracing::warn!("{text}");
        }
        self.warnings.push(earlier.unwrap_or((text, Instant::now())));
    }

    /// Logs an error, so that the agent goes on with what it has. Under `--once` an error ends the
    /// agent, since someone is there to fix it.
    pub fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !self.arguments.once => {
                self.warn(&sentence(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

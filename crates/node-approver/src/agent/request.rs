//! The agent's request: sending it, and learning how it stands. It may only create and get.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use node_approver_api::{Api, Resource};
use node_approver_controller::objects;
use node_approver_core::model::{Csr, CsrState, Kind};
use node_approver_proof::{PROOF_ANNOTATION, Prover, annotate};
use node_approver_types::key::KeyId;
use serde_json::json;

use super::draft::Draft;
use super::keys::{self, Key};
use super::store::Current;

/// API servers before 1.25 demand the second, whatever the type of key.
const USAGES: [&str; 3] = ["digital signature", "key encipherment", "client auth"];
/// As long as a kubelet waits. A minute later the approver takes a request for abandoned.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(15);
const DEADLINE: Duration = Duration::from_secs(20);

pub(super) enum Standing {
    Sent,
    /// Why, and when to look again.
    Waiting(String, Duration),
    Issued(Vec<u8>),
    /// Nothing will come of this key.
    Stale,
}

pub(super) struct Asker<'a> {
    pub api: &'a Api,
    pub draft: &'a Draft,
    pub public_keys: &'a str,
    /// The API server's time.
    pub now: Timestamp,
}

impl Asker<'_> {
    pub async fn advance(&self, provers: &[Prover], keys: &[Key]) -> Result<Standing> {
        // With other keys or CAs it is another request, so that a mended set-up need not wait.
        let first = self.draft.request_name(&format!("{} {:?}", self.public_keys, self.cluster()));
        let Some(mut csr) = self.get(&first).await? else { return self.send(first, provers).await };
        let age = self.now.duration_since(csr.created);
        if let CsrState::Challenged(challenge) = &csr.state {
            let second = self.draft.request_name(&challenge.message());
            match self.get(&second).await? {
                Some(answer) => csr = answer,
                None if age > LONGEST_WAIT => return Ok(Standing::Stale),
                None => {
                    let secret = keys::open(keys, challenge).await?;
                    return self
                        .send(
                            second,
                            &[node_approver_proof::tpm::answer(&first, challenge, &secret)?],
                        )
                        .await;
                }
            }
        }
        let why = match csr.state {
            CsrState::Approved { certificate: Some(pem), .. } => return self.check(pem, &csr.name),
            CsrState::Approved { .. } => "is approved, and the signer has yet to issue it".into(),
            _ if age > LONGEST_WAIT => return Ok(Standing::Stale),
            CsrState::Pending => csr.published_reason.map_or_else(
                || "waits for the approver".into(),
                |reason| format!("waits: {}", reason.replace('\n', " ")),
            ),
            _ => {
                "was denied or has failed; delete it, or the next follows in 15 minutes".to_owned()
            }
        };
        // Quick at first, and light on a cluster whose nodes all wait.
        let pause =
            (age.unsigned_abs() / 8).clamp(Duration::from_millis(200), Duration::from_secs(10));
        Ok(Standing::Waiting(format!("the request {} {why}", csr.name), pause))
    }

    fn check(&self, pem: Vec<u8>, name: &str) -> Result<Standing> {
        let issued = Current::read(pem).filter(|issued| issued.key == self.draft.key);
        let issued = issued.with_context(|| {
            format!("the certificate in the request {name} is not for our key; delete the request")
        })?;
        let is_valid = self.now < issued.certificate.not_after;
        Ok(if is_valid { Standing::Issued(issued.pem) } else { Standing::Stale })
    }

    fn cluster(&self) -> Vec<KeyId> {
        self.api.ca().iter().filter_map(|der| KeyId::of_certificate(der)).collect()
    }

    async fn get(&self, name: &str) -> Result<Option<Csr>> {
        let found = self.api.get_optional(&Resource::CSRS.object(None, name), DEADLINE).await?;
        let Some(json) = found else { return Ok(None) };
        let csr = objects::csr(&json).with_context(|| format!("cannot read the request {name}"))?;
        let is_ours = csr.request == self.draft.pkcs10.as_bytes();
        ensure!(is_ours, "someone else has made a request called {name}; delete it");
        Ok(Some(csr))
    }

    async fn send(&self, name: String, provers: &[Prover]) -> Result<Standing> {
        let csr = Csr {
            name: name.as_str().into(),
            signer: Some(Kind::Client.signer().into()),
            usages: USAGES.map(Into::into).into(),
            request: self.draft.pkcs10.clone().into(),
            ..Csr::default()
        };
        let proof = annotate(csr.signed(), &self.cluster(), self.now, provers)?;
        let object = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": {"name": name, "annotations": {PROOF_ANNOTATION: proof}},
            "spec": {
                "signerName": csr.signer, "usages": csr.usages,
                "request": BASE64_STANDARD.encode(&csr.request),
            },
        });
        self.api.post(&Resource::CSRS.path(None), object.to_string(), DEADLINE).await?;
        tracing::info!(
            "asked for a client certificate for {} in the request {name}",
            self.draft.node
        );
        Ok(Standing::Sent)
    }
}

//! Tokens of clouds and of other issuers.

mod joining;
mod keys;
mod recovery;

use node_approver_core::{HostApi, Lookup};

use super::*;
use crate::issuer::*;

const AWS: &str = "https://ours.tokens.sts.global.api.aws";
const OIDC: &str = "https://issuer.example";
const EC2_NAME: &str = "ip-192-0-2-7.eu-west-1.compute.internal";

fn aws(instance: &str) -> Value {
    json!({"iss": AWS, "sub": "arn:aws:iam::1:role/nodes", "https://sts.amazonaws.com/": {
        "ec2_source_instance_arn": format!("arn:aws:ec2:eu-west-1:1:instance/{instance}"),
        "ec2_instance_source_private_ipv4": "192.0.2.7",
    }})
}

fn and(mut claims: Value, key: &str, value: impl Into<Value>) -> Value {
    claims[key] = value.into();
    claims
}

fn signed(csr: Csr, key: u8, header: Value, claims: Value) -> Csr {
    let token = token(&csr, cluster(), key, header, claims);
    with_token(csr, cluster(), &token)
}

fn with_another_proof(csr: Csr, prover: &Prover) -> Csr {
    let mut both = proof_for(&csr, prover);
    let token: Value = serde_json::from_str(csr.proof.as_ref().unwrap()).unwrap();
    both["proofs"].as_array_mut().unwrap().push(token["proofs"][0].clone());
    carrying(csr, both)
}

fn gce_machine() -> Host {
    machine("m", "a").provided("gce://p/z/a")
}

fn node_claim() -> Host {
    machine("claim", "").of(HostApi::NodeClaim).provided("aws:///eu-west-1a/i-7")
}

impl World {
    /// It trusts an issuer of each kind, and has fetched the key 1 from each.
    fn with_issuers() -> Self {
        let mut world = Self::taking_proofs();
        world.trust_issuers(false);
        world
    }

    fn trust_issuers(&mut self, recovery: bool) {
        let entries = [
            json!({"kind": "gce"}),
            json!({"kind": "aws", "url": AWS}),
            json!({"kind": "oidc", "url": format!("{OIDC}/")}),
        ];
        let issuers = entries.map(|entry| issuer(and(entry, "recovery", recovery)));
        self.configure(|config| config.issuers = issuers.into());
        self.fetched(Ok(1));
    }

    fn fetched(&mut self, key: Result<u8, &str>) {
        for issuer in self.engine.config().issuers.clone() {
            self.answer(Answer::IssuerKeys { issuer, keys: key.map(key_set).map_err(Into::into) });
        }
    }

    fn with_claims(&self, node: &str, claims: Value) -> Csr {
        signed(Csr { created: self.now(), ..agent_csr(node) }, 1, json!({}), claims)
    }

    fn shows(&mut self, node: &str, claims: Value) -> Result<String, Reason> {
        self.judge(self.with_claims(node, claims))
    }

    /// The node joins with its token, and registers as the host's.
    fn join(&mut self, name: &str, host: Host, claims: Value) {
        self.host(host.clone());
        let csr = self.with_claims(name, claims);
        let request = self.submit(csr.clone());
        let message = self.approval(&request);
        let certificate =
            certificate_for_key(name, 1, lifetime(self.clock - 5 * MINUTE, self.clock + DAY));
        self.submit(approved(csr, &message, Some(certificate)));
        let provider_id = host.provider_id.clone();
        self.put_node(Node { created: self.now(), provider_id, ..silent_node(name, self.clock) });
        self.host(host.linked(name));
    }
}

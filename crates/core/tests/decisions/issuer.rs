//! Signs tokens. Ed25519 makes the same bytes each time.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use node_approver_core::{Csr, Issuer};
use node_approver_proof::audience;
use node_approver_proof::token::KeySet;
use node_approver_types::KeyId;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::der::{self, sequence, tagged};

pub const GOOGLE: &str = "https://accounts.google.com";

pub fn issuer(entry: Value) -> Arc<Issuer> {
    serde_json::from_value(entry).unwrap()
}

fn key(number: u8) -> KeyPair {
    let seed = tagged(0x04, tagged(0x04, [number; 32]));
    KeyPair::try_from(sequence(&[tagged(0x02, [0]), der::algorithm(), seed])).unwrap()
}

/// Its ID is its number.
pub fn public_key(number: u8) -> Value {
    let x = BASE64.encode(key(number).public_key_raw());
    json!({"kty": "OKP", "crv": "Ed25519", "kid": number.to_string(), "x": x})
}

pub fn key_set(number: u8) -> KeySet {
    KeySet::read(&json!({"keys": [public_key(number)]}).to_string()).unwrap()
}

/// Google's claims for the instance `PROJECT/ZONE/NAME/ID`.
pub fn gce(instance: &str) -> Value {
    let parts = ["project_id", "zone", "instance_name", "instance_id"].into_iter();
    let parts = Value::from_iter(parts.zip(instance.split('/')));
    json!({"iss": GOOGLE, "sub": "1", "google": {"compute_engine": parts}})
}

/// A token for the request, by the key with this number. `header` and `claims` outrank the usual ones.
pub fn token(csr: &Csr, cluster: KeyId, number: u8, header: Value, claims: Value) -> String {
    let audience = audience(csr.signed(), &[cluster], csr.created).unwrap();
    let part = |mut usual: Value, own: Value| {
        usual.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        BASE64.encode(usual.to_string())
    };
    let header = part(json!({"alg": "EdDSA", "kid": number.to_string()}), header);
    let claims = part(json!({"aud": audience, "exp": csr.created.as_second() + 300}), claims);
    let message = format!("{header}.{claims}");
    format!("{message}.{}", BASE64.encode(key(number).sign(message.as_bytes()).unwrap()))
}

pub fn with_token(csr: Csr, cluster: KeyId, token: &str) -> Csr {
    let proofs = json!([{"claim": {"token": token}, "signature": ""}]);
    let proof = json!({"version": 1, "time": csr.created, "cluster": [cluster], "proofs": proofs});
    Csr { proof: Some(proof.to_string()), ..csr }
}

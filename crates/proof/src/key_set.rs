//! An issuer's public keys.

use std::sync::Arc;

use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeySet(pub(crate) Arc<[Key]>);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub id: Option<String>,
    /// It follows from the key, so a token cannot choose it.
    algorithm: Algorithm,
    pub json: String,
}

impl KeySet {
    /// From a JSON Web Key Set (RFC 7517). Keys that are not public signing keys are left out.
    pub fn read(text: &str) -> Result<Self, String> {
        let set: Value =
            serde_json::from_str(text).map_err(|it| format!("it is not JSON: {it}"))?;
        let keys = set.get("keys").and_then(Value::as_array).into_iter().flatten();
        let keys: Arc<[Key]> = keys.filter_map(Key::read).collect();
        if keys.is_empty() {
            return Err("it has no RSA, P-256, P-384 or Ed25519 signing key under `keys`".into());
        }
        Ok(Self(keys))
    }
}

impl Key {
    fn read(key: &Value) -> Option<Self> {
        let field = |name| key.get(name).and_then(Value::as_str);
        let algorithm = match (field("kty")?, field("crv")) {
            ("RSA", _) => field("alg").unwrap_or("RS256"),
            ("EC", Some("P-256")) => "ES256",
            ("EC", Some("P-384")) => "ES384",
            ("OKP", Some("Ed25519")) => "EdDSA",
            _ => return None,
        };
        let is_for_tokens = matches!(field("use"), None | Some("sig" | "jwt-svid"));
        let algorithm =
            algorithm.parse().ok().filter(|_| is_for_tokens && !algorithm.starts_with("HS"))?;
        Some(Self { id: field("kid").map(Into::into), algorithm, json: key.to_string() })
    }

    pub fn has_signed(&self, token: &str) -> bool {
        // The library would go by this machine's clock, so the verifier checks the claims itself.
        let mut validation = Validation::new(self.algorithm);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        let key =
            serde_json::from_str(&self.json).ok().and_then(|it| DecodingKey::from_jwk(&it).ok());
        key.is_some_and(|key| jsonwebtoken::decode::<IgnoredAny>(token, &key, &validation).is_ok())
    }
}

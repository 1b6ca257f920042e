//! The proof by a token (a JWT) that a cloud or another OpenID issuer has signed.
//!
//! The asker chooses the token's audience, and makes it the digest of the statement. So the token
//! is worthless on any other request, and to any other service.

use std::net::Ipv4Addr;
use std::sync::Arc;

use jsonwebtoken::dangerous::insecure_decode;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::ProofError;
use crate::error::Result;
use crate::identity::OIDC_PREFIX;
pub use crate::identity::{Holder, Instance};
use crate::statement::Statement;
use crate::{Cache, Prover};

/// How far an issuer's clock may be ahead of the API server's, in seconds.
const MAX_LEAD: f64 = 300.0;

/// Refuses a token that has any other audience, since every node can read a request.
pub fn prover(text: &str, audience: &str) -> Result<(Prover, Holder)> {
    let token = Token::try_from(text.trim().to_owned())?;
    token.check_audience(audience)?;
    Ok((Prover { credential: json!({"token": token.text}), key: None }, token.holder()?))
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Token {
    text: String,
    /// All that is taken from the header. A key, or the address of one, is never looked at.
    key_id: Option<String>,
    claims: Box<Claims>,
}

#[derive(Debug, Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: Audience,
    exp: f64,
    nbf: Option<f64>,
    google: Option<Google>,
    #[serde(rename = "https://sts.amazonaws.com/")]
    aws: Option<Aws>,
}

/// Google signs other tokens with the same keys. Only an instance's has these claims.
#[derive(Debug, Deserialize)]
struct Google {
    compute_engine: Option<ComputeEngine>,
}

#[derive(Debug, Deserialize)]
struct ComputeEngine {
    project_id: String,
    zone: String,
    instance_name: String,
    instance_id: Box<str>,
}

/// STS sets these if the caller's credentials were given to an instance.
#[derive(Debug, Deserialize)]
struct Aws {
    ec2_source_instance_arn: Option<Box<str>>,
    ec2_instance_source_private_ipv4: Option<Ipv4Addr>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    ListOfOne([String; 1]),
    Other(IgnoredAny),
}

impl TryFrom<String> for Token {
    type Error = ProofError;

    fn try_from(text: String) -> Result<Self> {
        let token = insecure_decode(&text).map_err(|_| ProofError::NoToken)?;
        // RFC 7515, section 4.1.11: we know none of the extensions that it could name.
        if token.header.crit.is_some() {
            return Err(ProofError::NoToken);
        }
        Ok(Self { text, key_id: token.header.kid, claims: token.claims })
    }
}

impl Token {
    pub fn issuer(&self) -> &str {
        &self.claims.iss
    }

    pub fn holder(&self) -> Result<Holder> {
        let Claims { iss, sub, .. } = &*self.claims;
        // Or one issuer could spell a subject of another.
        if iss.contains('#') {
            return Err(ProofError::NoToken);
        }
        let instance = self.instance();
        Ok(Holder { issuer: iss.clone(), subject: format!("{OIDC_PREFIX}{iss}#{sub}"), instance })
    }

    fn instance(&self) -> Option<Instance> {
        if let Some(Google { compute_engine: Some(it) }) = &self.claims.google {
            let provider_id =
                format!("gce://{}/{}/{}", it.project_id, it.zone, it.instance_name).into();
            return Some(Instance { provider_id, id: it.instance_id.clone(), address: None });
        }
        let aws = self.claims.aws.as_ref()?;
        let arn = aws.ec2_source_instance_arn.as_ref()?;
        let ["arn", _, "ec2", region, _, resource] = Vec::from_iter(arn.split(':'))[..] else {
            return None;
        };
        let provider_id = format!("aws:///{region}/{}", resource.strip_prefix("instance/")?).into();
        let address = aws.ec2_instance_source_private_ipv4;
        Some(Instance { provider_id, id: arn.clone(), address })
    }

    fn check_audience(&self, audience: &str) -> Result<()> {
        match &self.claims.aud {
            Audience::One(it) | Audience::ListOfOne([it]) if it == audience => Ok(()),
            _ => Err(ProofError::Audience),
        }
    }

    pub fn check_claims(&self, statement: &Statement) -> Result<()> {
        self.check_audience(&statement.audience())?;
        // A request may have to wait for its host, so the token counts as of its creation.
        let created = statement.created.as_second() as f64;
        let Claims { exp, nbf, .. } = &*self.claims;
        if *exp <= created || nbf.is_some_and(|start| start > created + MAX_LEAD) {
            return Err(ProofError::TokenTime);
        }
        Ok(())
    }

    /// The keys that may have signed it, if there are any. One that names no key may be from any.
    pub fn signers<'k>(&self, known: &'k KeySet) -> Option<Vec<&'k Key>> {
        let named = known.0.iter().filter(|key| self.key_id.is_none() || key.id == self.key_id);
        Some(Vec::from_iter(named)).filter(|keys| !keys.is_empty())
    }

    pub fn check_signature(&self, keys: &[&Key], cache: &mut Cache) -> Result<()> {
        let mut inputs = vec![b"token", self.text.as_bytes()];
        inputs.extend(keys.iter().map(|key| key.json.as_bytes()));
        let is_valid = || keys.iter().any(|key| key.has_signed(&self.text));
        if cache.get(&inputs, is_valid) { Ok(()) } else { Err(ProofError::TokenSignature) }
    }
}

/// An issuer's public keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeySet(Arc<[Key]>);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Key {
    id: Option<String>,
    /// It follows from the key, so a token cannot choose it.
    algorithm: Algorithm,
    json: String,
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

    fn has_signed(&self, token: &str) -> bool {
        // The library would go by this machine's clock, so the verifier checks the claims itself.
        let mut validation = Validation::new(self.algorithm);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        let key =
            serde_json::from_str(&self.json).ok().and_then(|it| DecodingKey::from_jwk(&it).ok());
        key.is_some_and(|key| jsonwebtoken::decode::<IgnoredAny>(token, &key, &validation).is_ok())
    }
}

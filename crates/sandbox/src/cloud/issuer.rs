//! An OpenID issuer with one RSA key at a time, behind a CA of its own.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::{HANG, Server};
use crate::fixtures::merge;
use crate::pki::{Authority, YEAR};
use crate::runtime::lock;

pub struct Issuer {
    server: Server,
    signer: Signer,
    folder: TempDir,
}

#[derive(Clone)]
pub(super) struct Signer(Arc<Mutex<State>>);

struct State {
    url: String,
    key: KeyPair,
    generation: usize,
    is_hanging: bool,
    fetches: usize,
}

impl Issuer {
    pub fn start() -> Result<Self> {
        let (folder, ca) = (tempfile::tempdir()?, Authority::new("issuer", YEAR)?);
        std::fs::write(folder.path().join("ca.crt"), ca.pem())?;
        let key = KeyPair::generate(KeySize::Rsa2048)?;
        let state = State { url: String::new(), key, generation: 0, is_hanging: false, fetches: 0 };
        let signer = Signer(Arc::new(Mutex::new(state)));
        let shared = signer.clone();
        let server = Server::start(Some(ca.server(&["127.0.0.1"])?), move |request| {
            Ok(lock(&shared.0).answer(request.uri().path()))
        })?;
        lock(&signer.0).url.clone_from(&server.url);
        Ok(Self { server, signer, folder })
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// Its entry under `issuers`.
    pub fn entry(&self, kind: &str) -> Value {
        json!({"kind": kind, "url": self.url(), "caFile": self.ca_file()})
    }

    /// Its JSON Web Key Set.
    pub fn keys(&self) -> String {
        lock(&self.signer.0).keys()
    }

    /// With these claims, its `iss`, and an expiry in five minutes.
    pub fn token(&self, claims: Value) -> Result<String> {
        self.signer.token(claims)
    }

    pub fn rotate(&self) -> Result<()> {
        let (key, mut state) = (KeyPair::generate(KeySize::Rsa2048)?, lock(&self.signer.0));
        (state.key, state.generation) = (key, state.generation + 1);
        Ok(())
    }

    /// Whether it leaves requests for its keys unanswered. It still signs.
    pub fn hang(&self, is_hanging: bool) {
        lock(&self.signer.0).is_hanging = is_hanging;
    }

    /// How often its keys have been asked for.
    pub fn fetches(&self) -> usize {
        lock(&self.signer.0).fetches
    }

    pub(super) fn signer(&self) -> Signer {
        self.signer.clone()
    }
}

impl State {
    fn answer(&mut self, path: &str) -> (u16, String) {
        self.fetches += usize::from(path == "/keys");
        match path {
            "/.well-known/openid-configuration" => (
                200,
                json!({"issuer": self.url, "jwks_uri": format!("{}/keys", self.url)}).to_string(),
            ),
            "/keys" => (if self.is_hanging { HANG } else { 200 }, self.keys()),
            _ => (404, String::new()),
        }
    }

    fn keys(&self) -> String {
        let PublicKeyComponents { n, e } =
            PublicKeyComponents::<Vec<u8>>::from(self.key.public_key());
        let key = json!({
            "kty": "RSA", "alg": "RS256", "use": "sig", "kid": self.generation.to_string(),
            "n": BASE64.encode(n), "e": BASE64.encode(e),
        });
        json!({"keys": [key]}).to_string()
    }
}

impl Signer {
    pub fn token(&self, claims: Value) -> Result<String> {
        let (state, now) = (lock(&self.0), jiff::Timestamp::now().as_second());
        let mut all = json!({"iss": state.url, "iat": now, "exp": now + 300});
        merge(&mut all, claims);
        let header = json!({"alg": "RS256", "typ": "JWT", "kid": state.generation.to_string()});
        let message = [header, all].map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; state.key.public_modulus_len()];
        state.key.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            message.as_bytes(),
            &mut signature,
        )?;
        Ok(format!("{message}.{}", BASE64.encode(signature)))
    }
}

//! A kubeconfig's user: its credentials, and whom it impersonates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tower::BoxError;

use crate::files::text_under;
use crate::path::escaped;
use crate::plugin::{Login, Plugin};

/// Each connection buffers them. It also keeps their number below that at which a `HeaderMap` panics.
const MOST_HEADER_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub(super) token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: Option<PathBuf>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) client_certificate: Option<PathBuf>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key: Option<PathBuf>,
    pub(super) client_key_data: Option<String>,
    pub(super) exec: Option<Plugin>,
    pub(super) auth_provider: Option<AuthProvider>,
    #[serde(rename = "as")]
    pub(super) as_user: Option<String>,
    pub(super) as_uid: Option<String>,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub name: String,
    pub config: BTreeMap<String, String>,
}

impl User {
    /// The files that it names. A program without a slash in its name is sought in `PATH`.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let program = self.exec.as_mut().map(|it| &mut it.command);
        let files = [&mut self.token_file, &mut self.client_certificate, &mut self.client_key];
        files.into_iter().flatten().chain(program.filter(|it| it.components().count() > 1))
    }

    /// As in kubectl, the file's token wins as long as there is one.
    pub fn token(&self) -> Result<Option<String>, String> {
        let token = match text_under("tokenFile", None, self.token_file.as_deref()) {
            Ok(Some(token)) if !token.trim().is_empty() => Some(token),
            _ if self.token.is_some() => self.token.clone(),
            Ok(Some(_)) => return Err("its `tokenFile` is empty".into()),
            none => none?,
        };
        Ok(token.map(|token| token.trim().into()))
    }

    /// As PEM.
    pub fn certificate(&self) -> Result<Option<String>, String> {
        let (data, file) = (&self.client_certificate_data, &self.client_certificate);
        text_under("client-certificate", data.as_ref(), file.as_deref())
    }

    pub fn key(&self) -> Result<Option<String>, String> {
        text_under("client-key", self.client_key_data.as_ref(), self.client_key.as_deref())
    }

    /// Only whom it impersonates.
    pub(super) fn without_credentials(&mut self) -> Self {
        let Self { as_user, as_uid, as_groups, as_user_extra, .. } = std::mem::take(self);
        Self { as_user, as_uid, as_groups, as_user_extra, ..Self::default() }
    }

    /// The credentials that need no plugin or issuer.
    pub(super) fn login(&self) -> Result<Login, String> {
        let certificate = self.certificate()?;
        let key = if certificate.is_some() { self.key()? } else { None };
        Ok(Login { token: self.token()?, certificate, key, expiry: None })
    }

    /// The headers that say who asks.
    pub(super) fn headers(&self, token: Option<&str>) -> Result<HeaderMap, BoxError> {
        let basic = self.username.as_ref().map(|name| {
            let password = self.password.as_deref().unwrap_or_default();
            format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
        });
        let authorization = basic.or(token.map(|token| format!("Bearer {token}")));
        let extra = (self.as_user_extra.iter())
            .map(|(key, values)| (format!("impersonate-extra-{}", escaped(key)), &values[..]));
        let usual = [
            ("authorization", authorization.as_slice()),
            ("impersonate-user", self.as_user.as_slice()),
            ("impersonate-uid", self.as_uid.as_slice()),
            ("impersonate-group", &self.as_groups),
        ];
        let (mut headers, mut bytes) = (HeaderMap::new(), 0);
        for (name, values) in extra.chain(usual.map(|(name, values)| (name.into(), values))) {
            for value in values {
                bytes += name.len() + value.len();
                if bytes > MOST_HEADER_BYTES {
                    return Err("its token and whom it impersonates take more than 64 KiB".into());
                }
                let value = HeaderValue::from_bytes(value.as_bytes()).map_err(
                    |_| "its token or a name to impersonate has a line break or a control character",
                )?;
                headers.append(HeaderName::try_from(&name)?, value);
            }
        }
        Ok(headers)
    }
}

/// When a token ends. `None` unless it is a JWT.
pub fn token_expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('='));
    match serde_json::from_slice::<Value>(&claims.ok()?).ok()?.get("exp") {
        Some(seconds) => Timestamp::from_second(seconds.as_f64()? as i64).ok(),
        None => Some(Timestamp::MAX),
    }
}

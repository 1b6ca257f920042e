//! Refreshes the ID token of a kubeconfig's `auth-provider: oidc`, as kubectl does.
//!
//! Most issuers accept a refresh token once. So the new one is saved, or kubectl would be signed out.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::{Builder, Request};
use jiff::Timestamp;
use node_approver_types::clipped;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tower::BoxError;

use crate::files::text_under;
use crate::{Fetcher, read_yaml};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
const CA: &str = "idp-certificate-authority";

type Provider = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    name: String,
    config: Provider,
}

/// The newest tokens, by the refresh token that is in the kubeconfig, which may be read-only.
/// The lock is held during a refresh, so that no refresh token is used twice.
static NEWEST_TOKENS: Mutex<BTreeMap<String, Provider>> = Mutex::const_new(BTreeMap::new());

/// An unexpired ID token. A new one is saved to those kubeconfigs that had the old.
pub(super) async fn id_token(auth: &AuthProvider, files: &[PathBuf]) -> Result<String, BoxError> {
    let AuthProvider { name, config } = auth;
    if name != "oidc" {
        return Err(format!("the auth-provider {name:?} is gone from kubectl; use a plugin").into());
    }
    if let Some(token) = unexpired(config) {
        return Ok(token);
    }
    let stored = config.get(REFRESH_TOKEN);
    let stored = stored.ok_or("the ID token has expired and there is no refresh-token; log in")?;
    let mut cache = NEWEST_TOKENS.lock().await;
    let newest = cache.entry(stored.clone()).or_insert_with(|| config.clone());
    if unexpired(newest).is_none() {
        let redeemed = redeem(newest).await;
        redeemed.map_err(|it| format!("the ID token has expired and is not refreshed: {it}"))?;
        for file in files {
            if let Err(cause) = save(file, stored, newest) {
                let file = file.display();
                tracing::warn!("kubectl may need a new login: {file} keeps old tokens: {cause}");
            }
        }
    }
    Ok(newest.get(ID_TOKEN).cloned().unwrap_or_default())
}

/// When a token ends. `None` unless it is a JWT.
pub fn token_expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('='));
    match serde_json::from_slice::<Value>(&claims.ok()?).ok()?.get("exp") {
        Some(seconds) => Timestamp::from_second(seconds.as_f64()? as i64).ok(),
        None => Some(Timestamp::MAX),
    }
}

/// Like client-go, this takes a token for expired 10 seconds early.
fn unexpired(provider: &Provider) -> Option<String> {
    let token = provider.get(ID_TOKEN)?;
    (token_expiry(token)?.duration_since(Timestamp::now()).as_secs() >= 10).then(|| token.clone())
}

/// Trades the refresh token for new tokens (RFC 6749, section 6).
async fn redeem(provider: &mut Provider) -> Result<(), BoxError> {
    let get = |key: &str| provider.get(key).map_or("", String::as_str);
    let issuer = get("idp-issuer-url").trim_end_matches('/');
    let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
    let metadata = exchange(provider, discovery.body(String::new())?).await?;
    let endpoint = text(&metadata, "token_endpoint").ok_or("the issuer has no token_endpoint")?;

    let (id, secret) = (get("client-id"), get("client-secret"));
    let post = || Request::post(endpoint);
    let with_form = |request: Builder, credentials: &[(&str, &str)]| {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", get(REFRESH_TOKEN))]);
        form.extend_pairs(credentials.iter().filter(|(_, value)| !value.is_empty()));
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.finish())
    };
    let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let basic = BASE64_STANDARD.encode(format!("{}:{}", encoded(id), encoded(secret)));
    // An issuer wants the client's credentials in one of two places, and the kubeconfig does not
    // say which.
    let in_header = with_form(post().header(AUTHORIZATION, format!("Basic {basic}")), &[])?;
    let in_body = with_form(post(), &[("client_id", id), ("client_secret", secret)])?;
    let tokens = match exchange(provider, in_header).await {
        Ok(tokens) => tokens,
        Err(_) => exchange(provider, in_body).await?,
    };
    let id_token = text(&tokens, "id_token").ok_or("the issuer sent no id_token")?;
    provider.insert(ID_TOKEN.into(), id_token.into());
    provider.extend(text(&tokens, "refresh_token").map(|new| (REFRESH_TOKEN.into(), new.into())));
    Ok(())
}

fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str().filter(|text| !text.is_empty())
}

async fn exchange(provider: &Provider, request: Request<String>) -> Result<Value, BoxError> {
    let url = request.uri().clone();
    let (data, file) = (provider.get(&format!("{CA}-data")), provider.get(CA).map(Path::new));
    let fetcher = Fetcher { ca: text_under(CA, data, file)?.map(Into::into), ..Fetcher::DEFAULT };
    let (status, body) = fetcher.send(request).await?;
    let answer = serde_json::from_str(&body).unwrap_or_default();
    if status.is_success() {
        return Ok(answer);
    }
    let why = text(&answer, "error_description").or(text(&answer, "error")).unwrap_or_default();
    Err(format!("{url} answers {status} {}", clipped(why)).trim_end().into())
}

/// Gives the new tokens to each user in the file who has the refresh token `spent`.
fn save(path: &Path, spent: &str, newest: &Provider) -> Result<(), BoxError> {
    let old = read_yaml(path)?;
    let mut new = old.clone();
    let users = new.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    let providers = users.filter_map(|it| it.pointer_mut("/user/auth-provider/config"));
    for holder in providers.filter(|it| text(it, REFRESH_TOKEN) == Some(spent)) {
        for key in [ID_TOKEN, REFRESH_TOKEN] {
            holder.as_object_mut().map(|it| it.insert(key.into(), json!(newest.get(key))));
        }
    }
    if new != old {
        replace(&path.canonicalize()?, &serde_saphyr::to_string(&new)?)?;
    }
    Ok(())
}

/// Replaces the file atomically. The temporary file is also the lock file that kubectl respects.
fn replace(path: &Path, text: &str) -> Result<(), BoxError> {
    let (old, lock) = (path.metadata()?, path.with_added_extension("lock"));
    let file = File::options().write(true).create_new(true).mode(old.mode()).open(&lock);
    let mut file = file.map_err(|cause| format!("cannot create {}: {cause}", lock.display()))?;
    let written = fchown(&file, Some(old.uid()), Some(old.gid()))
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&lock, path));
    Ok(written.inspect_err(|_| drop(fs::remove_file(&lock)))?)
}

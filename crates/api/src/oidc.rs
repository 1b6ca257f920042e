//! Refreshes the ID token of a kubeconfig's `auth-provider: oidc`, as kubectl does.
//!
//! kube's own refresher does not save what it gets. Most issuers accept a refresh token once, so
//! that would sign the user out of kubectl. It also knows no private CA and no public client.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Request, header};
use jiff::Timestamp;
use kube::Config;
use kube::config::Kubeconfig;
use node_approver_types::text::clipped;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tower::BoxError;

use crate::fetch::Fetcher;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
const DEADLINE: Duration = Duration::from_secs(20);

/// The `config` of an `auth-provider`.
type Provider = HashMap<String, String>;

/// The newest tokens, by the refresh token that is in the kubeconfig, which may be read-only.
/// The lock is held during a refresh, so that no refresh token is used twice.
static NEWEST_TOKENS: Mutex<BTreeMap<String, Provider>> = Mutex::const_new(BTreeMap::new());

/// Leaves an unexpired ID token in `config`, and saves a new one to those `files` that had the old.
pub(super) async fn refresh(config: &mut Config, files: &[impl AsRef<Path>]) -> Result<(), String> {
    let provider = config.auth_info.auth_provider.as_mut().filter(|p| p.name == "oidc");
    let Some(provider) = provider.map(|p| &mut p.config).filter(|p| is_expired(p)) else {
        return Ok(());
    };
    let stored = provider.get(REFRESH_TOKEN).filter(|token| !token.is_empty()).cloned();
    let stored = stored.ok_or("the ID token has expired and there is no refresh-token; log in")?;
    let mut cache = NEWEST_TOKENS.lock().await;
    let newest = cache.entry(stored.clone()).or_insert_with(|| provider.clone());
    if is_expired(newest) {
        timeout(DEADLINE, redeem(newest))
            .await
            .unwrap_or_else(|_| Err(format!("the issuer did not answer in {DEADLINE:?}").into()))
            .map_err(|cause| format!("the ID token has expired and is not refreshed: {cause}"))?;
        for file in files.iter().map(AsRef::as_ref) {
            if let Err(cause) = save(file, &stored, newest) {
                let file = file.display();
                tracing::warn!("kubectl may need a new login: {file} keeps old tokens: {cause}");
            }
        }
    }
    provider.clone_from(newest);
    Ok(())
}

fn is_expired(provider: &Provider) -> bool {
    let expiry = || {
        let claims = provider.get(ID_TOKEN)?.split('.').nth(1)?.trim_end_matches('=');
        let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?.get("exp")?.as_f64()
    };
    // Like client-go, this takes a token for expired 10 seconds early.
    expiry().is_none_or(|expiry| (expiry as i64) < Timestamp::now().as_second() + 10)
}

/// Trades the refresh token for new tokens (RFC 6749, section 6).
async fn redeem(provider: &mut Provider) -> Result<(), BoxError> {
    let get = |key: &str| provider.get(key).map_or("", String::as_str);
    let issuer = get("idp-issuer-url").trim_end_matches('/');
    let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
    let metadata = exchange(provider, discovery.body(String::new())?).await?;
    let endpoint = text(&metadata, "token_endpoint").ok_or("the issuer has no token_endpoint")?;

    let (id, secret) = (get("client-id"), get("client-secret"));
    let post = |credentials: &[(&str, &str)], authorization: Option<String>| {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", get(REFRESH_TOKEN))]);
        form.extend_pairs(credentials.iter().filter(|(_, value)| !value.is_empty()));
        let request = Request::post(endpoint);
        let request = authorization.iter().fold(request, |r, a| r.header(header::AUTHORIZATION, a));
        request
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.finish())
    };
    let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let basic = BASE64_STANDARD.encode(format!("{}:{}", encoded(id), encoded(secret)));
    // An issuer wants the client's credentials in one of two places, and the kubeconfig does not
    // say which.
    let in_header = post(&[], Some(format!("Basic {basic}")))?;
    let in_body = post(&[("client_id", id), ("client_secret", secret)], None)?;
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
    let fetcher = Fetcher { ca: private_ca(provider)?, ..Fetcher::DEFAULT };
    let (status, body) = fetcher.send(request).await?;
    let answer = serde_json::from_str(&body).unwrap_or_default();
    if status.is_success() {
        return Ok(answer);
    }
    let why = text(&answer, "error_description").or(text(&answer, "error")).unwrap_or_default();
    Err(format!("{url} answers {status} {}", clipped(why)).trim_end().into())
}

fn private_ca(provider: &Provider) -> Result<Option<Vec<u8>>, BoxError> {
    let get = |key| provider.get(key).filter(|value| !value.is_empty());
    let pem = match (get("idp-certificate-authority-data"), get("idp-certificate-authority")) {
        (Some(data), _) => BASE64_STANDARD.decode(data).map_err(|e| format!("its CA: {e}"))?,
        (None, Some(path)) => fs::read(path).map_err(|e| format!("cannot read {path}: {e}"))?,
        (None, None) => return Ok(None),
    };
    Ok(Some(pem))
}

/// Gives the new tokens to each user in the file who has the refresh token `spent`.
fn save(path: &Path, spent: &str, newest: &Provider) -> Result<(), BoxError> {
    // Not `read_from`, which makes relative paths absolute. A parser's error would quote tokens.
    let kubeconfig = Kubeconfig::from_yaml(&fs::read_to_string(path)?);
    let mut kubeconfig = kubeconfig.map_err(|_| "it does not parse")?;
    let users = kubeconfig.auth_infos.iter_mut().filter_map(|user| user.auth_info.as_mut());
    let providers = users.filter_map(|user| Some(&mut user.auth_provider.as_mut()?.config));
    let holders: Vec<_> =
        providers.filter(|p| p.get(REFRESH_TOKEN).is_some_and(|token| token == spent)).collect();
    if holders.is_empty() {
        return Ok(());
    }
    let tokens = newest.iter().filter(|(key, _)| [ID_TOKEN, REFRESH_TOKEN].contains(&key.as_str()));
    for holder in holders {
        holder.extend(tokens.clone().map(|(key, token)| (key.clone(), token.clone())));
    }
    replace(&path.canonicalize()?, &serde_saphyr::to_string(&kubeconfig)?)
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

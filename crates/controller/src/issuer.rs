//! Gets an issuer's keys. Where from is for the configuration and the issuer to say, never a token.

use std::fs::File;
use std::path::Path;

use http::{Request, StatusCode};
use node_approver_api::Fetcher;
use node_approver_core::config::Issuer;
use node_approver_proof::token::KeySet;
use node_approver_types::encoding::{decode, read_head};
use serde_json::Value;

use crate::handshake::may_dial;

const LARGEST_FILE: u64 = 1 << 20;

pub async fn keys(issuer: &Issuer) -> Result<KeySet, String> {
    if issuer.has_remote_files {
        return Err("its files are the approver's, which may have the keys; pass --config".into());
    }
    if let Some(path) = &issuer.keys_file {
        return KeySet::read(&read(path)?).map_err(|cause| format!("{}: {cause}", path.display()));
    }
    let ca = issuer.ca_file.as_deref().map(read).transpose()?.map(String::into_bytes);
    let fetcher = Fetcher { ca, may_dial, ..Fetcher::DEFAULT };
    let discovery =
        get(&fetcher, &format!("{}/.well-known/openid-configuration", issuer.url())).await?;
    let url = keys_url(issuer, &discovery)?;
    KeySet::read(&get(&fetcher, &url).await?).map_err(|cause| format!("{url}: {cause}"))
}

fn keys_url(issuer: &Issuer, discovery: &str) -> Result<String, &'static str> {
    let discovery: Value = serde_json::from_str(discovery).unwrap_or_default();
    let field = |name| discovery.get(name).and_then(Value::as_str).unwrap_or_default();
    if !issuer.has_url(field("issuer")) {
        return Err("its discovery document does not name it as the issuer");
    }
    let url = field("jwks_uri");
    url.starts_with("https://").then(|| url.into()).ok_or("its jwks_uri is not an https:// URL")
}

async fn get(fetcher: &Fetcher, url: &str) -> Result<String, String> {
    let request =
        Request::get(url).body(String::new()).map_err(|cause| format!("{url}: {cause}"))?;
    match fetcher.send(request).await? {
        (StatusCode::OK, text) => Ok(text),
        (status, _) => Err(format!("{url} answers {status}")),
    }
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = File::open(path).and_then(|mut file| read_head(&mut file, LARGEST_FILE));
    let text = bytes.and_then(|bytes| decode(&bytes));
    text.map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

#[test]
fn discovery_must_name_the_issuer_and_an_https_address() {
    let google: Issuer = serde_json::from_str(r#"{"kind": "gce"}"#).unwrap();
    for (issuer, url, is_taken) in [
        ("https://accounts.google.com", "https://keys.example/a", true),
        ("https://accounts.google.com", "http://keys.example/a", false),
        ("https://accounts.google.com", "file:///etc/passwd", false),
        ("https://accounts.google.com.example", "https://keys.example/a", false),
    ] {
        let discovery = serde_json::json!({"issuer": issuer, "jwks_uri": url}).to_string();
        assert_eq!(keys_url(&google, &discovery).is_ok(), is_taken, "{discovery}");
    }
}

//! One HTTP client, built from the credentials as they were at one moment.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header};
use hyper_util::client::legacy::connect::capture_connection;
use jiff::Timestamp;
use kube::Client;
use kube::client::Body;
use kube::config::AuthInfo;
use node_approver_types::certificate::Certificate;
use secrecy::ExposeSecret;
use tokio_util::sync::CancellationToken;

use crate::connection::{ConnectError, Credentials, Overrides, SourceFiles};
use crate::connector::{NamesSender, client, proxy};
use crate::error::{ApiError, Failure, plugin_failure};
use crate::oidc;
use crate::user::User;

const USER_AGENT: &str = concat!("node-approver/", env!("CARGO_PKG_VERSION"));
/// kube panics on a URL of about twice this length. A server can cause one with a `continue` token.
const LONGEST_PATH: usize = 32 << 10;

pub(super) struct Transport {
    client: Client,
    pub url: Uri,
    /// The URL as shown in messages.
    pub server: String,
    pub tls_server_name: Option<String>,
    pub ca: Vec<Vec<u8>>,
    pub proxied: bool,
    pub client_expiry: Option<Timestamp>,
    pub sources: SourceFiles,
    /// Cancelled once a newer transport has taken the place of this one.
    pub replaced: CancellationToken,
}

impl Transport {
    pub(super) async fn build(
        credentials: &Credentials,
        overrides: &Overrides,
        names: &NamesSender,
    ) -> Result<Self, ConnectError> {
        let to_load = credentials.clone();
        let (mut config, sources) = blocking(move || to_load.load()).await?;
        overrides.apply(&mut config.auth_info);
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let server = without_password(&config.cluster_url);
        let refreshed = oidc::refresh(&mut config, &sources.kubeconfigs).await;
        if let Err(cause) = refreshed.and_then(|()| check_tokens(&mut config.auth_info)) {
            return Err(ConnectError::Client { server, cause });
        }
        let names = names.clone();
        // Building the client runs any credential plugin, which may take seconds or prompt.
        blocking(move || {
            let client = proxy(&config).and_then(|proxy| client(&config, proxy, names, |_| true));
            let client = client.map_err(|error| ConnectError::Client {
                server: server.clone(),
                cause: plugin_failure(&*error).unwrap_or_else(|| error.to_string()),
            })?;
            Ok(Self {
                client,
                url: config.cluster_url,
                server,
                tls_server_name: config.tls_server_name,
                ca: config.root_cert.unwrap_or_default(),
                proxied: config.proxy_url.is_some(),
                client_expiry: (User(config.auth_info).pem())
                    .and_then(|pem| Some(Certificate::from_pem(&pem)?.not_after)),
                sources,
                replaced: CancellationToken::new(),
            })
        })
        .await
    }

    pub(super) async fn send(
        &self,
        method: &Method,
        path: &str,
        body: &Bytes,
    ) -> Result<Response<Body>, ApiError> {
        if self.url.path().len() + path.len() > LONGEST_PATH {
            return Err(ApiError::new(Failure::Invalid, &self.server, "the URL is too long"));
        }
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json, */*");
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let mut request = request
            .body(Body::from(body.clone()))
            .map_err(|error| ApiError::new(Failure::Invalid, &self.server, error))?;
        let connection = capture_connection(&mut request);
        let response = self.client.send(request).await;
        let mut response = response.map_err(|error| ApiError::unreachable(&self.server, &error))?;
        response.extensions_mut().insert(connection);
        Ok(response)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ConnectError> + Send + 'static,
) -> Result<T, ConnectError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ConnectError::Client {
        server: "the cluster".to_owned(),
        cause: error.to_string(),
    })?
}

/// kube panics on a token that no header can carry. One from `token: |` ends in a line break.
fn check_tokens(user: &mut AuthInfo) -> Result<(), String> {
    user.token = user.token.as_ref().map(|token| token.expose_secret().trim().into());
    let provided = user.auth_provider.iter().flat_map(|provider| &provider.config);
    let provided = provided.filter(|(key, _)| key.ends_with("-token")).map(|(_, token)| &**token);
    let mut tokens = provided.chain(user.token.iter().map(ExposeSecret::expose_secret));
    if tokens.any(|token| HeaderValue::from_str(token).is_err()) {
        return Err("its token has a line break or a control character in it".into());
    }
    Ok(())
}

fn without_password(url: &Uri) -> String {
    let user = url.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    let shown = url.to_string().trim_end_matches('/').to_owned();
    match user {
        Some((user, _)) => shown.replacen(&format!("{user}@"), "", 1),
        None => shown,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{Api, Connection};

    #[test]
    fn messages_show_no_password_from_the_url() {
        let url = "https://admin:s3cret@127.0.0.1:6443/".parse().unwrap();
        assert_eq!(without_password(&url), "https://127.0.0.1:6443");
    }

    /// A panic would end a whole fleet.
    #[tokio::test]
    async fn what_fits_in_no_request_is_an_error() {
        let long = "a".repeat(65_000);
        for (path, token, expected) in [("", "s3cret\nb", "its token"), (&*long, "t", "too long")] {
            let kubeconfig = json!({
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": {
                    "server": format!("https://127.0.0.1:1/{path}"), "insecure-skip-tls-verify": true,
                }}],
                "users": [{"name": "u", "user": {"token": token}}],
            });
            let kubeconfig = kubeconfig.to_string().into_bytes().into();
            let secret = Credentials::Secret { name: "s".into(), kubeconfig };
            let message = match Api::connect(secret, Overrides::default()).await {
                Ok(api) => api
                    .get(&format!("/{long}"), Duration::from_secs(5))
                    .await
                    .unwrap_err()
                    .to_string(),
                Err(error) => error.to_string(),
            };
            assert!(message.contains(expected) && !message.contains("s3cret"), "{message:.300}");
        }
    }

    #[tokio::test]
    async fn a_failing_credential_plugins_output_is_not_repeated() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kubeconfig");
        for (script, expected) in [
            ("echo s3cret; echo log in first >&2; exit 3", "log in first"),
            ("echo '{status: {token: s3cret'", "no valid ExecCredential"),
        ] {
            let exec = json!({
                "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
                "command": "sh", "args": ["-c", script],
            });
            let kubeconfig = json!({
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": {
                    "server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true,
                }}],
                "users": [{"name": "u", "user": {"exec": exec}}],
            });
            std::fs::write(&path, kubeconfig.to_string()).unwrap();
            let connection = Credentials::Files(
                Connection { kubeconfig: Some(path.clone()), context: None },
                None,
            );
            let built =
                Transport::build(&connection, &Overrides::default(), &NamesSender::default()).await;
            let message = built.err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
        }
    }
}

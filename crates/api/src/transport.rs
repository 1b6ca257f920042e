//! One HTTP client with its connection pool, built from the credentials as they are now.

use std::time::{Duration, Instant};

use http::{HeaderValue, Uri, header::USER_AGENT};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                self, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::AuthInfo,
};
use secrecy::ExposeSecret;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::{
    ServerNames,
    connection::{ConnectError, Credentials, Origins, Overrides},
    error::plugin_failure,
    oidc,
};

const AGENT: &str = concat!("node-approver/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(5);
/// Shorter than the idle timeout of common load balancers, which drop connections silently.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// Each connection keeps its read buffer, and hyper would let it grow to 400 KiB.
const READ_BUFFER: usize = 64 * 1024;
const SOCKS_PORT: u16 = 1080;
const UNKNOWN_PROXY: &str = "only http://, https:// and socks5:// proxies are supported";

/// `None` until a connection has verified a certificate.
pub(super) type Verified = watch::Sender<Option<ServerNames>>;

pub(super) struct Transport {
    pub client: Client,
    pub url: Uri,
    /// The URL as shown in messages.
    pub server: String,
    pub tls_server_name: Option<String>,
    pub ca: Vec<Vec<u8>>,
    pub proxied: bool,
    pub origins: Origins,
    /// Cancelled once another has taken its place.
    pub in_use: CancellationToken,
}

impl Transport {
    pub(super) async fn build(
        credentials: &Credentials,
        overrides: &Overrides,
        verified: &Verified,
    ) -> Result<Self, ConnectError> {
        // Fails only when a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let to_load = credentials.clone();
        let ((mut config, origins), files) = blocking(move || to_load.load()).await?;
        overrides.apply(&mut config.auth_info);
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        let server = without_password(&config.cluster_url);
        let refreshed = oidc::refresh(&mut config, &files).await;
        if let Err(cause) = refreshed.and_then(|()| check_tokens(&mut config.auth_info)) {
            return Err(ConnectError::Client { server, cause });
        }
        let verified = verified.clone();
        // A credential plugin may run for seconds, or prompt.
        blocking(move || {
            let client = proxy(&config).and_then(|proxy| client(&config, proxy, verified));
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
                origins,
                in_use: CancellationToken::new(),
            })
        })
        .await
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

fn proxy(config: &Config) -> Result<Option<Intercept>, BoxError> {
    let Some(url) = &config.proxy_url else { return Ok(None) };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    Ok(Some(proxy.ok_or(UNKNOWN_PROXY)?))
}

pub(super) fn client(
    config: &Config,
    proxy: Option<Intercept>,
    verified: Verified,
) -> Result<Client, BoxError> {
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
        return Err("the server's URL must start with https://".into());
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(2));

    let Some(proxy) = proxy else { return client_over(tcp, config, verified) };
    match proxy.uri().scheme_str() {
        Some("http" | "https") => {}
        // As in kubectl, the proxy resolves the server's name under either scheme.
        Some("socks5" | "socks5h") => {
            let host = proxy.uri().host().unwrap_or_default();
            let port = proxy.uri().port_u16().unwrap_or(SOCKS_PORT);
            let mut socks = SocksV5::new(format!("socks5://{host}:{port}").parse()?, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            return client_over(socks, config, verified);
        }
        _ => return Err(UNKNOWN_PROXY.into()),
    }
    // As in kubectl, an HTTPS proxy is verified against the cluster's CA, but under its own name.
    let mut to_proxy = Config::new(proxy.uri().clone());
    to_proxy.root_cert.clone_from(&config.root_cert);
    to_proxy.accept_invalid_certs = config.accept_invalid_certs;
    let mut tunnel =
        Tunnel::new(proxy.uri().clone(), to_proxy.rustls_https_connector_with_connector(tcp)?);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    client_over(tunnel, config, verified)
}

/// kube's stack without its retry layer, whose 15 attempts would outlast every deadline.
fn client_over<C>(connector: C, config: &Config, verified: Verified) -> Result<Client, BoxError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: connect::Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
    C::Future: Send,
    C::Error: Into<BoxError>,
{
    let tls =
        config.rustls_https_connector_with_connector(connector)?.map_response(move |stream| {
            if let MaybeHttpsStream::Https(tls) = &stream
                && let Some([leaf, ..]) = tls.inner().get_ref().1.peer_certificates()
            {
                verified
                    .send_modify(|names| names.get_or_insert_default().note(leaf, Instant::now()));
            }
            stream
        });
    let pool: legacy::Client<_, Body> = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(READ_BUFFER)
        .build(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace.clone()))
}

#[cfg(test)]
mod tests {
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
                Ok(api) => api.get(&format!("/{long}"), KEEPALIVE).await.unwrap_err().to_string(),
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
                Transport::build(&connection, &Overrides::default(), &Verified::default()).await;
            let message = built.err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
        }
    }
}

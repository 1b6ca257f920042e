//! Builds an HTTP client: TCP, a proxy if there is one, TLS, a connection pool and credentials.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::Uri;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::dns::{GaiAddrs, GaiResolver};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{self, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio::sync::watch;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use crate::server_names::ServerNames;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(5);
/// Shorter than the idle timeout of common load balancers, which drop connections silently.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// Each connection keeps its read buffer, and hyper would let it grow to 400 KiB.
const READ_BUFFER: usize = 64 * 1024;
const SOCKS_PORT: u16 = 1080;
const UNKNOWN_PROXY: &str = "only http://, https:// and socks5:// proxies are supported";

/// Publishes the names on the certificates that TLS has verified. `None` until there is one.
pub(super) type NamesSender = watch::Sender<Option<ServerNames>>;

pub(super) fn proxy(config: &Config) -> Result<Option<Intercept>, BoxError> {
    let Some(url) = &config.proxy_url else { return Ok(None) };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    Ok(Some(proxy.ok_or(UNKNOWN_PROXY)?))
}

pub(super) fn client(
    config: &Config,
    proxy: Option<Intercept>,
    names: NamesSender,
    may_dial: fn(IpAddr) -> bool,
) -> Result<Client, BoxError> {
    // Fails only when a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
        return Err("the server's URL must start with https://".into());
    }
    let resolver = GaiResolver::new()
        .map_response(move |found: GaiAddrs| found.filter(move |it| may_dial(it.ip())));
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(2));

    let Some(proxy) = proxy else { return client_over(tcp, config, names) };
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
            return client_over(socks, config, names);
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
    client_over(tunnel, config, names)
}

/// kube's stack without its retry layer, whose 15 attempts would outlast every deadline.
fn client_over<C>(connector: C, config: &Config, names: NamesSender) -> Result<Client, BoxError>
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
                names.send_modify(|names| names.get_or_insert_default().note(leaf, Instant::now()));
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

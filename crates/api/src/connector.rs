//! Builds an HTTP client: TCP, a proxy if there is one, TLS and a connection pool.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::{GaiAddrs, GaiResolver};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::url::parse_url;
use crate::{ServerNames, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(5);
/// Shorter than the idle timeout of common load balancers, which drop connections silently.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
const SOCKS_PORT: u16 = 1080;

/// Publishes the names on the certificates that TLS has verified. `None` until there is one.
pub(super) type NamesSender = watch::Sender<Option<ServerNames>>;
pub(super) type Client = legacy::Client<Connector<MaybeHttpsStream<Stream>>, Full<Bytes>>;
type Connector<T> = BoxCloneSyncService<Uri, T, BoxError>;
/// To a server, or to the proxy before it.
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// As in kubectl, an HTTPS proxy is verified with the server's `trust`, but under its own name.
pub(super) fn route(
    proxy: Option<&str>,
    trust: Trust,
    may_dial: fn(IpAddr) -> bool,
) -> Result<Connector<Stream>, BoxError> {
    let resolver = GaiResolver::new()
        .map_response(move |found: GaiAddrs| found.filter(move |it| may_dial(it.ip())));
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(2));
    let plain = Connector::new(tcp.clone().map_response(Stream::Http).map_err(BoxError::from));

    let Some(proxy) = proxy else { return Ok(plain) };
    let (url, login) = parse_url(proxy).ok_or("the proxy's address is no URL")?;
    let to_proxy = match url.scheme_str() {
        Some("http") => plain,
        Some("https") => Connector::new(HttpsConnector::from((tcp, trust.client(None)?))),
        // As in kubectl, the proxy resolves the server's name under either scheme.
        Some("socks5" | "socks5h") => {
            let (host, port) =
                (url.host().unwrap_or_default(), url.port_u16().unwrap_or(SOCKS_PORT));
            let mut socks = SocksV5::new(format!("socks5://{host}:{port}").parse()?, tcp);
            if let Some([user, password]) = login {
                socks = socks.with_auth(user, password);
            }
            return Ok(Connector::new(socks.map_response(Stream::Http).map_err(BoxError::from)));
        }
        _ => return Err("only http://, https:// and socks5:// proxies are supported".into()),
    };
    let mut tunnel = Tunnel::new(url, to_proxy);
    if let Some(login) = login {
        tunnel =
            tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))).parse()?);
    }
    Ok(Connector::new(tunnel.map_err(BoxError::from)))
}

/// The server's certificate must be for `name`, and an answer's headers must fit into `read_buffer`.
pub(super) fn client(
    route: Connector<Stream>,
    tls: ClientConfig,
    name: &str,
    names: NamesSender,
    read_buffer: usize,
) -> Result<Client, BoxError> {
    let name = ServerName::try_from(name.to_owned()).map_err(|_| "its server's name is invalid")?;
    let name = Arc::new(hyper_rustls::FixedServerNameResolver::new(name));
    let connector = HttpsConnector::new(route, tls, false, name).map_response(move |stream| {
        if let MaybeHttpsStream::Https(tls) = &stream
            && let Some([leaf, ..]) = tls.inner().get_ref().1.peer_certificates()
        {
            names.send_modify(|names| names.get_or_insert_default().note(leaf, Instant::now()));
        }
        stream
    });
    Ok(legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_read_buf_exact_size(read_buffer)
        .build(Connector::new(connector)))
}

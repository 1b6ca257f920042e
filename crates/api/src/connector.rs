//! Builds an HTTP client: TCP, a proxy if there is one, TLS and a connection pool. It notes the
//! names on the certificates that the servers present.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::{GaiAddrs, GaiResolver};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ipnet::IpNet;
use node_approver_types::{Certificate, Lifetime, Name, clipped};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::{ApiError, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(5);
/// Shorter than the idle timeout of common load balancers, which drop connections silently.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
const SOCKS_PORT: u16 = 1080;
const FETCH_DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_FETCH: usize = 1 << 20;
/// Behind a load balancer, each server has names of its own and may not be reached for a while.
/// So a name is kept for this long after it was last seen.
const REMEMBERED_FOR: Duration = Duration::from_hours(24);
/// Far above what real servers have. A tenant's could show new names on each connection.
const MOST_EARLIER_NAMES: usize = 2000;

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

/// Sends one request to a server that is no API server: an issuer, or a cloud's service. It follows
/// no redirect.
pub struct Fetcher {
    /// The CAs to trust, as PEM. Without any, the system's.
    pub ca: Option<Vec<u8>>,
    /// Whether to use the proxy that the environment names.
    pub proxy: bool,
    pub may_dial: fn(IpAddr) -> bool,
}

impl Fetcher {
    pub const DEFAULT: Self = Self { ca: None, proxy: true, may_dial: |_| true };

    /// The answer's status and text. An error names the URL.
    pub async fn send(&self, request: Request<String>) -> Result<(StatusCode, String), String> {
        let url = clipped(&request.uri().to_string());
        let answer = tokio::time::timeout(FETCH_DEADLINE, self.exchange(request)).await;
        let answer = answer.map_err(|_| format!("{url} did not answer in {FETCH_DEADLINE:?}"))?;
        let answer = answer.map_err(|cause| ApiError::unreachable("", &*cause).detail);
        answer.map_err(|cause| format!("{url} cannot be reached: {cause}"))
    }

    async fn exchange(&self, request: Request<String>) -> Result<(StatusCode, String), BoxError> {
        let url = request.uri();
        // The connector checks only the addresses that it has resolved.
        if host_of(url).parse().is_ok_and(|it| !(self.may_dial)(it)) {
            return Err("a link-local or metadata address is never dialled".into());
        }
        let trust = self.ca.as_deref().map_or(Trust::System, Trust::Cas);
        let proxy = proxy_for(url, Some("all_proxy")).filter(|_| self.proxy);
        let route = route(proxy.as_deref(), trust, self.may_dial)?;
        let tls = trust.for_url(url).client(None)?;
        let client = client(route, tls, host_of(url), NamesSender::default(), 64 << 10)?;
        let response = client.request(request.map(Into::into)).await?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, LARGEST_FETCH).collect().await?.to_bytes();
        Ok((head.status, String::from_utf8_lossy(&body).into()))
    }
}

/// Splits off the user and the password. Without a scheme it is `http`.
pub(super) fn parse_url(text: &str) -> Option<(Uri, Option<[String; 2]>)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, address) = authority.rsplit_once('@').unzip();
    let (scheme, address) = (scheme.to_ascii_lowercase(), address.unwrap_or(authority));
    let url: Uri = format!("{scheme}://{address}/{path}").parse().ok()?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = login.map(|it| <[&str; 2]>::from(it.split_once(':').unwrap_or((it, ""))));
    // A port that is no port would be taken for the default one.
    (url.port().is_some() || url.host() == Some(address))
        .then_some((url, login.map(|it| it.map(decoded))))
}

pub(super) fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// By the rules of Go, and so of kubectl. `fallback` is a variable that counts if the one for the
/// URL's scheme is not set.
pub(super) fn proxy_for(url: &Uri, fallback: Option<&str>) -> Option<String> {
    let variable = |name: &str| {
        let names = [name.to_ascii_uppercase(), name.into()];
        names.iter().flat_map(std::env::var).find(|value| !value.is_empty())
    };
    let proxy = variable(&format!("{}_proxy", url.scheme()?)).or_else(|| variable(fallback?));
    proxy.filter(|_| !is_exempt(url, &variable("no_proxy").unwrap_or_default()))
}

fn is_exempt(url: &Uri, list: &str) -> bool {
    let host = host_of(url).to_ascii_lowercase();
    let address = host.parse().ok().map(|it: IpAddr| it.to_canonical());
    let usual_port = if url.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", url.port_u16().unwrap_or(usual_port));
    let covers = |entry: &str| match address {
        Some(address) if let Ok(range) = entry.parse::<IpNet>() => range.contains(&address),
        Some(address) => entry.trim_matches(['[', ']']).parse() == Ok(address),
        None => match entry.strip_prefix("*.").or(entry.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == entry || host.ends_with(&format!(".{entry}")),
        },
    };
    let list = list.to_ascii_lowercase();
    let mut entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    address.map_or(host == "localhost", |it| it.is_loopback())
        || entries.any(|it| it == "*" || covers(it) || it.strip_suffix(&port).is_some_and(covers))
}

#[derive(Debug, Default)]
pub struct ServerNames(BTreeMap<Name, (Instant, Lifetime)>);

impl ServerNames {
    pub fn note(&mut self, certificate: &[u8], now: Instant) {
        let Some(certificate) = Certificate::from_der(certificate) else { return };
        let has_room = self.0.len() <= MOST_EARLIER_NAMES;
        self.0.retain(|_, (seen, _)| has_room && now.duration_since(*seen) < REMEMBERED_FOR);
        let lifetime = certificate.lifetime();
        self.0.extend(certificate.names.into_iter().map(|name| (name, (now, lifetime))));
    }

    /// Of the certificate that expires first. `others` may show that one has been renewed since.
    pub fn first_to_expire(&self, others: &Self) -> Option<Lifetime> {
        let latest = self.0.iter().map(|(name, (_, lifetime))| {
            others.0.get(name).map_or(*lifetime, |(_, other)| *other.max(lifetime))
        });
        latest.min_by_key(|it| it.not_after)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_names_stay_for_a_day_after_it_was_last_seen() {
        let (mut names, start) = (ServerNames::default(), Instant::now());
        for (server, hours, expected) in [("a", 0, "a"), ("b", 23, "ab"), ("b", 24, "b")] {
            let made = rcgen::generate_simple_self_signed([server.to_owned()]).unwrap();
            names.note(made.cert.der(), start + Duration::from_hours(hours));
            assert_eq!(String::from_iter(names.iter().map(Name::to_string)), expected);
        }
    }

    #[test]
    fn a_server_with_ever_new_names_takes_bounded_memory() {
        let mut names = ServerNames::default();
        for round in 0..10 {
            let new = Vec::from_iter((0..1000).map(|number| format!("n{round}-{number}")));
            let made = rcgen::generate_simple_self_signed(new.clone()).unwrap();
            names.note(made.cert.der(), Instant::now());
            assert!(new.iter().all(|name| names.0.contains_key(&name.parse::<Name>().unwrap())));
        }
        assert!(names.iter().count() <= 3000);
    }
}

/// The guard here forbids loopback, so that the test names no address that it may not dial.
#[tokio::test]
async fn a_forbidden_address_is_not_dialled_whether_it_is_written_or_resolved() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let fetcher =
        Fetcher { ca: None, proxy: false, may_dial: |it| !it.to_canonical().is_loopback() };
    for host in
        ["127.0.0.1", "[::ffff:127.0.0.1]", "localhost", "127.1", "2130706433", "user@127.0.0.1"]
    {
        let request = Request::get(format!("http://{host}:{port}/")).body(String::new()).unwrap();
        let error = fetcher.send(request).await.unwrap_err();
        assert!(listener.accept().is_err(), "{host}: {error}");
    }
}

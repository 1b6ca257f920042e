//! One request to a server that is no API server: an issuer, or a cloud's service.

use std::net::IpAddr;
use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use node_approver_types::clipped;
use tower::BoxError;

use crate::connector::{NamesSender, client, route};
use crate::url::{host_of, proxy_for};
use crate::{ApiError, Trust};

const FETCH_DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_FETCH: usize = 1 << 20;

/// It follows no redirect.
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

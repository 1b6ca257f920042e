//! One request to a server that is no API server: an issuer, or a cloud's service.

use std::net::IpAddr;
use std::time::Duration;

use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::client::Body;
use node_approver_types::text::{clipped, quoted};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tower::BoxError;

use crate::connector;
use crate::error::ApiError;

const DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;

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
        let answer = tokio::time::timeout(DEADLINE, self.exchange(request)).await;
        answer.map_err(|_| format!("{url} did not answer in {DEADLINE:?}"))?.map_err(|cause| {
            format!("{url} cannot be reached: {}", ApiError::unreachable("", &*cause).detail)
        })
    }

    async fn exchange(
        &self,
        mut request: Request<String>,
    ) -> Result<(StatusCode, String), BoxError> {
        let url = request.uri().clone();
        let (Some(scheme), Some(host)) = (url.scheme(), url.authority()) else {
            return Err(format!("{} is no URL", quoted(&url.to_string())).into());
        };
        // The connector checks only the addresses that it has resolved.
        if host.host().trim_matches(['[', ']']).parse().is_ok_and(|it| !(self.may_dial)(it)) {
            return Err("a link-local or metadata address is never dialled".into());
        }
        let mut config = Config::new(format!("{scheme}://{host}").parse()?);
        let roots = |pem| CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec());
        // Plain HTTP must work on a machine that has no CAs.
        let none = (scheme == "http").then(Vec::new);
        config.root_cert = self.ca.as_deref().map(|pem| roots(pem).collect()).or(none);
        *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let proxy = Matcher::from_env().intercept(&url).filter(|_| self.proxy);
        let client = connector::client(&config, proxy, Default::default(), self.may_dial)?;
        let response = client.send(request.map(|body| Body::from(body.into_bytes()))).await?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes();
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

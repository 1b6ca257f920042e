//! One HTTP client, built from the credentials as they were at one moment.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::capture_connection;
use jiff::Timestamp;
use node_approver_types::certificate::Certificate;
use node_approver_types::stamp::Stamp;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use crate::connection::{Access, Credentials, Overrides};
use crate::connector::{Client, NamesSender, client, route};
use crate::error::{ApiError, Failure};
use crate::plugin::Login;
use crate::proxy::{self, host_of, parse_url};
use crate::tls::{Trust, certificates};
use crate::{kubeconfig, oidc};

const USER_AGENT: &str = concat!("node-approver/", env!("CARGO_PKG_VERSION"));
/// Each connection keeps its read buffer, and a fleet has thousands.
const READ_BUFFER: usize = 8 << 10;

pub(super) struct Transport {
    client: Client,
    headers: HeaderMap,
    pub url: Uri,
    /// The URL without a final slash.
    pub server: String,
    pub tls_server_name: Option<String>,
    pub ca: Vec<Vec<u8>>,
    pub proxy: Option<String>,
    pub client_expiry: Option<Timestamp>,
    /// When a plugin's credentials end.
    pub expiry: Option<Timestamp>,
    pub stamps: Vec<Stamp>,
    /// Cancelled once a newer transport has taken the place of this one.
    pub replaced: CancellationToken,
}

impl Transport {
    pub(super) async fn build(
        credentials: &Credentials,
        overrides: &Overrides,
        names: &NamesSender,
    ) -> Result<Self, BoxError> {
        let (to_read, overrides) = (credentials.clone(), overrides.clone());
        let read = tokio::task::spawn_blocking(move || read(&to_read, overrides));
        let (Access { cluster, user, kubeconfigs, stamps, is_pods }, url, ca, mut login) =
            read.await??;
        if let Some(plugin) =
            user.exec.as_ref().filter(|_| login.is_empty() && user.username.is_none())
        {
            login = plugin.login(cluster.for_plugin(ca.as_deref().unwrap_or_default())).await?;
        }
        if let Some(provider) = user.auth_provider.as_ref().filter(|_| login.token.is_none()) {
            login.token = Some(oidc::id_token(provider, &kubeconfigs).await?);
        }
        let mut headers = user.headers(login.token.as_deref())?;
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, */*"));

        let trust = match &ca {
            Some(pem) => Trust::Cas(pem.as_bytes()),
            None if cluster.insecure_skip_tls_verify == Some(true) => Trust::Anyone,
            None => Trust::System,
        };
        // In a pod the variables are for issuers, and seldom exempt the cluster's own Service.
        let usual = || proxy::from_environment(&url, None).filter(|_| !is_pods);
        let proxy = cluster.proxy_url.or_else(usual);
        let route = route(proxy.as_deref(), trust, |_| true)?;
        let identity = login.certificate.as_deref().zip(login.key.as_deref().or(Some("")));
        let name = cluster.tls_server_name.as_deref().unwrap_or(host_of(&url));
        Ok(Self {
            client: client(
                route,
                trust.for_url(&url).client(identity)?,
                name,
                names.clone(),
                READ_BUFFER,
            )?,
            headers,
            server: url.to_string().trim_end_matches('/').to_owned(),
            url,
            tls_server_name: cluster.tls_server_name,
            ca: ca
                .iter()
                .flat_map(|it| certificates(it.as_bytes()))
                .map(|it| it.to_vec())
                .collect(),
            proxy,
            client_expiry: (login.certificate)
                .and_then(|pem| Some(Certificate::from_pem(pem.as_bytes())?.not_after)),
            expiry: login.expiry,
            stamps,
            replaced: CancellationToken::new(),
        })
    }

    pub(super) async fn send(
        &self,
        method: &Method,
        path: &str,
        body: &Bytes,
    ) -> Result<Response<Incoming>, ApiError> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.server));
        let request = request.body(body.clone().into());
        let mut request =
            request.map_err(|it| ApiError::new(Failure::Invalid, &self.server, it))?;
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        if !body.is_empty() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let connection = capture_connection(&mut request);
        let response = self.client.request(request).await;
        let mut response = response.map_err(|error| ApiError::unreachable(&self.server, &error))?;
        response.extensions_mut().insert(connection);
        Ok(response)
    }
}

/// All that comes from files: the context, its server's URL and CA, and its credentials.
fn read(
    credentials: &Credentials,
    overrides: Overrides,
) -> Result<(Access, Uri, Option<String>, Login), BoxError> {
    let mut access = credentials.load()?;
    let Access { cluster, user, stamps, .. } = &mut access;
    user.as_user = overrides.user.or(user.as_user.take());
    if !overrides.groups.is_empty() {
        user.as_groups = overrides.groups;
    }
    kubeconfig::check(cluster, user)?;
    let (url, _) = parse_url(&cluster.server).ok_or("its `server` is no URL")?;
    match url.scheme_str() {
        Some("https") => {}
        // Like kubectl, we send no credential in the clear.
        Some("http") => *user = user.without_credentials(),
        _ => return Err("its server's URL must start with https://".into()),
    }
    let files = cluster.certificate_authority.iter().chain(user.paths().map(|it| &*it));
    stamps.extend(files.cloned().map(Stamp::of));
    let (ca, login) = (cluster.ca()?, user.login()?);
    Ok((access, url, ca, login))
}

/// A panic would end a whole fleet.
#[tokio::test]
async fn what_fits_in_no_request_is_an_error_without_a_secret() {
    let long = "a".repeat(40_000);
    for (path, token, expected) in [("", "s3cret\nb", "its token"), (&*long, "t", "too long")] {
        let kubeconfig = serde_json::json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {
                "server": format!("https://admin:s3cret@127.0.0.1:1/{path}"),
                "insecure-skip-tls-verify": true,
            }}],
            "users": [{"name": "u", "user": {"token": token}}],
        });
        let kubeconfig = kubeconfig.to_string().into_bytes().into();
        let secret = Credentials::Secret { name: "s".into(), kubeconfig };
        let built = Transport::build(&secret, &Overrides::default(), &NamesSender::default()).await;
        let message = match built {
            Ok(it) => {
                let sent = it.send(&Method::GET, &format!("/{long}"), &Bytes::new()).await;
                sent.unwrap_err().to_string()
            }
            Err(error) => error.to_string(),
        };
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message:.300}");
    }
}

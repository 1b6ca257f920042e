//! Gets a signed token for an audience: from the instance's cloud, or from a command.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use clap::Args;
use http::request::Builder;
use http::{Request, StatusCode, Uri};
use jiff::Timestamp;
use node_approver_api::Fetcher;
use node_approver_proof::{Prover, token};
use node_approver_types::{clipped, escaped};
use serde::Deserialize;
use tokio::process::Command;

use crate::process;

const COMMAND_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TokenSource {
    Gce,
    Aws,
    Command(String),
}

impl TokenSource {
    /// Also returns whom the token names, as `agent keys` prints it.
    pub async fn prover(&self, audience: &str, endpoints: &Endpoints) -> Result<(Prover, String)> {
        let (from, text) = match self {
            Self::Gce => ("Google", gce(endpoints.gce_metadata(), audience).await),
            Self::Aws => ("AWS", aws(endpoints, audience).await),
            Self::Command(command) => ("the command in --key", run(command, audience).await),
        };
        let read = text.and_then(|text| {
            let (prover, holder) = token::prover(&text, audience)?;
            if let Self::Command(_) = self {
                return Ok((prover, escaped(&holder.subject)));
            }
            let instance = holder.instance.context("it names no instance, as when a pod asks")?;
            let (id, issuer) = (instance.provider_id, holder.issuer);
            Ok((prover, escaped(&format!("# {id} needs no key; its issuer is {issuer}"))))
        });
        read.with_context(|| format!("cannot get a token from {from}"))
    }
}

async fn gce(base: &str, audience: &str) -> Result<String> {
    let path = "computeMetadata/v1/instance/service-accounts/default/identity";
    let request = Request::get(format!("{base}/{path}?audience={audience}&format=full"));
    let found = metadata(request.header("Metadata-Flavor", "Google")).await?;
    found.context("the instance has no service account; give it one, which needs no role")
}

async fn run(command: &str, audience: &str) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env("NODE_APPROVER_AUDIENCE", audience).stdin(Stdio::null());
    // Its stderr may show a secret. So that stays ours, and out of an error, which a drill publishes.
    process::run(shell.stdout(Stdio::piped()), COMMAND_DEADLINE).await
}

#[derive(Debug, Clone, Default, Args)]
pub(crate) struct Endpoints {
    /// The metadata service for --key gce and --key aws [default: the cloud's own]
    #[arg(long, global = true, value_name = "URL", env = "NODE_APPROVER_METADATA_URL")]
    metadata_url: Option<String>,
    /// STS for --key aws [default: that of the instance's region]
    #[arg(long, global = true, value_name = "URL", env = "AWS_ENDPOINT_URL_STS")]
    sts_url: Option<String>,
}

impl Endpoints {
    fn gce_metadata(&self) -> &str {
        let url = self.metadata_url.as_deref();
        url.unwrap_or("http://metadata.google.internal").trim_end_matches('/')
    }

    fn aws_metadata(&self) -> &str {
        self.metadata_url.as_deref().unwrap_or("http://169.254.169.254").trim_end_matches('/')
    }

    fn sts(&self, region: &str, domain: &str) -> String {
        self.sts_url.clone().unwrap_or_else(|| format!("https://sts.{region}.{domain}/"))
    }
}

/// `None` if the service has no such entry. A proxy would answer for its own instance.
async fn metadata(request: Builder) -> Result<Option<String>> {
    let fetcher = Fetcher { proxy: false, ..Fetcher::DEFAULT };
    match fetcher.send(request.body(String::new())?).await.map_err(|cause| anyhow!(cause))? {
        (StatusCode::OK, text) => Ok(Some(text.trim().into())),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, text) => Err(anyhow!("the metadata service answers {status}: {}", clipped(&text))),
    }
}

/// A role's, as the metadata service gives them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Credentials {
    access_key_id: String,
    secret_access_key: String,
    token: String,
}

/// Gets the credentials of the instance's role by IMDSv2, and with them a token from STS.
async fn aws(endpoints: &Endpoints, audience: &str) -> Result<String> {
    let base = endpoints.aws_metadata();
    let session = Request::put(format!("{base}/latest/api/token"))
        .header("X-aws-ec2-metadata-token-ttl-seconds", "60")
        .header("Content-Length", "0");
    let session = metadata(session).await?.context("the metadata service does not speak IMDSv2")?;
    let get = async |path: &str| {
        let request = Request::get(format!("{base}/latest/meta-data/{path}"));
        metadata(request.header("X-aws-ec2-metadata-token", &session)).await
    };
    let no_role = "the instance has no IAM role; attach an instance profile";
    let roles = "iam/security-credentials/";
    let role = get(roles).await?.filter(|it| !it.is_empty()).context(no_role)?;
    let json = get(&format!("{roles}{role}")).await?.context(no_role)?;
    // The parser's message could repeat a secret.
    let no_credentials = "EC2 has no credentials for the role; check its trust policy";
    let credentials = serde_json::from_str(&json).ok().context(no_credentials)?;
    let region = get("placement/region").await?.context("the metadata service names no region")?;
    let domain = get("services/domain").await?.context("the metadata service names no domain")?;

    let audience = audience.replace(':', "%3A");
    let action = "Action=GetWebIdentityToken&Version=2011-06-15";
    let form = format!("{action}&Audience.member.1={audience}&SigningAlgorithm=RS256");
    let url = endpoints.sts(&region, &domain);
    let request = signed_post(&url, form, &region, &credentials, Timestamp::now())?;
    let (status, xml) = Fetcher::DEFAULT.send(request).await.map_err(|cause| anyhow!(cause))?;
    if let Some(token) = element(&xml, "WebIdentityToken") {
        return Ok(token.into());
    }
    let [code, message] =
        ["Code", "Message"].map(|it| clipped(element(&xml, it).unwrap_or_default()));
    match code.as_str() {
        "AccessDenied" => {
            bail!("the role {} needs the right sts:GetWebIdentityToken: {message}", clipped(&role))
        }
        "OutboundWebIdentityFederationDisabledException" => bail!(
            "the account has outbound identity federation off; run `aws iam enable-outbound-web-identity-federation`"
        ),
        _ => bail!("STS answers {status}: {code} {message}"),
    }
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// AWS Signature Version 4.
fn signed_post(
    url: &str,
    form: String,
    region: &str,
    Credentials { access_key_id, secret_access_key, token }: &Credentials,
    now: Timestamp,
) -> Result<Request<String>> {
    let url: Uri = url.parse().context("the address of STS is no URL")?;
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    // In the order of their names.
    let headers = [
        ("content-type", "application/x-www-form-urlencoded; charset=utf-8"),
        ("host", url.authority().map_or("", |it| it.as_str())),
        ("x-amz-date", &time),
        ("x-amz-security-token", token),
    ];
    let names = headers.map(|(name, _)| name).join(";");
    let lines = headers.map(|(name, value)| format!("{name}:{value}\n")).concat();
    let hash = |text: &str| hex::encode(digest(&SHA256, text.as_bytes()));
    let canonical = format!("POST\n{}\n\n{lines}\n{names}\n{}", url.path(), hash(&form));
    let scope = format!("{}/{region}/sts/aws4_request", now.strftime("%Y%m%d"));
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&canonical));
    // Each part of the scope derives the next key, and the last key signs the text.
    let mut signature = format!("AWS4{secret_access_key}").into_bytes();
    for part in scope.split('/').chain([text.as_str()]) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &signature);
        signature = hmac::sign(&key, part.as_bytes()).as_ref().to_vec();
    }
    let signed = format!("SignedHeaders={names}, Signature={}", hex::encode(signature));
    let authorization = format!("AWS4-HMAC-SHA256 Credential={access_key_id}/{scope}, {signed}");
    let request = Request::post(&url).header("authorization", authorization);
    Ok(headers.iter().fold(request, |it, (name, value)| it.header(*name, *value)).body(form)?)
}

#[tokio::test]
async fn what_a_command_complains_of_is_in_no_error() {
    let error = run("echo 'Bearer s3cret' >&2; exit 3", "a").await.unwrap_err().to_string();
    assert!(error.contains("exit status: 3") && !error.contains("s3cret"), "{error}");
}

#[test]
fn the_defaults_are_the_clouds_own_services() {
    let endpoints = Endpoints::default();
    assert_eq!(endpoints.gce_metadata(), "http://metadata.google.internal");
    assert_eq!(endpoints.aws_metadata(), "http://169.254.169.254");
    assert_eq!(endpoints.sts("eu-west-1", "amazonaws.com"), "https://sts.eu-west-1.amazonaws.com/");
}

/// botocore 1.45.10 gives this signature for the same request.
#[test]
fn the_signature_is_that_of_another_implementation() {
    let credentials =
        r#"{"AccessKeyId": "ASIAEXAMPLE", "SecretAccessKey": "se/cr+et", "Token": "to/ken=="}"#;
    let request = signed_post(
        "https://sts.eu-west-1.amazonaws.com/",
        "Action=GetWebIdentityToken&Version=2011-06-15&Audience.member.1=node-approver%3A00&SigningAlgorithm=RS256".into(),
        "eu-west-1",
        &serde_json::from_str(credentials).unwrap(),
        "2027-01-02T03:04:05Z".parse().unwrap(),
    );
    assert_eq!(
        request.unwrap().headers()["authorization"],
        "AWS4-HMAC-SHA256 Credential=ASIAEXAMPLE/20270102/eu-west-1/sts/aws4_request, SignedHeaders=content-type;host;x-amz-date;x-amz-security-token, Signature=b4dd3fc23659105cbdd935d089233c0149d967f00cb8af1a744f3c3b3b3cada6"
    );
}

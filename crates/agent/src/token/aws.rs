//! Gets the credentials of the instance's role by IMDSv2, and with them a token from STS.

use anyhow::{Context, Result, anyhow, bail};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use http::{Request, Uri};
use jiff::Timestamp;
use node_approver_api::Fetcher;
use node_approver_types::text::clipped;
use serde::Deserialize;

use super::endpoints::{Endpoints, metadata};

/// A role's, as the metadata service gives them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Credentials {
    access_key_id: String,
    secret_access_key: String,
    token: String,
}

pub(super) async fn token(endpoints: &Endpoints, audience: &str) -> Result<String> {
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
    let role =
        get("iam/security-credentials/").await?.filter(|it| !it.is_empty()).context(no_role)?;
    let credentials = get(&format!("iam/security-credentials/{role}")).await?.context(no_role)?;
    // The parser's message could repeat a secret.
    let credentials = serde_json::from_str(&credentials).ok();
    let credentials =
        credentials.context("EC2 has no credentials for the role; check its trust policy")?;
    let region = get("placement/region").await?.context("the metadata service names no region")?;
    let domain = get("services/domain").await?.context("the metadata service names no domain")?;

    let form = format!(
        "Action=GetWebIdentityToken&Version=2011-06-15&Audience.member.1={}&SigningAlgorithm=RS256",
        audience.replace(':', "%3A")
    );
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
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={access_key_id}/{scope}, SignedHeaders={names}, Signature={}",
        hex::encode(signature)
    );
    let request = Request::post(&url).header("authorization", authorization);
    Ok(headers.iter().fold(request, |it, (name, value)| it.header(*name, *value)).body(form)?)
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

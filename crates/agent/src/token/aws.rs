//! Gets the credentials of the instance's role by IMDSv2, and with them a token from STS.

use anyhow::{Context, Result, anyhow, bail};
use http::Request;
use jiff::Timestamp;
use node_approver_api::Fetcher;
use node_approver_types::text::clipped;

use super::endpoints::{Endpoints, metadata};
use super::signature::signed_post;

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

//! An EC2 instance's metadata service, which speaks only IMDSv2, and its region's STS.

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use http::Request;
use serde_json::json;

use super::issuer::{Issuer, Signer};
use super::server::{Server, form};

const SESSION: &str = "session";
const SECRET: &str = "s3cret";
const ROLES: &str = "/latest/meta-data/iam/security-credentials/";

/// An instance in eu-west-1.
#[derive(Clone)]
pub struct Ec2 {
    pub id: String,
    pub address: String,
    pub has_role: bool,
    /// The code of the error that STS answers with.
    pub refusal: Option<&'static str>,
}

impl Ec2 {
    pub fn new(id: &str, address: &str) -> Self {
        Self { id: id.into(), address: address.into(), has_role: true, refusal: None }
    }

    /// One server stands for both services.
    pub fn start(self, issuer: &Issuer) -> Result<Server> {
        let signer = issuer.signer();
        Server::start(None, move |request| match request.method().as_str() {
            "POST" => self.sts(request, &signer),
            _ => Ok(self.metadata(request)),
        })
    }

    fn metadata(&self, request: &Request<String>) -> (u16, String) {
        let (path, header) = (request.uri().path(), |name| request.headers().get(name));
        if request.method() == "PUT" && path == "/latest/api/token" {
            let has_lifetime = header("x-aws-ec2-metadata-token-ttl-seconds").is_some();
            return if has_lifetime { (200, SESSION.into()) } else { (400, String::new()) };
        }
        if header("x-aws-ec2-metadata-token").is_none_or(|it| it != SESSION) {
            return (401, String::new());
        }
        let credentials = json!({
            "Code": "Success", "AccessKeyId": "ASIAEXAMPLE", "SecretAccessKey": SECRET, "Token": "to/ken==",
        });
        match (path, path.strip_prefix(ROLES).filter(|_| self.has_role)) {
            ("/latest/meta-data/placement/region", _) => (200, "eu-west-1".into()),
            ("/latest/meta-data/services/domain", _) => (200, "amazonaws.com".into()),
            (_, Some("")) => (200, "nodes".into()),
            (_, Some("nodes")) => (200, credentials.to_string()),
            _ => (404, String::new()),
        }
    }

    fn sts(&self, request: &Request<String>, signer: &Signer) -> Result<(u16, String)> {
        let form = form(request.body());
        let field = |name| form.get(name).map(String::as_str);
        let is_valid = ["Action", "Version", "SigningAlgorithm"].map(field)
            == ["GetWebIdentityToken", "2011-06-15", "RS256"].map(Some);
        let refusal = (!is_signed(request)?).then_some("SignatureDoesNotMatch");
        if let Some(code) = refusal.or((!is_valid).then_some("InvalidAction")).or(self.refusal) {
            let error = format!("<Type>Sender</Type><Code>{code}</Code><Message>refused</Message>");
            return Ok((403, format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>")));
        }
        let token = signer.token(json!({
            "sub": "arn:aws:iam::111122223333:role/nodes", "aud": field("Audience.member.1"),
            "https://sts.amazonaws.com/": {
                "aws_account": "111122223333",
                "ec2_source_instance_arn": format!("arn:aws:ec2:eu-west-1:111122223333:instance/{}", self.id),
                "ec2_instance_source_private_ipv4": self.address,
            },
        }))?;
        let result = format!(
            "<GetWebIdentityTokenResult><WebIdentityToken>{token}</WebIdentityToken></GetWebIdentityTokenResult>"
        );
        Ok((200, format!("<GetWebIdentityTokenResponse>{result}</GetWebIdentityTokenResponse>")))
    }
}

/// Whether the signature fits the request as it has arrived.
fn is_signed(request: &Request<String>) -> Result<bool> {
    let header = |name: &str| {
        anyhow::Ok(request.headers().get(name).context("a header is missing")?.to_str()?)
    };
    let authorization = header("authorization")?;
    let names = authorization
        .split(", ")
        .find_map(|it| it.strip_prefix("SignedHeaders="))
        .unwrap_or_default();
    let lines = names.split(';').map(|name| Ok(format!("{name}:{}\n", header(name)?)));
    let hash = |text: &str| hex::encode(digest(&SHA256, text.as_bytes()));
    let lines = lines.collect::<Result<String>>()?;
    let canonical =
        ["POST", request.uri().path(), "", &lines, names, &hash(request.body())].join("\n");
    let time = header("x-amz-date")?;
    let scope = [time.get(..8).unwrap_or_default(), "eu-west-1", "sts", "aws4_request"];
    let text = ["AWS4-HMAC-SHA256", time, &scope.join("/"), &hash(&canonical)].join("\n");
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let key = scope.into_iter().fold(format!("AWS4{SECRET}").into_bytes(), sign);
    Ok(authorization.ends_with(&format!("Signature={}", hex::encode(sign(key, &text)))))
}

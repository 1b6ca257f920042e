//! Gets a signed token for an audience: from the instance's cloud, or from a command.

mod aws;
mod signature;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use http::StatusCode;
use http::request::Builder;
use node_approver_api::Fetcher;
use node_approver_proof::{Prover, token};
use node_approver_types::text::{clipped, escaped};
use tokio::process::Command;
use tokio::time::timeout;

const GCE_METADATA: &str = "http://metadata.google.internal";
const AWS_METADATA: &str = "http://169.254.169.254";
const COMMAND_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TokenSource {
    Gce,
    Aws,
    Command(String),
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
    fn metadata<'a>(&'a self, source: &TokenSource) -> &'a str {
        let default = if *source == TokenSource::Gce { GCE_METADATA } else { AWS_METADATA };
        self.metadata_url.as_deref().unwrap_or(default).trim_end_matches('/')
    }

    fn sts(&self, region: &str, domain: &str) -> String {
        self.sts_url.clone().unwrap_or_else(|| format!("https://sts.{region}.{domain}/"))
    }
}

impl TokenSource {
    /// Also returns whom the token names, as `agent keys` prints it.
    pub async fn prover(&self, audience: &str, endpoints: &Endpoints) -> Result<(Prover, String)> {
        let (from, text) = match self {
            Self::Gce => ("Google", gce(endpoints.metadata(self), audience).await),
            Self::Aws => ("AWS", aws::token(endpoints, audience).await),
            Self::Command(command) => ("the command in --key", run(command, audience).await),
        };
        let read = text.and_then(|text| {
            let (prover, holder) = token::prover(&text, audience)?;
            if let Self::Command(_) = self {
                return Ok((prover, escaped(&holder.subject)));
            }
            let instance = holder.instance.context("it names no instance, as when a pod asks")?;
            let line =
                format!("# {} needs no key; its issuer is {}", instance.provider_id, holder.issuer);
            Ok((prover, escaped(&line)))
        });
        read.with_context(|| format!("cannot get a token from {from}"))
    }
}

async fn gce(base: &str, audience: &str) -> Result<String> {
    let path = "computeMetadata/v1/instance/service-accounts/default/identity";
    let request = http::Request::get(format!("{base}/{path}?audience={audience}&format=full"));
    let found = metadata(request.header("Metadata-Flavor", "Google")).await?;
    found.context("the instance has no service account; give it one, which needs no role")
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

async fn run(command: &str, audience: &str) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env("NODE_APPROVER_AUDIENCE", audience).stdin(Stdio::null());
    let output = timeout(COMMAND_DEADLINE, shell.kill_on_drop(true).output()).await;
    let output = output.context("it did not end in 30s")??;
    let complaint = clipped(String::from_utf8_lossy(&output.stderr).trim());
    ensure!(output.status.success(), "it has failed ({}): {complaint}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[test]
fn the_defaults_are_the_clouds_own_services() {
    let endpoints = Endpoints::default();
    assert_eq!(endpoints.metadata(&TokenSource::Gce), "http://metadata.google.internal");
    assert_eq!(endpoints.metadata(&TokenSource::Aws), "http://169.254.169.254");
    assert_eq!(endpoints.sts("eu-west-1", "amazonaws.com"), "https://sts.eu-west-1.amazonaws.com/");
}

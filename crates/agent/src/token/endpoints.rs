//! Where the clouds' services are.

use anyhow::{Result, anyhow};
use clap::Args;
use http::StatusCode;
use http::request::Builder;
use node_approver_api::Fetcher;
use node_approver_types::text::clipped;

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
    pub(super) fn gce_metadata(&self) -> &str {
        let url = self.metadata_url.as_deref();
        url.unwrap_or("http://metadata.google.internal").trim_end_matches('/')
    }

    pub(super) fn aws_metadata(&self) -> &str {
        self.metadata_url.as_deref().unwrap_or("http://169.254.169.254").trim_end_matches('/')
    }

    pub(super) fn sts(&self, region: &str, domain: &str) -> String {
        self.sts_url.clone().unwrap_or_else(|| format!("https://sts.{region}.{domain}/"))
    }
}

/// `None` if the service has no such entry. A proxy would answer for its own instance.
pub(super) async fn metadata(request: Builder) -> Result<Option<String>> {
    let fetcher = Fetcher { proxy: false, ..Fetcher::DEFAULT };
    match fetcher.send(request.body(String::new())?).await.map_err(|cause| anyhow!(cause))? {
        (StatusCode::OK, text) => Ok(Some(text.trim().into())),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, text) => Err(anyhow!("the metadata service answers {status}: {}", clipped(&text))),
    }
}

#[test]
fn the_defaults_are_the_clouds_own_services() {
    let endpoints = Endpoints::default();
    assert_eq!(endpoints.gce_metadata(), "http://metadata.google.internal");
    assert_eq!(endpoints.aws_metadata(), "http://169.254.169.254");
    assert_eq!(endpoints.sts("eu-west-1", "amazonaws.com"), "https://sts.eu-west-1.amazonaws.com/");
}

//! Gets a signed token for an audience: from the instance's cloud, or from a command.

mod aws;
mod endpoints;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use node_approver_proof::{Prover, token};
use node_approver_types::text::escaped;
use tokio::process::Command;

pub(crate) use self::endpoints::Endpoints;
use self::endpoints::metadata;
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

async fn run(command: &str, audience: &str) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env("NODE_APPROVER_AUDIENCE", audience).stdin(Stdio::null());
    // Its stderr may show a secret. So that stays ours, and out of an error, which a drill publishes.
    process::run(shell.stdout(Stdio::piped()), COMMAND_DEADLINE).await
}

#[tokio::test]
async fn what_a_command_complains_of_is_in_no_error() {
    let error = run("echo 'Bearer s3cret' >&2; exit 3", "a").await.unwrap_err().to_string();
    assert!(error.contains("exit status: 3") && !error.contains("s3cret"), "{error}");
}

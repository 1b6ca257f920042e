//! Tokens from stand-ins for the clouds, and from the API server's own issuer.

mod agent;
mod issuers;
mod karpenter;

use std::fs;
use std::path::Path;

use crate::approval::expect::*;
use crate::support::*;

fn approver(cluster: &Cluster, config: &Value) -> Result<ApproverCommand> {
    let command = controller_with(cluster, &config.to_string())?;
    Ok(command.arg("--leader-elect=false"))
}

/// An agent on the instance that `services` stands for.
fn on_instance(agent: ApproverCommand, cloud: &str, services: &Server) -> ApproverCommand {
    let url = services.url.as_str();
    agent.args(["--key", cloud, "--metadata-url", url, "--sts-url", url])
}

fn agent_of(node: &str, disk: &NodeDisk, kubeconfig: &Path) -> ApproverCommand {
    disk.agent(Lab::path(BINARY)).kubeconfig(kubeconfig).args(["--node-name", node])
}

#[track_caller]
fn ends(command: ApproverCommand, status: i32, words: &str) -> String {
    let Output { code, stdout, stderr } = command.output().unwrap();
    let printed =
        Vec::from_iter(stdout.split_whitespace().chain(stderr.split_whitespace())).join(" ");
    assert!(code == Some(status) && printed.contains(words), "{code:?}: {stdout}{stderr}");
    assert!(!printed.contains("s3cret"), "{printed}");
    stdout
}

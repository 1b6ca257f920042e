//! What the agent has at hand, and how it gathers from that what a request needs.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use node_approver_api::Api;
use node_approver_program::arguments::Global;
use node_approver_proof::last_certificate;

use crate::arguments::AgentArgs;
use crate::clock::Clock;
use crate::kubelet::Kubelet;
use crate::pair::Pair;
use crate::request::Request;
use crate::store::Store;
use crate::warnings::Warnings;

pub(crate) struct Agent {
    pub global: Global,
    pub arguments: AgentArgs,
    pub store: Store,
    pub api: Option<Api>,
    pub clock: Clock,
    pub warnings: Warnings,
}

impl Agent {
    /// With every proof, since only the approver knows which one it accepts.
    pub async fn request(&mut self, kubelet: &Kubelet, last: Option<&Pair>) -> Result<Request> {
        let (mut provers, mut host_keys) = (Vec::new(), String::new());
        for loaded in self.arguments.keys.load().await {
            if let Some((prover, public_key)) = self.warnings.tolerate(loaded)? {
                provers.extend(prover);
                host_keys += &public_key;
            }
        }
        provers.extend(last.and_then(|last| last_certificate::prover(&last.pem).ok()));
        ensure!(
            !provers.is_empty() || !host_keys.is_empty(),
            "there is nothing to prove this node with: {} has no certificate with its key, and no \
             --key names a host key that can be used",
            self.store.current_path().display()
        );
        let api = self.connect(kubelet).await?;
        Ok(Request { now: api.time().await?, api, provers, host_keys, drill: None })
    }

    /// The kubeconfig to ask with.
    pub fn credential(&self, kubelet: &Kubelet) -> Result<PathBuf> {
        self.global.kubeconfig.clone().map_or_else(|| kubelet.credential(), Ok)
    }

    pub async fn connect(&mut self, kubelet: &Kubelet) -> Result<Api> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let path = self.credential(kubelet)?;
        let api =
            Global { kubeconfig: Some(path.clone()), ..self.global.clone() }.connect().await?;
        ensure!(
            !api.ca().is_empty(),
            "the kubeconfig {} has no certificate-authority, by which a proof names its cluster",
            path.display()
        );
        Ok(self.api.insert(api).clone())
    }
}

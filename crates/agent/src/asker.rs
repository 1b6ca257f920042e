//! What the agent has at hand, and how it gathers from that what a request needs.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_program::arguments::Global;
use node_approver_program::exit::sentence;
use node_approver_proof::{DrillReport, Prover, last_certificate};
use node_approver_types::name::NodeName;

use crate::arguments::AgentArgs;
use crate::clock::Clock;
use crate::kubelet::Kubelet;
use crate::next_key::NextKey;
use crate::pair::Pair;
use crate::request::{Progress, Request};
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

pub(crate) struct Asker {
    api: Api,
    /// The API server's time.
    pub now: Timestamp,
    provers: Vec<Prover>,
    /// The public host keys, as text.
    host_keys: String,
}

impl Agent {
    /// With every proof, since only the approver knows which one it accepts.
    pub async fn asker(&mut self, last: Option<&Pair>) -> Result<Asker> {
        let (mut provers, mut host_keys, mut loaded) = (Vec::new(), String::new(), Vec::new());
        for source in &mut self.arguments.keys {
            loaded.push(source.load(&self.arguments.endpoints).await);
        }
        for result in loaded {
            if let Some((prover, public_key)) = self.tolerate(result)? {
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
        let api = self.connect().await?;
        Ok(Asker { now: api.time().await?, api, provers, host_keys })
    }

    /// Takes the request for `key` one step further.
    pub async fn advance(
        &mut self,
        asker: Asker,
        key: &NextKey,
        drill: Option<&DrillReport>,
    ) -> Result<Progress> {
        let (Asker { api, now, provers, host_keys }, endpoints) =
            (asker, &self.arguments.endpoints);
        let request = Request { api: &api, key, host_keys: &host_keys, now, endpoints, drill };
        request.advance(provers, &mut self.arguments.keys).await
    }

    pub fn node_name(&self, last: Option<&Pair>) -> Result<NodeName> {
        let named = self.arguments.node_name.clone().or_else(|| last?.certificate.node());
        named.map_or_else(|| Kubelet::read(&self.arguments).name(), Ok)
    }

    /// Under `--once` an error ends the agent, since someone is there to fix it. Otherwise it is
    /// logged, and the agent goes on with what it has.
    pub fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !self.arguments.once => {
                self.warnings.log(&sentence(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// The kubeconfig to ask with.
    pub fn credential(&self) -> Result<PathBuf> {
        self.global
            .kubeconfig
            .clone()
            .map_or_else(|| Kubelet::read(&self.arguments).credential(), Ok)
    }

    pub async fn connect(&mut self) -> Result<Api> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let path = self.credential()?;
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

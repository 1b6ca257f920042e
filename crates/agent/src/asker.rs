//! What the agent has at hand, and how it gathers from that what a request needs.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use node_approver_api::Api;
use node_approver_program::arguments::Global;
use node_approver_program::exit::sentence;
use node_approver_proof::last_certificate;
use node_approver_types::text::escaped;

use crate::arguments::AgentArgs;
use crate::clock::Clock;
use crate::kubelet::Kubelet;
use crate::pair::Pair;
use crate::request::Request;
use crate::store::Store;

const REPEAT_AFTER: Duration = Duration::from_mins(5);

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

/// Logs each warning only once in five minutes, so that a long wait does not fill the log.
pub(crate) struct Warnings {
    /// Under `--once` an error ends the agent, since someone is there to fix it.
    pub is_strict: bool,
    /// Each text with the time when it was logged. The last one is the one that occurred last.
    pub recent: Vec<(String, Instant)>,
}

impl Warnings {
    pub fn log(&mut self, text: &str) {
        let text = escaped(text);
        self.recent.retain(|(_, logged_at)| logged_at.elapsed() < REPEAT_AFTER);
        let earlier = self.recent.extract_if(.., |(logged, _)| *logged == text).next();
        if earlier.is_none() {
            tracing::warn!("{text}");
        }
        self.recent.push(earlier.unwrap_or((text, Instant::now())));
    }

    /// Unless it is strict, logs an error, so that the agent goes on with what it has.
    pub fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !self.is_strict => {
                self.log(&sentence(&error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

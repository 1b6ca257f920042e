//! Objects that commands read and write with the person's own rights.

use anyhow::Result;
use jiff::Timestamp;
use node_approver_api::{Api, DEADLINE, Resource};
use node_approver_controller::approvers::auto_approve_bindings;
use node_approver_controller::objects;
use node_approver_controller::status::Status;
use node_approver_core::quarantine::{LABEL, Quarantine};
use node_approver_core::{GATE_NAME, Node};
use node_approver_program::{Global, terminal};
use node_approver_types::{NodeName, shell_word};
use serde_json::{Value, json};

use super::setup;

const REVIEWS: Resource = Resource::v1("authentication.k8s.io", "selfsubjectreviews");

pub struct Admin {
    pub global: Global,
    pub api: Api,
    /// The approver's namespace.
    pub namespace: String,
    /// Whether the approver has published a status that we may read.
    pub has_status: bool,
}

impl Admin {
    pub async fn connect(global: &Global) -> Result<Self> {
        let (api, namespace) = setup::connect(global).await?;
        let status = Status::read(&api, &namespace).await;
        if status.as_ref().is_ok_and(Vec::is_empty) {
            terminal::note(&format!(
                "warning: no approver has run in the namespace {}; pass --namespace if it runs elsewhere",
                shell_word(&namespace)
            ));
        }
        let has_status = status.is_ok_and(|it| !it.is_empty());
        Ok(Self { global: global.clone(), api, namespace, has_status })
    }

    /// Null if there is none.
    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.api.read(path).await?.unwrap_or_default())
    }

    /// One in the approver's namespace. Null if there is none.
    pub async fn config_map(&self, name: &str) -> Result<Value> {
        self.get(&Resource::CONFIG_MAPS.object(Some(&self.namespace), name)).await
    }

    pub async fn write_config_map(&self, map: &Value) -> Result<()> {
        Ok(self.api.write(&Resource::CONFIG_MAPS.path(Some(&self.namespace)), map).await?)
    }

    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>> {
        let path = Resource::NODES.object(None, name.as_str());
        let json = self.api.get_optional(&path, DEADLINE).await?;
        Ok(json.map(|json| objects::node(&json)).transpose()?)
    }

    /// Also those that were lifted.
    pub async fn quarantines(&self) -> Result<Vec<Quarantine>> {
        let all = Resource::CONFIG_MAPS.collection(Some(&self.namespace));
        let all = all.labels(&format!("{LABEL}=true"));
        Ok(self.api.read_all(all, |json| objects::quarantine(json).ok()?).await?)
    }

    pub async fn in_quarantine(&self) -> Result<Vec<Quarantine>> {
        Ok(self.quarantines().await?.into_iter().filter(|it| it.lifted.is_none()).collect())
    }

    pub async fn has_gate(&self) -> bool {
        let binding = self.get(&Resource::POLICY_BINDINGS.object(None, GATE_NAME)).await;
        binding.is_ok_and(|it| it.is_object())
    }

    /// Warns if Kubernetes approves joins by itself. Unreadable bindings are left to `doctor`.
    pub async fn warn_of_bypass(&self) {
        let is_open = auto_approve_bindings(&self.api).await.is_ok_and(|it| !it.is_empty());
        if is_open && !self.has_gate().await {
            terminal::note(
                "warning: Kubernetes still lets other bootstrap tokens join under any name. To end \
                 that, install the gate, with the chart's `gate.enabled=true`.",
            );
        }
    }
}

/// Who the API server takes the person for.
pub struct Identity {
    /// `unknown` before Kubernetes 1.28, which does not say.
    pub user: String,
    /// By the API server's clock if it says, since requests and certificates are dated by that.
    pub now: Timestamp,
}

impl Identity {
    pub async fn of(api: &Api) -> Self {
        let question =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = api.post(&REVIEWS.path(None), question.to_string(), DEADLINE).await;
        let review: Value = serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or_default();
        let text = |pointer| review.pointer(pointer).and_then(Value::as_str);
        let now = text("/metadata/creationTimestamp").and_then(|time| time.parse().ok());
        Self {
            user: text("/status/userInfo/username").unwrap_or("unknown").to_owned(),
            now: now.unwrap_or_else(Timestamp::now),
        }
    }
}

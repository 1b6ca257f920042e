//! The writes that the scheduler asks for. Each is sent once, and is conditional on the version that
//! was judged.

pub mod render;

use std::sync::Arc;
use std::time::Duration;

use node_approver_api::{ApiError, DEADLINE, Failure, Resource, unless};
use node_approver_core::record::{LABEL, object_name_of};
use node_approver_core::{Admission, Csr, CsrId, Declaration, Source, UnsavedRecord};
use node_approver_types::NodeName;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::lease::Leadership;
use crate::objects;
use crate::report::{DecisionEvent, Operation};
use crate::sources::{Reader, read};

/// Events about cluster-scoped objects must be in this namespace.
const EVENT_NAMESPACE: &str = "default";

/// Which writes a controller makes while it leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    All,
    /// For a command that approves beside the controller: no reasons, no records and no sweep.
    ApprovalsOnly,
    /// None. It logs what it would approve.
    DryRun,
}

pub enum Write {
    Request { job: Job, body: String },
    Event(String),
    HostStatus(Declaration),
    Record(UnsavedRecord),
}

/// What a write on a request is meant to do.
pub struct Job {
    pub id: CsrId,
    pub operation: Operation,
    pub decision: Arc<DecisionEvent>,
    pub deadline: Duration,
    /// The DeclaredHosts whose join windows an approval uses up. Their statuses are written first.
    pub used_windows: Vec<Declaration>,
    /// The resource version that was judged.
    pub version: Box<str>,
}

pub type Sent<T = ()> = Result<T, ApiError>;

/// How a [`Write`] of the same name has ended.
pub enum WriteResult {
    Request { job: Job, reply: Reply },
    Event(Sent),
    HostStatus(Sent),
    Record { node: NodeName, result: Sent },
}

pub enum Reply {
    /// With the request as it is now.
    Written(Box<Csr>),
    /// The request had changed or was gone. This is what is there now.
    Conflict(Option<Box<Csr>>),
    /// It was not sent, because a live read disagreed with our facts or we have stopped leading.
    Withheld(&'static str),
    Failed(ApiError),
}

#[derive(Clone)]
pub struct Sender {
    pub reader: Arc<Reader>,
    pub leadership: watch::Receiver<Leadership>,
}

impl Sender {
    pub async fn send(self, write: Write) -> WriteResult {
        match write {
            Write::Request { job, body } => {
                let reply = self.update(&job, body).await.unwrap_or_else(Reply::Failed);
                WriteResult::Request { job, reply }
            }
            Write::Event(event) => {
                let path = Resource::EVENTS.path(Some(EVENT_NAMESPACE));
                WriteResult::Event(self.reader.api().post(&path, event, DEADLINE).await.map(drop))
            }
            Write::HostStatus(host) => {
                WriteResult::HostStatus(self.save_status(&host, DEADLINE).await.map(drop))
            }
            Write::Record(unsaved) => {
                let result = self.save(&unsaved).await;
                WriteResult::Record { node: unsaved.record.node, result }
            }
        }
    }

    async fn update(&self, job: &Job, body: String) -> Result<Reply, ApiError> {
        let DecisionEvent { request, verdict, .. } = &*job.decision;
        if let Some(join @ (Admission::Join { .. } | Admission::UnknownHost)) = &verdict.admission
            && let Some(node) = &request.node
        {
            // A watch may lag, so the Node and the host are read live before a node is let in.
            let path = Resource::NODES.object(None, node.as_str());
            let node = read(self.reader.api(), &path, objects::node);
            let (node, has_changed) = tokio::join!(node, self.has_host_changed(join));
            if node?.is_some() {
                return Ok(Reply::Withheld("its Node exists by now"));
            } else if has_changed? {
                return Ok(Reply::Withheld("its host has changed"));
            }
        }
        for declaration in &job.used_windows {
            if !self.save_status(declaration, job.deadline).await? {
                return Ok(Reply::Withheld("its host has changed"));
            }
        }
        if !self.leadership.borrow().may_write() {
            return Ok(Reply::Withheld("this replica does not lead"));
        }
        let (api, path) = (self.reader.api(), Resource::CSRS.object(None, &request.name));
        let decode = |json: &[u8]| objects::csr(json).map(Box::new).map_err(|e| api.malformed(e));
        match api.put(&format!("{path}/approval"), body, job.deadline).await {
            Ok(json) => Ok(Reply::Written(decode(&json)?)),
            Err(error) if matches!(error.kind, Failure::Conflict | Failure::NotFound) => {
                let now = api.get_optional(&path, job.deadline).await?;
                Ok(Reply::Conflict(now.map(|json| decode(&json)).transpose()?))
            }
            Err(error) => Err(error),
        }
    }

    async fn has_host_changed(&self, join: &Admission) -> Result<bool, ApiError> {
        let Admission::Join { source: Source::Inventory(inventory), host, .. } = join else {
            return Ok(false);
        };
        Ok(self.reader.host(inventory, host).await?.as_ref() != Some(&**host))
    }

    /// `false` if the object has changed or is gone, which the watch will show.
    async fn save_status(&self, host: &Declaration, deadline: Duration) -> Sent<bool> {
        let (path, body) = objects::declared_host::status_write(&self.reader.namespace, host);
        let written = self.reader.api().put(&path, body, deadline).await;
        Ok(unless(&[Failure::Conflict, Failure::NotFound], written)?.is_some())
    }

    async fn save(&self, unsaved: &UnsavedRecord) -> Sent {
        let (api, namespace) = (self.reader.api(), Some(self.reader.namespace.as_str()));
        let path = Resource::CONFIG_MAPS.object(namespace, &object_name_of(&unsaved.record.node));
        let is_stored = unsaved.resource_version.is_some();
        if is_stored && unsaved.is_expired {
            return api.delete(&path, DEADLINE).await;
        }
        let all = Resource::CONFIG_MAPS.path(namespace);
        match api.write(&all, &render::config_map(unsaved)).await {
            // If it has gone with its Node, the watch shows that, and the engine asks again.
            Err(error) if is_stored && error.kind == Failure::NotFound => Ok(()),
            Err(error) if error.kind == Failure::AlreadyExists => self.relabel(&path).await,
            other => other,
        }
    }

    /// Restores the label of a record that exists without it, so that our watch brings the record
    /// and the engine asks for another write. The content stays, as it may have a newer format.
    async fn relabel(&self, path: &str) -> Sent {
        let api = self.reader.api();
        let mut map: Value = api.parse(&api.get(path, DEADLINE).await?)?;
        let metadata = map.get_mut("metadata").and_then(Value::as_object_mut);
        let labels = metadata.map(|it| it.entry("labels").or_insert(json!({})));
        let label = |all: &mut Value| all.as_object_mut()?.insert(LABEL.into(), "true".into());
        if labels.and_then(label) != Some("true".into()) {
            api.put(path, map.to_string(), DEADLINE).await?;
        }
        Ok(())
    }
}

//! Sends what the scheduler hands it, once. Each write is conditional on the version that was judged.

use std::time::Duration;

use node_approver_api::{ApiError, DEADLINE, Failure, Resource};
use node_approver_core::facts::UnsavedRecord;
use node_approver_core::model::{Declaration, Source};
use node_approver_core::record::{self, object_name_of};
use node_approver_core::verdict::Admission;
use node_approver_types::name::NodeName;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Job, Reply, Write, WriteResult, render};
use crate::lease::Leadership;
use crate::objects;
use crate::report::DecisionEvent;
use crate::sources::{ReadError, Reader, read};

/// Events about cluster-scoped objects must be in this namespace.
const EVENT_NAMESPACE: &str = "default";

#[derive(Clone)]
pub struct Sender {
    pub reader: Reader,
    /// Where the records are.
    pub namespace: String,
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
                let posted = self.reader.api().post(&path, event, DEADLINE);
                WriteResult::Event(posted.await.map(drop))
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

    async fn update(&self, job: &Job, body: String) -> Result<Reply, ReadError> {
        let DecisionEvent { request, verdict, .. } = &*job.decision;
        if let Some(join @ (Admission::Join { .. } | Admission::UnknownHost)) = &verdict.admission
            && let Some(node) = &request.node
            && let Some(change) = self.changed_since_judged(node, join).await?
        {
            return Ok(Reply::Withheld(change));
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
            Err(error) => Err(error.into()),
        }
    }

    /// A watch may lag, so the Node and the host are read live before a node is let in.
    async fn changed_since_judged(
        &self,
        node: &NodeName,
        join: &Admission,
    ) -> Result<Option<&'static str>, ReadError> {
        let host_is_unchanged = async {
            let Admission::Join { source: Source::Inventory(inventory), host, .. } = join else {
                return Ok(true);
            };
            self.reader.host(inventory, host).await.map(|now| now.as_ref() == Some(&**host))
        };
        let path = Resource::NODES.object(None, node.as_str());
        let node = read(self.reader.api(), &path, objects::node);
        let (node, host_is_unchanged) = tokio::join!(node, host_is_unchanged);
        if node?.is_some() {
            return Ok(Some("its Node exists by now"));
        }
        Ok((!host_is_unchanged?).then_some("its host has changed"))
    }

    /// `false` if the object has changed or is gone, which the watch will show.
    async fn save_status(&self, host: &Declaration, deadline: Duration) -> Result<bool, ApiError> {
        let (path, body) = objects::declared_host::status_write(&self.namespace, host);
        match self.reader.api().put(&path, body, deadline).await {
            Err(error) if matches!(error.kind, Failure::Conflict | Failure::NotFound) => Ok(false),
            other => other.map(|_| true),
        }
    }

    async fn save(&self, unsaved: &UnsavedRecord) -> Result<(), ApiError> {
        let (api, namespace) = (self.reader.api(), Some(self.namespace.as_str()));
        let path = Resource::CONFIG_MAPS.object(namespace, &object_name_of(&unsaved.record.node));
        let body = render::config_map(unsaved).to_string();
        if unsaved.resource_version.is_some() {
            let written = match unsaved.is_expired {
                true => api.delete(&path, DEADLINE).await,
                false => api.put(&path, body, DEADLINE).await.map(drop),
            };
            // If it has gone with its Node, the watch shows that, and the engine asks again.
            return written
                .or_else(|it| if it.kind == Failure::NotFound { Ok(()) } else { Err(it) });
        }
        match api.post(&Resource::CONFIG_MAPS.path(namespace), body, DEADLINE).await {
            Err(error) if error.kind == Failure::AlreadyExists => self.relabel(&path).await,
            other => other.map(drop),
        }
    }

    /// Restores the label of a record that exists without it, so that our watch brings the record
    /// and the engine asks for another write. The content stays, as it may have a newer format.
    async fn relabel(&self, path: &str) -> Result<(), ApiError> {
        let api = self.reader.api();
        let mut map: Value = api.parse(&api.get(path, DEADLINE).await?)?;
        let metadata = map.get_mut("metadata").and_then(Value::as_object_mut);
        let labels =
            metadata.and_then(|it| it.entry("labels").or_insert(json!({})).as_object_mut());
        if labels.and_then(|it| it.insert(record::LABEL.into(), "true".into()))
            != Some("true".into())
        {
            api.put(path, map.to_string(), DEADLINE).await?;
        }
        Ok(())
    }
}

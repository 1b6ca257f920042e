//! Saves the records that the store lacks, at a steady pace.

use std::time::Instant;

use node_approver_core::docket::Docket;
use node_approver_core::facts::Unsaved;
use node_approver_core::model::Source;
use node_approver_core::name::NodeName;
use node_approver_core::record::{self, object_name_of};
use serde_json::json;

use super::optional::OptionalWrite;
use super::pace::Pace;
use super::writes::BACKGROUND_DEADLINE;
use crate::api::{Api, ApiError, Failure, Resource};

const MOST_AT_ONCE: usize = 4;

pub(super) struct RecordWriter {
    api: Api,
    namespace: String,
    health: OptionalWrite,
    pace: Pace,
    running: usize,
}

impl RecordWriter {
    pub fn new(api: Api, namespace: String) -> Self {
        let health = OptionalWrite::new("history is kept in memory only, and ends with a restart");
        Self { api, namespace, health, pace: Pace::new(20, 50), running: 0 }
    }

    /// Without their list we could overwrite a record of a newer format.
    pub fn has_work(docket: &Docket) -> bool {
        docket.has_unsaved_records()
            && docket.settings().policy.history.enabled
            && docket.facts().is_listed(&Source::Records)
    }

    /// Whether another write could start now, were it not for the pace.
    pub fn has_room(&self) -> bool {
        self.running < MOST_AT_ONCE && !self.health.is_paused()
    }

    pub fn ready_at(&self) -> Option<Instant> {
        (self.running < MOST_AT_ONCE).then(|| self.pace.ready_at().max(self.health.resumes_at))
    }

    /// Hand the outcome to [`Self::finish`].
    pub fn start(
        &mut self,
        docket: &mut Docket,
    ) -> Option<impl Future<Output = (NodeName, Result<(), ApiError>)> + use<>> {
        let unsaved = docket.next_unsaved_record()?;
        let (api, namespace) = (self.api.clone(), self.namespace.clone());
        self.running += 1;
        self.pace.take(Instant::now());
        Some(async move {
            let result = save(&api, &namespace, &unsaved).await;
            (unsaved.record.node, result)
        })
    }

    /// Returns the error if it is a fault.
    pub fn finish(
        &mut self,
        node: NodeName,
        result: Result<(), ApiError>,
        docket: &mut Docket,
    ) -> Option<ApiError> {
        self.running = self.running.saturating_sub(1);
        match result.as_ref().map_err(|error| error.kind) {
            // The watch brings what is there, and with it another try.
            Err(Failure::Conflict | Failure::AlreadyExists) => return None,
            Ok(()) | Err(Failure::Invalid) => {}
            Err(_) => docket.save_again(node),
        }
        self.health.note(result)
    }
}

async fn save(api: &Api, namespace: &str, unsaved: &Unsaved) -> Result<(), ApiError> {
    let Unsaved { record, resource_version } = unsaved;
    let name = object_name_of(&record.node);
    let body = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": name,
            "resourceVersion": resource_version,
            "labels": {record::LABEL: "true"},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": record.node, "uid": record.node_uid},
            ],
        },
        "data": record.to_data(),
    });
    let (maps, body) = (Resource::CONFIG_MAPS, body.to_string());
    let saved = match resource_version {
        Some(_) => api.put(&maps.object(Some(namespace), &name), body, BACKGROUND_DEADLINE).await,
        None => api.post(&maps.path(Some(namespace)), body, BACKGROUND_DEADLINE).await,
    };
    saved.map(drop)
}

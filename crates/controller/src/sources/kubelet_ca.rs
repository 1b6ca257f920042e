//! Finding the kubelet CA, and following it as it rotates.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{StreamExt, select_all};
use node_approver_api::{ApiError, Backoff, Failure, Resource, Watcher};
use node_approver_core::{KubeletCa, Object, SourceStatus};
use node_approver_types::{CaBundle, decode};
use tokio::time::{sleep, timeout};

use super::reader::Reader;
use super::sink::{Sink, SinkResult, when_denied};
use crate::objects::CaLocation;

const FILE_POLL: Duration = Duration::from_secs(2);
const KUBECONFIG_POLL: Duration = Duration::from_secs(30);
/// Where we only guess at a ConfigMap, a denial is the usual case.
const GUESS_RETRY: Duration = Duration::from_mins(10);

pub async fn follow(reader: &Reader, sink: &mut Sink, setting: Option<&KubeletCa>) -> SinkResult {
    if let Some(KubeletCa::File(path)) = setting {
        return follow_file(path, sink).await;
    }
    let (api, locations) = (reader.api(), CaLocation::candidates(setting, &reader.namespace));
    let denied = setting.map_or(Backoff::between(GUESS_RETRY, GUESS_RETRY), |_| when_denied());
    let mut changes = select_all(locations.iter().cloned().enumerate().map(|(rank, at)| {
        let named = Resource::CONFIG_MAPS.collection(Some(&at.namespace)).named(&at.name);
        let bundle = move |json: &[u8]| at.bundle(json).ok().flatten().map(Arc::new);
        let watcher = Watcher::new(api.clone(), named).when_denied(denied.clone());
        watcher.follow(bundle).map(move |it| (rank, it.map(Option::flatten)))
    }));
    // What is known of each ConfigMap. It is skipped while we may not read it.
    let mut readings = vec![Err(SourceStatus::Starting); locations.len()];
    let is_denied = |reading: &Result<_, _>| matches!(reading, Err(SourceStatus::Skipped(_)));
    let mut last = Err(SourceStatus::Starting);
    loop {
        if let Ok(Some((rank, now))) = timeout(KUBECONFIG_POLL, changes.next()).await
            && let Some(reading) = readings.get_mut(rank)
            // An outage changes nothing for one that we may not read anyway.
            && !(is_denied(reading) && now.as_ref().is_err_and(ApiError::is_transient))
        {
            *reading = now.map_err(|error| match error.kind {
                Failure::Forbidden => SourceStatus::Skipped(error.to_string()),
                _ => SourceStatus::Failing(error.to_string()),
            });
        }
        // The first with a bundle, once all before it are known to have none.
        let found =
            readings.iter().filter(|it| !is_denied(it)).find_map(|it| it.clone().transpose());
        let choice = found.unwrap_or_else(|| match setting.and(locations.first()) {
            Some(at) => {
                let lacking =
                    SourceStatus::Skipped(format!("{at} has no CA certificate under {}", at.key));
                Err(readings.iter().find_map(|it| it.clone().err()).unwrap_or(lacking))
            }
            None => (CaBundle::from_der("the kubeconfig".to_owned(), api.ca()).map(Arc::new))
                .ok_or(SourceStatus::Absent),
        });
        publish(choice, &mut last, sink).await?;
    }
}

async fn follow_file(path: &Path, sink: &mut Sink) -> SinkResult {
    let (origin, mut last) = (path.display(), Err(SourceStatus::Starting));
    loop {
        let bundle = match std::fs::read(path).and_then(|pem| decode(&pem)) {
            Ok(pem) => CaBundle::from_pem(origin.to_string(), pem.as_bytes())
                .ok_or_else(|| format!("{origin} holds no CA certificate")),
            Err(error) => Err(format!("cannot read {origin}: {error}")),
        };
        publish(bundle.map(Arc::new).map_err(SourceStatus::Skipped), &mut last, sink).await?;
        sleep(FILE_POLL).await;
    }
}

/// The CA, or else the condition that the source is in for lack of one.
type Choice = Result<Arc<CaBundle>, SourceStatus>;

async fn publish(choice: Choice, last: &mut Choice, sink: &mut Sink) -> SinkResult {
    if std::mem::replace(last, choice.clone()) == choice {
        return Ok(());
    }
    match choice {
        Ok(bundle) => sink.list([("", Object::KubeletCa(bundle))]).await,
        Err(condition) => sink.set(condition).await,
    }
}

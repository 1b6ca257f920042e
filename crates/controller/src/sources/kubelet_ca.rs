//! Finding the kubelet CA, and following it as it rotates.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{StreamExt, select_all};
use node_approver_api::{ApiError, Backoff, Failure, Resource};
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

/// What is known of one ConfigMap. `None` at first.
type Reading = Option<Result<Option<Arc<CaBundle>>, ApiError>>;

pub async fn follow(reader: &Reader, sink: &mut Sink, setting: Option<&KubeletCa>) -> SinkResult {
    if let Some(KubeletCa::File(path)) = setting {
        return follow_file(path, sink).await;
    }
    let (api, locations) = (reader.api(), CaLocation::candidates(setting, &reader.namespace));
    let denied = setting.map_or(Backoff::between(GUESS_RETRY, GUESS_RETRY), |_| when_denied());
    let mut changes = select_all(locations.iter().cloned().enumerate().map(|(rank, at)| {
        let named = Resource::CONFIG_MAPS.collection(Some(&at.namespace)).named(&at.name);
        let bundle = move |json: &[u8]| at.bundle(json).ok().flatten().map(Arc::new);
        api.follow(named, denied.clone(), bundle).map(move |it| (rank, it.map(Option::flatten)))
    }));
    let (mut readings, mut last) = (vec![None; locations.len()], Err(SourceStatus::Starting));
    loop {
        if let Ok(Some((rank, now))) = timeout(KUBECONFIG_POLL, changes.next()).await
            && let Some(reading) = readings.get_mut(rank)
            // An outage changes nothing for one that we may not read anyway.
            && !(denial(reading).is_some() && now.as_ref().is_err_and(ApiError::is_transient))
        {
            *reading = Some(now);
        }
        // The first with a bundle, once all before it are known to have none.
        let found = readings.iter().find_map(|reading| match reading {
            None => Some(Err(SourceStatus::Starting)),
            Some(Ok(bundle)) => bundle.clone().map(Ok),
            Some(Err(_)) if denial(reading).is_some() => None,
            Some(Err(error)) => Some(Err(SourceStatus::Failing(error.to_string()))),
        });
        let choice = found.unwrap_or_else(|| match setting.and(locations.first()) {
            Some(at) => {
                let lacking = || format!("{at} has no CA certificate under {}", at.key);
                Err(SourceStatus::Skipped(readings.iter().find_map(denial).unwrap_or_else(lacking)))
            }
            None => (CaBundle::from_der("the kubeconfig".to_owned(), api.ca()).map(Arc::new))
                .ok_or(SourceStatus::Absent),
        });
        publish(choice, &mut last, sink).await?;
    }
}

fn denial(reading: &Reading) -> Option<String> {
    let error = reading.as_ref()?.as_ref().err()?;
    (error.kind == Failure::Forbidden).then(|| error.to_string())
}

async fn follow_file(path: &Path, sink: &mut Sink) -> SinkResult {
    let (mut last, mut last_read) = (Err(SourceStatus::Starting), None);
    loop {
        let read = std::fs::read(path).and_then(|pem| decode(&pem)).map_err(|e| e.to_string());
        if last_read.as_ref() != Some(&read) {
            let origin = path.display().to_string();
            let bundle = match last_read.insert(read) {
                Ok(pem) => CaBundle::from_pem(origin.clone(), pem.as_bytes())
                    .ok_or_else(|| format!("{origin} holds no CA certificate")),
                Err(error) => Err(format!("cannot read {origin}: {error}")),
            };
            publish(bundle.map(Arc::new).map_err(SourceStatus::Skipped), &mut last, sink).await?;
        }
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

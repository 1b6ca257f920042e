//! Finding the kubelet CA, and following it as it rotates.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use node_approver_core::config::KubeletCa;
use node_approver_core::facts::SourceStatus;
use node_approver_core::model::{Object, Update};
use node_approver_types::certificate::CaBundle;
use node_approver_types::encoding::decode;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::reader::Reader;
use super::reflector::Reflector;
use super::sink::{Sink, SinkResult};
use crate::objects::CaLocation;

const FILE_POLL: Duration = Duration::from_secs(2);
const KUBECONFIG_POLL: Duration = Duration::from_secs(30);

pub(super) async fn follow(
    reader: &Reader,
    sink: &mut Sink,
    configured: Option<&KubeletCa>,
    namespace: &str,
) -> SinkResult {
    if let Some(KubeletCa::File(path)) = configured {
        return follow_file(path, sink).await;
    }
    let locations = CaLocation::candidates(configured, namespace);
    let (sender, mut updates) = mpsc::channel(locations.len());
    let mut reflectors = JoinSet::new();
    for (rank, at) in locations.iter().cloned().enumerate() {
        // Most clusters lack or forbid some of these, which is not worth a warning.
        let mut part = sink.part(rank, sender.clone(), configured.is_none());
        let (reader, reflector) = (reader.clone(), Reflector::KubeletCa(at));
        let budget = reader.api().budget().clone();
        reflectors.spawn(budget.meter(async move { reflector.run(&reader, &mut part).await }));
    }

    let mut candidates = vec![Candidate::default(); locations.len()];
    let mut last = Err(SourceStatus::Starting);
    loop {
        if let Ok(Some((rank, update))) =
            tokio::time::timeout(KUBECONFIG_POLL, updates.recv()).await
            && let Some(candidate) = candidates.get_mut(rank)
        {
            candidate.apply(update);
        }
        let choice = choose(&candidates).unwrap_or_else(|| match (configured, locations.first()) {
            (Some(_), Some(at)) => {
                let denied = candidates.iter().find_map(|candidate| candidate.denied.clone());
                let lacking = || format!("{at} has no CA certificate under {}", at.key);
                Err(SourceStatus::Skipped(denied.unwrap_or_else(lacking)))
            }
            _ => (CaBundle::from_der("the kubeconfig".to_owned(), reader.api().ca()).map(Arc::new))
                .ok_or(SourceStatus::Absent),
        });
        publish(choice, &mut last, sink).await?;
    }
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

/// What is known of one ConfigMap.
#[derive(Clone, Default)]
struct Candidate {
    known: bool,
    bundle: Option<Arc<CaBundle>>,
    /// What a list under way has found so far.
    listing: Option<Option<Arc<CaBundle>>>,
    outage: Option<String>,
    denied: Option<String>,
}

impl Candidate {
    fn apply(&mut self, update: Update) {
        match update {
            Update::Listing(_) => self.listing = Some(None),
            Update::Put(_, _, Object::KubeletCa(bundle)) => {
                *self.listing.as_mut().unwrap_or(&mut self.bundle) = Some(bundle);
            }
            Update::Listed(_) => {
                let bundle = self.listing.take().flatten();
                *self = Self { known: true, bundle, ..Self::default() };
            }
            Update::Put(..) | Update::Remove(..) | Update::Absent(_) => self.bundle = None,
            Update::Skipped(_, why) => {
                (self.known, self.outage, self.denied) = (true, None, Some(why));
            }
            Update::Failing(_, why) => self.outage = Some(why),
            Update::Recovered(_) => self.outage = None,
        }
    }
}

/// The first candidate with a bundle, once all before it are known to have none.
fn choose(candidates: &[Candidate]) -> Option<Choice> {
    candidates.iter().find_map(|candidate| match candidate {
        Candidate { outage: Some(why), .. } => Some(Err(SourceStatus::Failing(why.clone()))),
        Candidate { known: false, .. } => Some(Err(SourceStatus::Starting)),
        Candidate { bundle, .. } => bundle.clone().map(Ok),
    })
}

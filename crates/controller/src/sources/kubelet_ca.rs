//! Finding the kubelet CA, and following it as it rotates.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use node_approver_api::{Api, Resource};
use node_approver_core::config::KubeletCa;
use node_approver_core::model::{Object, Update};
use node_approver_types::certificate::CaBundle;
use node_approver_types::encoding::decode;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Reader;
use super::reflector::{Reflector, Target};
use super::sink::{Flow, Sink};
use crate::objects::CaLocation;

const FILE_POLL: Duration = Duration::from_secs(2);
const KUBECONFIG_POLL: Duration = Duration::from_secs(30);

pub(super) async fn follow(
    reader: &Reader,
    sink: &mut Sink,
    configured: Option<&KubeletCa>,
    namespace: &str,
) -> Flow {
    if let Some(KubeletCa::File(path)) = configured {
        return follow_file(path, sink).await;
    }
    let locations = CaLocation::candidates(configured, namespace);
    let (sender, mut updates) = mpsc::channel(locations.len());
    let mut reflectors = JoinSet::new();
    for (rank, at) in locations.iter().cloned().enumerate() {
        let one = Resource::CONFIG_MAPS.collection(Some(&at.namespace)).named(&at.name);
        let reflector = Reflector::new(Target::BuiltIn(one), move |json| {
            Ok(at.bundle(json)?.map(|bundle| Object::KubeletCa(bundle.into())))
        });
        // Most clusters lack or forbid some of these, which is not worth a warning.
        let (reader, mut part) = (reader.clone(), sink.part(rank, sender.clone()));
        if configured.is_none() {
            part = part.for_a_guess();
        }
        reflectors.spawn(async move { reflector.run(&reader, &mut part).await });
    }

    let mut candidates = vec![Candidate::default(); locations.len()];
    let mut last = Choice::Undecided;
    loop {
        if let Ok(Some((rank, update))) =
            tokio::time::timeout(KUBECONFIG_POLL, updates.recv()).await
            && let Some(candidate) = candidates.get_mut(rank)
        {
            candidate.apply(update);
        }
        let choice = choose(&candidates).unwrap_or_else(|| match (configured, locations.first()) {
            (Some(_), Some(at)) => Choice::Missing(
                (candidates.iter().find_map(|candidate| candidate.denied.clone()))
                    .unwrap_or_else(|| format!("{at} has no CA certificate under {}", at.key)),
            ),
            _ => kubeconfig_ca(reader.api()).map_or(Choice::Nowhere, Choice::Found),
        });
        publish(choice, &mut last, sink).await?;
    }
}

async fn follow_file(path: &Path, sink: &mut Sink) -> Flow {
    let (mut last, mut last_read) = (Choice::Undecided, None);
    loop {
        let read = std::fs::read(path).and_then(|pem| decode(&pem)).map_err(|e| e.to_string());
        if last_read.as_ref() != Some(&read) {
            let origin = path.display().to_string();
            let choice = match last_read.insert(read) {
                Ok(pem) => CaBundle::from_pem(origin.clone(), pem.as_bytes()).map_or_else(
                    || Choice::Missing(format!("{origin} holds no CA certificate")),
                    |bundle| Choice::Found(bundle.into()),
                ),
                Err(error) => Choice::Missing(format!("cannot read {origin}: {error}")),
            };
            publish(choice, &mut last, sink).await?;
        }
        sleep(FILE_POLL).await;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Undecided,
    Found(Arc<CaBundle>),
    Failing(String),
    /// The configured place does not have it.
    Missing(String),
    Nowhere,
}

async fn publish(choice: Choice, last: &mut Choice, sink: &mut Sink) -> Flow {
    if choice == *last {
        return Ok(());
    }
    last.clone_from(&choice);
    match choice {
        Choice::Undecided => Ok(()),
        Choice::Found(bundle) => sink.only(Object::KubeletCa(bundle)).await,
        Choice::Failing(why) => sink.failing(why).await,
        Choice::Missing(why) => sink.skipped(why).await,
        Choice::Nowhere => sink.absent().await,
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
        Candidate { outage: Some(why), .. } => Some(Choice::Failing(why.clone())),
        Candidate { known: false, .. } => Some(Choice::Undecided),
        Candidate { bundle, .. } => bundle.clone().map(Choice::Found),
    })
}

fn kubeconfig_ca(api: &Api) -> Option<Arc<CaBundle>> {
    CaBundle::from_der("the kubeconfig".to_owned(), api.ca()).map(Arc::new)
}

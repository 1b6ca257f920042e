//! Lists the requests again while some are set aside. The watch goes on, so no new request waits.

use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, Resource};
use node_approver_core::engine::Engine;
use node_approver_core::model::Csr;
use tokio::time::sleep_until;

use crate::objects;

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Between those, the pause is this many times as long as the list took.
const PAUSE_FACTOR: u32 = 10;
const PAGE_DEADLINE: Duration = Duration::from_secs(60);

pub(super) enum Step {
    Begin,
    Listed(Box<Csr>),
    End(Result<(), ApiError>),
}

pub(super) struct Relist {
    api: Api,
    not_before: Instant,
    /// With its start.
    under_way: Option<(BoxStream<'static, Step>, Instant)>,
}

impl Relist {
    pub fn new(api: Api) -> Self {
        Self { api, not_before: Instant::now(), under_way: None }
    }

    /// `None` at once if there is nothing to do. Dropping the future loses nothing.
    pub async fn next(&mut self, is_wanted: bool) -> Option<Step> {
        match &mut self.under_way {
            Some((steps, _)) => steps.next().await,
            None if is_wanted => {
                sleep_until(self.not_before.into()).await;
                Some(Step::Begin)
            }
            None => None,
        }
    }

    pub fn apply(&mut self, step: Step, engine: &mut Engine) {
        match step {
            Step::Begin => {
                engine.pending_mut().begin_recall();
                self.under_way = Some((self.list(), Instant::now()));
            }
            Step::Listed(csr) => engine.pending_mut().recall(*csr, Timestamp::now()),
            Step::End(result) => {
                let took = self.under_way.take().map_or(Duration::ZERO, |(_, at)| at.elapsed());
                self.not_before =
                    Instant::now() + (took * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                match result {
                    Ok(()) => engine.pending_mut().end_recall(),
                    Err(error) => tracing::warn!("cannot read the requests set aside: {error}"),
                }
            }
        }
    }

    fn list(&self) -> BoxStream<'static, Step> {
        let list = self.api.list(Resource::CSRS.collection(None), PAGE_DEADLINE);
        let steps = stream::unfold(list, |mut list| async {
            loop {
                let step = match list.next().await {
                    Ok(Some(json)) => objects::csr(&json).ok().map(|csr| Step::Listed(csr.into())),
                    end => Some(Step::End(end.map(drop))),
                };
                if let Some(step) = step {
                    return Some((step, list));
                }
            }
        });
        steps.boxed()
    }
}

//! Lists the requests again while some are set aside. The watch goes on, so no new request waits.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use node_approver_api::{Api, ApiError, LONG_DEADLINE, Resource};
use node_approver_core::Engine;
use tokio::time::sleep_until;

use crate::objects;

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Between those, the pause is this many times as long as the list took.
const PAUSE_FACTOR: u32 = 10;

type Items = BoxStream<'static, Result<Option<Bytes>, ApiError>>;

pub(super) struct Relist {
    api: Api,
    not_before: Instant,
    /// The running list's items, and when it began. `Ok(None)` is the end of the list.
    under_way: Option<(Items, Instant)>,
}

impl Relist {
    pub fn new(api: Api) -> Self {
        Self { api, not_before: Instant::now(), under_way: None }
    }

    /// Begins a list, or hands the engine its next request. `None` at once if there is nothing to
    /// do. Dropping the future loses nothing.
    pub async fn step(&mut self, engine: &mut Engine, is_wanted: bool) -> Option<()> {
        let Some((items, began)) = &mut self.under_way else {
            is_wanted.then(|| sleep_until(self.not_before.into()))?.await;
            engine.pending.begin_relist();
            let list = self.api.list(Resource::CSRS.collection(None), LONG_DEADLINE);
            let items = stream::unfold(list, |mut list| async { Some((list.next().await, list)) });
            self.under_way = Some((items.boxed(), Instant::now()));
            return Some(());
        };
        match items.next().await? {
            Ok(Some(json)) => {
                if let Ok(csr) = objects::csr(&json) {
                    engine.pending.relist(csr, Timestamp::now());
                }
                return Some(());
            }
            Ok(None) => engine.pending.end_relist(),
            Err(error) => tracing::warn!("cannot read the requests set aside: {error}"),
        }
        let pause = (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        (self.under_way, self.not_before) = (None, Instant::now() + pause);
        Some(())
    }
}

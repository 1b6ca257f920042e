//! What one cluster of a fleet may take of the process, so that it cannot hurt the others.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::ready;
use std::time::Duration;

use futures::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, Sleep, sleep_until};
use tracing::Instrument;

/// Of each kind: requests to the API server, handshakes with kubelets, and DNS queries.
const CONNECTIONS: usize = 32;
/// A cluster may work for one part in so many of the time, and this long without a pause.
const PROCESSOR_PARTS: u32 = 5;
const PROCESSOR_BURST: Duration = Duration::from_millis(500);
/// An answer is small up to this part of the memory. One on each connection takes about a sixth.
const SMALL_PARTS: usize = 256;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The limits, as metrics and the log name them.
const LIMITS: [&str; 3] = ["memory", "connections", "processor"];

/// Clones share one account. The default has no limits.
#[derive(Clone, Default)]
pub struct Budget(Option<Arc<Mutex<Account>>>);

struct Account {
    memory: usize,
    /// Held while a large answer is being read.
    turn: Arc<Semaphore>,
    /// When the processor time that it has used will have been earned.
    earned_at: Instant,
    /// By limit: how often it was exceeded, and when that was last logged.
    overruns: [(&'static str, u64, Option<Instant>); 3],
}

impl Budget {
    /// Half of `memory` is for the cluster's objects, and a third for the one large answer being read.
    /// A third of 32 MiB holds the largest object that etcd stores, with every character escaped.
    pub fn new(memory: usize) -> Self {
        let (overruns, turn) = (LIMITS.map(|it| (it, 0, None)), Semaphore::new(1).into());
        let account = Account { memory, turn, earned_at: Instant::now(), overruns };
        Self(Some(Arc::new(account.into())))
    }

    pub fn room_for_objects(&self) -> usize {
        self.account().map_or(usize::MAX, |account| account.memory / 2)
    }

    pub fn overruns(&self) -> Vec<(&'static str, u64)> {
        let all = self.account().into_iter().flat_map(|account| account.overruns);
        all.map(|(limit, count, _)| (limit, count)).collect()
    }

    /// Counts an overrun, and logs what follows from it.
    pub fn exceed(&self, limit: &str, consequence: &str) {
        let Some(mut account) = self.account() else { return };
        for (_, count, logged) in account.overruns.iter_mut().filter(|it| it.0 == limit) {
            *count += 1;
            if logged.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
                *logged = Some(Instant::now());
                tracing::warn!(limit, "this cluster is over its budget: {consequence}");
            }
        }
    }

    /// Permits for one kind of connection, of which a cluster without a budget has `usual`.
    pub fn connections(&self, usual: usize) -> Connections {
        let most = if self.0.is_some() { usual.min(CONNECTIONS) } else { usual };
        Connections { permits: Arc::new(Semaphore::new(most)), budget: self.clone() }
    }

    /// Prepares a task of this cluster: it logs under the cluster's name, its processor time is
    /// charged, and it pauses while the cluster has used too much.
    pub fn meter<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let (budget, mut work) = (self.clone(), Box::pin(work.in_current_span()));
        let mut pause = None::<std::pin::Pin<Box<Sleep>>>;
        poll_fn(move |context| {
            if budget.0.is_none() {
                return work.poll_unpin(context);
            }
            // After one pause it runs whatever the debt, so that no task starves the Lease's.
            pause = pause.take().or_else(|| Some(Box::pin(sleep_until(budget.resumes_at()?))));
            if let Some(sleep) = &mut pause {
                ready!(sleep.poll_unpin(context));
            }
            pause = None;
            let (start, polled) = (thread_time(), work.poll_unpin(context));
            if let Some(mut account) = budget.account() {
                let used = thread_time().saturating_sub(start);
                account.earned_at = account.earned_at.max(Instant::now()) + used * PROCESSOR_PARTS;
            }
            polled
        })
    }

    /// `None` if there is no need to pause.
    fn resumes_at(&self) -> Option<Instant> {
        let at = self.account()?.earned_at.checked_sub(PROCESSOR_BURST * PROCESSOR_PARTS);
        let at = at.filter(|at| *at > Instant::now())?;
        self.exceed("processor", "it is slowed down to a fifth of a core");
        Some(at)
    }

    pub(super) fn buffer(&self) -> Buffer {
        Buffer { budget: self.clone(), turn: None }
    }

    fn account(&self) -> Option<MutexGuard<'_, Account>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[derive(Clone)]
pub struct Connections {
    permits: Arc<Semaphore>,
    pub(super) budget: Budget,
}

impl Connections {
    /// Waits for a turn, which lasts until the permit is dropped.
    pub async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        if self.permits.available_permits() == 0 {
            self.budget.exceed("connections", "requests or look-ups wait for their turn");
        }
        self.permits.acquire().await.ok()
    }
}

/// The room for one answer. Large ones take turns, since one that failed for the size of another
/// would let a single node keep its cluster's lists from ending.
pub(super) struct Buffer {
    budget: Budget,
    turn: Option<OwnedSemaphorePermit>,
}

impl Buffer {
    pub async fn resize(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.check(bytes)?;
        let if_large =
            |it: MutexGuard<Account>| (bytes > it.memory / SMALL_PARTS).then(|| it.turn.clone());
        let turn = self.budget.account().and_then(if_large);
        match turn {
            Some(turn) if self.turn.is_none() => self.turn = turn.acquire_owned().await.ok(),
            Some(_) => {}
            None => self.turn = None,
        }
        Ok(())
    }

    pub fn check(&self, bytes: usize) -> Result<(), &'static str> {
        if self.budget.account().is_none_or(|it| bytes <= it.memory / 3) {
            return Ok(());
        }
        self.budget.exceed("memory", "an answer is too large for --cluster-memory");
        Err("it is too large for this cluster's budget of memory")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overruns(budget: &Budget, limit: &str) -> u64 {
        budget.overruns().into_iter().find(|it| it.0 == limit).unwrap().1
    }

    #[test]
    fn large_answers_take_turns_and_a_small_one_never_waits() {
        let budget = Budget::new(3000);
        let resize = |buffer: &mut Buffer, bytes| buffer.resize(bytes).now_or_never();
        let (mut first, mut second) = (budget.buffer(), budget.buffer());
        assert_eq!([900, 1000].map(|bytes| resize(&mut first, bytes)), [Some(Ok(())); 2]);
        assert_eq!([10, 900].map(|bytes| resize(&mut second, bytes)), [Some(Ok(())), None]);
        assert_eq!([resize(&mut first, 10), resize(&mut second, 900)], [Some(Ok(())); 2]);
        drop(second);
        assert_eq!((resize(&mut first, 900), overruns(&budget, "memory")), (Some(Ok(())), 0));
        assert!(matches!(resize(&mut first, 1001), Some(Err(_))));
        assert_eq!(overruns(&budget, "memory"), 1);
        assert_eq!(resize(&mut Budget::default().buffer(), usize::MAX), Some(Ok(())));
    }

    #[tokio::test]
    async fn the_connection_past_the_limit_waits_for_a_turn() {
        let budget = Budget::new(0);
        let connections = budget.connections(1000);
        let mut held = Vec::from_iter((0..1000).map_while(|_| connections.permit().now_or_never()));
        assert_eq!((held.len(), overruns(&budget, "connections")), (CONNECTIONS, 1));
        held.pop();
        assert!(connections.permit().now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_cluster_in_debt_pauses_and_its_neighbour_does_not() {
        let (busy, neighbour) = (Budget::new(0), Budget::new(0));
        let spin = async {
            let start = thread_time();
            while thread_time() - start < Duration::from_millis(100) {}
        };
        let before = busy.account().unwrap().earned_at;
        busy.meter(spin).await;
        assert!(busy.account().unwrap().earned_at - before >= Duration::from_millis(500));

        busy.account().unwrap().earned_at += Duration::from_hours(1);
        assert!(busy.meter(async {}).now_or_never().is_none());
        assert!(neighbour.meter(async {}).now_or_never().is_some());
        assert_eq!(overruns(&busy, "processor"), 1);
        assert_eq!(overruns(&neighbour, "processor"), 0);
    }
}

//! What a replica's requests say about it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::Method;

use crate::proxy::Exchange;

pub(super) const WINDOW: Duration = Duration::from_secs(1);
/// Pauses that double from 50 ms allow 5 tries in a window, and a few loops may share a path. A
/// loop without pauses makes hundreds. A busy machine only lowers the count.
const MOST_REPEATS: usize = 40;

/// The most often that one request was repeated within a [`WINDOW`]. Fails if that is a hot loop.
pub(super) fn peak_repeats(exchanges: &[Arc<Exchange>]) -> Result<usize> {
    let mut recent = HashMap::<_, VecDeque<Instant>>::new();
    let mut peak = 0;
    for exchange in exchanges {
        let Exchange { method, path, body, arrived, .. } = &**exchange;
        // Creations share a path, and differ in their body.
        let times = recent.entry((method, path, (method == Method::POST).then_some(body)));
        let times = times.or_default();
        times.retain(|&time| arrived.duration_since(time) < WINDOW);
        times.push_back(*arrived);
        peak = peak.max(times.len());
        ensure!(peak <= MOST_REPEATS, "a hot loop: {method} {path}, {peak} times in {WINDOW:?}");
    }
    Ok(peak)
}

/// Whether this won, renewed or released the Lease.
pub(super) fn wrote_lease(exchange: &Exchange) -> bool {
    exchange.is_write() && exchange.path.contains("/leases") && exchange.has_succeeded()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gets(paths: u64, every_ms: u64) -> Vec<Arc<Exchange>> {
        let start = Instant::now();
        let get = |index| Exchange {
            arrived: start + Duration::from_millis(index * every_ms),
            method: Method::GET,
            path: format!("/{}", index % paths),
            query: format!("resourceVersion={index}"),
            body: String::new(),
            token: String::new(),
            trouble: Default::default(),
            status: Default::default(),
        };
        (0..200).map(get).map(Arc::new).collect()
    }

    #[test]
    fn only_quick_repeats_of_one_request_are_a_hot_loop() {
        assert_eq!(peak_repeats(&gets(1, 100)).ok(), Some(10));
        assert_eq!(peak_repeats(&gets(100, 1)).ok(), Some(2));
        assert_eq!(peak_repeats(&gets(1, 10)).ok(), None);
    }
}

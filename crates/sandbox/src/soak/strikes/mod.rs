//! How each fault is brought about. Each waits for a sign that the approver has met it, and
//! calls [`Stage::hold`] once.

mod cluster;
mod fleet;
mod leadership;
mod network;

use super::stage::Stage;
use crate::proxy::Exchange;

impl Stage {
    fn any_sent(&self, wanted: impl Fn(&Exchange) -> bool) -> bool {
        self.replicas.iter().any(|replica| replica.count(&wanted) > 0)
    }

    /// In a fleet, only the replica that leads a cluster watches it.
    fn each_watcher_sent(&self, wanted: impl Fn(&Exchange) -> bool) -> bool {
        if self.bystander.is_some() { self.any_sent(wanted) } else { self.each_sent(wanted) }
    }

    fn each_sent(&self, wanted: impl Fn(&Exchange) -> bool) -> bool {
        self.replicas.iter().all(|replica| replica.count(&wanted) > 0)
    }
}

//! Faults between the replicas and the API server.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::proxy::{Exchange, FaultProxy, Target, Trouble};
use crate::soak::stage::Stage;

/// Longer than a short Lease's renew deadline.
const STALL: Duration = Duration::from_millis(3200);

impl Stage {
    /// First only approvals suffer, so that a leader is there to retry them. Then everything does.
    pub(in crate::soak) fn disturb(&mut self, trouble: Trouble) -> Result<()> {
        let is_hit = |exchange: &Exchange| exchange.trouble.get() == Some(&trouble);
        self.inflict(trouble, Target::Approvals);
        self.endure("an approval to be hit", |stage| stage.any_sent(is_hit))?;
        self.hold()?;
        self.inflict(trouble, Target::Everything);
        self.proxies().for_each(FaultProxy::cut);
        self.endure("another request to be hit", |stage| {
            stage.any_sent(|exchange| is_hit(exchange) && !exchange.is_approval())
        })?;
        self.see_bystander_served()?;
        self.proxies().for_each(FaultProxy::heal);
        Ok(())
    }

    pub(in crate::soak) fn tear_watches(&mut self) -> Result<()> {
        self.inflict(Trouble::TearWatches, Target::Everything);
        self.endure("watches to be torn", |stage| {
            stage.each_watcher_sent(|exchange| exchange.trouble.get().is_some())
        })?;
        self.hold()?;
        self.proxies().for_each(FaultProxy::heal);
        Ok(())
    }

    /// Approvals are under way when it begins, and arrive after their sender has ceased to lead.
    pub(in crate::soak) fn stall(&mut self) -> Result<()> {
        self.inflict(Trouble::Stall, Target::Approvals);
        self.until("an approval to be held up", |stage| {
            stage.any_sent(|exchange| exchange.trouble.get().is_some()).then_some(())
        })?;
        self.inflict(Trouble::Stall, Target::Everything);
        let stalled = Instant::now();
        self.hold()?;
        self.pass(STALL.saturating_sub(stalled.elapsed()))?;
        self.proxies().for_each(FaultProxy::heal);
        Ok(())
    }

    /// Nothing ends this one: the replicas must give up on their connections.
    pub(in crate::soak) fn silence(&mut self) -> Result<()> {
        self.proxies().for_each(FaultProxy::silence);
        self.hold()
    }

    pub(super) fn inflict(&self, trouble: Trouble, target: Target) {
        self.proxies().for_each(|proxy| proxy.inflict(trouble, target));
    }
}

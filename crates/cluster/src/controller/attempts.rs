//! Where the writing for each request stands, so that there is one write at a time and no hot loop.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use node_approver_core::docket::{Case, CaseId};

use super::pace::Pace;
use crate::api::{ApiError, Backoff, Patience};

#[derive(Debug, Default)]
struct Attempt {
    is_running: bool,
    /// The version that our last word on it replaced. The watch will bring its successor.
    spent_version: Option<Box<str>>,
    retry_at: Option<Instant>,
    noticed: Option<Instant>,
    rejects_notices: bool,
    has_told_of_failure: bool,
    backoff: Backoff,
    patience: Patience,
}

#[derive(Debug)]
pub(super) struct Attempts {
    by_case: HashMap<CaseId, Attempt>,
    retries: BTreeSet<(Instant, CaseId)>,
    /// Applies while writes fail, so that many requests together make no hot loop either.
    retry_pace: Pace,
    is_failing: bool,
}

impl Attempts {
    pub fn new() -> Self {
        let (by_case, retries) = Default::default();
        Self { by_case, retries, retry_pace: Pace::new(10, 20), is_failing: false }
    }

    pub fn may_start(&self, case: &Case) -> bool {
        self.by_case.get(&case.id).is_none_or(|attempt| {
            !attempt.is_running
                && attempt.retry_at.is_none()
                && attempt.spent_version.as_ref() != Some(&case.resource_version)
        })
    }

    pub fn noticed_at(&self, id: CaseId) -> Option<Instant> {
        self.by_case.get(&id)?.noticed
    }

    /// Returns the deadline for the write.
    pub fn start(&mut self, id: CaseId) -> Duration {
        let attempt = self.by_case.entry(id).or_default();
        attempt.is_running = true;
        attempt.patience.deadline()
    }

    pub fn spend(&mut self, id: CaseId, version: Box<str>) {
        self.end(id).spent_version = Some(version);
    }

    pub fn noticed(&mut self, id: CaseId, version_before: Box<str>, version_after: &str) {
        // An admission webhook has dropped the annotation, so the watch will bring no successor.
        if *version_before == *version_after {
            return self.give_up_notices(id);
        }
        self.spend(id, version_before);
        self.end(id).noticed = Some(Instant::now());
    }

    pub fn give_up_notices(&mut self, id: CaseId) {
        self.end(id).rejects_notices = true;
    }

    pub fn has_given_up_notices(&self, id: CaseId) -> bool {
        self.by_case.get(&id).is_some_and(|attempt| attempt.rejects_notices)
    }

    pub fn has_told_of_failure(&self, id: CaseId) -> bool {
        self.by_case.get(&id).is_some_and(|attempt| attempt.has_told_of_failure)
    }

    pub fn told_of_failure(&mut self, id: CaseId) {
        self.end(id).has_told_of_failure = true;
    }

    pub fn succeeded(&mut self) {
        self.is_failing = false;
    }

    pub fn retry_later(&mut self, id: CaseId, error: Option<&ApiError>) {
        self.is_failing |= error.is_some();
        let attempt = self.end(id);
        let pause = match error {
            Some(error) => {
                attempt.patience.note(error);
                attempt.backoff.pause_after(error)
            }
            None => attempt.backoff.pause(),
        };
        let at = Instant::now() + pause;
        attempt.retry_at = Some(at);
        self.retries.insert((at, id));
    }

    /// A new verdict need not wait out the pause that an earlier one earned.
    pub fn hurry(&mut self, id: CaseId) {
        if let Some(at) = self.by_case.get_mut(&id).and_then(|attempt| attempt.retry_at.take()) {
            self.retries.remove(&(at, id));
        }
    }

    pub fn next_retry_at(&self) -> Option<Instant> {
        let (at, _) = *self.retries.first()?;
        Some(if self.is_failing { at.max(self.retry_pace.ready_at()) } else { at })
    }

    pub fn take_due(&mut self, now: Instant) -> Option<CaseId> {
        let (at, id) = *self.retries.first()?;
        if now < at || (self.is_failing && !self.retry_pace.take(now)) {
            return None;
        }
        self.retries.pop_first();
        self.hurry(id);
        Some(id)
    }

    pub fn forget_unless(&mut self, is_pending: impl Fn(CaseId) -> bool) {
        self.by_case.retain(|id, _| is_pending(*id));
        self.retries.retain(|(_, id)| is_pending(*id));
    }

    fn end(&mut self, id: CaseId) -> &mut Attempt {
        let attempt = self.by_case.entry(id).or_default();
        attempt.is_running = false;
        attempt
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use node_approver_core::docket::Docket;
    use node_approver_core::model::{Csr, Kind, Object, Source, Update};

    use super::*;

    #[test]
    fn a_notice_that_changes_nothing_leaves_the_way_open_for_an_approval() {
        let mut docket = Docket::new(Default::default(), Timestamp::UNIX_EPOCH);
        let signer = Some(Kind::Serving.signer().into());
        let csr = Object::Request(Box::new(Csr {
            signer,
            resource_version: "7".into(),
            ..Csr::default()
        }));
        docket.apply(Update::Put(Source::Requests, "".into(), csr), Timestamp::UNIX_EPOCH);
        let case = docket.cases().next().unwrap();
        for (version_after, is_unchanged) in [("7", true), ("8", false)] {
            let mut attempts = Attempts::new();
            attempts.start(case.id);
            attempts.noticed(case.id, "7".into(), version_after);
            assert_eq!(attempts.may_start(case), is_unchanged);
            assert_eq!(attempts.has_given_up_notices(case.id), is_unchanged);
        }
    }
}

//! Whether the host's clock is good enough to issue certificates by.
//!
//! One that is ahead makes all look expired. What is issued then is not valid once it is put right.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::process::Command;

use crate::process::output;

const TOLERANCE: SignedDuration = SignedDuration::from_mins(5);
/// A site without a time server must come back too, by its hardware clocks.
const SYNCHRONIZATION_TIME: Duration = Duration::from_mins(2);

/// Both clocks at the agent's start.
pub(crate) struct Clock(Instant, Timestamp);

struct Readings<'a> {
    now: Timestamp,
    started: Timestamp,
    /// By the clock that nobody sets.
    running: Duration,
    /// The latest time that is known to have passed.
    past: Timestamp,
    api_server: Option<Timestamp>,
    timedatectl: &'a str,
}

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now(), Timestamp::now())
    }

    /// A reason to distrust it, if there is one.
    pub async fn doubt(
        &self,
        past: Timestamp,
        api_server: Option<Timestamp>,
    ) -> Option<&'static str> {
        // Without systemd's time service nothing is known either way.
        let timedatectl =
            &output(Command::new("timedatectl").arg("show")).await.unwrap_or_default();
        let (now, started, running) = (Timestamp::now(), self.1, self.0.elapsed());
        Readings { now, started, running, past, api_server, timedatectl }.doubt()
    }
}

impl Readings<'_> {
    fn doubt(&self) -> Option<&'static str> {
        let says = |line| self.timedatectl.lines().any(|it| it == line);
        let is_off = |time: Timestamp| time.duration_since(self.now).abs() > TOLERANCE;
        if self.past.duration_since(self.now) > TOLERANCE {
            Some("it is behind a certificate that this machine was issued")
        } else if says("NTPSynchronized=yes") {
            None
        } else if self.api_server.is_some_and(is_off) {
            Some("it differs from the API server's")
        } else if self.started.checked_add(self.running).is_ok_and(is_off) {
            Some("it has jumped, and no time server confirms it; if it is right, restart the agent")
        } else {
            let is_waiting = says("NTP=yes") && self.running < SYNCHRONIZATION_TIME;
            is_waiting.then_some("it has not been synchronized yet")
        }
    }
}

#[test]
fn a_clock_is_doubted_for_a_reason_and_only_then() {
    let at = |minutes: i64| Timestamp::from_second(minutes * 60).unwrap();
    let (waiting, confirmed) = ("NTP=yes\nNTPSynchronized=no", "NTP=yes\nNTPSynchronized=yes");
    // The agent started at minute 100.
    for (now, running, past, api_server, timedatectl, doubt) in [
        (100, 0, 0, None, "", ""),
        (101, 1, 0, Some(103), "NTP=no\nNTPSynchronized=no", ""),
        (101, 1, 0, None, waiting, "not been synchronized"),
        (102, 2, 0, None, waiting, ""),
        (100, 0, 200, None, confirmed, "behind"),
        (100, 0, 0, Some(50), "", "differs"),
        (900, 10, 0, None, waiting, "jumped"),
        (900, 10, 0, Some(110), confirmed, ""),
    ] {
        let (now, started, past, api_server) = (at(now), at(100), at(past), api_server.map(at));
        let running = Duration::from_mins(running);
        let found = Readings { now, started, running, past, api_server, timedatectl }.doubt();
        assert!(
            found.map_or(doubt.is_empty(), |it| !doubt.is_empty() && it.contains(doubt)),
            "{now}: {found:?}"
        );
    }
}

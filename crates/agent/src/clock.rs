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

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now(), Timestamp::now())
    }

    /// A reason to distrust it, if there is one. `past` is the latest time known to have passed.
    pub async fn doubt(&self, past: Timestamp, api_server: Option<Timestamp>) -> Option<&str> {
        // Without systemd's time service nothing is known either way.
        let timedatectl = output(Command::new("timedatectl").arg("show")).await.unwrap_or_default();
        self.doubt_at(&Self::start(), past, api_server, &timedatectl)
    }

    fn doubt_at(
        &self,
        &Self(instant, now): &Self,
        past: Timestamp,
        api_server: Option<Timestamp>,
        timedatectl: &str,
    ) -> Option<&'static str> {
        // By the clock that nobody sets.
        let running = instant.duration_since(self.0);
        let says = |line| timedatectl.lines().any(|it| it == line);
        let is_off = |time: Timestamp| time.duration_since(now).abs() > TOLERANCE;
        if past.duration_since(now) > TOLERANCE {
            Some("it is behind a certificate that this machine was issued")
        } else if says("NTPSynchronized=yes") {
            None
        } else if api_server.is_some_and(is_off) {
            Some("it differs from the API server's")
        } else if self.1.checked_add(running).is_ok_and(is_off) {
            Some("it has jumped, and no time server confirms it; if it is right, restart the agent")
        } else {
            let is_waiting = says("NTP=yes") && running < SYNCHRONIZATION_TIME;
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
        let started = Clock(Instant::now(), at(100));
        let later = Clock(started.0 + Duration::from_mins(running), at(now));
        let found = started.doubt_at(&later, at(past), api_server.map(at), timedatectl);
        assert!(
            found.map_or(doubt.is_empty(), |it| !doubt.is_empty() && it.contains(doubt)),
            "{now}: {found:?}"
        );
    }
}

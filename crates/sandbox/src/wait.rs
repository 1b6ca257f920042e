//! Waiting on conditions, and giving up on Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::runtime::runtime;

/// Long enough for a machine that is busy with other things. It is not a measure of speed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Polls until `probe` returns a value, for up to 90 s.
pub fn wait_for<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    wait_within(PATIENCE, description, || Ok(probe()))
}

/// Like [`wait_for`], but an error from `probe` ends the wait.
pub fn try_wait_for<T>(description: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(PATIENCE, description, probe)
}

/// Like [`try_wait_for`], with a deadline of its own.
pub fn wait_within<T>(
    limit: Duration,
    description: &str,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        check_interrupt()?;
        match probe() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => {}
            Err(error) => return Err(error.context(format!("while waiting for {description}"))),
        }
        let waited = start.elapsed();
        if waited > limit {
            bail!("gave up after {limit:?} waiting for {description}");
        }
        sleep((waited / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

/// From now on SIGINT, SIGTERM and SIGHUP make every wait fail, so that destructors clean up.
pub fn stop_on_interrupt() -> Result<()> {
    let runtime = runtime()?;
    let _context = runtime.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        runtime.spawn(async move {
            signals.recv().await;
            INTERRUPTED.store(true, Ordering::Relaxed);
        });
    }
    Ok(())
}

/// Fails once a signal has arrived after [`stop_on_interrupt`]; for long loops that never wait.
pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

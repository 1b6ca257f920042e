//! The audit log. A thread of its own writes it, so that no disk or pipe can hold up an approval.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use node_approver_explain::audit::{AuditEvent, Step};
use node_approver_types::text::{clipped, time};
use serde_json::{Value, json};

use crate::terminal;

/// Lines are dropped while this much waits to be written.
const MOST_WAITING_BYTES: usize = 4 << 20;
/// How far back a restart looks for the certificates that the file has already.
const RECALLED_BYTES: u64 = 8 << 20;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Counts {
    lost_lines: AtomicU64,
    waiting_bytes: AtomicUsize,
}

pub struct AuditLog {
    /// Each with its certificate's serial number, if it has one.
    lines: mpsc::Sender<(String, Option<String>)>,
    counts: Arc<Counts>,
    writer: JoinHandle<()>,
}

impl AuditLog {
    pub fn open(path: PathBuf) -> Result<Self> {
        let context = format!("cannot open the audit log {}", path.display());
        let (mut output, mut serials) = Output::open(path).context(context)?;
        let (lines, queue) = mpsc::channel::<(String, Option<String>)>();
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        let writer = std::thread::Builder::new().spawn(move || {
            let mut is_failing = false;
            for (line, serial) in queue {
                if !serial.is_some_and(|serial| serials.remove(&serial)) {
                    let result = output.append(line.as_bytes());
                    shared.lost_lines.fetch_add(result.is_err().into(), Relaxed);
                    if let (false, Err(error)) = (is_failing, &result) {
                        tracing::error!("the audit log is losing lines: {error}");
                    }
                    is_failing = result.is_err();
                }
                shared.waiting_bytes.fetch_sub(line.len(), Relaxed);
            }
        })?;
        Ok(Self { lines, counts, writer })
    }

    pub fn write(&self, event: &AuditEvent, cluster: Option<&str>, config_sha256: &str) {
        if self.counts.waiting_bytes.load(Relaxed) >= MOST_WAITING_BYTES {
            if self.counts.lost_lines.fetch_add(1, Relaxed) == 0 {
                tracing::error!("the audit log is losing lines: they are not taken fast enough");
            }
            return;
        }
        let (name, certificate) = match &event.step {
            Step::Approved => ("approved", None),
            Step::Denied => ("denied", None),
            Step::Issued { serial, not_after } => ("issued", Some((serial, time(*not_after)))),
        };
        let (serial, not_after) = certificate.unzip();
        let names = event.names.iter().map(|(name, by)| json!({"name": name, "witness": by}));
        let line = json!({
            "time": time(event.time),
            "event": name,
            "cluster": cluster,
            "request": event.request,
            "node": event.node,
            "kind": event.kind.as_str(),
            "requester": event.requester,
            "keySHA256": event.key,
            "names": Value::from_iter(names),
            "proof": event.proof,
            "approver": event.approver.to_string(),
            "grounds": event.grounds.as_deref().map(clipped),
            "objection": event.objection.as_ref().map(|reason| reason.code().as_str()),
            "configSHA256": config_sha256,
            "serial": serial,
            "notAfter": not_after,
        });
        let line = terminal::ascii_line(&line.to_string());
        self.counts.waiting_bytes.fetch_add(line.len(), Relaxed);
        let _ = self.lines.send((line, serial.cloned()));
    }

    pub fn lost_and_waiting(&self) -> (u64, usize) {
        (self.counts.lost_lines.load(Relaxed), self.counts.waiting_bytes.load(Relaxed))
    }

    /// Gives the lines that wait a moment to be written.
    pub async fn close(self) {
        let Self { lines, writer, .. } = self;
        drop(lines);
        let written = tokio::task::spawn_blocking(|| writer.join());
        if tokio::time::timeout(SHUTDOWN_GRACE, written).await.is_err() {
            tracing::error!("the audit log did not take its last lines");
        }
    }
}

struct Output {
    /// `None` for standard output.
    path: Option<PathBuf>,
    file: Option<File>,
    /// The last line was cut short, by a full disk or a crash.
    is_torn: bool,
}

impl Output {
    /// With the serial numbers that the end of the file has.
    fn open(path: PathBuf) -> io::Result<(Self, HashSet<String>)> {
        let mut tail = Vec::new();
        let (path, file) = if path == Path::new("-") {
            (None, Some(io::stdout().as_fd().try_clone_to_owned()?.into()))
        // Opening it would wait for its reader.
        } else if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            (Some(path), None)
        } else {
            let file = append_to(&path)?;
            // A pipe or a device has no length, and a file that we may not read just repeats lines.
            if let (length @ 1.., Ok(mut old)) = (file.metadata()?.len(), File::open(&path)) {
                old.seek(SeekFrom::Start(length.saturating_sub(RECALLED_BYTES)))?;
                old.take(RECALLED_BYTES).read_to_end(&mut tail)?;
            }
            (Some(path), Some(file))
        };
        let serial_in = |line| {
            let line: Value = serde_json::from_slice(line).ok()?;
            line.get("serial")?.as_str().map(str::to_owned)
        };
        let serials = tail.split(|byte| *byte == b'\n').filter_map(serial_in).collect();
        Ok((Self { path, file, is_torn: tail.last().is_some_and(|end| *end != b'\n') }, serials))
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let inode = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|it| it.ino());
        let open = self.file.as_ref().and_then(|file| inode(file.metadata()));
        // It has been rotated away, or is yet to be opened.
        if let Some(path) =
            self.path.as_ref().filter(|it| open.is_none() || inode(it.metadata()) != open)
        {
            (self.file, self.is_torn) = (Some(append_to(path)?), false);
        }
        let Some(file) = &mut self.file else { return Ok(()) };
        let text = [if self.is_torn { &b"\n"[..] } else { b"" }, line].concat();
        let (written, rest) = text.split_at(file.write(&text)?);
        self.is_torn = written != b"\n";
        file.write_all(rest)?;
        self.is_torn = false;
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o640).open(path)
}

#[cfg(test)]
mod tests {
    use node_approver_core::model::Kind;
    use node_approver_explain::audit::Approver;

    use super::*;

    #[test]
    fn lines_that_nobody_takes_are_counted_and_take_bounded_memory() {
        let (lines, queue) = mpsc::channel();
        let log = AuditLog { lines, counts: Arc::default(), writer: std::thread::spawn(|| {}) };
        let event = AuditEvent {
            time: Default::default(),
            step: Step::Denied,
            request: "r".repeat(100_000).into(),
            node: None,
            kind: Kind::Client,
            requester: String::new(),
            key: None,
            names: Vec::new(),
            proof: None,
            approver: Approver::Controller,
            grounds: None,
            objection: None,
        };
        (0..50).for_each(|_| log.write(&event, None, ""));
        assert_eq!((queue.try_iter().count(), log.lost_and_waiting().0), (42, 8));
    }
}

//! The audit log. A thread of its own writes it, so that no disk or pipe can hold up an approval.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use node_approver_explain::audit::{AuditEvent, Step};
use node_approver_program::queue::{Counts, LineQueue};
use node_approver_program::terminal;
use node_approver_types::text::{clipped, time};
use serde_json::{Value, json};

/// Lines are dropped while this much waits to be written.
const MOST_WAITING_BYTES: usize = 4 << 20;
/// How far back a restart looks for the certificates that the file has already.
const RECALLED_BYTES: u64 = 8 << 20;

pub struct AuditLog(LineQueue);

impl AuditLog {
    pub fn open(path: PathBuf) -> Result<Self> {
        let context = format!("cannot open the audit log {}", path.display());
        let (mut output, mut logged_serials) = Output::open(path).context(context)?;
        let mut is_failing = false;
        let write = move |line: &[u8]| {
            if serial_in(line).is_some_and(|serial| logged_serials.remove(&serial)) {
                return Ok(());
            }
            let result = output.append(line);
            if let (false, Err(error)) = (is_failing, &result) {
                tracing::error!("the audit log is losing lines: {error}");
            }
            is_failing = result.is_err();
            result
        };
        Ok(Self(LineQueue::start(MOST_WAITING_BYTES, write)?))
    }

    pub fn write(&self, event: &AuditEvent, cluster: Option<&str>, config_sha256: &str) {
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
        if !self.0.push(line.into()) && self.counts().lost_lines == 1 {
            tracing::error!("the audit log is losing lines: they are not taken fast enough");
        }
    }

    pub fn counts(&self) -> Counts {
        self.0.counts()
    }

    /// Gives the lines that wait a moment to be written.
    pub async fn close(self) {
        if !tokio::task::spawn_blocking(move || self.0.flush()).await.unwrap_or(false) {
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
    /// Also returns the serial numbers in the last lines, so that a restart does not log those
    /// certificates again.
    fn open(path: PathBuf) -> io::Result<(Self, HashSet<String>)> {
        let mut tail = Vec::new();
        let (path, file) = if path == Path::new("-") {
            (None, Some(io::stdout().as_fd().try_clone_to_owned()?.into()))
        // Opening a named pipe waits for a reader, so that is left to the writing thread.
        } else if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            (Some(path), None)
        } else {
            let file = append_to(&path)?;
            // A device has no length. If we may not read the file, some lines will be repeated.
            if let (length @ 1.., Ok(mut old)) = (file.metadata()?.len(), File::open(&path)) {
                old.seek(SeekFrom::Start(length.saturating_sub(RECALLED_BYTES)))?;
                old.take(RECALLED_BYTES).read_to_end(&mut tail)?;
            }
            (Some(path), Some(file))
        };
        let serials = tail.split(|byte| *byte == b'\n').filter_map(serial_in).collect();
        Ok((Self { path, file, is_torn: tail.last().is_some_and(|end| *end != b'\n') }, serials))
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let inode = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|it| it.ino());
        let open = self.file.as_ref().and_then(|file| inode(file.metadata()));
        // Open the path if its file was rotated away, or has not been opened yet.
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

fn serial_in(line: &[u8]) -> Option<String> {
    let line: Value = serde_json::from_slice(line).ok()?;
    line.get("serial")?.as_str().map(str::to_owned)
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
        let (output, _reader) = std::sync::mpsc::sync_channel(0);
        let stuck = move |_: &[u8]| output.send(()).map_err(io::Error::other);
        let log = AuditLog(LineQueue::start(MOST_WAITING_BYTES, stuck).unwrap());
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
        assert_eq!((log.counts().waiting_bytes / 100_000, log.counts().lost_lines), (42, 8));
    }
}

//! The audit log's lines, and where they go: a file, which replicas may share, or a stream.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use node_approver_explain::{AuditEvent, CertificateId, Step, certificate_id};
use node_approver_program::terminal;
use node_approver_types::{clipped, time};
use serde_json::{Value, json};

/// How far back in a file we look for the certificates that it has already.
const RECALLED_BYTES: u64 = 8 << 20;
const MOST_RECALLED: usize = 50_000;

#[derive(Default)]
pub struct Output {
    path: PathBuf,
    /// A stream stays open. A file is opened for each line, since it may have been rotated away.
    stream: Option<File>,
    /// What follows the last line break: a line that a full disk or a crash has cut short.
    unfinished: Vec<u8>,
    /// The file's inode, and how much of it has been read back.
    read: (u64, u64),
    recalled: HashSet<CertificateId>,
}

impl Output {
    pub fn new(path: PathBuf) -> io::Result<Self> {
        let output = Self { path, ..Self::default() };
        // Opening a named pipe waits for a reader, so that is left to the writing thread.
        if !output.path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            output.open()?;
        }
        Ok(output)
    }

    /// After an error, a call with the same line goes on where this one has stopped.
    pub fn append(&mut self, line: &[u8], certificate: Option<CertificateId>) -> io::Result<()> {
        let mut file = self.stream.take().map_or_else(|| self.open(), Ok)?;
        if self.is_stdout() || !file.metadata()?.is_file() {
            self.write(&mut file, line)?;
            self.stream = Some(file);
            return Ok(());
        }
        // Neither is needed unless the file is shared or a checkpoint is missed, so both may fail.
        let _ = (file.lock(), self.read_back(&file));
        if !certificate.is_some_and(|it| self.recalled.contains(&it)) {
            self.write(&mut file, line)?;
        }
        // The checkpoint is about to say that the line is there, also after a power cut.
        if certificate.is_some() { file.sync_data() } else { Ok(()) }
    }

    fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    fn open(&self) -> io::Result<File> {
        if self.is_stdout() {
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        File::options().append(true).create(true).mode(0o640).open(&self.path)
    }

    /// Reads what has been appended since the last call, by any replica.
    fn read_back(&mut self, appending: &File) -> io::Result<()> {
        let (inode, length) = appending.metadata().map(|it| (it.ino(), it.len()))?;
        if self.read.0 != inode || self.read.1 > length || self.recalled.len() > MOST_RECALLED {
            self.read = (inode, 0);
            self.recalled.clear();
            self.unfinished.clear();
        }
        let (mut file, mut text) = (File::open(&self.path)?, Vec::new());
        let start =
            file.seek(SeekFrom::Start(self.read.1.max(length.saturating_sub(RECALLED_BYTES))))?;
        file.take(length - start).read_to_end(&mut text)?;
        let mut lines = text.split(|byte| *byte == b'\n');
        self.recalled.extend(lines.clone().filter_map(certificate_in));
        self.unfinished = lines.next_back().unwrap_or_default().to_vec();
        self.read.1 = start + (text.len() - self.unfinished.len()) as u64;
        Ok(())
    }

    fn write(&mut self, file: &mut File, line: &[u8]) -> io::Result<()> {
        if !line.starts_with(&self.unfinished) {
            file.write_all(b"\n")?;
            self.unfinished.clear();
        }
        while let Some(rest @ [_, ..]) = line.get(self.unfinished.len()..) {
            let count = file.write(rest)?;
            self.unfinished.extend(rest.iter().take(count));
        }
        self.unfinished.clear();
        Ok(())
    }
}

pub fn line(event: &AuditEvent, cluster: Option<&str>, config_sha256: &str) -> Vec<u8> {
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
    terminal::ascii_line(&line.to_string()).into()
}

pub fn certificate_in(line: &[u8]) -> Option<CertificateId> {
    let line: Value = serde_json::from_slice(line).ok()?;
    Some(certificate_id(line.get("request")?.as_str()?, line.get("serial")?.as_str()?))
}

//! Counts the approver's API requests in the audit log.
//!
//! On the way to an approval are all writes on requests, and all single reads of requests, Nodes,
//! Machines and heartbeats. Everything else is background.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_sandbox::{Cluster, try_wait_for};
use serde::Deserialize;

/// Longer than the approver defers a background write.
const QUIET: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// A write on a request, or a read of one request, Node, Machine or heartbeat.
    Approving,
    List,
    /// Records, Events and any other write.
    BackgroundWrite,
    OwnLease,
    /// Watches, discovery and other reads.
    Other,
}

/// Requests by class, and by verb and resource.
#[derive(Default)]
pub struct Tally(BTreeMap<(Class, String), u32>);

impl Tally {
    pub fn count(&self, class: Class) -> u32 {
        self.0.iter().filter(|((found, _), _)| *found == class).map(|(_, count)| count).sum()
    }

    /// `50 update configmaps, 2 create events`.
    pub fn describe(&self, classes: &[Class]) -> String {
        let wanted = self.0.iter().filter(|((class, _), _)| classes.contains(class));
        let parts = Vec::from_iter(wanted.map(|((_, what), count)| format!("{count} {what}")));
        if parts.is_empty() { "none".into() } else { parts.join(", ") }
    }
}

/// The log from one moment on.
pub struct Window {
    log: PathBuf,
    offset: u64,
    user: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    verb: String,
    user: User,
    object_ref: Target,
    response_status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    resource: String,
    subresource: String,
    namespace: String,
}

impl Window {
    pub fn open(log: PathBuf, user: String) -> Result<Self> {
        Ok(Self { offset: log.metadata()?.len(), log, user })
    }

    pub fn add_to(&self, tally: &mut Tally) -> Result<()> {
        let mut file = File::open(&self.log)?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        // The server may be in the middle of a line at either end.
        let is_whole = |line: &&str| line.starts_with(r#"{"kind":"Event""#) && line.ends_with('\n');
        for line in text.split_inclusive('\n').filter(is_whole) {
            let event: Event = serde_json::from_str(line)?;
            if event.user.username == self.user {
                *tally.0.entry((event.class(), event.description())).or_default() += 1;
            }
        }
        Ok(())
    }

    /// Waits until the approver has no background writes left.
    pub fn wait_for_quiet(&self) -> Result<()> {
        let (mut writes, mut since) = (0, Instant::now());
        try_wait_for("the approver's background writes to end", || {
            let mut tally = Tally::default();
            self.add_to(&mut tally)?;
            if tally.count(Class::BackgroundWrite) > writes {
                (writes, since) = (tally.count(Class::BackgroundWrite), Instant::now());
            }
            Ok((since.elapsed() > QUIET).then_some(()))
        })
    }
}

impl Event {
    fn class(&self) -> Class {
        let Target { resource, namespace, .. } = &self.object_ref;
        match (self.verb.as_str(), resource.as_str()) {
            ("list", _) => Class::List,
            ("watch", _) => Class::Other,
            (_, "leases") if namespace == Cluster::NAMESPACE => Class::OwnLease,
            (_, "certificatesigningrequests") => Class::Approving,
            ("get", "nodes" | "machines" | "leases" | "hostsubnets") => Class::Approving,
            ("get", _) => Class::Other,
            _ => Class::BackgroundWrite,
        }
    }

    fn description(&self) -> String {
        let Target { resource, subresource, .. } = &self.object_ref;
        let what = [subresource, resource].into_iter().find(|name| !name.is_empty());
        let request = format!("{} {}", self.verb, what.map_or("discovery", String::as_str));
        match self.response_status.code {
            ..400 => request,
            code => format!("{request} ({code})"),
        }
    }
}

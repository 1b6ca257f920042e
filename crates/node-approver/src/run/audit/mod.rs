//! The audit log. A thread of its own writes it, so that no disk or pipe can hold up an approval.

mod checkpoint;
mod output;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use node_approver_api::Api;
use node_approver_controller::lease::Leadership;
use node_approver_controller::{CertificateId, certificate_id};
use node_approver_explain::audit::{AuditEvent, Step};
use node_approver_program::queue::{Counts, LineQueue};
use node_approver_program::terminal;
use node_approver_types::text::{clipped, time};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::checkpoint::{Checkpoint, Line, SHUTDOWN_GRACE, Store, push};
use self::output::Output;
use super::options::{DEFAULT_LEASE, ProcessOptions};

/// Lines are dropped while this much waits to be written. Those of 5,000 new nodes fit.
const MOST_WAITING_BYTES: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The output that all of a process's clusters share.
pub struct AuditLog(Arc<LineQueue<Line>>);

impl AuditLog {
    pub fn open(path: PathBuf) -> Result<Self> {
        let context = format!("cannot open the audit log {}", path.display());
        let mut output = Output::new(path).context(context)?;
        let write = move |line: &Line| {
            write_patiently(&mut output, line);
            Ok(())
        };
        Ok(Self(LineQueue::start(MOST_WAITING_BYTES, write)?.into()))
    }

    pub fn for_cluster(
        &self,
        api: Api,
        options: &ProcessOptions,
        leadership: watch::Receiver<Leadership>,
    ) -> ClusterAudit {
        // Approvers side by side have a log each.
        let lease = options.leader_election.as_ref().map_or(DEFAULT_LEASE, |it| &it.name);
        let budget = api.budget().clone();
        let store =
            Store { api, namespace: options.namespace.clone(), name: format!("{lease}-audit") };
        let checkpoint =
            Checkpoint::new(self.0.clone(), leadership, (!options.dry_run).then_some(store));
        let keeping = JoinSet::from_iter([budget.meter(checkpoint.clone().keep())]);
        ClusterAudit { queue: self.0.clone(), checkpoint, keeping }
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

/// Tries until the output takes the line, or the line has become another leader's.
fn write_patiently(output: &mut Output, Line { text, certificate }: &Line) {
    let mut is_failing = false;
    while certificate.as_ref().is_none_or(|(id, checkpoint)| checkpoint.claim(*id)) {
        let Err(error) = output.append(text, certificate.as_ref().map(|it| it.0)) else {
            return certificate.iter().for_each(|(id, checkpoint)| checkpoint.mark_written(*id));
        };
        if !std::mem::replace(&mut is_failing, true) {
            tracing::error!("the audit log takes no lines, so they wait in memory: {error}");
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// One cluster's part of the log.
pub struct ClusterAudit {
    queue: Arc<LineQueue<Line>>,
    checkpoint: Arc<Checkpoint>,
    keeping: JoinSet<()>,
}

impl ClusterAudit {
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
        let text = terminal::ascii_line(&line.to_string()).into();
        match serial {
            Some(serial) => self.checkpoint.add(certificate_id(&event.request, serial), text),
            None => _ = push(&self.queue, Line { text, certificate: None }),
        }
    }

    /// Forgets the certificates whose requests are gone.
    pub fn retain(&self, existing: &HashSet<CertificateId>) {
        self.checkpoint.retain(existing);
    }

    /// Call it before the Lease is released, so that the next leader repeats no line.
    pub async fn close(mut self) {
        if self.checkpoint.stop().await {
            let _ = timeout(SHUTDOWN_GRACE, self.keeping.join_next()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use node_approver_core::model::Kind;
    use node_approver_explain::audit::Approver;

    use super::*;

    #[test]
    fn lines_that_nobody_takes_are_counted_and_take_bounded_memory() {
        let (output, _reader) = std::sync::mpsc::sync_channel(0);
        let stuck = move |_: &Line| output.send(()).map_err(std::io::Error::other);
        let queue = Arc::new(LineQueue::start(MOST_WAITING_BYTES, stuck).unwrap());
        let checkpoint = Checkpoint::new(queue.clone(), watch::channel(Default::default()).1, None);
        let log = ClusterAudit { queue, checkpoint, keeping: JoinSet::new() };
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
        (0..200).for_each(|_| log.write(&event, None, ""));
        let counts = log.queue.counts();
        assert_eq!((counts.waiting_bytes / 100_000, counts.lost_lines), (168, 32));
    }
}

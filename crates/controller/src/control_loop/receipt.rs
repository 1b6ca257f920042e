//! The ConfigMap in which the leader tells `quarantine` which quarantines it obeys.

use node_approver_api::{Backoff, DEADLINE};
use serde_json::json;
use tokio::sync::{mpsc, watch};

use crate::lease::Leadership;
use crate::writes::Sender;

pub const KEY: &str = "quarantines";
/// Nobody waits for a receipt for long, and some roles allow none.
const ATTEMPTS: usize = 10;

/// Approvers side by side have one each.
pub fn name(lease: Option<&str>) -> String {
    format!("{}-receipt", lease.unwrap_or("node-approver"))
}

pub(super) struct Receipts {
    checksum: u32,
    /// Each write that began under this checksum holds a receiver until it ends.
    pub writes: watch::Sender<()>,
    due: mpsc::UnboundedSender<(u32, watch::Sender<()>)>,
}

impl Receipts {
    pub fn start(Sender { reader, mut leadership }: Sender) -> Self {
        let (due, mut queue) = mpsc::unbounded_channel::<(u32, watch::Sender<()>)>();
        reader.api().clone().spawn(async move {
            while let Some((checksum, earlier_writes)) = queue.recv().await {
                earlier_writes.closed().await;
                let leading = leadership.wait_for(Leadership::may_write).await;
                let Ok(name) = leading.map(|it| name(it.lease.as_deref())) else { return };
                let map = json!({"metadata": {"name": name}, "data": {KEY: checksum.to_string()}});
                let mut backoff = Backoff::up_to(DEADLINE);
                for _ in (0..ATTEMPTS).take_while(|_| queue.is_empty()) {
                    let sent = reader.api().put_config_map(&reader.namespace, &name, &map).await;
                    let Err(error) = sent else { break };
                    tokio::time::sleep(backoff.pause_after(&error)).await;
                }
            }
        });
        Self { checksum: 0, writes: watch::Sender::default(), due }
    }

    /// A new checksum is published once the writes that were decided without it have ended.
    pub fn note(&mut self, checksum: u32) {
        if std::mem::replace(&mut self.checksum, checksum) != checksum {
            let _ = self.due.send((checksum, std::mem::take(&mut self.writes)));
        }
    }
}

//! The baseline: a client that approves each request without looking.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use anyhow::Result;
use node_approver_sandbox::{Api, resource};
use serde_json::{Value, json};

/// As many approvals as the approver has under way at most.
const CONCURRENCY: usize = 32;

/// Approves until dropped. Its threads end with the first event after that.
pub struct Floor {
    stopped: Arc<AtomicBool>,
}

impl Floor {
    pub fn start(api: &Api) -> Result<Self> {
        let watch = api.watch(resource::CSRS)?;
        let stopped = Arc::new(AtomicBool::new(false));
        let floor = Self { stopped: stopped.clone() };
        let (arrivals, queue) = mpsc::channel();
        thread::spawn(move || {
            let events = watch.map_while(Result::ok).take_while(|_| !stopped.load(Relaxed));
            events.filter_map(|event| approval(&event)).try_for_each(|csr| arrivals.send(csr))
        });
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..CONCURRENCY {
            let (api, queue) = (api.clone(), queue.clone());
            thread::spawn(move || {
                while let Some(csr) = queue.lock().ok().and_then(|queue| queue.recv().ok()) {
                    if let Err(error) = api.update_subresource(&csr, "approval") {
                        eprintln!("the floor cannot approve: {error:#}");
                    }
                }
            });
        }
        Ok(floor)
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
    }
}

/// The least that the API server takes as an approval of a new request.
fn approval(event: &Value) -> Option<Value> {
    event.get("type").filter(|kind| *kind == "ADDED")?;
    let metadata = event.pointer("/object/metadata")?;
    Some(json!({
        "apiVersion": resource::CSRS.api_version, "kind": resource::CSRS.kind,
        "metadata": {"name": metadata.get("name"), "resourceVersion": metadata.get("resourceVersion")},
        "status": {"conditions": [{"type": "Approved", "status": "True", "reason": "Floor"}]},
    }))
}

//! Notes when each request is approved, from a watch of its own.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use node_approver_sandbox::{Api, check_interrupt, resource};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Milestone {
    /// It bears the reason why it waits.
    Explained,
    Approved,
    Issued,
}

type Passage = (String, Milestone);

/// Its thread ends with the first milestone after it is dropped.
pub struct Observer {
    news: Receiver<(Passage, Instant)>,
    seen: HashMap<Passage, Instant>,
}

impl Observer {
    pub fn start(api: &Api) -> Result<Self> {
        let watch = api.watch(resource::CSRS)?;
        let (sender, news) = mpsc::channel();
        thread::spawn(move || {
            let mut passages = watch.map_while(Result::ok).filter_map(|event| passage(&event));
            passages.try_for_each(|passage| sender.send((passage, Instant::now())))
        });
        Ok(Self { news, seen: HashMap::new() })
    }

    /// When the watch showed the request reaching the milestone.
    pub fn wait(&mut self, request: &str, milestone: Milestone) -> Result<Instant> {
        let (wanted, start) = ((request.to_owned(), milestone), Instant::now());
        loop {
            if let Some(at) = self.seen.get(&wanted) {
                return Ok(*at);
            }
            check_interrupt()?;
            match self.news.recv_timeout(Duration::from_millis(250)) {
                Ok((passage, at)) => drop(self.seen.entry(passage).or_insert(at)),
                Err(RecvTimeoutError::Timeout) if start.elapsed() < PATIENCE => {}
                Err(cause) => bail!("{request} did not get as far as {milestone:?}: {cause}"),
            }
        }
    }
}

fn passage(event: &Value) -> Option<Passage> {
    let csr = event.get("object")?;
    let milestone = if csr.pointer("/status/certificate").is_some() {
        Milestone::Issued
    } else if csr.pointer("/status/conditions/0/type").is_some_and(|kind| kind == "Approved") {
        Milestone::Approved
    } else {
        csr.pointer("/metadata/annotations/node-approver~1reason").map(|_| Milestone::Explained)?
    };
    Some((csr.pointer("/metadata/name")?.as_str()?.to_owned(), milestone))
}

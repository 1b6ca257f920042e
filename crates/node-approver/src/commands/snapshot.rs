//! A cluster at one moment, with every pending request decided. It may come from a dump.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use node_approver_api::Api;
use node_approver_controller::snapshot;
use node_approver_core::config::Config;
use node_approver_core::engine::Engine;
use node_approver_core::facts::Skippable;
use node_approver_core::model::{Csr, HostApi, Inventory};
use node_approver_explain::RequestLog;
use node_approver_explain::diagnose::{Observations, Unchecked};
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::text::time;

use super::setup::Setup;
use crate::dump::Dump;
use crate::render::{Page, STRONG};

pub struct Snapshot {
    pub engine: Engine,
    pub log: RequestLog,
    pub observed: Observations,
    pub now: Timestamp,
    /// `None` if the snapshot is of a dump.
    pub cluster: Option<Api>,
    /// Empty if the snapshot is of a cluster.
    pub dump: Dump,
    /// Its gaps are all that could not be taken into account, apart from unread sources.
    pub setup: Setup,
    /// The one that [`Extra::request`] names, if a dump has it.
    pub request: Option<Csr>,
}

/// What a command needs read beyond what the approver reads.
#[derive(Clone, Copy, Default)]
pub struct Extra<'a> {
    /// The sources of this configuration.
    pub config: Option<&'a Config>,
    /// The request of this name, even if it is no longer pending.
    pub request: Option<&'a str>,
}

impl Extra<'_> {
    /// An engine with the sources of both configurations. `started` stands in for an unknown start
    /// of the approver.
    pub fn engine(self, setup: &Setup, started: Timestamp) -> Engine {
        let mut config =
            self.config.map_or_else(|| with_any_hosts(setup), |_| setup.config.clone());
        if let Some(other) = self.config {
            let further = other.machines.iter().filter(|it| !config.machines.contains(it));
            config.machines.extend(Vec::from_iter(further.cloned()));
            for inventory in config.machines.iter_mut().filter(|it| other.binds_tokens(it)) {
                Arc::make_mut(inventory).bind_tokens = true;
            }
            config.recovery.with_proof |= other.recovery.with_proof;
            config.history.enabled |= other.history.enabled;
            config.unreachable_machines.retain(|it| !other.machines.contains(it));
        }
        let mut engine = Engine::start(config, setup.started.unwrap_or(started));
        engine.set_skippable(Skippable::All);
        engine
    }
}

/// The configuration for a command that approves nothing. If none is known, any host may explain a node.
pub fn with_any_hosts(setup: &Setup) -> Config {
    let mut config = setup.config.clone();
    if setup.is_default {
        config.machines = HostApi::APIS.iter().map(|api| Inventory::all_of(*api).into()).collect();
    }
    config
}

impl Snapshot {
    pub async fn of_cluster(global: &Global, extra: Extra<'_>) -> Result<Self> {
        let (api, setup) = Setup::live(global).await?;
        let setup = setup.or_deployed(global, &api).await?;
        let now = Timestamp::now();
        let (mut engine, mut log) = (extra.engine(&setup, now), RequestLog::default());
        let messages = snapshot::take(&api, &setup.namespace, &mut engine, &mut log, now).await?;
        let observed = Observations { messages, ..Observations::default() };
        let (dump, request) = Default::default();
        Ok(Self { engine, log, observed, now, cluster: Some(api), dump, setup, request })
    }

    /// These gaps and the setup's, each once.
    pub fn with_gaps(&self, mut gaps: Vec<Unchecked>) -> Vec<Unchecked> {
        gaps.retain(|gap| !self.setup.gaps.contains(gap));
        [gaps, self.setup.gaps.clone()].concat()
    }

    /// A new page, which for a dump begins with its time.
    pub fn page(&self) -> Page {
        let mut page = Page::new(terminal::width());
        if self.cluster.is_none() {
            page.item(0, STRONG, "Dump      ", &format!("as of {}", time(self.now)));
        }
        page
    }

    /// A dump that could not be read in full needs attention, whatever the rest of it shows.
    pub fn exit_status(&self, is_well: bool) -> ExitStatus {
        ExitStatus::well_if(is_well && self.dump.problems.is_empty())
    }
}

#[test]
fn the_sources_that_another_configuration_turns_on_are_read() {
    let parse = |keys: &str| {
        let text = format!("version: 1\n{keys}");
        crate::config::Loaded::parse(text.as_bytes(), "").unwrap().config
    };
    let old = parse("machines: [{api: cluster.x-k8s.io}]");
    let new =
        parse("machines: [{api: cluster.x-k8s.io, bindTokens: true}]\nrecovery: {withProof: true}");
    let setup = Setup::new(String::new(), Some(old), &[]).unwrap();
    let engine = Extra { config: Some(&new), request: None }.engine(&setup, Timestamp::MAX);
    assert!(engine.config().sources().eq(new.sources()));
}

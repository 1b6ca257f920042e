//! `--from`: takes a snapshot from a dump in place of a cluster, and notes what that leaves unknown.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use node_approver_controller::status;
use node_approver_core::{Answer, Config, Engine, HostApi, Lookup, Outcome, Source, Update};
use node_approver_explain::{Probe, Unchecked};
use node_approver_program::Global;
use node_approver_types::{count, list};

use super::setup::{Setup, USUAL_LEASES, configuration_gap, gap, given_config};
use super::snapshot::{CONTROLLER_MANAGER, Extra, NO_HOSTS, Snapshot};
use crate::dump::{self, Dump, GroupKind};
use crate::render::Format;
use crate::run::DEFAULT_NAMESPACE;

/// A must-gather takes minutes, and its newest event may come that long after its Leases.
const GATHERING_SLACK: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, Args)]
pub struct ReportArgs {
    /// Read a dump instead of a cluster: a file, folder or archive, or - for standard input
    #[arg(long, value_name = "PATH")]
    pub from: Vec<PathBuf>,
    /// The time to judge a dump at, such as 2027-01-15T08:00:00Z [default: its newest event]
    #[arg(long, value_name = "TIME", requires = "from")]
    pub at: Option<Timestamp>,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

impl ReportArgs {
    pub async fn snapshot(&self, global: &Global, extra: Extra<'_>) -> Result<Snapshot> {
        if self.from.is_empty() {
            return Snapshot::of_cluster(global, extra).await;
        }
        let mut snapshot = read_as_the_approver(global, &self.from, extra)?;
        let Snapshot { setup, engine, dump, .. } = &mut snapshot;
        let has = |kind| dump.kinds.contains(&kind);
        if !has(GroupKind::CSR) && !has(GroupKind::NODE) {
            let problems = dump.problems.iter().take(3).map(|problem| format!("; {problem}"));
            let paths = self.from.iter().map(|path| match path.to_str() {
                Some("-") => "standard input".to_owned(),
                _ => path.display().to_string(),
            });
            let read = list(paths, 3) + &String::from_iter(problems);
            bail!(
                "nothing to judge: there are no CertificateSigningRequests and no Nodes in {read}"
            );
        }
        let now = self.at.or_else(|| dump.time(engine.facts()));
        let now = now.context("nothing in the dump has a time; pass --at")?;
        if !has(GroupKind::NODE) {
            engine.apply(Update::Listed(Source::Nodes), now);
            let cause = "the dump has none, so it is judged as a cluster without Nodes";
            setup.gaps.push(gap("nodes", cause));
        }
        let unanswered = settle(engine, std::mem::take(&mut dump.heartbeats), now);
        setup.gaps.extend(gaps_in(dump, engine, &setup.config).into_iter().chain(unanswered));
        Ok(Snapshot { now, ..snapshot })
    }
}

/// The approver's namespace and configuration decide which objects count, so finding either in the
/// dump means reading it again. Each reading is dropped before the next, to save memory.
fn read_as_the_approver(global: &Global, paths: &[PathBuf], extra: Extra) -> Result<Snapshot> {
    let given = given_config(global)?;
    let can_repeat = paths.iter().all(|it| it != Path::new("-") && (it.is_file() || it.is_dir()));
    let read_in =
        |namespace: &str| read(paths, Setup::new(namespace.into(), given.clone(), &[])?, extra);
    let mut reading = read_in(global.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE))?;

    let leases = &reading.dump.leases;
    let has = |it: &(&str, &str)| leases.contains_key(&(it.0.into(), it.1.into()));
    if global.namespace.is_none()
        && can_repeat
        && let Some((namespace, _)) = USUAL_LEASES.into_iter().find(has)
        && namespace != DEFAULT_NAMESPACE
    {
        drop(reading);
        reading = read_in(namespace)?;
    }

    let statuses = status::Status::from_json(&reading.dump.status);
    let Some(status) = statuses.first() else { return Ok(reading) };
    if given.is_none() && can_repeat {
        let mut setup = Setup::new(reading.setup.namespace.clone(), None, &statuses)?;
        // An inventory in another cluster needs no kubeconfig if its hosts are in the dump.
        let is_in_dump = |api| reading.dump.kinds.contains(&GroupKind::of_hosts(api));
        for remote in setup.config.unreachable_machines.extract_if(.., |it| is_in_dump(it.api)) {
            setup.gaps.retain(|gap| gap.check != remote.to_string());
            setup.config.machines.push(remote);
        }
        drop(reading);
        return read(paths, setup, extra);
    }
    reading.setup.lease.clone_from(&status.lease);
    reading.setup.started = Some(status.started);
    reading.setup.config_error = statuses.into_iter().find_map(|it| it.config_error);
    let gap = configuration_gap("it cannot be taken from a stream");
    reading.setup.gaps.extend(given.is_none().then_some(gap));
    Ok(reading)
}

fn read(paths: &[PathBuf], setup: Setup, extra: Extra) -> Result<Snapshot> {
    // With no known start, automatic recovery is judged as if the approver had just started.
    let mut snapshot = Snapshot::new(setup, extra, Timestamp::MAX);
    let (config, namespace) = (snapshot.engine.config().clone(), snapshot.setup.namespace.clone());
    // The dump's time is known only at its end, and nothing is decided before then.
    let apply = |update| snapshot.apply(update, extra, Timestamp::UNIX_EPOCH);
    snapshot.dump = dump::updates(paths, &config, &namespace, apply)?;
    let Snapshot { log, observed, dump, .. } = &mut snapshot;
    dump.redacted.iter().for_each(|csr| log.note_redacted(csr));
    // Whoever saved the Leases would have saved the nodes' too, if there were any.
    let has_leases = dump.leases.keys().any(|(_, name)| **name == *CONTROLLER_MANAGER.1);
    let is_empty = has_leases && dump.heartbeats.is_empty();
    observed.lacks_nodes = !dump.kinds.contains(&GroupKind::NODE) && !is_empty;
    observed.staleness = GATHERING_SLACK;
    observed.unprobed = Probe::skipped("a dump does not show it");
    observed.messages = std::mem::take(&mut dump.messages);
    Ok(snapshot)
}

fn gaps_in(dump: &Dump, engine: &Engine, config: &Config) -> Vec<Unchecked> {
    let inventories = &engine.config().machines;
    let has_hosts = |api| dump.kinds.contains(&GroupKind::of_hosts(api));
    let mut gaps = Vec::from_iter(dump.problems.iter().map(|it| gap("part of the dump", it)));
    // A cluster without such hosts and a dump that left them out look the same.
    if engine.pending.verdicts().any(|(_, verdict)| verdict.outcome == Outcome::Hold) {
        let missing = config.machines.iter().filter(|inventory| !has_hosts(inventory.api));
        gaps.extend(missing.map(|inventory| gap(inventory, NO_HOSTS)));
    }
    for &api in HostApi::APIS {
        if has_hosts(api) && inventories.iter().all(|inventory| inventory.api != api) {
            let cause = "the configuration does not list it under `machines`; pass --config";
            gaps.push(gap(format!("{}.{}", api.resource(), api.group()), cause));
        }
    }
    gaps
}

/// Decides everything, with "not in the dump" for each look-up that the dump cannot answer.
fn settle(engine: &mut Engine, heartbeats: Vec<Answer>, now: Timestamp) -> Option<Unchecked> {
    heartbeats.into_iter().for_each(|heartbeat| engine.answer(heartbeat, now));
    engine.decide_all(now);
    let mut unanswered = 0;
    for lookup in engine.take_lookups() {
        let cause = "a dump does not show it".to_owned();
        let answer = match lookup {
            Lookup::Dns(name) => Answer::Dns { name, addresses: Err(cause) },
            Lookup::Heartbeat(node) => Answer::Heartbeat { node, lease: Err(cause) },
            Lookup::IssuerKeys(issuer) => Answer::IssuerKeys { issuer, keys: Err(cause) },
            Lookup::Handshake(_) | Lookup::HostSubnet(_) => continue,
        };
        engine.answer(answer, now);
        unanswered += 1;
    }
    engine.decide_all(now);
    let lookups = count(unanswered, "look-up");
    let check = format!("{lookups} in DNS, of a node's Lease or of an issuer's keys");
    (unanswered > 0).then(|| gap(check, "a dump does not show them"))
}

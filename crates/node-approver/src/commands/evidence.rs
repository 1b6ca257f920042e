//! An engine that has decided everything, from the cluster or from a dump.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use node_approver_controller::snapshot;
use node_approver_controller::sources::Reader;
use node_approver_controller::status::Status;
use node_approver_core::config::Config;
use node_approver_core::engine::Engine;
use node_approver_core::model::{Answer, Csr, HostApi, Lookup, Object, Source, Update};
use node_approver_core::verdict::Outcome;
use node_approver_explain::RequestLog;
use node_approver_explain::diagnose::Unchecked;
use node_approver_types::text::{count, list, time};

use super::dump_time;
use super::setup::{Setup, USUAL_LEASES, configuration_gap, own_settings};
use crate::cli::{DEFAULT_NAMESPACE, Global, ReportArgs};
use crate::dump::{self, Dump, GroupKind};
use crate::render::{Page, STRONG};
use crate::terminal;

pub struct Evidence {
    pub engine: Engine,
    pub log: RequestLog,
    pub now: Timestamp,
    pub origin: Origin,
    /// Its gaps are all that could not be taken into account, apart from unread sources.
    pub setup: Setup,
}

pub enum Origin {
    Cluster(Reader),
    Dump(Box<Dump>),
}

impl Evidence {
    /// `on_request` is shown every request of a dump, the finished ones too.
    pub async fn gather(
        global: &Global,
        arguments: &ReportArgs,
        on_request: impl FnMut(&Csr),
    ) -> Result<Self> {
        Self::gather_for(global, arguments, None, on_request).await
    }

    /// The engine also gets the sources that `other` needs.
    pub async fn gather_for(
        global: &Global,
        arguments: &ReportArgs,
        other: Option<&Config>,
        on_request: impl FnMut(&Csr),
    ) -> Result<Self> {
        if !arguments.from.is_empty() {
            return from_dump(global, arguments, other, on_request);
        }
        let (api, setup) = Setup::live(global).await?;
        let setup = setup.or_deployed(global, &api).await?;
        let now = Timestamp::now();
        let mut engine = engine(&setup, other, now);
        let mut log = RequestLog::default();
        let reader = snapshot::take(api, &setup.namespace, &mut engine, &mut log, now).await?;
        Ok(Self { engine, log, now, origin: Origin::Cluster(reader), setup })
    }

    pub fn is_dump(&self) -> bool {
        matches!(self.origin, Origin::Dump(_))
    }

    /// These gaps and the setup's, each once.
    pub fn with_gaps(&self, mut gaps: Vec<Unchecked>) -> Vec<Unchecked> {
        gaps.retain(|gap| !self.setup.gaps.contains(gap));
        [gaps, self.setup.gaps.clone()].concat()
    }

    /// One that begins with a dump's time.
    pub fn page(&self) -> Page {
        let mut page = Page::new(terminal::width());
        if self.is_dump() {
            page.item(0, STRONG, "Dump      ", &format!("as of {}", time(self.now)));
        }
        page
    }

    /// Whether part of the input could not be read.
    pub fn is_damaged(&self) -> bool {
        matches!(&self.origin, Origin::Dump(dump) if !dump.problems.is_empty())
    }
}

/// `started` stands in for an unknown start of the approver.
fn engine(setup: &Setup, other: Option<&Config>, started: Timestamp) -> Engine {
    let mut config = setup.config.clone();
    if let Some(other) = other {
        let further = other.machines.iter().filter(|it| !config.machines.contains(it));
        config.machines.extend(Vec::from_iter(further.cloned()));
        config.history.enabled |= other.history.enabled;
        config.unreachable_machines.retain(|it| !other.machines.contains(it));
    }
    Engine::start(config, setup.started.unwrap_or(started))
}

fn from_dump(
    global: &Global,
    ReportArgs { from: paths, at, .. }: &ReportArgs,
    other: Option<&Config>,
    mut on_request: impl FnMut(&Csr),
) -> Result<Evidence> {
    let mut last_request = None;
    let mut on_request = |csr: &Csr| {
        last_request = last_request.max(Some(csr.created));
        on_request(csr);
    };
    let (mut setup, (mut engine, log), mut dump) =
        read_as_the_approver(global, paths, other, &mut on_request)?;
    let has = |kind| dump.kinds.contains(&kind);
    if !has(GroupKind::CSR) && !has(GroupKind::NODE) {
        let problems = dump.problems.iter().take(3).map(|problem| format!("; {problem}"));
        let paths = paths.iter().map(|path| match path.to_str() {
            Some("-") => "standard input".to_owned(),
            _ => path.display().to_string(),
        });
        bail!(
            "nothing to judge: there are no CertificateSigningRequests and no Nodes in {}{}",
            list(paths, 3),
            String::from_iter(problems)
        );
    }
    let now = at.or_else(|| dump_time::taken(&dump, engine.facts(), last_request));
    let now = now.context("nothing in the dump has a time; pass --at")?;
    if !has(GroupKind::NODE) {
        engine.apply(Update::Listed(Source::Nodes), now);
    }
    let unanswered = settle(&mut engine, std::mem::take(&mut dump.heartbeats), now);
    setup.gaps.extend(gaps_in(&dump, &engine).into_iter().chain(unanswered));
    Ok(Evidence { engine, log, now, origin: Origin::Dump(Box::new(dump)), setup })
}

/// The approver's namespace and configuration decide which objects count, so finding either in the
/// dump means reading it again.
fn read_as_the_approver(
    global: &Global,
    paths: &[PathBuf],
    also: Option<&Config>,
    on_request: &mut impl FnMut(&Csr),
) -> Result<(Setup, (Engine, RequestLog), Dump)> {
    let own = own_settings(global)?;
    let can_repeat = paths.iter().all(|path| can_be_read_again(path));
    let namespace = global.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let mut setup = Setup::new(namespace.to_owned(), own.clone(), &[])?;
    let (mut engine, mut dump) = read(paths, &setup, also, on_request)?;

    let mut usual = USUAL_LEASES.into_iter().filter(|_| global.namespace.is_none() && can_repeat);
    let found = usual
        .find(|&(namespace, lease)| dump.leases.contains_key(&(namespace.into(), lease.into())));
    if let Some((other, _)) = found.filter(|(other, _)| *other != namespace) {
        setup = Setup::new(other.to_owned(), own.clone(), &[])?;
        drop(engine);
        (engine, dump) = read(paths, &setup, also, on_request)?;
    }

    let statuses = Status::from_json(&dump.status);
    if let Some(status) = statuses.first() {
        if own.is_none() && can_repeat {
            setup = Setup::new(setup.namespace, None, &statuses)?;
            setup.see(|inventory| dump.kinds.contains(&GroupKind::of_hosts(inventory.api)));
            drop(engine);
            (engine, dump) = read(paths, &setup, also, on_request)?;
        } else {
            setup.lease.clone_from(&status.lease);
            let gap = configuration_gap("it cannot be taken from a stream");
            setup.gaps.extend(own.is_none().then_some(gap));
        }
    }
    Ok((setup, engine, dump))
}

fn can_be_read_again(path: &Path) -> bool {
    path != Path::new("-") && (path.is_file() || path.is_dir())
}

fn read(
    paths: &[PathBuf],
    setup: &Setup,
    other: Option<&Config>,
    on_request: &mut impl FnMut(&Csr),
) -> Result<((Engine, RequestLog), Dump)> {
    // With no known start, automatic recovery is judged as if the approver had just started.
    let mut engine = engine(setup, other, Timestamp::MAX);
    let (config, mut log) = (engine.config().clone(), RequestLog::default());
    let dump = dump::updates(paths, &config, &setup.namespace, |update| {
        if let Update::Put(_, _, Object::Request(csr)) = &update {
            on_request(csr);
        }
        log.apply(&update);
        // The dump's time is known only at its end, and nothing is decided before then.
        engine.apply(update, Timestamp::UNIX_EPOCH);
    })?;
    dump.redacted.iter().for_each(|csr| log.note_redacted(csr));
    Ok(((engine, log), dump))
}

fn gaps_in(dump: &Dump, engine: &Engine) -> Vec<Unchecked> {
    let inventories = &engine.config().machines;
    let gap =
        |check: &str, cause: &str| Unchecked { check: check.to_owned(), cause: cause.to_owned() };
    let mut gaps: Vec<Unchecked> =
        dump.problems.iter().map(|p| gap("part of the dump", &p.to_string())).collect();
    if !dump.kinds.contains(&GroupKind::NODE) {
        gaps.push(gap("nodes", "the dump has none, so it is judged as a cluster without Nodes"));
    }
    // A cluster without such objects and a dump that left them out look the same.
    if engine.pending().verdicts().any(|(_, verdict)| verdict.outcome == Outcome::Hold) {
        let missing = inventories
            .iter()
            .filter(|inventory| !dump.kinds.contains(&GroupKind::of_hosts(inventory.api)));
        gaps.extend(missing.map(|inventory| gap(&inventory.to_string(), "the dump has none")));
    }
    for api in HostApi::APIS {
        if dump.kinds.contains(&GroupKind::of_hosts(*api))
            && inventories.iter().all(|inventory| inventory.api != *api)
        {
            let check = format!("{}.{}", api.resource(), api.group());
            gaps.push(gap(
                &check,
                "the configuration does not list it under `machines`; pass --config",
            ));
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
            Lookup::Handshake(_) | Lookup::HostSubnet(_) => continue,
        };
        engine.answer(answer, now);
        unanswered += 1;
    }
    engine.decide_all(now);
    (unanswered > 0).then(|| Unchecked {
        check: format!("{} in DNS or of a node's Lease", count(unanswered, "look-up")),
        cause: "a dump does not show them".to_owned(),
    })
}

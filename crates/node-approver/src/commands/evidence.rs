//! A decided docket, from the cluster or from a dump.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use node_approver_cluster::api::Api;
use node_approver_cluster::snapshot;
use node_approver_cluster::status::Status;
use node_approver_core::diagnose::Unchecked;
use node_approver_core::docket::Docket;
use node_approver_core::model::{Answer, Csr, Lookup, Object, Source, Update};
use node_approver_core::text::{count, list};

use super::setup::{Setup, configuration_gap, own_settings};
use crate::cli::{DEFAULT_NAMESPACE, Global, ReportArgs};
use crate::dump::{self, Dump, Kind};

pub struct Evidence {
    pub docket: Docket,
    pub now: Timestamp,
    pub origin: Origin,
    pub namespace: String,
    pub lease: Option<String>,
    /// What could not be taken into account, apart from unread sources.
    pub gaps: Vec<Unchecked>,
}

pub enum Origin {
    Cluster(Api),
    Dump(Box<Dump>),
}

impl Evidence {
    /// `on_request` is shown every request of a dump, the finished ones too.
    pub async fn gather(
        global: &Global,
        arguments: &ReportArgs,
        on_request: impl FnMut(&Csr),
    ) -> Result<Self> {
        if !arguments.from.is_empty() {
            return from_dump(global, &arguments.from, arguments.at, on_request);
        }
        let (api, Setup { namespace, settings, started, lease, gaps }) =
            Setup::live(global).await?;
        let now = Timestamp::now();
        let mut docket = Docket::new(Arc::new(settings), started.unwrap_or(now));
        snapshot::take(api.clone(), &namespace, &mut docket, now).await?;
        Ok(Self { docket, now, origin: Origin::Cluster(api), namespace, lease, gaps })
    }

    /// Whether part of the input could not be read.
    pub fn is_damaged(&self) -> bool {
        matches!(&self.origin, Origin::Dump(dump) if !dump.problems.is_empty())
    }
}

fn from_dump(
    global: &Global,
    paths: &[PathBuf],
    at: Option<Timestamp>,
    mut on_request: impl FnMut(&Csr),
) -> Result<Evidence> {
    let namespace = global.namespace.clone().unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned());
    let mut setup = Setup::new(namespace.clone(), own_settings(global)?, None)?;
    let (mut docket, mut dump) = read(paths, &setup, &mut on_request)?;
    // The configuration decides which objects count, so finding it means reading again.
    let status =
        dump.status.as_ref().and_then(|status| Status::from_json(status.to_string().as_bytes()));
    if let Some(status) = status.filter(|_| global.config.is_none()) {
        if paths.iter().all(|path| can_be_read_again(path)) {
            setup = Setup::new(namespace, None, Some(status))?;
            drop(docket);
            (docket, dump) = read(paths, &setup, &mut on_request)?;
        } else {
            setup.gaps.push(configuration_gap("it cannot be taken from a stream"));
        }
    }
    let has = |kind| dump.kinds.contains(&kind);
    let Some(now) = at.or(dump.newest).filter(|_| has(Kind::Request) || has(Kind::Node)) else {
        let problems = dump.problems.iter().take(3).map(|problem| format!("; {problem}"));
        let paths = list(paths.iter().map(|path| path.display()), 3);
        bail!(
            "nothing to judge: {paths} has no CertificateSigningRequests and no Nodes{}",
            String::from_iter(problems)
        );
    };
    let mut gaps = std::mem::take(&mut setup.gaps);
    gaps.extend(gaps_in(&dump, &setup));
    if !has(Kind::Node) {
        docket.apply(Update::Listed(Source::Nodes), now);
    }
    gaps.extend(settle(&mut docket, std::mem::take(&mut dump.heartbeats), now));
    let Setup { namespace, lease, .. } = setup;
    Ok(Evidence { docket, now, origin: Origin::Dump(Box::new(dump)), namespace, lease, gaps })
}

fn can_be_read_again(path: &Path) -> bool {
    path != Path::new("-") && (path.is_file() || path.is_dir())
}

fn read(
    paths: &[PathBuf],
    setup: &Setup,
    on_request: &mut impl FnMut(&Csr),
) -> Result<(Docket, Dump)> {
    // With no known start, automatic recovery is judged as if the approver had just started.
    let mut docket =
        Docket::new(Arc::new(setup.settings.clone()), setup.started.unwrap_or(Timestamp::MAX));
    let dump = dump::updates(paths, &setup.settings, &setup.namespace, |update| {
        if let Update::Put(_, _, Object::Request(csr)) = &update {
            on_request(csr);
        }
        // The dump's time is known only at its end, and nothing is decided before then.
        docket.apply(update, Timestamp::UNIX_EPOCH);
    })?;
    Ok((docket, dump))
}

fn gaps_in(dump: &Dump, setup: &Setup) -> Vec<Unchecked> {
    let gap =
        |check: &str, cause: &str| Unchecked { check: check.to_owned(), cause: cause.to_owned() };
    let mut gaps: Vec<Unchecked> =
        dump.problems.iter().map(|p| gap("part of the dump", &p.to_string())).collect();
    if !dump.kinds.contains(&Kind::Node) {
        gaps.push(gap("nodes", "the dump has none, so it is judged as a cluster without Nodes"));
    }
    for kind in &dump.kinds {
        if let Kind::Host(api) = kind
            && setup.settings.inventories.iter().all(|inventory| inventory.api != *api)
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
fn settle(docket: &mut Docket, heartbeats: Vec<Answer>, now: Timestamp) -> Option<Unchecked> {
    heartbeats.into_iter().for_each(|heartbeat| docket.answer(heartbeat, now));
    docket.decide_all(now);
    let mut unanswered = 0;
    for lookup in docket.take_lookups() {
        let cause = "a dump does not show it".to_owned();
        let answer = match lookup {
            Lookup::Dns(name) => Answer::Dns { name, addresses: Err(cause) },
            Lookup::Heartbeat(node) => Answer::Heartbeat { node, lease: Err(cause) },
            Lookup::Handshake(_) | Lookup::HostSubnet(_) => continue,
        };
        docket.answer(answer, now);
        unanswered += 1;
    }
    docket.decide_all(now);
    (unanswered > 0).then(|| Unchecked {
        check: format!("{} in DNS or of a node's Lease", count(unanswered, "look-up")),
        cause: "a dump does not show them".to_owned(),
    })
}

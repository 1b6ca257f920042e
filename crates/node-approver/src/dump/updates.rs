//! Turns a dump into the updates that watches of the same objects would have sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use jiff::Timestamp;
use node_approver_controller::objects::{Adapter, Fact, NODE_LEASE_NAMESPACE, Scope, Sorter};
use node_approver_controller::status;
use node_approver_core::config::Config;
use node_approver_core::model::{self, Answer, Csr, CsrState, Object, Source, Update};
use serde_json::Value;

use super::{DumpError, Found, Kind, Problem, Survey};

/// What a dump holds that no [`Source`] carries.
#[derive(Debug, Default)]
pub struct Dump {
    pub problems: Vec<Problem>,
    /// The latest thing that the dump shows to have happened.
    pub newest: Option<Timestamp>,
    /// The kinds that it has an object or a typed list of.
    pub kinds: BTreeSet<Kind>,
    /// The sources that it shows. It says nothing of the others.
    pub listed: BTreeSet<Source>,
    /// From the nodes' Leases.
    pub heartbeats: Vec<Answer>,
    /// All other Leases, by namespace and name.
    pub leases: BTreeMap<(String, String), Value>,
    pub cluster_role_bindings: BTreeMap<String, Value>,
    /// The ConfigMap in which the leader publishes its configuration.
    pub status: Option<Value>,
}

/// Feeds `sink` until every source is listed, absent or skipped. `namespace` is the approver's own.
/// Also returns the pending requests that have lost their content, which `sink` does not get.
pub fn updates(
    paths: &[PathBuf],
    config: &Config,
    namespace: &str,
    sink: impl FnMut(Update),
) -> Result<(Dump, Vec<Csr>), DumpError> {
    let sorter = Sorter::new(config, namespace);
    let (versions, dump, redacted) = Default::default();
    let mut feed = Feed { sorter, namespace, sink, versions, dump, redacted };
    let Survey { problems, newest, kinds } = super::read(paths, |found| feed.take(found))?;
    for source in Source::ALWAYS.iter().cloned().chain(config.sources()) {
        if kind_of(&source).is_some_and(|kind| kinds.contains(&kind)) {
            feed.begin(&source);
        }
        (feed.sink)(if feed.dump.listed.contains(&source) {
            Update::Listed(source)
        } else if may_be_absent(&source) {
            Update::Absent(source)
        } else {
            Update::Skipped(source, "not in the dump".to_owned())
        });
    }
    Ok((Dump { problems, newest, kinds, ..feed.dump }, feed.redacted))
}

/// The kind that a source is all of. The others are particular objects.
fn kind_of(source: &Source) -> Option<Kind> {
    if let Source::Inventory(inventory) = source {
        return Some(Kind::Host(inventory.api));
    }
    let adapter = Adapter::of(source)?;
    let is_whole = matches!(adapter.scope, Scope::BuiltIn(_) | Scope::Optional(_));
    Kind::of(&format!("{}/", adapter.group), adapter.kind).filter(|_| is_whole)
}

fn may_be_absent(source: &Source) -> bool {
    let scope = Adapter::of(source).map(|adapter| adapter.scope);
    matches!(source, Source::Quarantines | Source::DeclaredHosts | Source::Inventory(_))
        || matches!(scope, Some(Scope::Optional(_) | Scope::Polled(..)))
}

struct Feed<'a, S> {
    sorter: Sorter,
    namespace: &'a str,
    sink: S,
    versions: Versions,
    dump: Dump,
    redacted: Vec<Csr>,
}

impl<S: FnMut(Update)> Feed<'_, S> {
    fn take(&mut self, found: Found) -> Result<(), String> {
        if found.kind == Kind::Event || self.versions.is_outdated(&found) {
            return Ok(());
        }
        let Found { api_version, kind, namespace, name, json, .. } = found;
        let value = || serde_json::from_slice::<Value>(json).map_err(|error| error.to_string());
        match kind {
            Kind::ClusterRoleBinding => {
                self.dump.cluster_role_bindings.insert(name.to_owned(), value()?);
            }
            Kind::Lease if namespace != NODE_LEASE_NAMESPACE => {
                self.dump.leases.insert((namespace.to_owned(), name.to_owned()), value()?);
            }
            Kind::ConfigMap if namespace == self.namespace => {
                self.begin(&Source::Records);
                if name == status::NAME {
                    self.dump.status = Some(value()?);
                }
            }
            _ => {}
        }
        let facts = self.sorter.facts(api_version, kind.name(), json);
        facts.map_err(|error| error.to_string())?.into_iter().try_for_each(|fact| self.pass(fact))
    }

    fn pass(&mut self, fact: Fact) -> Result<(), String> {
        match fact {
            Fact::Answer(answer) => self.dump.heartbeats.push(answer),
            Fact::Update(Update::Put(_, _, Object::Request(csr))) if is_redacted(&csr) => {
                self.redacted.push(Csr { envelope: Box::default(), ..*csr });
                return Err("its spec.request is redacted or missing, so it is not judged".into());
            }
            Fact::Update(update) => {
                if let Update::Put(source, ..) = &update {
                    self.begin(source);
                }
                (self.sink)(update);
            }
        }
        Ok(())
    }

    fn begin(&mut self, source: &Source) {
        if self.dump.listed.insert(source.clone()) {
            (self.sink)(Update::Listing(source.clone()));
        }
    }
}

/// Whether a request that we would judge has lost its content. The API server stores none without,
/// so refusing it as malformed would blame the node for the work of whoever cleaned the dump.
fn is_redacted(csr: &Csr) -> bool {
    /// Less than the armour, a key and a signature take.
    const SHORTEST_REQUEST: usize = 150;
    let is_ours = |signer: &str| model::Kind::BOTH.iter().any(|kind| kind.signer() == signer);
    let has_armour = || csr.request.windows(10).any(|window| window == b"-----BEGIN");
    csr.state == CsrState::Pending
        && csr.signer.as_deref().is_none_or(is_ours)
        && (csr.request.len() < SHORTEST_REQUEST || !has_armour())
}

/// Where files overlap, the later state of an object wins, in whichever order they are read.
#[derive(Default)]
struct Versions {
    hasher: RandomState,
    /// By a hash of the object's identity, which is far smaller than its name.
    newest: HashMap<u64, u64>,
}

impl Versions {
    fn is_outdated(&mut self, found: &Found) -> bool {
        let Ok(version) = found.resource_version.parse::<u64>() else { return false };
        let identity = self.hasher.hash_one((found.kind, found.namespace, found.name));
        let newest = self.newest.entry(identity).or_default();
        *newest = version.max(*newest);
        version < *newest
    }
}

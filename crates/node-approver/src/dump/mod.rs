//! Turns `kubectl get` output and must-gathers, one object at a time, into the updates that watches
//! of the same objects would have sent.
//!
//! `files` finds the texts in folders and archives, `split` cuts each into documents and list
//! items, and `objects` hands on those of a kind we use.

mod contents;
mod files;
mod objects;
mod split;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::path::PathBuf;

use anyhow::{Result, bail};
use itertools::Itertools;
use node_approver_controller::approvers::auto_approve_binding;
use node_approver_controller::objects::{
    Adapter, CaLocation, NODE_LEASE_NAMESPACE, decode, heartbeat, key, messages, spans_namespaces,
};
use node_approver_controller::status;
use node_approver_core::{
    Answer, Config, Csr, CsrState, Kind, Object, Source, SourceStatus, Update, kind_of,
};

pub use contents::Dump;
pub use contents::GroupKind;
use objects::RawObject;

/// Feeds `sink` until every source is listed, absent or skipped. `namespace` is the approver's own.
pub fn updates(
    paths: &[PathBuf],
    config: &Config,
    namespace: &str,
    sink: impl FnMut(Update),
) -> Result<Dump> {
    let sources = &Vec::from_iter(Source::ALWAYS.iter().cloned().chain(config.sources()));
    let ca_locations = CaLocation::candidates(config.kubelet_ca.as_ref(), namespace);
    let mut decoder = Decoder { sources, ca_locations, namespace, sink, versions: HashMap::new() };
    let mut dump = files::read(paths, &mut |object, dump| decoder.decode(object, dump))?;
    for source in sources.iter().cloned() {
        let adapter = Adapter::of(&source);
        let has_kind = GroupKind::of_source(&source).is_some_and(|it| dump.kinds.contains(&it));
        if has_kind && adapter.is_none_or(Adapter::selects_all) {
            decoder.begin(&source, &mut dump);
        }
        let may_be_absent = matches!(source, Source::Quarantines | Source::Inventory(_))
            || adapter.is_some_and(Adapter::is_optional);
        (decoder.sink)(if dump.listed.contains(&source) {
            Update::Listed(source)
        } else if may_be_absent {
            Update::Status(source, SourceStatus::Absent)
        } else {
            Update::Status(source, SourceStatus::Skipped("not in the dump".to_owned()))
        });
    }
    Ok(dump)
}

/// Gives each object to the sources that would have watched it. They may come in any order.
struct Decoder<'a, S> {
    sources: &'a [Source],
    /// Best first. Those behind one that has been found are dropped.
    ca_locations: Vec<CaLocation>,
    namespace: &'a str,
    sink: S,
    /// Each object's newest, by a hash of its identity, which is far smaller than its name.
    versions: HashMap<u64, u64>,
}

impl<S: FnMut(Update)> Decoder<'_, S> {
    fn decode(&mut self, object: RawObject, dump: &mut Dump) -> Result<()> {
        let RawObject { kind, namespace, name, version, json } = object;
        // Where files overlap, the later state of an object wins, in whichever order they are read.
        if let Ok(version) = version.parse() {
            let identity = self.versions.hasher().hash_one((kind, namespace, name));
            let newest = self.versions.entry(identity).or_default();
            if version < *newest {
                return Ok(());
            }
            *newest = version;
        }
        if kind.is_node_or_host() || matches!(kind, GroupKind::EVENT | GroupKind::SECRET) {
            messages::note(&mut dump.messages, kind.1, json, true);
        }
        match kind {
            GroupKind::CLUSTER_ROLE_BINDING => {
                dump.cluster_role_bindings.insert(name.into(), auto_approve_binding(json));
            }
            GroupKind::LEASE if namespace == NODE_LEASE_NAMESPACE => {
                let lease = heartbeat(json).map(Some).map_err(|error| error.to_string());
                dump.heartbeats.push(Answer::Heartbeat { node: name.parse()?, lease });
            }
            GroupKind::LEASE => {
                dump.leases.insert((namespace.into(), name.into()), serde_json::from_slice(json)?);
            }
            GroupKind::CONFIG_MAP if namespace == self.namespace => {
                self.begin(&Source::Records, dump);
                if name == status::NAME {
                    dump.status = json.to_vec();
                }
            }
            _ => {}
        }
        let is_here = |at: &&CaLocation| at.namespace == namespace && at.name == name;
        if kind == GroupKind::CONFIG_MAP
            && let Some((rank, at)) = self.ca_locations.iter().find_position(is_here)
            && let Some(bundle) = at.bundle(json)?
        {
            self.ca_locations.truncate(rank + 1);
            let bundle = Object::KubeletCa(bundle.into());
            self.pass_on(Update::Put(Source::KubeletCa, "".into(), bundle), dump)?;
        }
        for source in self.sources.iter().filter(|it| GroupKind::of_source(it) == Some(kind)) {
            if Adapter::of(source).is_none_or(|it| it.selects(namespace, name, self.namespace))
                && let Some(object) = decode(source, json)?
            {
                let key = key(json, spans_namespaces(source))?;
                self.pass_on(Update::Put(source.clone(), key, object), dump)?;
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, update: Update, dump: &mut Dump) -> Result<()> {
        if let Update::Put(_, _, Object::Request(csr)) = &update {
            if is_redacted(csr) {
                dump.redacted.push(Csr { envelope: Box::default(), ..Csr::clone(csr) });
                bail!("its spec.request is redacted or missing, so it is not judged");
            }
            dump.last_request = dump.last_request.max(kind_of(csr).map(|_| csr.created));
        }
        self.begin(update.source(), dump);
        (self.sink)(update);
        Ok(())
    }

    fn begin(&mut self, source: &Source, dump: &mut Dump) {
        if dump.listed.insert(source.clone()) {
            (self.sink)(Update::Listing(source.clone()));
        }
    }
}

/// Whether a request that we would judge has lost its content. The API server stores none without,
/// so refusing it as malformed would blame the node for the work of whoever cleaned the dump.
fn is_redacted(csr: &Csr) -> bool {
    /// Less than the armour, a key and a signature take.
    const SHORTEST_REQUEST: usize = 150;
    let is_ours = |signer: &str| Kind::BOTH.iter().any(|kind| kind.signer() == signer);
    let has_armour = || csr.request.windows(10).any(|window| window == b"-----BEGIN");
    csr.state == CsrState::Pending
        && csr.signer.as_deref().is_none_or(is_ours)
        && (csr.request.len() < SHORTEST_REQUEST || !has_armour())
}

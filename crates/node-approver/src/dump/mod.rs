//! Turns `kubectl get` output and must-gathers, one object at a time, into the updates that watches
//! of the same objects would have sent.
//!
//! `files` finds the texts in folders and archives, `split` cuts each into documents and list
//! items, and `objects` hands on those of a kind we use.

mod contents;
mod files;
mod kinds;
mod objects;
mod split;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::path::PathBuf;

use anyhow::{Result, bail};
use node_approver_controller::objects::{
    Adapter, Decoded, NODE_LEASE_NAMESPACE, UniversalDecoder, messages,
};
use node_approver_controller::status;
use node_approver_core::{Config, Csr, CsrState, Kind, Object, Source, Update, kind_of};

pub use contents::Dump;
pub use kinds::GroupKind;
use objects::RawObject;

/// Feeds `sink` until every source is listed, absent or skipped. `namespace` is the approver's own.
pub fn updates(
    paths: &[PathBuf],
    config: &Config,
    namespace: &str,
    sink: impl FnMut(Update),
) -> Result<Dump> {
    let universal = UniversalDecoder::new(config, namespace);
    let mut decoder = Decoder { universal, namespace, sink, versions: HashMap::new() };
    let mut dump = files::read(paths, &mut |object, dump| decoder.decode(object, dump))?;
    for source in Source::ALWAYS.iter().cloned().chain(config.sources()) {
        if listed_kind(&source).is_some_and(|kind| dump.kinds.contains(&kind)) {
            decoder.begin(&source, &mut dump);
        }
        (decoder.sink)(if dump.listed.contains(&source) {
            Update::Listed(source)
        } else if may_be_absent(&source) {
            Update::Absent(source)
        } else {
            Update::Skipped(source, "not in the dump".to_owned())
        });
    }
    Ok(dump)
}

/// The kind of a source that lists all objects of one. `None` for a source of particular objects.
fn listed_kind(source: &Source) -> Option<GroupKind> {
    if let Source::Inventory(inventory) = source {
        return Some(GroupKind::of_hosts(inventory.api));
    }
    let adapter = Adapter::of(source)?;
    adapter.selects_all().then_some(GroupKind(adapter.group, adapter.kind))
}

fn may_be_absent(source: &Source) -> bool {
    matches!(source, Source::Quarantines | Source::Inventory(_))
        || Adapter::of(source).is_some_and(Adapter::is_optional)
}

struct Decoder<'a, S> {
    universal: UniversalDecoder,
    namespace: &'a str,
    sink: S,
    /// Each object's newest, by a hash of its identity, which is far smaller than its name.
    versions: HashMap<u64, u64>,
}

impl<S: FnMut(Update)> Decoder<'_, S> {
    fn decode(&mut self, object: RawObject, dump: &mut Dump) -> Result<()> {
        let RawObject { api_version, kind, namespace, name, version, json } = object;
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
            GroupKind::EVENT | GroupKind::SECRET => return Ok(()),
            GroupKind::CLUSTER_ROLE_BINDING => {
                dump.cluster_role_bindings.insert(name.into(), serde_json::from_slice(json)?);
            }
            GroupKind::LEASE if namespace != NODE_LEASE_NAMESPACE => {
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
        for decoded in self.universal.decode(api_version, kind.1, json)? {
            match decoded {
                Decoded::Answer(answer) => dump.heartbeats.push(answer),
                Decoded::Update(update) => self.pass_on(update, dump)?,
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

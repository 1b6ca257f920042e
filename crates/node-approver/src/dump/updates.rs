//! Turns a dump into the updates that watches of the same objects would have sent.

use std::collections::HashMap;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use anyhow::Result;
use node_approver_controller::objects::{
    Adapter, Decoded, NODE_LEASE_NAMESPACE, UniversalDecoder, messages,
};
use node_approver_controller::status;
use node_approver_core::config::Config;
use node_approver_core::model::{Csr, CsrState, Kind, Object, Source, Update};
use node_approver_core::request;

use super::contents::Dump;
use super::files;
use super::kinds::GroupKind;
use super::objects::RawObject;

/// Feeds `sink` until every source is listed, absent or skipped. `namespace` is the approver's own.
pub fn updates(
    paths: &[PathBuf],
    config: &Config,
    namespace: &str,
    sink: impl FnMut(Update),
) -> Result<Dump> {
    let universal = UniversalDecoder::new(config, namespace);
    let (hasher, versions) = Default::default();
    let mut decoder = Decoder { universal, namespace, sink, hasher, versions };
    let mut dump = files::read(paths, &mut |object, dump| decoder.decode(object, dump))?;
    for source in Source::ALWAYS.iter().cloned().chain(config.sources()) {
        if kind_of(&source).is_some_and(|kind| dump.kinds.contains(&kind)) {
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
fn kind_of(source: &Source) -> Option<GroupKind> {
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
    hasher: RandomState,
    /// Each object's newest, by a hash of its identity, which is far smaller than its name.
    versions: HashMap<u64, u64>,
}

impl<S: FnMut(Update)> Decoder<'_, S> {
    fn decode(&mut self, object: RawObject, dump: &mut Dump) -> Result<(), Box<dyn Error>> {
        let RawObject { api_version, kind, namespace, name, resource_version, json } = object;
        // Where files overlap, the later state of an object wins, in whichever order they are read.
        if let Ok(version) = resource_version.parse() {
            let newest =
                self.versions.entry(self.hasher.hash_one((kind, namespace, name))).or_default();
            if version < *newest {
                return Ok(());
            }
            *newest = version;
        }
        match kind {
            GroupKind::EVENT | GroupKind::SECRET => {
                messages::note(&mut dump.messages, kind.1, json, true);
                return Ok(());
            }
            _ if kind.is_node_or_host() => {
                _ = messages::note(&mut dump.messages, kind.1, json, true)
            }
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
            let update = match decoded {
                Decoded::Answer(answer) => {
                    dump.heartbeats.push(answer);
                    continue;
                }
                Decoded::Update(update) => update,
            };
            if let Update::Put(_, _, Object::Request(csr)) = &update {
                if is_redacted(csr) {
                    dump.redacted.push(Csr { envelope: Box::default(), ..Csr::clone(csr) });
                    return Err(
                        "its spec.request is redacted or missing, so it is not judged".into()
                    );
                }
                dump.last_request =
                    dump.last_request.max(request::kind_of(csr).map(|_| csr.created));
            }
            self.begin(update.source(), dump);
            (self.sink)(update);
        }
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

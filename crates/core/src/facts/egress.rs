use std::collections::BTreeMap;
use std::net::IpAddr;

use node_approver_types::name::NodeName;

use super::index::{Index, IndexKey, Touched};
use crate::model::{EgressAssignment, Key, Source};

#[derive(Debug, Clone, Default)]
pub(crate) struct Egress {
    by_object: BTreeMap<(Source, Key), Vec<EgressAssignment>>,
    /// With the object, so that one object's removal leaves another's assignment standing.
    assigned: Index<(IpAddr, NodeName, Source, Key)>,
}

impl Egress {
    pub fn nodes_with(&self, address: IpAddr) -> impl Iterator<Item = &NodeName> {
        let entries = self.assigned.get(IndexKey::of(&address.into())).iter();
        entries.filter(move |(assigned, ..)| *assigned == address).map(|(_, node, ..)| node)
    }

    pub fn keys(&self, wanted: &Source) -> Vec<Key> {
        let objects = self.by_object.keys();
        objects.filter(|(source, _)| source == wanted).map(|(_, key)| key.clone()).collect()
    }

    pub fn set(
        &mut self,
        source: &Source,
        key: &Key,
        new: Vec<EgressAssignment>,
        touched: &mut Touched,
    ) {
        let filed = |assignment: &EgressAssignment| {
            let address = assignment.address.to_canonical();
            let entry = (address, assignment.node.clone(), source.clone(), key.clone());
            (IndexKey::of(&address.into()), entry)
        };
        let object = (source.clone(), key.clone());
        for (under, entry) in self.by_object.remove(&object).iter().flatten().map(filed) {
            self.assigned.remove(under, &entry);
            touched.keys.push(under);
        }
        for (under, entry) in new.iter().map(filed) {
            self.assigned.insert(under, entry);
            touched.keys.push(under);
        }
        if !new.is_empty() {
            self.by_object.insert(object, new);
        }
    }
}

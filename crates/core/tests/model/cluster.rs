//! What the API server holds, and how the core gets to see it.

use std::sync::Arc;

use node_approver_core::model::{self, Csr, CsrState, HostApi, HostState, Source, Update};
use node_approver_core::record::{StoredRecord, object_name_of};

use crate::credential::{self, Credential};
use crate::fingerprint::Shared;
use crate::objects::{self, DAY, HostBuilder, MINUTE, at, parsed};

/// A name, or several that spaces separate.
pub type Text = &'static str;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Watch {
    Requests,
    Nodes,
    Records,
    Machines,
    /// Cluster API's, beside OpenShift's.
    OtherMachines,
    Egress,
    ServiceRanges,
    ApiServer,
    ClientCa,
}

impl Watch {
    pub fn source(self) -> Source {
        match self {
            Self::Requests => Source::Requests,
            Self::Nodes => Source::Nodes,
            Self::Records => Source::Records,
            Self::Machines => objects::inventory(HostApi::OpenShift),
            Self::OtherMachines => objects::inventory(HostApi::ClusterApi),
            Self::Egress => Source::EgressIps,
            Self::ServiceRanges => Source::ServiceCidrs,
            Self::ApiServer => Source::ApiServer,
            Self::ClientCa => Source::ClientCa,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub struct Node {
    pub name: Text,
    /// The machine that it really runs on. That is its provider ID, and serves as its UID.
    pub host: Text,
    pub addresses: Text,
    pub created: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub struct Machine {
    pub watch: Watch,
    /// Also its provider ID.
    pub name: Text,
    /// It bears the DNS names among them.
    pub addresses: Text,
    pub link: Option<Text>,
    pub is_deleting: bool,
    pub created: i64,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Request {
    pub name: Text,
    pub node: Text,
    /// None in a client request.
    pub names: Text,
    /// The host of the Node that bore the name when the request was made.
    pub host: Option<Text>,
    pub created: i64,
    pub version: usize,
    pub approval: Option<(i64, Shared<String>)>,
    pub issued: Option<i64>,
    pub proof: Option<Credential>,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Object {
    Request(Request),
    Node(Node),
    Machine(Machine),
    Record { node: Text, text: String },
    Egress { node: Text, address: Text },
    ServiceRange(Text),
    ApiServerName(Text),
    ApiServerCa,
    ClientCa,
}

pub type Key = (Watch, Text);

impl Object {
    pub fn key(&self) -> Key {
        match self {
            Self::Request(request) => (Watch::Requests, request.name),
            Self::Node(node) => (Watch::Nodes, node.name),
            Self::Machine(machine) => (machine.watch, machine.name),
            Self::Record { node, .. } => (Watch::Records, node),
            Self::Egress { address, .. } => (Watch::Egress, address),
            Self::ServiceRange(range) => (Watch::ServiceRanges, range),
            Self::ApiServerName(name) => (Watch::ApiServer, name),
            Self::ApiServerCa => (Watch::ApiServer, "ca"),
            Self::ClientCa => (Watch::ClientCa, "ca"),
        }
    }

    fn for_core(&self) -> model::Object {
        match self {
            Self::Request(request) => model::Object::Request(request.for_core().into()),
            Self::Node(Node { name, host, addresses, created }) => {
                model::Object::Node(model::Node {
                    uid: (*host).into(),
                    provider_id: Some((*host).into()),
                    created: at(*created),
                    is_unreachable: true,
                    last_heartbeat: Some(at(*created)),
                    clock_lead: 0,
                    ..objects::node(name, addresses)
                })
            }
            Self::Machine(machine) => model::Object::Host(Arc::new(machine.for_core())),
            // The text will do as its own resource version.
            Self::Record { text, .. } => {
                model::Object::Record(StoredRecord::read(&core_key(self.key()), text, Some(text)))
            }
            Self::Egress { node, address } => {
                let (node, address) = (node.parse().unwrap(), address.parse().unwrap());
                model::Object::Egress(vec![model::EgressAssignment { node, address }])
            }
            Self::ServiceRange(range) => model::Object::ServiceRanges(parsed(range)),
            Self::ApiServerName(name) => model::Object::ApiServerNames(parsed(name)),
            Self::ApiServerCa => model::Object::ApiServerCa(vec![credential::cluster_identity()]),
            Self::ClientCa => model::Object::ClientCa(credential::client_ca().into()),
        }
    }
}

impl Machine {
    pub fn for_core(&self) -> model::Host {
        let api =
            if self.watch == Watch::Machines { HostApi::OpenShift } else { HostApi::ClusterApi };
        let state = if self.is_deleting { HostState::Deleting } else { HostState::Live };
        let host = objects::machine(self.name, self.addresses).of(api).being(state);
        let link = self.link.map(|node| node.parse().unwrap());
        model::Host { link, ..host.provided(self.name).created(self.created) }
    }
}

impl Request {
    fn for_core(&self) -> Csr {
        let Self { name, node, names, .. } = *self;
        let asked = match names {
            "" => objects::client_csr(node),
            names => objects::serving_csr(node, names),
        };
        let lifetime = |issued| objects::lifetime(issued - 5 * MINUTE, issued + DAY);
        let certificate = self.issued.map(|issued| match names {
            "" => self.credential(issued).certificate(),
            names => objects::node_certificate(node, names, lifetime(issued)),
        });
        let state = self.approval.as_ref().map(|(approved, message)| CsrState::Approved {
            at: at(*approved),
            reason: model::APPROVAL_REASON.into(),
            message: message.to_string(),
            certificate: certificate.map(String::into_bytes),
        });
        let csr = Csr {
            name: name.into(),
            uid: name.into(),
            resource_version: self.version.to_string().into(),
            created: at(self.created),
            state: state.unwrap_or_default(),
            ..asked
        };
        match self.proof {
            Some(credential) => credential.prove(csr),
            None => csr,
        }
    }

    /// What a client request yields.
    pub fn credential(&self, issued: i64) -> Credential {
        Credential { key: self.name, node: self.node, host: self.host, issued, is_forged: false }
    }
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Change {
    Listing(Watch),
    Put(Shared<Object>),
    Remove(Key),
    Listed(Watch),
}

impl Change {
    pub fn for_core(&self) -> Update {
        match self {
            Self::Listing(watch) => Update::Listing(watch.source()),
            Self::Put(it) => Update::Put(it.key().0.source(), core_key(it.key()), it.for_core()),
            Self::Remove(key) => Update::Remove(key.0.source(), core_key(*key)),
            Self::Listed(watch) => Update::Listed(watch.source()),
        }
    }
}

fn core_key((watch, name): Key) -> model::ObjectKey {
    match watch {
        Watch::Records => object_name_of(&name.parse().unwrap()).into(),
        _ => name.into(),
    }
}

/// Sorted by key.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Cluster(Vec<Shared<Object>>);

impl Cluster {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.0.iter().map(|object| &**object)
    }

    pub fn get(&self, key: Key) -> Option<&Object> {
        self.objects().find(|object| object.key() == key)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects().filter_map(|it| if let Object::Node(it) = it { Some(it) } else { None })
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes().find(|node| node.name == name)
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.objects().filter_map(|it| if let Object::Machine(it) = it { Some(it) } else { None })
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.objects().filter_map(|it| if let Object::Request(it) = it { Some(it) } else { None })
    }

    pub fn request(&self, name: &str) -> Option<&Request> {
        self.requests().find(|request| request.name == name)
    }

    pub fn list(&self, watch: Watch) -> Vec<Change> {
        let objects = self.0.iter().filter(|it| it.key().0 == watch).cloned().map(Change::Put);
        [Change::Listing(watch)].into_iter().chain(objects).chain([Change::Listed(watch)]).collect()
    }

    /// With `None` it deletes. Returns what a watch tells of it, if it changed anything.
    pub fn set(&mut self, key: Key, object: Option<Object>) -> Option<Change> {
        if self.get(key) == object.as_ref() {
            return None;
        }
        let object = object.map(Shared::from);
        self.0.retain(|other| other.key() != key);
        self.0.extend(object.clone());
        self.0.sort_by_key(|object| object.key());
        Some(object.map_or(Change::Remove(key), Change::Put))
    }
}

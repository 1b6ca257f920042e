//! What the API server holds, and how the core gets to see it.

use std::sync::Arc;

use node_approver_core as model;
use node_approver_core::quarantine::Quarantine;
use node_approver_core::record::{StoredRecord, object_name_of};
use node_approver_core::{
    Csr, CsrState, Declaration, HostApi, HostState, JoinUntil, Source, SourceStatus, Update,
};

use crate::credential::{self, Credential};
use crate::fingerprint::Shared;
use crate::issuer;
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
    Quarantines,
    DeclaredHosts,
    Gate,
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
            Self::Quarantines => Source::Quarantines,
            Self::DeclaredHosts => Source::DeclaredHosts,
            Self::Gate => Source::Gate,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub struct Node {
    pub name: Text,
    /// The machine that it really runs on. That is its provider ID.
    pub host: Text,
    pub uid: Text,
    pub addresses: Text,
    pub created: i64,
    /// The last heartbeat in its status, by its own clock if that is not stamped.
    pub heard: i64,
    pub is_unreachable: bool,
}

/// The DeclaredHost of node `a`.
#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Declared {
    pub join_until: i64,
    /// When the operator last gave it a window, and when that ends.
    pub window: (i64, i64),
    pub is_reopened: bool,
    /// As JSON. It serves as the resource version too.
    pub status: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum Asker {
    Token(Text),
    /// With the client certificate that it used, if the model has that.
    Node(Option<Credential>),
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
    /// The machine that really asks.
    pub host: Option<Text>,
    pub asker: Asker,
    /// The API server notes which certificate asked, as it does from Kubernetes 1.32.
    pub has_credential_id: bool,
    pub created: i64,
    pub version: usize,
    pub approval: Option<(i64, Shared<String>)>,
    pub is_denied: bool,
    pub issued: Option<i64>,
    pub proof: Option<Credential>,
    /// The instance whose token it has.
    pub instance: Option<Text>,
}

#[derive(Debug, Clone, PartialEq, Hash)]
#[expect(clippy::large_enum_variant, reason = "states share each object")]
pub enum Object {
    Request(Request),
    Node(Node),
    Machine(Machine),
    Record {
        node: Text,
        text: String,
    },
    Egress {
        node: Text,
        address: Text,
    },
    ServiceRange(Text),
    ApiServerName(Text),
    ApiServerCa,
    ClientCa,
    Declared(Declared),
    /// Of node `a`.
    Quarantine {
        lifted: Option<i64>,
    },
    Gate,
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
            Self::Declared(_) => (Watch::DeclaredHosts, "a"),
            Self::Quarantine { .. } => (Watch::Quarantines, "a"),
            Self::Gate => (Watch::Gate, "gate"),
        }
    }

    fn for_core(&self) -> model::Object {
        match self {
            Self::Request(request) => model::Object::Request(request.for_core().into()),
            Self::Node(Node { name, host, uid, addresses, created, heard, is_unreachable }) => {
                model::Object::Node(Box::new(model::Node {
                    uid: (*uid).into(),
                    provider_id: Some((*host).into()),
                    created: at(*created),
                    ready: !is_unreachable,
                    is_unreachable: *is_unreachable,
                    last_heartbeat: Some(at(*heard)),
                    ..objects::node(name, addresses)
                }))
            }
            Self::Machine(machine) => model::Object::Host(Arc::new(machine.for_core())),
            // The text will do as its own resource version.
            Self::Record { text, .. } => model::Object::Record(Box::new(StoredRecord::read(
                &core_key(self.key()),
                text,
                Some(text),
            ))),
            Self::Egress { node, address } => {
                let (node, address) = (node.parse().unwrap(), address.parse().unwrap());
                model::Object::Egress(vec![model::EgressAssignment { node, address }])
            }
            Self::ServiceRange(range) => model::Object::ServiceRanges(parsed(range)),
            Self::ApiServerName(name) => model::Object::ApiServerNames(parsed(name)),
            Self::ApiServerCa => model::Object::ApiServerCa(vec![credential::cluster_identity()]),
            Self::ClientCa => model::Object::ClientCa(credential::client_ca().into()),
            Self::Declared(declared) => declared.for_core().into(),
            Self::Quarantine { lifted } => {
                let standing = Quarantine::of("a".parse().unwrap());
                model::Object::Quarantine(Quarantine { lifted: lifted.map(at), ..standing }.into())
            }
            Self::Gate => model::Object::Gate,
        }
    }
}

impl Declared {
    pub fn declaration(&self) -> Declaration {
        Declaration {
            name: "a".into(),
            resource_version: self.status.as_str().into(),
            join_until: Some(at(self.join_until)),
            status: serde_json::from_str(&self.status).unwrap(),
        }
    }

    pub fn with_status_of(&self, declaration: &Declaration) -> Self {
        Self { status: serde_json::to_string(&declaration.status).unwrap(), ..*self }
    }

    fn for_core(&self) -> model::Host {
        let declaration = self.declaration();
        model::Host {
            join_until: JoinUntil::new(declaration.window(), Some(at(self.window.0))),
            declaration: Some(declaration.into()),
            ..model::Host::declared(&"a".parse().unwrap(), &[], None)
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
            "" => Csr { request: credential::request(node, name), ..objects::client_csr(node) },
            names => objects::serving_csr(node, names),
        };
        let asked = match self.asker {
            Asker::Token(token) => Csr { username: format!("system:bootstrap:{token}"), ..asked },
            Asker::Node(with) => {
                let Csr { username, groups, .. } = objects::serving_csr(node, "");
                let credential = with.filter(|_| self.has_credential_id).map(|it| it.id());
                Csr { username, groups, credential, ..asked }
            }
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
            state: state
                .or(self.is_denied.then(|| CsrState::Denied(Default::default())))
                .unwrap_or_default(),
            ..asked
        };
        if let Some(instance) = self.instance {
            let cluster = credential::cluster_identity();
            let token =
                issuer::token(&csr, cluster, 1, serde_json::json!({}), issuer::gce(instance));
            return issuer::with_token(csr, cluster, &token);
        }
        match self.proof {
            Some(credential) => credential.prove(csr),
            None => csr,
        }
    }

    /// What a client request yields.
    pub fn credential(&self, issued: i64) -> Credential {
        let Self { name: key, node, host, created: asked, .. } = *self;
        let parent = self.made_with().map(|it| it.key);
        Credential { key, node, host, parent, asked, issued, is_forged: false }
    }

    pub fn made_with(&self) -> Option<Credential> {
        if let Asker::Node(with) = self.asker { with } else { None }
    }

    pub fn token(&self) -> Option<Text> {
        if let Asker::Token(token) = self.asker { Some(token) } else { None }
    }

    pub fn is_pending(&self) -> bool {
        self.approval.is_none() && !self.is_denied
    }
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Change {
    Listing(Watch),
    Put(Shared<Object>),
    Remove(Key),
    Listed(Watch),
    Forbidden(Watch),
    Recovered(Watch),
}

impl Change {
    pub fn for_core(&self) -> Update {
        match self {
            Self::Listing(watch) => Update::Listing(watch.source()),
            Self::Put(it) => Update::Put(it.key().0.source(), core_key(it.key()), it.for_core()),
            Self::Remove(key) => Update::Remove(key.0.source(), core_key(*key)),
            Self::Listed(watch) => Update::Listed(watch.source()),
            Self::Forbidden(watch) => {
                Update::Status(watch.source(), SourceStatus::Skipped("forbidden".into()))
            }
            Self::Recovered(watch) => Update::Status(watch.source(), SourceStatus::Current),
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

    pub fn is_all_signed(&self) -> bool {
        self.requests().all(|it| it.approval.is_some() == it.issued.is_some())
    }

    pub fn declared(&self) -> Option<&Declared> {
        self.objects().find_map(|it| if let Object::Declared(it) = it { Some(it) } else { None })
    }

    /// Whether a quarantine of node `a` stands, or was lifted after this time.
    pub fn is_quarantined(&self, at: i64) -> bool {
        self.objects().any(
            |it| matches!(it, Object::Quarantine { lifted } if lifted.is_none_or(|it| at < it)),
        )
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

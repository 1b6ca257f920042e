//! Which names the nodes will ask for that no host vouches for.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use node_approver_core::docket::Docket;
use node_approver_core::model::{Host, HostApi, HostState, Node, Object, Source, Update};
use node_approver_core::name::{Name, NodeName};
use node_approver_core::settings::Settings;

use super::Observed;
use super::scopes::Scopes;

/// Which host a node runs on does not depend on the time.
const ANY_TIME: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Default)]
pub(super) struct Needs {
    pub unvouched: Vec<Need>,
    pub left_out: Vec<LeftOut>,
}

pub(super) struct Need {
    pub node: NodeName,
    pub name: Name,
    pub ground: Ground,
    pub has_live_host: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ground {
    /// The name is also on the API server's certificate.
    pub api_endpoint: bool,
    /// It is in a request, but the Node does not list it.
    pub unlisted: bool,
}

pub(super) struct LeftOut {
    pub node: NodeName,
    pub name: Name,
    pub why: String,
}

pub(super) fn find(observed: &Observed, scopes: &Scopes) -> Needs {
    let claims = Claims::new(observed, scopes);
    let mut nodes: Vec<&Node> = observed.nodes.iter().collect();
    nodes.sort_by_key(|node| &node.name);
    let mut needs = Needs::default();
    for node in nodes {
        let host = claims.docket.host_of(&node.name, ANY_TIME);
        let requested = observed.requested.get(&node.name).into_iter().flatten();
        for name in node.addresses.iter().chain(requested).collect::<BTreeSet<_>>() {
            let ground = Ground {
                api_endpoint: observed.api_server_names.contains(name),
                unlisted: !node.addresses.contains(name),
            };
            let has_live_host = host.as_ref().is_some_and(|host| host.state == HostState::Live);
            let standing = claims.standing(&node.name, host.as_deref(), name, ground);
            let (node, name) = (node.name.clone(), name.clone());
            match standing {
                Standing::Vouched => {}
                Standing::Free => needs.unvouched.push(Need { node, name, ground, has_live_host }),
                Standing::Barred(why) => needs.left_out.push(LeftOut { node, name, why }),
            }
        }
    }
    needs
}

enum Standing {
    Vouched,
    /// A rule can vouch for it.
    Free,
    /// No rule could, for this reason.
    Barred(String),
}

/// Who has each name.
struct Claims<'a> {
    docket: Docket,
    hosts: HashMap<&'a Name, Vec<&'a Host>>,
    egress: HashMap<Name, &'a NodeName>,
    listers: HashMap<&'a Name, Vec<&'a NodeName>>,
    requesters: HashMap<&'a Name, Vec<&'a NodeName>>,
}

impl<'a> Claims<'a> {
    fn new(observed: &'a Observed, scopes: &'a Scopes) -> Self {
        let live = scopes.values().flatten().filter(|host| host.state == HostState::Live);
        let is_present: BTreeSet<_> = observed.nodes.iter().map(|node| &node.name).collect();
        let requested = observed.requested.iter().filter(|(node, _)| is_present.contains(node));
        Self {
            docket: docket(observed, scopes),
            hosts: by_name(live.map(|host| (&**host, &host.addresses))),
            egress: observed.egress.iter().map(|e| (e.address.into(), &e.node)).collect(),
            listers: by_name(observed.nodes.iter().map(|node| (&node.name, &node.addresses))),
            requesters: by_name(requested),
        }
    }

    fn standing(
        &self,
        node: &NodeName,
        own: Option<&Host>,
        name: &Name,
        ground: Ground,
    ) -> Standing {
        let facts = self.docket.facts();
        let is_own_name = *name == node.to_name();
        if facts.is_service_name(name) {
            return Standing::Barred("it is a Service's, which no node may have".to_owned());
        }
        if !is_own_name && name.to_node_name().is_some_and(|other| facts.node(&other).is_some()) {
            return Standing::Barred("it is another Node's name".to_owned());
        }
        let hosts = self.hosts.get(name).map_or(&[][..], Vec::as_slice);
        let is_on_own_host = own.is_some_and(|own| {
            own.addresses.contains(name) || hosts.iter().any(|host| is_twin(own, host))
        });
        let egress_node = self.egress.get(name).copied();
        if is_on_own_host || egress_node == Some(node) && !ground.api_endpoint {
            return Standing::Vouched;
        }
        // Asking for a name does not take it from the node that lists it.
        let claimants = self.listers.get(name).or_else(|| self.requesters.get(name));
        let rival = claimants.into_iter().flatten().find(|other| **other != node && !is_own_name);
        match (hosts.first(), egress_node.filter(|other| *other != node), rival) {
            (Some(host), ..) => Standing::Barred(format!("it belongs to {host}")),
            (_, Some(other), _) => Standing::Barred(format!("it is an egress address of {other}")),
            (.., Some(other)) => Standing::Barred(format!(
                "{other} claims it too; a shared address needs a rule and serving.sharedAddresses"
            )),
            (None, None, None) => Standing::Free,
        }
    }
}

fn by_name<'a, T: Copy>(
    holders: impl Iterator<Item = (T, impl IntoIterator<Item = &'a Name>)>,
) -> HashMap<&'a Name, Vec<T>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for (holder, names) in holders {
        names.into_iter().for_each(|name| index.entry(name).or_default().push(holder));
    }
    index
}

/// A Machine's mirror, or the server that it runs on.
fn is_twin(own: &Host, other: &Host) -> bool {
    let share_an_address = || own.addresses.iter().any(|name| other.addresses.contains(name));
    own.api != other.api
        && (own.name == other.name || other.api == HostApi::BareMetalHost && share_an_address())
}

/// The controller's own view, so that hosts and protected names are told as it will tell them.
fn docket(observed: &Observed, scopes: &Scopes) -> Docket {
    let inventories: Vec<_> = scopes.keys().cloned().map(Arc::new).collect();
    let settings = Settings { inventories: inventories.clone(), ..Settings::default() };
    let mut docket = Docket::new(Arc::new(settings), ANY_TIME);
    let mut list = |source: Source, objects: Vec<(String, Object)>| {
        docket.apply(Update::Listing(source.clone()), ANY_TIME);
        for (key, object) in objects {
            docket.apply(Update::Put(source.clone(), key.into(), object), ANY_TIME);
        }
        docket.apply(Update::Listed(source), ANY_TIME);
    };
    let nodes =
        observed.nodes.iter().map(|node| (node.name.to_string(), Object::Node(node.clone())));
    list(Source::Nodes, nodes.collect());
    let only = |object| vec![(String::new(), object)];
    list(Source::ServiceCidrs, only(Object::ServiceRanges(observed.service_ranges.clone())));
    list(Source::ApiServer, only(Object::ApiServerNames(observed.api_server_names.clone())));
    for (inventory, hosts) in inventories.into_iter().zip(scopes.values()) {
        let hosts = hosts.iter().map(|host| (host.to_string(), Object::Host(host.clone())));
        list(Source::Inventory(inventory), hosts.collect());
    }
    docket
}

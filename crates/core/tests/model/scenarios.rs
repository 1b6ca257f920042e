//! The small clusters. Each actor's events come in their order, and all else in any.

use std::sync::Arc;

use jiff::SignedDuration;
use node_approver_core::{Config, HostApi, Inventory, IpsFrom};

use self::Event::*;
use crate::cluster::Text;
use crate::cluster::Watch::{self, *};
use crate::issuer::issuer;
use crate::objects::{HOUR, MINUTE, parsed, rule};
use crate::properties::{
    EARLY, GIVEN_UP, NEVER_LISTED, OTHER_INVENTORY, PREDECESSOR, RUNNING, SHARED, SKIPPED, STRONG,
};
use crate::state::{Clock, Running};

/// One pause shuts it.
pub const JOIN_WINDOW: i64 = 5 * MINUTE;

const X: Text = "192.0.2.1";
const Y: Text = "192.0.2.2";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event {
    Register {
        node: Text,
        host: Text,
        addresses: Text,
    },
    /// The node writes its addresses.
    List {
        node: Text,
        addresses: Text,
    },
    Ask {
        request: Text,
        node: Text,
        names: Text,
    },
    Provision {
        watch: Watch,
        machine: Text,
        addresses: Text,
    },
    Link {
        machine: Text,
        node: Text,
    },
    /// A Machine's deletion begins.
    Retire(Watch, Text),
    Assign {
        address: Text,
        node: Text,
    },
    ServiceRange(Text),
    ApiServerName(Text),
    Delete(Watch, Text),
    /// Kubernetes approves and signs a renewal, and the kubelet goes over to its key.
    Renew {
        request: Text,
        node: Text,
    },
    /// A client request in the name of node `a`, signed by the key of that renewal. If there has been
    /// none, its certificate is forged.
    Prove {
        request: Text,
        key: Text,
    },
    /// Node `a` renews its Lease for 20 s more, which is longer than clocks may differ, and stops.
    SwitchOff,
    /// The cluster gets its CAs.
    Authorities,
    /// From a minute on, the approver and the signer first finish their work. From an hour on, the
    /// cleaner deletes the decided requests of a scenario that `has_calendar`.
    Wait(i64),

    // The rest concern node `a`.
    /// A machine asks with a bootstrap token.
    Bootstrap {
        request: Text,
        host: Text,
        token: Text,
    },
    /// The instance `PROJECT/ZONE/NAME/ID` asks with its token.
    ShowToken {
        request: Text,
        instance: Text,
    },
    /// A machine asks to renew the certificate of that key, once it has been issued.
    AskRenewal {
        request: Text,
        host: Text,
        with: Text,
    },
    /// A serving request, which shows that the certificate of that key is in use.
    Serve {
        request: Text,
        with: Text,
    },
    /// Another approver approves the request unless it is decided, and the signer issues it.
    Issue(Text),
    /// The actor goes on once the request is issued.
    Await(Text),
    /// The kubelet makes its deleted Node again, with the certificate that it has.
    RegisterAgain(Text),
    /// Its Lease is renewed again. Its Node does not show that yet.
    SwitchOn,
    SetClock(Clock),
    Quarantine,
    Lift,
    Declare,
    Reopen,
    InstallGate,
    /// The approver loses the right to read this, and gets it back.
    Forbid(Watch),
    Allow(Watch),
    /// The approver's process ends, and this takes its place.
    Run(Running),
}

/// What a bound allows once in a run. Watches lag, and writes and replies get lost, without limit.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum Fault {
    Restart,
    Handover,
    /// A watch that is behind breaks, and its source is listed again.
    Relist,
    Pause,
    /// Issued requests are deleted, any number of them.
    Cleaner,
}

#[derive(Default)]
pub struct Scenario {
    pub watches: &'static [Watch],
    pub forbidden: Option<Watch>,
    /// For every node, and all of 192.0.2.0/24.
    pub rule: Option<IpsFrom>,
    pub shared: Text,
    /// What has happened, beginning a day ago.
    pub given: Vec<Event>,
    pub actors: Vec<Vec<Event>>,
    /// The run begins with no source listed.
    pub is_cold_start: bool,
    /// The run goes on from what is given, for days. The status of Node `a` follows its heartbeats.
    /// Otherwise the run begins at the day's end, and every Node's status says that it is unreachable.
    pub has_calendar: bool,
    pub is_before_1_32: bool,
    /// Google is under `issuers`.
    pub has_issuer: bool,
    /// The standby is at most one write of a record behind. Without this bound, each order in which
    /// the leader has rewritten the record is a state of its own.
    pub standby_follows_records: bool,
    /// What some run must show.
    pub shows: &'static [Text],
}

impl Scenario {
    pub fn config(&self) -> Config {
        let inventories = [HostApi::OpenShift, HostApi::ClusterApi].map(Inventory::all_of);
        let mut settings =
            Config { machines: inventories.map(Arc::new).into(), ..Config::default() };
        settings.client.join_window = SignedDuration::from_secs(JOIN_WINDOW);
        settings.serving.rules = self.rule.map(|from| rule(".*", "", from)).into_iter().collect();
        settings.serving.shared_addresses = parsed(self.shared);
        let google = || issuer(serde_json::json!({"kind": "gce", "recovery": true}));
        settings.issuers.extend(self.has_issuer.then(google));
        settings.recovery.with_proof = self.watches.contains(&ClientCa);
        settings
    }

    pub fn requests(&self) -> impl Iterator<Item = Text> {
        let events = self.given.iter().chain(self.actors.iter().flatten());
        events.filter_map(|event| {
            if let Ask { request, .. }
            | Prove { request, .. }
            | Bootstrap { request, .. }
            | ShowToken { request, .. }
            | AskRenewal { request, .. }
            | Serve { request, .. } = event
            {
                Some(*request)
            } else {
                None
            }
        })
    }
}

pub fn node(node: Text, host: Text, addresses: Text) -> Event {
    Register { node, host, addresses }
}

fn ask(request: Text, node: Text, names: Text) -> Event {
    Ask { request, node, names }
}

fn join(request: Text, node: Text) -> Event {
    ask(request, node, "")
}

fn renew(request: Text, node: Text) -> Event {
    Renew { request, node }
}

pub fn prove(request: Text, key: Text) -> Event {
    Prove { request, key }
}

pub fn machine(machine: Text, addresses: Text) -> Event {
    Provision { watch: Machines, machine, addresses }
}

pub fn link(machine: Text, node: Text) -> Event {
    Link { machine, node }
}

fn list(node: Text, addresses: Text) -> Event {
    List { node, addresses }
}

/// Two nodes ask for an address that neither lists, so that only claims and records decide.
pub fn contested_address() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Records],
        rule: Some(IpsFrom::Range),
        given: vec![node("a", "ha", ""), node("b", "hb", "")],
        actors: vec![vec![ask("a1", "a", X), ask("b1", "b", X)]],
        shows: &["a1", "b1"],
        ..Scenario::default()
    }
}

/// The Node that won the address is deleted, or its request is.
pub fn deleted_claimant() -> Scenario {
    Scenario {
        given: vec![node("a", "ha", ""), node("b", "hb", ""), ask("a1", "a", X), ask("b1", "b", X)],
        actors: vec![vec![Delete(Nodes, "a")], vec![Delete(Requests, "b1")]],
        ..contested_address()
    }
}

/// A new Node lists and asks for an address that another asks for too.
pub fn new_claimant() -> Scenario {
    Scenario {
        given: vec![node("b", "hb", ""), ask("b1", "b", X)],
        actors: vec![vec![node("a", "ha", X), ask("a1", "a", X)]],
        shows: &["a1", "b1", NEVER_LISTED],
        ..contested_address()
    }
}

/// The Node is made again, and its successor asks for an address that another asks for too.
pub fn replaced_claimant() -> Scenario {
    Scenario {
        given: vec![node("a", "old", ""), node("b", "hb", ""), ask("b1", "b", X)],
        actors: vec![vec![Delete(Nodes, "a"), node("a", "new", ""), ask("a1", "a", X)]],
        shows: &["a1", "b1", PREDECESSOR],
        ..contested_address()
    }
}

/// One node lists the other's address before or after that one gives it up.
pub fn moved_address() -> Scenario {
    Scenario {
        rule: Some(IpsFrom::Node),
        given: vec![node("a", "ha", X), node("b", "hb", ""), ask("a1", "a", X), ask("b1", "b", X)],
        actors: vec![vec![list("b", X)], vec![list("a", "")]],
        shows: &["a1", "b1", GIVEN_UP],
        ..contested_address()
    }
}

/// A node renews its certificate while another lists its address.
pub fn renewal() -> Scenario {
    Scenario {
        actors: vec![vec![list("b", X)], vec![ask("a2", "a", X)]],
        shows: &["a1", "a2"],
        ..moved_address()
    }
}

pub fn shared_address() -> Scenario {
    Scenario { shared: X, shows: &["a1", "b1", SHARED], ..contested_address() }
}

/// A Machine turns up with the address that another node asks for under a rule.
pub fn late_machine() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines],
        given: vec![node("a", "ha", ""), node("b", "hb", ""), ask("a1", "a", X), ask("b1", "b", X)],
        actors: vec![vec![machine("ha", "a 192.0.2.1"), link("ha", "a")]],
        shows: &["a1", "b1", STRONG],
        ..contested_address()
    }
}

/// Node `a` is made again on a new Machine, while the old one lives and keeps its link.
pub fn reused_name() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines],
        given: vec![machine("old", X), node("a", "old", X), link("old", "a"), machine("new", Y)],
        actors: vec![
            vec![Delete(Nodes, "a"), node("a", "new", Y), ask("a2", "a", Y), ask("a1", "a", X)],
            vec![link("new", "a")],
        ],
        shows: &["a1", "a2"],
        ..Scenario::default()
    }
}

/// A request to join waits while its name is taken. The Machine comes and goes, and so does the Node.
pub fn joining() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines],
        given: vec![node("a", "old", "")],
        actors: vec![
            vec![machine("new", "a"), Retire(Machines, "new")],
            vec![join("a1", "a")],
            vec![Delete(Nodes, "a"), node("a", "new", "")],
        ],
        shows: &["a1"],
        ..Scenario::default()
    }
}

/// Each source has something against one name. Only `fine` is as it seems.
pub fn unlisted_sources() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Records, Machines, Egress, ServiceRanges, ApiServer],
        rule: Some(IpsFrom::Range),
        given: vec![
            node("a", "ha", ""),
            node("b", "hb", X),
            machine("ha", "a 192.0.2.5"),
            machine("hb", Y),
            Assign { address: "192.0.2.3", node: "b" },
            ApiServerName("192.0.2.4"),
            ServiceRange("192.0.2.5/32"),
            ask("fine", "a", "a"),
            ask("listed", "a", X),
            ask("on-a-machine", "a", Y),
            ask("on-egress", "a", "192.0.2.3"),
            ask("on-the-api-server", "a", "192.0.2.4"),
            ask("of-a-service", "a", "192.0.2.5"),
        ],
        is_cold_start: true,
        shows: &["fine", EARLY],
        ..Scenario::default()
    }
}

/// The second inventory shows a namesake of one Machine, and that another is being deleted.
pub fn unlisted_inventory() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Machines, OtherMachines],
        given: vec![
            node("a", "ha", ""),
            machine("ha", "a"),
            Provision { watch: OtherMachines, machine: "namesake", addresses: "a" },
            Provision { watch: OtherMachines, machine: "hb", addresses: "b" },
            Retire(OtherMachines, "hb"),
            ask("a1", "a", "a"),
        ],
        actors: vec![vec![machine("hb", "b"), join("b1", "b")]],
        is_cold_start: true,
        shows: &["a1", EARLY, OTHER_INVENTORY],
        ..Scenario::default()
    }
}

/// The approver may not read that the address is another node's egress address.
pub fn forbidden_source() -> Scenario {
    Scenario {
        forbidden: Some(Egress),
        given: vec![node("a", "ha", ""), node("b", "hb", ""), Assign { address: X, node: "b" }],
        actors: vec![vec![ask("a1", "a", X)]],
        shows: &["a1", SKIPPED],
        ..contested_address()
    }
}

/// The approver starts, and a silent node asks with its last key. Impostors ask with no proof, a
/// forged certificate, another node's key, and the key before the last.
pub fn silent_node() -> Scenario {
    Scenario {
        watches: &[Requests, Nodes, Records, ApiServer, ClientCa],
        given: vec![
            Authorities,
            node("a", "ha", ""),
            node("b", "hb", ""),
            renew("key-1", "a"),
            Wait(HOUR),
            renew("key-2", "a"),
            renew("key-b", "b"),
            Wait(22 * HOUR),
            SwitchOff,
            Wait(HOUR),
            join("bare", "a"),
            prove("forged", "none"),
            prove("foreign", "key-b"),
            prove("earlier", "key-1"),
            prove("own", "key-2"),
        ],
        is_cold_start: true,
        shows: &["own"],
        ..Scenario::default()
    }
}

/// A clone has the key of a running node. That counts only once the node has fallen silent.
pub fn cloned_node() -> Scenario {
    Scenario {
        given: vec![Authorities, node("a", "ha", ""), Wait(22 * HOUR), renew("key-1", "a")],
        actors: vec![vec![prove("clone", "key-1")], vec![SwitchOff]],
        is_cold_start: false,
        shows: &[RUNNING, "clone"],
        ..silent_node()
    }
}

/// A node renews its key and falls silent. A thief of the earlier key asks first.
pub fn rotated_key() -> Scenario {
    Scenario {
        actors: vec![vec![
            renew("key-2", "a"),
            SwitchOff,
            prove("earlier", "key-1"),
            prove("own", "key-2"),
        ]],
        shows: &["own"],
        ..cloned_node()
    }
}

/// The Node is made again on another host, and falls silent. The old host still has its key.
pub fn node_made_again() -> Scenario {
    Scenario {
        actors: vec![vec![
            Delete(Nodes, "a"),
            node("a", "new", ""),
            Wait(1),
            renew("key-2", "a"),
            SwitchOff,
            prove("earlier", "key-1"),
            prove("own", "key-2"),
        ]],
        standby_follows_records: true,
        ..rotated_key()
    }
}

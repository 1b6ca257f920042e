//! Short ways to write cluster objects. Times are seconds from the start of a test, and lists of
//! names are separated by spaces.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::record::{Grant, Record, RecordedName, ServingHistory};
use node_approver_core::{
    APPROVAL_REASON, Csr, CsrState, Heartbeat, Host, HostApi, HostState, Inventory, IpsFrom,
    JoinUntil, Kind, Node, Rule, Source,
};
use node_approver_types::{Lifetime, Name};

use crate::der::{self, Der, sequence, tagged};

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// `at(0)` is 2027-01-01T00:00:00Z.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_798_761_600).unwrap() + SignedDuration::from_secs(seconds)
}

pub fn lifetime(from: i64, until: i64) -> Lifetime {
    Lifetime { not_before: at(from), not_after: at(until) }
}

pub fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>, C: FromIterator<T>>(list: &str) -> C {
    list.split_whitespace().map(|item| item.parse().unwrap()).collect()
}

pub fn inventory(api: HostApi) -> Source {
    Source::Inventory(Arc::new(Inventory::all_of(api)))
}

/// A day old, and heard from at the start.
pub fn node(name: &str, addresses: &str) -> Node {
    Node {
        name: name.parse().unwrap(),
        uid: format!("uid-{name}").into(),
        created: at(-DAY),
        addresses: parsed(addresses),
        provider_id: None,
        kubelet_port: 10250,
        ready: true,
        is_unreachable: false,
        last_heartbeat: Some(at(0)),
        clock_lead: Some(0),
    }
}

/// kube-controller-manager has noticed its silence.
pub fn silent_node(name: &str, heard: i64) -> Node {
    Node { ready: false, is_unreachable: true, last_heartbeat: Some(at(heard)), ..node(name, "") }
}

/// The Lease of a node whose clock is right.
pub fn lease(renewed: Timestamp) -> Heartbeat {
    Heartbeat { renewed, stamp: Some(renewed), duration: SignedDuration::from_secs(40) }
}

/// OpenShift's, a minute old. It bears each DNS name among its addresses.
pub fn machine(name: &str, addresses: &str) -> Host {
    let addresses: Box<[Name]> = parsed(addresses);
    Host {
        api: HostApi::OpenShift,
        namespace: Some("fleet".into()),
        name: name.into(),
        created: Some(at(-MINUTE)),
        node_names: addresses.iter().filter(|name| name.as_dns().is_some()).cloned().collect(),
        addresses,
        link: None,
        provider_id: None,
        state: HostState::Live,
        is_control_plane: false,
        join_until: JoinUntil::Unset,
        enrolment: None,
        serving_requester: None,
        declaration: None,
    }
}

pub fn declared(name: &str, addresses: &str, join_until: Option<i64>) -> Arc<Host> {
    let addresses: Vec<Name> = parsed(addresses);
    Arc::new(Host::declared(&name.parse().unwrap(), &addresses, join_until.map(at)))
}

pub trait HostBuilder {
    fn linked(self, node: &str) -> Host;
    fn of(self, api: HostApi) -> Host;
    fn being(self, state: HostState) -> Host;
    fn created(self, seconds: i64) -> Host;
    fn open_until(self, seconds: i64) -> Host;
    fn provided(self, id: &str) -> Host;
}

impl HostBuilder for Host {
    fn linked(self, node: &str) -> Host {
        Host { link: Some(node.parse().unwrap()), ..self }
    }

    fn of(self, api: HostApi) -> Host {
        Host { api, ..self }
    }

    fn being(self, state: HostState) -> Host {
        Host { state, ..self }
    }

    fn created(self, seconds: i64) -> Host {
        Host { created: Some(at(seconds)), ..self }
    }

    fn open_until(self, seconds: i64) -> Host {
        Host { join_until: JoinUntil::new(Some(at(seconds)), None), ..self }
    }

    fn provided(self, id: &str) -> Host {
        Host { provider_id: Some(id.into()), ..self }
    }
}

/// It allows these DNS names, and addresses in 192.0.2.0/24.
pub fn rule(nodes: &str, dns_names: &str, ips_from: IpsFrom) -> Rule {
    Rule {
        dns_names: parsed(dns_names),
        ip_ranges: parsed("192.0.2.0/24"),
        ips_from,
        nodes: nodes.parse().unwrap(),
        ..Rule::default()
    }
}

/// Of a serving certificate that expired an hour before the start.
pub fn record(node: &str, names: &str, witness: Grant) -> Record {
    let names = parsed::<Name, std::collections::BTreeSet<_>>(names).into_iter();
    Record {
        drill: None,
        client_keys: Box::default(),
        node: node.parse().unwrap(),
        node_uid: format!("uid-{node}").into(),
        serving: Some(ServingHistory {
            lifetime: lifetime(-DAY, -HOUR),
            names: names.map(|name| RecordedName { name, witness }).collect(),
        }),
        client: None,
        host: None,
        details: None,
    }
}

/// From the node itself.
pub fn serving_csr(node: &str, names: &str) -> Csr {
    Csr {
        created: at(0),
        signer: Some(Kind::Serving.signer().into()),
        username: format!("system:node:{node}"),
        groups: vec!["system:nodes".into()],
        usages: vec!["digital signature".into(), "server auth".into()],
        request: der::pem("CERTIFICATE REQUEST", &der::node_request(node, names)).into(),
        ..Csr::default()
    }
}

/// From a bootstrapper.
pub fn client_csr(node: &str) -> Csr {
    Csr {
        signer: Some(Kind::Client.signer().into()),
        username: "system:bootstrap:abcdef".into(),
        groups: vec!["system:bootstrappers".into()],
        usages: vec!["digital signature".into(), "client auth".into()],
        ..serving_csr(node, "")
    }
}

/// Someone else uses the same reason, so only the message tells who approved.
pub fn approved(csr: Csr, message: &str, certificate: Option<String>) -> Csr {
    let (at, reason, message) = (csr.created, APPROVAL_REASON.into(), message.into());
    let certificate = certificate.map(String::into_bytes);
    Csr { state: CsrState::Approved { at, reason, message, certificate }, ..csr }
}

/// Issued by the CA called `ca`.
pub fn node_certificate(node: &str, names: &str, lifetime: Lifetime) -> String {
    certificate("ca", der::node_subject(node), der::key(), lifetime, &der::alternative_names(names))
}

/// A client certificate for the key with this number.
pub fn certificate_for_key(node: &str, key: u8, lifetime: Lifetime) -> String {
    certificate("ca", der::node_subject(node), der::numbered_key(key), lifetime, &[])
}

/// From a bootstrapper, for the key with this number.
pub fn csr_for_key(node: &str, key: u8) -> Csr {
    let request = der::request(der::node_subject(node), der::numbered_key(key), &[]);
    Csr { request: der::pem("CERTIFICATE REQUEST", &request).into(), ..client_csr(node) }
}

pub fn ca_certificate(name: &str, lifetime: Lifetime) -> String {
    let is_ca = der::extension(&[0x55, 0x1d, 19], sequence(&[tagged(0x01, [0xff])]));
    certificate(name, ca_subject(name), der::key(), lifetime, &[is_ca])
}

fn ca_subject(name: &str) -> Der {
    der::subject(&[der::field(der::COMMON_NAME, name)])
}

fn certificate(
    issuer: &str,
    subject: Der,
    key: Der,
    lifetime: Lifetime,
    extensions: &[Der],
) -> String {
    let time = |at: Timestamp| tagged(0x17, at.strftime("%y%m%d%H%M%SZ").to_string());
    let mut body = vec![
        tagged(0xa0, tagged(0x02, [2])),
        tagged(0x02, [1]),
        der::algorithm(),
        ca_subject(issuer),
        sequence(&[time(lifetime.not_before), time(lifetime.not_after)]),
        subject,
        key,
    ];
    body.extend((!extensions.is_empty()).then(|| tagged(0xa3, sequence(extensions))));
    der::pem("CERTIFICATE", &der::signed(&body))
}

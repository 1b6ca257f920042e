//! The file's keys. Each is a field here, and its doc comment is its description in the schema.

use std::path::Path;
use std::sync::Arc;

use node_approver_core::config::{
    self, ClientPolicy, Config, DnsSettings, HistoryPolicy, OPENSHIFT_BOOTSTRAPPER, RecoveryPolicy,
    Remedies, ServingPolicy, Unmatched,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::hosts::{self, HostEntry, MachinesEntry};
use super::rules::RuleEntry;
use super::values::{
    self, DnsServer, Domain, Duration, FilePath, Name, ObjectName, PositiveDuration, Range,
};
use super::{Field, Mistake};

const UNMATCHED: [(&str, Unmatched); 2] =
    [("hold", Unmatched::Hold), ("refuse", Unmatched::Refuse)];
const REMEDIES: [(&str, Remedies); 2] = [
    ("configuration", Remedies::Configuration),
    ("kubelet-csr-approver", Remedies::KubeletCsrApprover),
];

values::strings! {
    RemediesWord(Remedies) = |text| values::choice(text, &REMEDIES);
    UnmatchedWord(Unmatched) = |text| values::choice(text, &UNMATCHED);
}

/// What node-approver takes as evidence for kubelets' certificate requests.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "node-approver configuration", extend("required" = ["version"]))]
pub(super) struct File {
    /// The version of this format.
    #[schemars(example = 1, extend("const" = 1))]
    version: Option<u32>,
    /// The APIs to take hosts from. An empty list means none.
    #[schemars(extend("default" = [{"api": "machine.openshift.io"}]))]
    machines: Option<Vec<MachinesEntry>>,
    /// Machines that you declare to exist.
    hosts: Vec<HostEntry>,
    /// Domains in which `n` and `n.DOMAIN` are the same host.
    domains: Vec<Domain>,
    client: Client,
    serving: Serving,
    /// Requests for a longer lifetime are refused.
    #[schemars(extend("default" = "367d"))]
    max_lifetime: Option<PositiveDuration>,
    history: History,
    recovery: Recovery,
    /// Whether to write Denied on refused requests from nodes and bootstrappers.
    deny: bool,
    #[serde(rename = "kubeletCA")]
    #[schemars(extend("oneOf" = [{"required": ["file"]}, {"required": ["configMap"]}]))]
    kubelet_ca: Option<KubeletCa>,
    dns: Dns,
    /// Whether remedies name this file's keys, or the flags of the program it is translated from.
    #[schemars(extend("enum" = REMEDIES.map(|choice| choice.0), "default" = "configuration"))]
    remedies: Option<RemediesWord>,
}

/// Requests for a client certificate, by which a node joins.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Client {
    /// Whether to decide client requests. If not, they are left to others.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// The bootstrap identities that may ask.
    #[schemars(extend("default" = [{"user": OPENSHIFT_BOOTSTRAPPER}, {"group": "system:bootstrappers"}]))]
    requesters: Option<Vec<Requester>>,
    /// How long after a Machine's creation its node may ask.
    #[schemars(extend("default" = "2h"))]
    join_window: Option<Duration>,
    /// How much older than its Machine a request may seem.
    #[schemars(extend("default" = "10s"))]
    clock_skew: Option<Duration>,
    /// Whether a node may also join under its Machine's own name, for providers that report
    /// addresses only after the join.
    match_machine_name: bool,
    /// If set, every bootstrap request is held, with this as the reason.
    #[schemars(example = &"the bootstrap token is being replaced")]
    paused_because: Option<String>,
    /// Whether every client request needs a proof of who asks.
    require_proof: bool,
}

/// A user or a group.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("oneOf" = [{"required": ["user"]}, {"required": ["group"]}]))]
struct Requester {
    /// A user's whole name.
    user: Option<String>,
    /// A group's whole name.
    group: Option<String>,
}

/// Requests for a serving certificate.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Serving {
    /// Names and addresses that several nodes may hold at once. Each node still needs a witness.
    shared_addresses: Vec<Name>,
    /// Service ranges that the cluster does not publish. No node gets an address in them.
    service_ranges: Vec<Range>,
    /// Ranges that are the nodes' although a service range covers them.
    node_ranges: Vec<Range>,
    /// The verdict on a request with a name that has no witness and that no rule could allow.
    #[schemars(extend("enum" = UNMATCHED.map(|choice| choice.0), "default" = "hold"))]
    unmatched: Option<UnmatchedWord>,
    /// How far to take nodes' own word.
    rules: Vec<RuleEntry>,
}

/// The records of certificates issued earlier.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct History {
    /// Whether to keep records and let them vouch.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// How long past its certificate's expiry a record counts.
    #[schemars(extend("default" = "400d"))]
    max_age: Option<Duration>,
}

/// Nodes whose client certificate has expired.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Recovery {
    /// Whether to let one back in that proves itself with the key of its last certificate.
    with_proof: bool,
    /// Whether to let them back in without an admin or a proof.
    automatic: bool,
    /// How long after the approver's start automatic recovery stays on.
    #[schemars(extend("default" = "1h"))]
    within: Option<PositiveDuration>,
}

/// The CA of kubelets' serving certificates, if it is not where OpenShift or Kubernetes puts it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct KubeletCa {
    /// A PEM file, relative to this file.
    file: Option<FilePath>,
    config_map: Option<ConfigMap>,
}

/// A ConfigMap that holds PEM certificates.
#[derive(Deserialize, JsonSchema)]
struct ConfigMap {
    /// Its namespace.
    #[schemars(example = &"kube-system")]
    namespace: ObjectName,
    /// Its name.
    #[schemars(example = &"kubelet-ca")]
    name: ObjectName,
    /// The key that holds the certificates.
    #[schemars(example = &"ca.crt")]
    key: String,
}

/// Look-ups for rules.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Dns {
    /// Addresses, each with an optional port. Without any, the system's servers.
    servers: Vec<DnsServer>,
    /// How long one look-up may take.
    #[schemars(extend("default" = "3s"))]
    timeout: Option<PositiveDuration>,
    /// Whether to use the hosts file and the search domains too, as Go programs do.
    search: bool,
}

impl File {
    /// Fills in the defaults, and checks what involves several keys.
    pub(super) fn configuration(self, file: &Field, folder: &Path) -> Result<Config, Mistake> {
        let Self { serving, history, recovery, dns, .. } = self;
        let usual = Config::default();
        let rules = serving.rules.into_iter().enumerate().map(|(index, entry)| {
            entry.rule().map_err(|why| file.at(format!("serving.rules[{index}]")).mistake(why))
        });

        let require_proof = self.client.require_proof;
        let mut policy = Config {
            domains: self.domains.into_iter().map(|domain| domain.0).collect(),
            client: self.client.policy(usual.client, &file.at("client.requesters"))?,
            serving: ServingPolicy {
                shared_addresses: serving.shared_addresses.into_iter().map(|name| name.0).collect(),
                service_ranges: serving.service_ranges.iter().map(|range| range.0).collect(),
                node_ranges: serving.node_ranges.iter().map(|range| range.0).collect(),
                rules: rules.collect::<Result<_, _>>()?,
                unmatched: serving.unmatched.map_or(usual.serving.unmatched, |word| word.0),
            },
            max_lifetime: self.max_lifetime.map_or(usual.max_lifetime, |length| length.0),
            history: HistoryPolicy {
                enabled: history.enabled.unwrap_or(usual.history.enabled),
                max_age: history.max_age.map_or(usual.history.max_age, |length| length.0),
            },
            recovery: RecoveryPolicy {
                with_proof: recovery.with_proof,
                automatic: recovery.automatic,
                within: recovery.within.map_or(usual.recovery.within, |length| length.0),
            },
            deny: self.deny,
            ..usual
        };
        let way = (recovery.automatic.then_some("automatic recovery"))
            .or(recovery.with_proof.then_some("recovery with a proof"));
        if let Some(way) = way.filter(|_| !(policy.history.enabled && policy.client.enabled)) {
            let why = format!("{way} needs history.enabled and client.enabled; turn both on");
            return Err(file.at("recovery").mistake(why));
        }
        if require_proof && !policy.client.enabled {
            let why = "client requests are left to others, who ask for no proof; remove one key";
            return Err(file.at("client.requireProof").mistake(why));
        }
        if let Some(entries) = self.machines {
            policy.machines = hosts::inventories(entries, &file.at("machines"), folder)?;
        }
        Ok(Config {
            hosts: hosts::declared(self.hosts, &file.at("hosts"), &policy)?,
            kubelet_ca: self.kubelet_ca.map(|ca| ca.source(file, folder)).transpose()?,
            dns: DnsSettings {
                servers: dns.servers.iter().map(|server| server.0).collect(),
                timeout: dns.timeout.map_or(policy.dns.timeout, |length| length.0.unsigned_abs()),
                search: dns.search,
            },
            remedies: self.remedies.map(|word| word.0).unwrap_or_default(),
            ..policy
        })
    }
}

impl Client {
    fn policy(self, usual: ClientPolicy, list: &Field) -> Result<ClientPolicy, Mistake> {
        let requester = |(index, Requester { user, group })| match (user, group) {
            (Some(user), None) => Ok(config::Requester::User(user)),
            (None, Some(group)) => Ok(config::Requester::Group(group)),
            _ => Err(list
                .at(index)
                .mistake("give either user or group; for both, write two entries")),
        };
        let client = ClientPolicy {
            enabled: self.enabled.unwrap_or(usual.enabled),
            requesters: match self.requesters {
                Some(own) => {
                    own.into_iter().enumerate().map(requester).collect::<Result<_, _>>()?
                }
                None => usual.requesters,
            },
            join_window: self.join_window.map_or(usual.join_window, |length| length.0),
            clock_skew: self.clock_skew.map_or(usual.clock_skew, |length| length.0),
            match_machine_name: self.match_machine_name,
            paused_because: self.paused_because.map(Arc::from),
            require_proof: self.require_proof,
        };
        if client.enabled && client.requesters.is_empty() {
            return Err(list.mistake(
                "nobody could join; name a user or group, remove the key for the default, or set \
                 `enabled: false`",
            ));
        }
        Ok(client)
    }
}

impl KubeletCa {
    fn source(self, file: &Field, folder: &Path) -> Result<config::KubeletCa, Mistake> {
        match (self.file, self.config_map) {
            (Some(path), None) => Ok(config::KubeletCa::File(folder.join(path.0))),
            (None, Some(ConfigMap { namespace, name, key })) => {
                Ok(config::KubeletCa::ConfigMap { namespace: namespace.0, name: name.0, key })
            }
            _ => Err(file.at("kubeletCA").mistake("give either file or configMap")),
        }
    }
}

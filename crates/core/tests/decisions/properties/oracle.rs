//! What an approval needs, stated a second time: by scanning everything, with none of the engine's
//! indexes or helpers. Where hosts are hard to tell apart it errs on the side of allowing.

use jiff::{SignedDuration, Timestamp};
use node_approver_core::record::{Grant, Record};
use node_approver_core::{Config, Host, HostApi, HostState, IpsFrom, Node, Object, Witness};
use node_approver_types::Name;

use super::random::{Cluster, address_of, lease_renewed};
use crate::objects::{DAY, at};

pub struct Oracle<'a> {
    cluster: &'a Cluster,
    policy: &'a Config,
    nodes: Vec<&'a Node>,
    hosts: Vec<&'a Host>,
    now: Timestamp,
}

impl<'a> Oracle<'a> {
    pub fn new(cluster: &'a Cluster, now: Timestamp) -> Self {
        let mut hosts: Vec<&Host> = cluster.settings.hosts.iter().map(|host| &**host).collect();
        let mut nodes = Vec::new();
        for object in cluster.objects.values() {
            match object {
                Object::Host(host) => hosts.push(host),
                Object::Node(node) => nodes.push(&**node),
                _ => {}
            }
        }
        Self { cluster, policy: &cluster.settings, nodes, hosts, now }
    }

    /// Whether the witness may vouch for this one of the `asked` names.
    pub fn allows(&self, node: &str, asked: &[Name], name: &Name, witness: &Witness) -> bool {
        let is_vouched = match witness {
            Witness::Host(host) => {
                let is_claimed = host.api == HostApi::NodeClaim && name.to_string() == node;
                let has_it = host.addresses.iter().any(|own| self.is_same(own, &name.to_string()));
                let is_shared = self.policy.serving.shared_addresses.contains(name);
                let may_have_it =
                    !self.is_api_name(name) || is_shared || host.api == HostApi::Declared;
                self.runs_on(node, host) && (has_it || is_claimed) && may_have_it
            }
            Witness::Egress => self.egress_node(name) == Some(node) && !self.is_api_name(name),
            Witness::History => {
                matches!(self.grant(node, name), Some(Grant::Machine | Grant::Observed))
            }
            Witness::Rule(number) => self.rule_allows(*number, node, asked, name),
            Witness::Operator => false,
        };
        is_vouched
            && !self.is_off_limits(node, name)
            && (!is_weak(name, witness) || self.is_free(node, name))
    }

    /// Whether the name is on the one host that has anything to do with the node, and with no other.
    pub fn must_vouch(&self, node: &str, name: &Name) -> bool {
        let concerned = self.hosts.iter().filter(|h| self.bears(h, node) || is_linked(h, node));
        let [host] = concerned.collect::<Vec<_>>()[..] else { return false };
        let mut others = self.nodes.iter().filter(|other| other.name.as_str() != node);
        self.family(host).len() == 1
            && host.state == HostState::Live
            && (host.link.is_none() || is_linked(host, node))
            && (self.bears(host, node) || host.created < Some(at(-DAY)))
            && host.addresses.contains(name)
            && !self.is_api_name(name)
            && !others.clone().any(|it| {
                it.addresses.contains(name) && self.grant(it.name.as_str(), name).is_some()
            })
            && !self.is_off_limits(node, name)
            && !others.any(|other| self.is_same(name, other.name.as_str()))
    }

    pub fn may_join(&self, node: &str, host: &Host, asked: Timestamp) -> bool {
        let is_open = |host: &&Host| {
            let age = host.created.map(|created| asked.duration_since(created).as_secs());
            Some(asked) <= host.join_until.end()
                || age.is_some_and(|age| (-10..=7200).contains(&age))
        };
        let family = self.family(host);
        let has_joined = self.nodes.iter().any(|other| self.bears(host, other.name.as_str()));
        self.node(node).is_none()
            && host.state == HostState::Live
            && !has_joined
            && family.iter().any(|host| self.bears(host, node))
            && family.iter().any(is_open)
    }

    pub fn may_recover(&self, node: &str) -> bool {
        let Some(client) = self.record(node).and_then(|record| record.client) else { return false };
        let heard = self.node(node).unwrap().last_heartbeat.max(Some(at(lease_renewed(node))));
        let linked = || self.hosts.iter().filter(|host| is_linked(host, node));
        self.policy.recovery.automatic
            && self.now < at(0) + self.policy.recovery.within
            && client.not_after < self.now
            && heard <= Some(client.not_after)
            && heard <= Some(self.now - SignedDuration::from_secs(40))
            && (linked().count() == 0 || linked().any(|host| host.state == HostState::Live))
    }

    /// Whether two different hosts are linked to one node, so that it matters which was first.
    pub fn has_competing_links(&self) -> bool {
        let compete = |a: &Host, b: &Host| a.link.is_some() && a.link == b.link && a.name != b.name;
        self.hosts.iter().any(|a| self.hosts.iter().any(|b| compete(a, b)))
    }

    fn is_off_limits(&self, node: &str, name: &Name) -> bool {
        let text = name.to_string();
        let has_ranges = self.objects().any(|object| matches!(object, Object::ServiceRanges(_)));
        (has_ranges && text.starts_with("10.96.")) || (text != node && self.node(&text).is_some())
    }

    /// Whether nothing stands against a weak witness.
    fn is_free(&self, node: &str, name: &Name) -> bool {
        let is_anothers = |host: &&Host| {
            host.state == HostState::Live
                && host.addresses.contains(name)
                && !self.family(host).iter().any(|h| self.bears(h, node) || is_linked(h, node))
        };
        let listers = self.nodes.iter().filter(|other| other.addresses.contains(name));
        let rivals: Vec<&str> = listers.map(|n| n.name.as_str()).filter(|n| *n != node).collect();
        let holds = |node: &str| self.grant(node, name).is_some();
        let prevails = rivals.is_empty()
            || self.is_same(name, node)
            || (holds(node) && !rivals.into_iter().any(holds));
        self.policy.serving.shared_addresses.contains(name)
            || (prevails
                && !self.hosts.iter().any(is_anothers)
                && self.egress_node(name).is_none_or(|assigned| assigned == node))
    }

    fn rule_allows(&self, number: usize, node: &str, asked: &[Name], name: &Name) -> bool {
        let rule = &self.policy.serving.rules[number - 1];
        let fits = |name: &Name| {
            let (name, short) = (name.to_string(), node.split('.').next().unwrap());
            rule.dns_names.iter().map(ToString::to_string).any(|template| {
                template.replace("{node}", node).replace("{short}", short) == name
                    || (template == "*" && !name.contains('.'))
            })
        };
        let text = name.to_string();
        let is_tied = || match rule.ips_from {
            IpsFrom::Node => self.node(node).is_some_and(|node| node.addresses.contains(name)),
            IpsFrom::Range => true,
            _ => asked.iter().any(|dns| fits(dns) && address_of(&dns.to_string()) == text),
        };
        rule.nodes.matches(&node.parse().unwrap())
            && (rule.api_endpoint || !self.is_api_name(name))
            && if name.as_ip().is_some() {
                text.starts_with("192.0.2.") && is_tied()
            } else {
                fits(name)
            }
    }

    /// A host is the node's if it bears its name, or is linked to it and no live host bears it.
    fn runs_on(&self, node: &str, host: &Host) -> bool {
        let is_live = |host: &Host| self.family(host).iter().all(|h| h.state == HostState::Live);
        let has_bearer = self.hosts.iter().any(|other| self.bears(other, node) && is_live(other));
        let is_tied = |h: &&Host| self.bears(h, node) || (is_linked(h, node) && !has_bearer);
        self.hosts.contains(&host) && self.family(host).iter().any(is_tied)
    }

    /// Every object that might describe the same machine.
    fn family<'h>(&'h self, host: &'h Host) -> Vec<&'h Host> {
        let declares = |entry: &Host, machine: &Host| {
            let shares = |names: &[Name]| names.iter().any(|name| entry.addresses.contains(name));
            entry.api == HostApi::Declared
                && (shares(&machine.node_names)
                    || (is_linked(machine, &entry.name) && shares(&machine.addresses)))
        };
        let is_kin = |a: &Host, b: &Host| a.name == b.name || declares(a, b) || declares(b, a);
        let mut family = vec![host];
        while let Some(next) = (self.hosts.iter())
            .find(|next| !family.contains(next) && family.iter().any(|known| is_kin(known, next)))
        {
            family.push(next);
        }
        family
    }

    fn bears(&self, host: &Host, node: &str) -> bool {
        host.node_names.iter().any(|name| self.is_same(name, node))
    }

    fn is_same(&self, name: &Name, other: &str) -> bool {
        let name = name.to_string();
        let mut domains = self.policy.domains.iter();
        name == other
            || domains.any(|d| format!("{name}.{d}") == other || format!("{other}.{d}") == name)
    }

    fn grant(&self, node: &str, name: &Name) -> Option<Grant> {
        let serving = self.record(node)?.serving.as_ref()?;
        let counts = self.now < serving.lifetime.not_after + self.policy.history.max_age;
        serving.names.iter().find(|entry| counts && entry.name == *name).map(|entry| entry.witness)
    }

    fn record(&self, node: &str) -> Option<&Record> {
        let node = self.node(node)?;
        self.objects().find_map(|object| match object {
            Object::Record(stored) => stored
                .content
                .as_ref()
                .ok()
                .filter(|r| r.node == node.name && r.node_uid == node.uid),
            _ => None,
        })
    }

    fn egress_node(&self, name: &Name) -> Option<&str> {
        self.objects().find_map(|object| match object {
            Object::Egress(all) if Name::from(all[0].address) == *name => {
                Some(all[0].node.as_str())
            }
            _ => None,
        })
    }

    fn is_api_name(&self, name: &Name) -> bool {
        self.objects().any(|o| matches!(o, Object::ApiServerNames(names) if names.contains(name)))
    }

    fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().copied().find(|node| node.name.as_str() == name)
    }

    fn objects(&self) -> impl Iterator<Item = &Object> {
        self.cluster.objects.values()
    }
}

pub fn is_weak(name: &Name, witness: &Witness) -> bool {
    match witness {
        Witness::Host(host) => host.state != HostState::Live || !host.addresses.contains(name),
        Witness::Egress => false,
        Witness::History | Witness::Rule(_) | Witness::Operator => true,
    }
}

fn is_linked(host: &Host, node: &str) -> bool {
    host.link.as_ref().is_some_and(|link| link.as_str() == node)
}

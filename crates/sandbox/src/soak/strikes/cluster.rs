//! Faults of the control plane, and of what is stored in it.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use crate::fixtures::{Csr, Machine};
use crate::proxy::{Exchange, FaultProxy, Target, Trouble};
use crate::soak::ledger::Standing;
use crate::soak::stage::Stage;
use crate::wait::{try_wait_for, wait_for};

impl Stage {
    pub(in crate::soak) fn kill_api_server(&mut self) -> Result<()> {
        self.cluster.kill_api_server();
        self.see_bystander_served()?;
        // Nothing else can be brought about without it, so that comes as the replicas reconnect.
        self.cluster.start_api_server()?;
        self.hold()
    }

    /// New replicas meet an API server that denies the right to quarantines, since it has not
    /// loaded the Roles yet, and then crashes. The nodes in quarantine have requests pending.
    pub(in crate::soak) fn start_cold(&mut self) -> Result<()> {
        self.nodes.release(usize::MAX)?;
        self.check_traffic()?;
        self.cluster.kill_api_server();
        for _ in 0..self.replicas.drain(..).count() {
            self.add_replica(&[])?;
        }
        // The Lease is denied too, so only a replica without one could approve meanwhile.
        self.add_replica(&["--leader-elect=false"])?;
        // A fleet that does not lead reads nothing else.
        let is_fleets_lease = |e: &Exchange| self.bystander.is_some() && e.path.contains("/leases");
        let is_denied = |e: &Exchange| {
            e.status.get() == Some(&403) && (e.query.contains("quarantine") || is_fleets_lease(e))
        };
        self.cluster.crash_while_starting(&["roles"], || {
            wait_for("each replica to be denied again and again", || {
                self.replicas.iter().all(|replica| replica.count(is_denied) > 2).then_some(())
            })
        })?;
        self.check_traffic()?;
        self.replicas.pop();
        self.cluster.start_api_server()?;
        // Before any quarantine is lifted, so that a new leader decides those requests.
        self.see_nodes_join()?;
        self.hold()
    }

    /// A Machine is deleted unseen, so that only a new list can tell of it.
    pub(in crate::soak) fn compact_etcd(&mut self) -> Result<()> {
        let (name, ip) = self.nodes.identity("deleted");
        self.nodes.provision(&name, Machine::openshift(&name).addresses(&[&name, &ip]))?;
        self.see_nodes_join()?;
        self.inflict(Trouble::Stall, Target::Everything);
        self.proxies().for_each(FaultProxy::cut);
        self.nodes.deprovision(&name)?;
        self.nodes.submit(&name, Csr::client(&name), Standing::Unfounded("its Machine is gone"))?;
        self.nodes.advance()?;
        self.cluster.compact_etcd()?;
        self.hold()?;
        let healed = Instant::now();
        self.proxies().for_each(FaultProxy::heal);
        self.until("the Machines to be listed again", |stage| {
            let is_list = |e: &Exchange| e.path.ends_with("/machines") && !e.is_watch();
            stage.each_watcher_sent(|e| e.arrived > healed && is_list(e)).then_some(())
        })
    }

    pub(in crate::soak) fn rotate_token(&mut self) -> Result<()> {
        self.account.rotate_token()?;
        let token = std::fs::read_to_string(&self.account.token_file)?;
        self.proxies().for_each(FaultProxy::cut);
        self.hold()?;
        // The old one goes on working for a while, so joins alone would prove nothing.
        self.until("the new token to be used", |stage| {
            stage.each_sent(|e| e.token == token && e.has_succeeded()).then_some(())
        })
    }

    pub(in crate::soak) fn rotate_api_ca(&mut self) -> Result<()> {
        self.cluster.rotate_serving_ca()?;
        for proxy in self.proxies() {
            proxy.follow_rotation(&self.cluster)?;
            proxy.cut();
        }
        self.hold()
    }

    pub(in crate::soak) fn remove_machine_api(&mut self) -> Result<()> {
        let removed = Instant::now();
        self.nodes.remove_machine_api()?;
        self.endure("the API to be missed", |stage| {
            stage.each_watcher_sent(|e| e.arrived > removed && e.path == "/apis")
        })?;
        self.hold()?;
        self.nodes.restore_machine_api()
    }

    /// It admits nobody and holds up nobody, in a watch or in a list, and counts once it is mended.
    pub(in crate::soak) fn spoil_machine(&mut self) -> Result<()> {
        let (name, ip) = self.nodes.identity("spoilt");
        let machine = Machine::openshift(&name).addresses(&[&name, &ip]);
        self.nodes.provision(&name, machine.clone().node("Not a name!"))?;
        let standing = Standing::Unfounded("its Machine does not decode");
        self.nodes.submit(&name, Csr::client(&name), standing)?;
        self.compact_etcd()?;
        self.see_nodes_join()?;

        self.nodes.ledger.vouch_for(&self.cluster, &name)?;
        self.nodes.provision(&name, machine)?;
        let request = self.cluster.submitted(&name);
        self.until("the mended Machine to count", |_| request.is_approved().ok()?.then_some(()))
    }

    /// Takes away every right to `resource`, and gives it back.
    pub(in crate::soak) fn forbid(&mut self, group: &str, resource: &str) -> Result<()> {
        let grants = |rule: &Value| rule.get("resources") == Some(&json!([resource]));
        let mut changed = Vec::new();
        for whole in &self.rights {
            let mut reduced = whole.clone();
            if let Some(rules) = reduced.get_mut("rules").and_then(Value::as_array_mut) {
                rules.retain(|rule| !grants(rule));
            }
            if reduced != *whole {
                self.cluster.apply(reduced)?;
                changed.push(whole.clone());
            }
        }
        // Rights are checked only when a watch opens.
        try_wait_for("the right to go", || Ok((!self.may_use(group, resource)?).then_some(())))?;
        self.proxies().for_each(FaultProxy::cut);

        let ending = resource.rsplit('/').next().unwrap_or(resource);
        let is_denied = |e: &Exchange| e.status.get() == Some(&403) && e.path.ends_with(ending);
        self.endure("a retry to be denied too", |stage| {
            stage.replicas.iter().any(|replica| replica.count(is_denied) > 1)
        })?;
        self.hold()?;
        changed.into_iter().try_for_each(|whole| self.cluster.apply(whole).map(drop))
    }

    /// Whether the replicas may list a resource, or update a subresource.
    fn may_use(&self, group: &str, resource: &str) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let verb = if subresource.is_empty() { "list" } else { "update" };
        let review = self.cluster.create(json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {
                "user": self.account.identity().user,
                "resourceAttributes":
                    {"verb": verb, "group": group, "resource": resource, "subresource": subresource},
            },
        }))?;
        Ok(review.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }
}

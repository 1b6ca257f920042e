//! Nodes that are quarantined with the real command, ask all the same, and are released.
//!
//! A quarantine takes hold when a replica's watch brings it, which a fault may delay. So a node
//! asks for what it would otherwise get only once the replicas have recovered.

use anyhow::{Result, ensure};
use serde_json::json;

use super::ledger::Standing;
use super::nodes::Nodes;
use crate::api::Identity;
use crate::cluster::Cluster;
use crate::fixtures::Csr;

const OPERATOR: &str = "operator";
const BARRED: Standing = Standing::Held("quarantined");

impl Nodes {
    /// Cuts off a node that has joined, or one that is about to.
    pub(super) fn quarantine(&mut self) -> Result<()> {
        let veteran = self.rng.bool().then(|| self.joined.pop()).flatten();
        let node = veteran.map_or_else(|| self.newcomer(), Ok)?;
        self.command(&["quarantine", &node.name])?;
        // A renewal is others' business, and pending only for a replica that knows of the
        // quarantine. So none counts as recovered before it does.
        let renewal = Csr::client(&node.name).by(Identity::node(&node.name));
        self.submit(&format!("{}-renewal-{}", node.name, self.ledger.len()), renewal, BARRED)?;
        self.quarantined.push_back(node);
        Ok(())
    }

    /// All who are in quarantine ask. Then all but the `staying` latest go free, and ask again.
    pub(super) fn release(&mut self, staying: usize) -> Result<()> {
        for mut node in std::mem::take(&mut self.quarantined).into_iter().rev() {
            let request = format!("{}-barred-{}", node.name, self.ledger.len());
            self.submit(&request, node.next_request(&request, &self.authority)?, BARRED)?;
            if self.quarantined.len() < staying {
                self.quarantined.push_front(node);
            } else {
                self.command(&["quarantine", "--lift", &node.name])?;
                self.reinstall(&mut node)?;
                node.resume();
                self.joining.push(node);
            }
        }
        self.advance().map(drop)
    }

    /// It exits with 1 where it has stored its order and something is not in force. That is always
    /// so here, since its user may not make policies, which this API server would not apply.
    fn command(&self, args: &[&str]) -> Result<()> {
        let flags = ["--as", OPERATOR, "--request-timeout=5s"];
        let output = self.admin.clone().args(args).args(flags).output()?;
        ensure!(output.code == Some(1), "{args:?} has failed: {output:?}");
        Ok(())
    }
}

pub(super) fn grant_operator(cluster: &Cluster) -> Result<()> {
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["configmaps", "nodes"], "verbs": ["create", "update"]},
    ]);
    cluster.grant(OPERATOR, OPERATOR, None, rules)
}

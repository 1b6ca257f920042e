//! The chart's gate, and the bindings under which Kubernetes' own approver acts.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::Api;
use crate::api::resource::CSRS;
use crate::cluster::Cluster;
use crate::fixtures::{Csr, merge};
use crate::wait::try_wait_for;

const GATE: &str = include_str!("../../../deploy/helm/node-approver/files/gate.yaml");

impl Cluster {
    /// What kubeadm binds: any bootstrap token joins under any name, and every node renews.
    /// It takes [`built_in_approver`](crate::ClusterBuilder::built_in_approver) to act on them.
    pub fn bind_as_kubeadm(&self) -> Result<()> {
        let role = "system:certificates.k8s.io:certificatesigningrequests";
        self.bind_group(&format!("{role}:nodeclient"), "system:bootstrappers")?;
        self.bind_group(&format!("{role}:selfnodeclient"), "system:nodes")
    }
}

impl Api {
    /// Applies the gate, and waits until it is in force.
    pub fn install_gate(&self) -> Result<()> {
        self.apply_yaml(GATE)?;
        self.wait_gate(true)
    }

    /// Like [`Self::install_gate`], with another time than 5 minutes, such as `3s`, for which
    /// Kubernetes must leave a renewal alone.
    pub fn install_gate_with_grace(&self, grace: &str) -> Result<()> {
        self.apply_yaml(&GATE.replace("duration('5m')", &format!("duration('{grace}')")))?;
        self.wait_gate(true)
    }

    /// Waits until the gate is in force, or no longer is. Meanwhile there is a request for the node
    /// `gate-probe`, which an approver that runs will see.
    pub fn wait_gate(&self, is_in_force: bool) -> Result<()> {
        // Kubernetes never approves these usages, whatever is bound.
        let probe = self.submit(Csr::client("gate-probe").usages(&["client auth"]))?;
        let message = "Auto approving kubelet client certificate after SubjectAccessReview.";
        let condition = json!({"reason": "AutoApproved", "message": message});
        try_wait_for(&format!("the gate's being in force to be {is_in_force}"), || {
            Ok((self.gate_refuses(&probe.name, condition.clone())? == is_in_force).then_some(()))
        })?;
        probe.delete()
    }

    /// Tries an Approved condition with these fields on a request, in a dry run.
    pub fn gate_refuses(&self, request: &str, mut condition: Value) -> Result<bool> {
        merge(&mut condition, json!({"type": "Approved", "status": "True"}));
        let path = format!("{}/approval?dryRun=All", CSRS.path_of(request));
        match self.request("PATCH", &path, Some(&json!({"status": {"conditions": [condition]}}))) {
            Err(error) if format!("{error:#}").contains("node-approver decides") => Ok(true),
            other => other.map(|_| false),
        }
    }
}

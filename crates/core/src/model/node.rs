use jiff::Timestamp;
use node_approver_types::ArcStr;
use node_approver_types::name::{Name, NodeName};

/// A Node. The node itself writes everything but `name`, `uid` and `created`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub uid: ArcStr,
    pub created: Timestamp,
    /// `status.addresses` without repeats, InternalIPs first: handshakes try them in this order.
    pub addresses: Box<[Name]>,
    pub provider_id: Option<ArcStr>,
    /// `status.daemonEndpoints.kubeletEndpoint.Port`, else 10250.
    pub kubelet_port: u16,
    /// Whether the Ready condition is `True`.
    pub ready: bool,
    /// Whether it is `Unknown`, which kube-controller-manager writes when the heartbeats have stopped.
    pub is_unreachable: bool,
    /// When the API server took the Ready condition's last heartbeat. If the managed fields do not
    /// say, as in most dumps, it is the time that the node wrote.
    pub last_heartbeat: Option<Timestamp>,
    /// By how many seconds the node's clock was ahead of the API server's then. `None` without a stamp.
    pub clock_lead: Option<i32>,
}

impl Node {
    /// Whether it differs at most in its heartbeat and its condition.
    pub(crate) fn is_as_before(&self, old: &Self) -> bool {
        (&self.uid, &self.addresses, &self.provider_id, self.kubelet_port)
            == (&old.uid, &old.addresses, &old.provider_id, old.kubelet_port)
    }
}

//! The objects that kubelets make: their Nodes and their requests.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::{Challenge, DrillReport, SignedRequest};
use node_approver_types::{ArcStr, Fingerprint, NODE_USER_PREFIX, Name, NodeName};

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

/// The annotation that says why a request waits.
pub const REASON_ANNOTATION: &str = "node-approver/reason";
/// The reason on the Approved condition.
pub const APPROVAL_REASON: &str = "NodeCSRApprove";

/// A CertificateSigningRequest as the API server holds it, not yet judged in any way.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Csr {
    /// Chosen by the requester: escape it before showing it.
    pub name: ArcStr,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub created: Timestamp,
    /// `None` in old `v1beta1` objects.
    pub signer: Option<String>,
    pub username: String,
    pub groups: Vec<String>,
    /// Of the client certificate that it was made with. Kubernetes notes that from 1.32.
    pub credential: Option<Fingerprint>,
    pub usages: Vec<String>,
    pub expiration_seconds: Option<i64>,
    /// `spec.request` after base64 decoding; empty if it does not decode.
    pub request: Vec<u8>,
    pub state: CsrState,
    /// The value of [`REASON_ANNOTATION`].
    pub published_reason: Option<String>,
    /// The value of the proof annotation.
    pub proof: Option<String>,
    /// The agent's report, if this is a drill.
    pub drill: Option<Box<DrillReport>>,
    /// What a write must send back so as to erase nothing, kept for pending requests only: the
    /// JSON `{"metadata":{..},"status":{"conditions":[..]}}`, without `managedFields`.
    pub envelope: Box<str>,
}

impl Csr {
    pub fn is_from(&self, node: &NodeName) -> bool {
        self.username.strip_prefix(NODE_USER_PREFIX) == Some(node.as_str())
    }

    /// What its proofs must have signed.
    pub fn signed(&self) -> SignedRequest<'_> {
        let Self { name, usages, request: pkcs10, .. } = self;
        let signer = self.signer.as_deref();
        SignedRequest { name, signer, usages, expiration_seconds: self.expiration_seconds, pkcs10 }
    }
}

/// A Denied or Failed condition. Escape its texts before showing them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CsrCondition {
    /// The field manager that wrote it. Empty if the object does not say.
    pub manager: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub enum CsrState {
    /// Neither approved, denied nor failed.
    #[default]
    Pending,
    Approved {
        /// The condition's `lastUpdateTime`, else the request's creation.
        at: Timestamp,
        reason: String,
        message: String,
        /// `status.certificate` after base64 decoding, once issued.
        certificate: Option<Vec<u8>>,
    },
    Denied(CsrCondition),
    /// The signer gave up on it. This outranks an approval.
    Failed(CsrCondition),
    /// Undecided, and deleted but for a finalizer.
    Deleting,
    /// Denied, with a challenge for a TPM to answer in another request.
    Challenged(Arc<Challenge>),
}

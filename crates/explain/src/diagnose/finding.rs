//! What a diagnosis reports.

use node_approver_core::codes;
use node_approver_core::model::Kind;
use node_approver_core::reason::Code;
use node_approver_types::certificate::Lifetime;
use node_approver_types::name::NodeName;
use node_approver_types::text::escaped;

codes! {
    /// The kind of a finding. Reports follow this order, so a cause stands before its effects.
    FindingCode {
        SignerExpired = "signer-expired",
        ApprovedNotIssued = "approved-not-issued",
        ApproverNotRunning = "approver-not-running",
        ApproverStalled = "approver-stalled",
        ConfigInvalid = "config-invalid",
        SignerExpiring = "signer-expiring",
        ApproverBypassed = "approver-bypassed",
        SecondHolder = "second-holder",
        NodeLockedOut = "node-locked-out",
        ClientCertificateExpired = "client-certificate-expired",
        NodeSilent = "node-silent",
        RenewalNotApproved = "renewal-not-approved",
        JoinNotApproved = "join-not-approved",
        UnknownHostRetrying = "unknown-host-retrying",
        RequestHeld = "request-held",
        RequestRefused = "request-refused",
        RequestDenied = "request-denied",
        RequestFailed = "request-failed",
        RequestRedacted = "request-redacted",
        MachineNotLinked = "machine-not-linked",
        MachineFailed = "machine-failed",
        NodeMissing = "node-missing",
        KubeletKeepsAsking = "kubelet-keeps-asking",
        RecordUnusable = "record-unusable",
        NodeHasNoAddress = "node-has-no-address",
        NodeNotReady = "node-not-ready",
        CertificateSelfSigned = "certificate-self-signed",
        CertificateOfAnotherCa = "certificate-of-another-ca",
        CertificateOfAnotherNode = "certificate-of-another-node",
        ServingCertificateExpired = "serving-certificate-expired",
        CertificateNotYetValid = "certificate-not-yet-valid",
        CertificateLacksAddress = "certificate-lacks-address",
        CertificateLacksHostname = "certificate-lacks-hostname",
        CertificateNotInUse = "certificate-not-in-use",
        KubeletNotAsking = "kubelet-not-asking",
        KubeletRejectsApiServer = "kubelet-rejects-api-server",
        NoServingCertificate = "no-serving-certificate",
        KubeletUnreachable = "kubelet-unreachable",
        CertificateExpiring = "certificate-expiring",
        RenewalWouldWait = "renewal-would-wait",
        NoUnattendedRecovery = "no-unattended-recovery",
        NodeQuarantined = "node-quarantined",
        RuleTooWide = "rule-too-wide",
        JoinWindowTooWide = "join-window-too-wide",
        NodeClockAhead = "node-clock-ahead",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// Something is broken now.
    Error,
    Warning,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

impl FindingCode {
    pub fn severity(self) -> Severity {
        use FindingCode::*;
        match self {
            SignerExpired
            | ApprovedNotIssued
            | ApproverNotRunning
            | ApproverStalled
            | SecondHolder
            | NodeLockedOut
            | RenewalNotApproved
            | NoServingCertificate
            | ConfigInvalid
            | ClientCertificateExpired
            | NodeSilent
            | JoinNotApproved
            | NodeHasNoAddress
            | CertificateSelfSigned
            | CertificateOfAnotherCa
            | CertificateOfAnotherNode
            | ServingCertificateExpired
            | CertificateNotYetValid
            | CertificateLacksAddress
            | CertificateNotInUse
            | KubeletNotAsking
            | KubeletKeepsAsking
            | KubeletRejectsApiServer => Severity::Error,
            _ => Severity::Warning,
        }
    }

    /// Whether something has gone wrong already, as opposed to a risk. Some warnings count too.
    pub fn is_failure(self) -> bool {
        use FindingCode::*;
        self.severity() == Severity::Error
            || matches!(self, RequestDenied | RequestFailed | RequestRedacted | MachineFailed)
            || matches!(self, NodeMissing | NodeNotReady | KubeletUnreachable)
    }

    /// Whether it is about the serving certificate, and so has no bearing on the client
    /// certificate.
    pub(super) fn is_about_serving(self) -> bool {
        (Self::NodeHasNoAddress..=Self::KubeletRejectsApiServer).contains(&self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub code: FindingCode,
    /// For a request that is held or refused, the code of its first reason.
    pub reason: Option<Code>,
    pub node: Option<NodeName>,
    pub message: String,
    pub remedy: String,
}

impl Finding {
    pub(super) fn new(
        code: FindingCode,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { code, reason: None, node: None, message: message.into(), remedy: remedy.into() }
    }

    pub(super) fn about(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }
}

/// A check that could not be made, and so says nothing either way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unchecked {
    pub check: String,
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expiry {
    pub node: NodeName,
    pub kind: Kind,
    pub lifetime: Lifetime,
}

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// Causes before their effects.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// How many kubelets were seen to serve.
    pub serving: usize,
    /// How many kubelets could not be probed.
    pub unprobed: usize,
    /// Every certificate whose lifetime is known, the nearest expiry first.
    pub expiries: Vec<Expiry>,
}

impl Diagnosis {
    pub(super) fn skip(&mut self, check: &str, cause: &str) {
        self.unchecked.push(Unchecked { check: check.to_owned(), cause: escaped(cause) });
    }
}

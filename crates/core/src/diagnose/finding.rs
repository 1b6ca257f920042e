use crate::name::NodeName;
use crate::reason::{Code, codes};

codes! {
    /// The kind of a finding. Causes stand before their effects, and findings sort in this order.
    FindingCode {
        SignerExpired = "signer-expired",
        ApprovedNotIssued = "approved-not-issued",
        ApproverNotRunning = "approver-not-running",
        ApproverStalled = "approver-stalled",
        SignerExpiring = "signer-expiring",
        ApproverBypassed = "approver-bypassed",
        NodeLockedOut = "node-locked-out",
        RenewalNotApproved = "renewal-not-approved",
        UnknownHostRetrying = "unknown-host-retrying",
        RequestHeld = "request-held",
        RequestRefused = "request-refused",
        MachineNotLinked = "machine-not-linked",
        RecordUnusable = "record-unusable",
        NoServingCertificate = "no-serving-certificate",
        KubeletUnreachable = "kubelet-unreachable",
        CertificateExpiring = "certificate-expiring",
        NoUnattendedRecovery = "no-unattended-recovery",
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
        match self {
            Self::SignerExpired
            | Self::ApprovedNotIssued
            | Self::ApproverNotRunning
            | Self::ApproverStalled
            | Self::NodeLockedOut
            | Self::RenewalNotApproved
            | Self::NoServingCertificate => Severity::Error,
            _ => Severity::Warning,
        }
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
    pub(super) fn new(code: FindingCode, message: String, remedy: impl Into<String>) -> Self {
        Self { code, reason: None, node: None, message, remedy: remedy.into() }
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

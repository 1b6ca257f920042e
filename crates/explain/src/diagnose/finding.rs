//! What a diagnosis reports.

use itertools::Itertools;
use node_approver_core::{Code, Kind, codes};
use node_approver_types::NodeName;

use self::FindingCode::*;

codes! {
    /// What a node needs in order to work, in the order in which it needs it.
    Link {
        Machine = "machine",
        ReachesApi = "reaches-api",
        ClientRequest = "client-request",
        ClientApproved = "client-approved",
        ClientIssued = "client-issued",
        ClientInUse = "client-in-use",
        Node = "node",
        Heartbeat = "heartbeat",
        Addresses = "addresses",
        ServingRequest = "serving-request",
        ServingApproved = "serving-approved",
        ServingIssued = "serving-issued",
        Presented = "presented",
        Trusted = "trusted",
        Reachable = "reachable",
        Authorized = "authorized",
    }
}

codes! {
    /// The kind of a finding. Reports follow this order, so a cause stands before its effects.
    FindingCode {
        SignerExpired = "signer-expired",
        ApprovedNotIssued = "approved-not-issued",
        ApproverNotRunning = "approver-not-running",
        ApproverStalled = "approver-stalled",
        ConfigInvalid = "config-invalid",
        SignerExpiring = "signer-expiring",
        ControlPlaneExpiring = "control-plane-expiring",
        ApproverBypassed = "approver-bypassed",
        SecondHolder = "second-holder",
        NodeShared = "node-shared",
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
        NodeAddressShared = "node-address-shared",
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

codes! {
    /// An error is something that is broken now.
    Severity {
        Error = "error",
        Warning = "warning",
    }
}

impl Link {
    pub fn approval(kind: Kind) -> Self {
        if kind == Kind::Client { Self::ClientApproved } else { Self::ServingApproved }
    }
}

impl FindingCode {
    pub fn severity(self) -> Severity {
        let is_error = matches!(self, SignerExpired | ApprovedNotIssued | ConfigInvalid)
            || matches!(self, ApproverNotRunning | ApproverStalled | NodeHasNoAddress)
            || (SecondHolder..=JoinNotApproved).contains(&self)
            || (CertificateSelfSigned..=CertificateLacksAddress).contains(&self)
            || (CertificateNotInUse..=NoServingCertificate).contains(&self)
            || self == KubeletKeepsAsking;
        if is_error { Severity::Error } else { Severity::Warning }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub code: FindingCode,
    pub severity: Severity,
    /// For a request that is held or refused, the code of its first reason.
    pub reason: Option<Code>,
    pub node: Option<NodeName>,
    pub link: Option<Link>,
    /// Whether the link is broken. Otherwise the node works for now.
    pub is_break: bool,
    /// The code of the finding that comes first. With its own code, that one is about the cluster.
    pub effect_of: Option<FindingCode>,
    pub message: String,
    /// What the cluster's objects say about it, each as a sentence.
    pub quotes: Vec<String>,
    pub remedy: Remedy,
}

impl Finding {
    pub fn new(code: FindingCode, message: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        let (message, remedy, severity) = (message.into(), remedy.into(), code.severity());
        let (reason, node, link, is_break, effect_of, quotes) = Default::default();
        Self { code, severity, reason, node, link, is_break, effect_of, message, quotes, remedy }
    }

    pub fn about(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub(super) fn at(self, link: Link) -> Self {
        Self { link: Some(link), ..self }
    }

    /// Whether it only shows where a fault of the whole cluster strikes this node.
    pub fn is_the_clusters(&self) -> bool {
        self.effect_of == Some(self.code)
    }

    /// Whether something has gone wrong already, as opposed to a risk. Some warnings count too.
    pub fn is_failure(&self) -> bool {
        self.is_break
            || self.severity == Severity::Error
            || matches!(self.code, RequestDenied | RequestFailed | RequestRedacted)
            || matches!(self.code, MachineFailed | NodeNotReady | NodeShared | NodeAddressShared)
    }

    /// The message with the quotes.
    pub fn text(&self) -> String {
        [std::slice::from_ref(&self.message), &self.quotes].concat().join(". ")
    }
}

/// The steps that mend something, in their order and each once. A symptom has none of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, derive_more::Display)]
#[display("{}", _0.join(" "))]
pub struct Remedy(pub Vec<String>);

impl Remedy {
    pub fn of(steps: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(steps.into_iter().map(Into::into).filter(|it| !it.is_empty()).unique().collect())
    }

    pub fn and(self, steps: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(self.0.into_iter().chain(steps.into_iter().map(Into::into)))
    }
}

impl<T: Into<String>> From<T> for Remedy {
    fn from(step: T) -> Self {
        Self::of([step])
    }
}

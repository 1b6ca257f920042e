//! Enums whose spellings are promised: in JSON, annotations and metric labels.

/// Declares an enum of stable codes, with the list of all of them and their spellings.
#[macro_export]
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$attribute])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

codes! {
    /// Which of a kubelet's two certificates is meant.
    #[derive(enum_assoc::Assoc)]
    #[func(pub fn signer(self) -> &'static str)]
    #[func(pub fn usage(self) -> &'static str)]
    Kind {
        #[assoc(signer = "kubernetes.io/kube-apiserver-client-kubelet", usage = "client auth")]
        Client = "client",
        #[assoc(signer = "kubernetes.io/kubelet-serving", usage = "server auth")]
        Serving = "serving",
    }
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Serving];
}

codes! {
    /// The kind of a reason.
    Code {
        MalformedRequest = "malformed-request",
        RequestTooLarge = "request-too-large",
        WrongUsages = "wrong-usages",
        WeakKey = "weak-key",
        LifetimeTooLong = "lifetime-too-long",
        WrongRequester = "wrong-requester",
        ProtectedName = "protected-name",
        NameNotAllowed = "name-not-allowed",
        SourceUnknown = "source-unknown",
        NoHost = "no-host",
        NearMatch = "near-match",
        AmbiguousHost = "ambiguous-host",
        HostNotLive = "host-not-live",
        HostAlreadyJoined = "host-already-joined",
        JoinWindowClosed = "join-window-closed",
        RequestPredatesHost = "request-predates-host",
        NodeExists = "node-exists",
        NodeLockedOut = "node-locked-out",
        HostHasNoAddresses = "host-has-no-addresses",
        NameNotOnHost = "name-not-on-host",
        NoWitness = "no-witness",
        NameTaken = "name-taken",
        NameContested = "name-contested",
        ApiEndpointName = "api-endpoint-name",
        NameNotListed = "name-not-listed",
        RuleNeedsHost = "rule-needs-host",
        DnsUnanswered = "dns-unanswered",
        DnsMismatch = "dns-mismatch",
        GrantEnded = "grant-ended",
        HistoryExpired = "history-expired",
        RecordUnusable = "record-unusable",
        RequestAbandoned = "request-abandoned",
        JoinsPaused = "joins-paused",
        ProofRequired = "proof-required",
        ProofInvalid = "proof-invalid",
        IssuerUnavailable = "issuer-unavailable",
        Quarantined = "quarantined",
        RenewalDenied = "renewal-denied",
    }
}

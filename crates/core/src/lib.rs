//! Decides kubelets' certificate requests from facts.
//!
//! Nothing here does I/O, reads a clock or words a verdict. The [`Engine`] takes
//! [`Update`]s and the time, and gives [`Verdict`]s with typed reasons. All that
//! can turn a request into an approval is in the module `trust`.

pub mod approval;
mod code;
mod config;
mod engine;
mod facts;
mod model;
pub mod quarantine;
mod query;
mod reason;
pub mod record;
mod request;
mod spelling;
mod trust;
mod verdict;

pub use config::{
    Config, DnsSettings, IpsFrom, Issuer, KubeletCa, NodePattern, OPENSHIFT_BOOTSTRAPPER, Remedies,
    Requester, Rule, UnknownHosts, Unmatched, regex_problem,
};
pub use engine::{CsrId, Decision, Engine, PendingCsr};
pub use facts::{
    Facts, SIGNER_TIMEOUT, SignerState, Skippable, SourceState, Unissued, UnsavedRecord,
};
pub use model::{
    APPROVAL_REASON, Answer, BoundToken, Csr, CsrCondition, CsrState, Declaration,
    EgressAssignment, GATE_NAME, HOST_TOKEN_GROUP, Heartbeat, Host, HostApi, HostState, Inventory,
    JOIN_UNTIL_ANNOTATION, JoinState, JoinStatus, JoinUntil, Kind, Lookup, Node, Object, ObjectKey,
    Provides, REASON_ANNOTATION, Source, SourceStatus, Update, api_and_version,
};
pub use query::RecoveryGap;
pub use reason::{
    Code, MissingProof, Objection, Reason, RecoveryObstacle, RenewalBar, RuleNumber, WrongIdentity,
};
pub use request::{MAX_NAMES, Request, ShapeError, kind_of};
pub use trust::{Liveness, Operator};
pub use verdict::{Admission, Outcome, Verdict, Witness};

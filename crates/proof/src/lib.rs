//! Proofs of who asks for a client certificate.
//!
//! Every kind of proof signs the same statement about one request, and travels in the same
//! annotation. Each kind is one module that holds both sides: it makes a [`Prover`] on the node, and
//! has the checks that [`Proof::verify`] runs in the approver. That only says whose [`Identity`] has
//! signed. Whether that identity may have the certificate is for the core's trust module to say.

mod annotation;
mod drill;
mod enrolment;
mod error;
mod identity;
pub mod last_certificate;
pub mod ssh;
mod statement;
pub mod token;
pub mod tpm;

pub use annotation::{Context, PROOF_ANNOTATION, Proof, Proofs, Unverified, annotate, audience};
pub use drill::{DRILL_ANNOTATION, DRILL_REASON, DRILL_SIGNER, DrillReport, Expiry};
pub use enrolment::{Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
pub use error::{HostKeyError, ProofError, ProverError};
pub use identity::{ClientCertificate, HostKey, Identity, ProofKind};
pub use statement::{Cache, Prover, SignedRequest};
pub use tpm::{CHALLENGE_REASON, Challenge};

/// The ServiceAccount that agents ask with, in whichever namespace.
pub const AGENT_ACCOUNT: &str = "node-approver-agent";

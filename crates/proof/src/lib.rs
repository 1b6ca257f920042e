//! Proofs of who asks for a client certificate.
//!
//! Every kind of proof signs the same statement about one request, and travels in the same
//! annotation. Each kind is one module that holds both sides: it makes a [`Prover`] on the node, and
//! has the checks that [`Proof::verify`] runs in the approver. That only says whose [`Identity`] has
//! signed. Whether that identity may have the certificate is for the core's trust module to say.

mod annotation;
mod bytes;
mod challenge;
mod drill;
mod enrolment;
mod error;
mod identity;
mod key_set;
pub mod last_certificate;
mod prover;
pub mod ssh;
mod statement;
pub mod token;
pub mod tpm;
mod verifier;

pub use annotation::{PROOF_ANNOTATION, Proofs, annotate, audience};
pub use challenge::{CHALLENGE_REASON, Challenge};
pub use drill::{DRILL_ANNOTATION, DRILL_REASON, DRILL_SIGNER, DrillReport, Expiry};
pub use enrolment::{Enrolment, KEYS_ANNOTATION, REQUESTER_ANNOTATION};
pub use error::{HostKeyError, ProofError, ProverError};
pub use identity::{ClientCertificate, HostKey, Identity, ProofKind};
pub use prover::Prover;
pub use statement::{Cache, SignedRequest};
pub use verifier::{Context, Lookup, Proof, Verification};

/// The ServiceAccount that agents ask with, in whichever namespace.
pub const AGENT_ACCOUNT: &str = "node-approver-agent";

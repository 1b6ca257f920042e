use node_approver_proof::{Lookup, Proof, ProofError, Verification};

use crate::model::Provides;
use crate::reason::{MissingProof, Reason};
use crate::trust::Evidence;

/// `Ok` means that the identity which the proof names made this very request, for this cluster.
pub(super) fn verify(proof: &Proof, evidence: &mut Evidence) -> Result<(), Reason> {
    match proof.verify(evidence) {
        Verification::Verified(_) => Ok(()),
        Verification::Needs(Lookup::ClusterCas) => {
            let unknown = evidence.unknown(&[Provides::ApiServerNames, Provides::KubeletCa]);
            Err(unknown.map_or(ProofError::OtherCluster.into(), Reason::SourceUnknown))
        }
        Verification::Needs(Lookup::IssuerKeys(_)) => Err(ProofError::TokenSignature.into()),
        Verification::Challenge(key) => Err(MissingProof::Answer(key).into()),
        Verification::Invalid(error) => Err(error.into()),
    }
}

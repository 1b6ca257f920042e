use jiff::{SignedDuration, Timestamp};
use node_approver_proof::token::Holder;
use node_approver_proof::{Lookup, Proof, ProofError, Verification};

use crate::config::{Config, Issuer};
use crate::model::{self, Answer, Provides};
use crate::reason::{MissingProof, Reason, WrongIdentity};
use crate::trust::{Evidence, Result};

/// An older answer says nothing against a token: its keys may just have lapsed.
const ANSWER_LIFETIME: SignedDuration = SignedDuration::from_mins(1);

/// `Ok` means that the identity which the proof names made this very request, for this cluster.
pub(super) fn verify(proof: &Proof, evidence: &Evidence) -> Result<()> {
    match evidence.verify(proof) {
        Verification::Verified(_) => Ok(()),
        Verification::Needs(Lookup::ClusterCas) => {
            evidence.check_known(&[Provides::ApiServerNames, Provides::KubeletCa])?;
            Err(ProofError::OtherCluster.into())
        }
        Verification::Needs(Lookup::IssuerKeys { url, since }) => {
            Err(ask_for_keys(url, since, evidence))
        }
        Verification::Challenge(key) => Err(MissingProof::Answer(key).into()),
        Verification::Invalid(error) => Err(error.into()),
    }
}

/// All requests share one look-up for each issuer, and its pauses. So no number of unknown keys
/// makes us fetch more often.
fn ask_for_keys(url: String, since: Timestamp, evidence: &Evidence) -> Reason {
    let Some(issuer) = evidence.config.issuer(&url) else {
        return WrongIdentity::UnknownIssuer(url).into();
    };
    let lookup = model::Lookup::IssuerKeys(issuer.clone());
    let answered = evidence.ask(lookup, evidence.recent(Timestamp::MIN, ANSWER_LIFETIME));
    match answered.map(|it| (&it.answer, it.at >= since)) {
        Some((Answer::IssuerKeys { keys: Err(cause), .. }, _)) => {
            MissingProof::IssuerKeys { url, cause: Some(cause.clone()) }.into()
        }
        Some((_, true)) => WrongIdentity::UnknownKey(url).into(),
        _ => MissingProof::IssuerKeys { url, cause: None }.into(),
    }
}

pub(super) fn issuer_of<'a>(
    holder: &Holder,
    config: &'a Config,
) -> Result<&'a Issuer, WrongIdentity> {
    let issuer = config.issuer(&holder.issuer).map(AsRef::as_ref);
    issuer.ok_or_else(|| WrongIdentity::UnknownIssuer(holder.issuer.clone()))
}

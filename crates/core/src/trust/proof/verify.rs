use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_proof::{Lookup, Proof, ProofError, Verification};

use crate::config::{Config, Issuer};
use crate::model::{self, Answer, Provides};
use crate::reason::{MissingProof, WrongIdentity};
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
        Verification::Needs(Lookup::IssuerKeys { url, since }) => ask_keys(url, since, evidence),
        Verification::Challenge(key) => Err(MissingProof::Answer(key).into()),
        Verification::Invalid(error) => Err(error.into()),
    }
}

/// All requests share one look-up for each issuer, and its pauses. So no number of unknown keys
/// makes us fetch more often.
fn ask_keys(url: String, since: Timestamp, evidence: &Evidence) -> Result<()> {
    let lookup = model::Lookup::IssuerKeys(issuer_at(&url, evidence.config)?.clone());
    let answered = evidence.ask(lookup, evidence.recent(Timestamp::MIN, ANSWER_LIFETIME));
    let cause = match answered.map(|it| (&it.answer, it.at >= since)) {
        Some((Answer::IssuerKeys { keys: Err(cause), .. }, _)) => Some(cause.clone()),
        Some((_, true)) => return Err(WrongIdentity::UnknownKey(url).into()),
        _ => None,
    };
    Err(MissingProof::IssuerKeys { url, cause }.into())
}

pub(super) fn issuer_at<'a>(url: &str, config: &'a Config) -> Result<&'a Arc<Issuer>> {
    config.issuer(url).ok_or_else(|| WrongIdentity::UnknownIssuer(url.to_owned()).into())
}

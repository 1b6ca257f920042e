//! The templates from which a TPM derives our two keys.

use anyhow::{Context, Result, ensure};
use tpm2_protocol::TpmUnmarshal;
use tpm2_protocol::data::{
    TpmAlgId, TpmEccCurve, TpmaObject, TpmsEccParms, TpmsRsaParms, TpmsSchemeHash, TpmtEccScheme,
    TpmtPublic, TpmtSymDef, TpmuAsymScheme, TpmuPublicId, TpmuPublicParms, TpmuSymKeyBits,
    TpmuSymMode,
};

/// The digest of `TPM2_PolicySecret(TPM_RH_ENDORSEMENT)`.
const ENDORSEMENT_POLICY: &str = "837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa";
const MODULUS_BYTES: usize = 256;

/// The key that the manufacturer certifies, by the TCG's EK Credential Profile: that of the template
/// and the nonce which it has `stored`, if any, and else that of template L-1.
pub fn endorsement(stored: Option<Vec<u8>>, nonce: Option<Vec<u8>>) -> Result<TpmtPublic> {
    let symmetric = TpmtSymDef {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(128.into()),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    };
    let parameters = TpmsRsaParms { symmetric, key_bits: 2048.into(), ..Default::default() };
    let mut template = TpmtPublic {
        object_type: TpmAlgId::Rsa,
        name_alg: TpmAlgId::Sha256,
        object_attributes: bound_to_the_tpm() | TpmaObject::ADMIN_WITH_POLICY | TpmaObject::DECRYPT,
        auth_policy: hex::decode(ENDORSEMENT_POLICY)?[..].try_into()?,
        parameters: TpmuPublicParms::Rsa(parameters),
        unique: TpmuPublicId::Rsa([0; MODULUS_BYTES][..].try_into()?),
    };
    if let Some(bytes) = stored {
        let (own, _) = TpmtPublic::unmarshal(&bytes).context("its stored template is damaged")?;
        let is_usable = own.name_alg == template.name_alg
            && matches!(&own.parameters, TpmuPublicParms::Rsa(it) if it.symmetric == symmetric)
            && (own.auth_policy == template.auth_policy || takes_password(&own));
        // Any other key could not open a challenge, while every TPM can derive the default one.
        if !is_usable {
            return Ok(template);
        }
        template = own;
    }
    if let Some(mut nonce) = nonce {
        ensure!(nonce.len() <= MODULUS_BYTES, "its stored nonce is too long");
        nonce.resize(MODULUS_BYTES, 0);
        template.unique = TpmuPublicId::Rsa(nonce[..].try_into()?);
    }
    Ok(template)
}

pub fn takes_password(key: &TpmtPublic) -> bool {
    key.object_attributes.contains(TpmaObject::USER_WITH_AUTH)
}

pub fn attestation() -> TpmtPublic {
    let details = TpmuAsymScheme::Hash(TpmsSchemeHash { hash_alg: TpmAlgId::Sha256 });
    let scheme = TpmtEccScheme { scheme: TpmAlgId::Ecdsa, details };
    let parameters = TpmsEccParms { scheme, curve_id: TpmEccCurve::NistP256, ..Default::default() };
    // Without NO_DA, power cuts count as failed guesses and would lock the key.
    let usable = TpmaObject::USER_WITH_AUTH | TpmaObject::NO_DA | TpmaObject::SIGN_ENCRYPT;
    TpmtPublic {
        object_type: TpmAlgId::Ecc,
        name_alg: TpmAlgId::Sha256,
        object_attributes: bound_to_the_tpm() | usable,
        auth_policy: Default::default(),
        parameters: TpmuPublicParms::Ecc(parameters),
        unique: TpmuPublicId::Ecc(Default::default()),
    }
}

fn bound_to_the_tpm() -> TpmaObject {
    TpmaObject::FIXED_TPM
        | TpmaObject::FIXED_PARENT
        | TpmaObject::SENSITIVE_DATA_ORIGIN
        | TpmaObject::RESTRICTED
}

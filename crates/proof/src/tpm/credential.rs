//! `TPM2_MakeCredential` without a TPM (TPM 2.0 Library, Part 1, "Credential Protection").
//!
//! It is for the endorsement key of the TCG's default template: RSA 2048, with SHA-256 and AES-128.

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::kdf::{self, KbkdfCtrHmacAlgorithmId};
use aws_lc_rs::rsa::{OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicEncryptingKey};
use aws_lc_rs::{hmac, rand};
use sha2::{Digest, Sha256};
use x509_cert::spki::{ObjectIdentifier, SubjectPublicKeyInfoRef};

const RSA_ENCRYPTION: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const TPM_ALG_SHA256: [u8; 2] = [0x00, 0x0b];

// Bits of TPMA_OBJECT.
const FIXED_TPM: u32 = 1 << 1;
const FIXED_PARENT: u32 = 1 << 4;
const SENSITIVE_DATA_ORIGIN: u32 = 1 << 5;
const RESTRICTED: u32 = 1 << 16;
const SIGN: u32 = 1 << 18;
const REQUIRED: u32 = FIXED_TPM | FIXED_PARENT | SENSITIVE_DATA_ORIGIN | RESTRICTED | SIGN;

/// The name of the key in a `TPMT_PUBLIC`, if it is an attestation key that cannot leave its TPM.
/// The name covers the attributes, and a TPM releases the secret only if it holds a key so named.
pub(super) fn name_of(public: &[u8]) -> Option<Vec<u8>> {
    let (_key_type, rest) = public.split_first_chunk::<2>()?;
    let attributes = u32::from_be_bytes(*rest.strip_prefix(&TPM_ALG_SHA256)?.first_chunk()?);
    let name = [&TPM_ALG_SHA256, &*Sha256::digest(public)].concat();
    (attributes & REQUIRED == REQUIRED).then_some(name)
}

/// Whether the SubjectPublicKeyInfo is a plain RSA key. One for RSASSA-PSS parses too, but only signs.
pub(super) fn can_encrypt_to(key: &[u8]) -> bool {
    SubjectPublicKeyInfoRef::try_from(key).is_ok_and(|key| key.algorithm.oid == RSA_ENCRYPTION)
        && PublicEncryptingKey::from_der(key).is_ok()
}

/// The credential blob and the encrypted seed. `key` is the endorsement key's SubjectPublicKeyInfo.
pub(super) fn make_credential(
    key: &[u8],
    name: &[u8],
    secret: &[u8],
) -> Option<(Vec<u8>, Vec<u8>)> {
    let seed: [u8; 32] = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
    let rsa = OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(key).ok()?).ok()?;
    let mut encrypted_seed = vec![0; rsa.ciphertext_size()];
    rsa.encrypt(&OAEP_SHA256_MGF1SHA256, &seed, &mut encrypted_seed, Some(b"IDENTITY\0")).ok()?;

    let storage_key = kdf_a::<16>(&seed, b"STORAGE\0", name)?;
    let cipher = EncryptingKey::cfb128(UnboundCipherKey::new(&AES_128, &storage_key).ok()?).ok()?;
    let mut identity = sized(secret)?;
    cipher.less_safe_encrypt(&mut identity, EncryptionContext::Iv128([0; 16].into())).ok()?;

    let integrity_key =
        hmac::Key::new(hmac::HMAC_SHA256, &kdf_a::<32>(&seed, b"INTEGRITY\0", &[])?);
    let integrity = hmac::sign(&integrity_key, &[&identity, name].concat());
    Some(([sized(integrity.as_ref())?, identity].concat(), encrypted_seed))
}

fn kdf_a<const BYTES: usize>(seed: &[u8], label: &[u8], context: &[u8]) -> Option<[u8; BYTES]> {
    let bits = u32::try_from(BYTES * 8).ok()?.to_be_bytes();
    let sha256 = kdf::get_kbkdf_ctr_hmac_algorithm(KbkdfCtrHmacAlgorithmId::Sha256)?;
    let mut key = [0; BYTES];
    kdf::kbkdf_ctr_hmac(sha256, seed, &[label, context, &bits].concat(), &mut key).ok()?;
    Some(key)
}

/// A `TPM2B`.
fn sized(bytes: &[u8]) -> Option<Vec<u8>> {
    Some([&u16::try_from(bytes.len()).ok()?.to_be_bytes(), bytes].concat())
}

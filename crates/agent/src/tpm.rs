//! The few commands that a TPM 2.0 needs to answer a challenge.
//!
//! The endorsement key and the attestation key are primary keys: a TPM derives the same ones from
//! its seed each time. So nothing has to be stored, in the TPM or outside it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use node_approver_proof::tpm::Offer;
use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::constant::TPM_MAX_COMMAND_SIZE;
use tpm2_protocol::data::{
    Tpm2bPublic, TpmAlgId, TpmCc, TpmEccCurve, TpmRcBase, TpmRh, TpmSe, TpmSt, TpmaNv, TpmaObject,
    TpmsAuthCommand, TpmsEccParms, TpmsRsaParms, TpmsSchemeHash, TpmtEccScheme, TpmtPublic,
    TpmtSymDef, TpmuAsymScheme, TpmuPublicId, TpmuPublicParms, TpmuSymKeyBits, TpmuSymMode,
};
use tpm2_protocol::frame::{self, TpmFrame, TpmResponse, TpmUnmarshalBody, tpm_marshal_command};
use tpm2_protocol::{TpmMarshal, TpmResult, TpmUnmarshal, TpmWriter};

const ENDORSEMENT: TpmHandle = TpmHandle::new(TpmRh::Endorsement as u32);
const NULL: TpmHandle = TpmHandle::new(TpmRh::Null as u32);
/// The session that stands for an empty password.
const PASSWORD: TpmHandle = TpmHandle::new(TpmRh::Pw as u32);
const OWNER: TpmHandle = TpmHandle::new(TpmRh::Owner as u32);
/// The NV indices in which a manufacturer may describe its RSA endorsement key.
const NONCE: TpmHandle = TpmHandle::new(0x01c0_0003);
const TEMPLATE: TpmHandle = TpmHandle::new(0x01c0_0004);
const ATTEMPTS: usize = 10;
/// The digest of `TPM2_PolicySecret(TPM_RH_ENDORSEMENT)`.
const ENDORSEMENT_POLICY: &str = "837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa";
const MODULUS_BYTES: usize = 256;

pub(crate) struct Tpm {
    device: File,
    /// Flushed on drop, since a TPM has room for only a few objects and sessions.
    loaded: Vec<TpmHandle>,
}

impl Tpm {
    /// Runs `work` on a thread of its own, since a TPM may take many seconds.
    pub async fn with<T: Send + 'static>(
        device: &Path,
        work: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = device.to_owned();
        let result = tokio::task::spawn_blocking(move || work(&mut Self::open(&path)?)).await?;
        result.with_context(|| format!("cannot use the TPM {}", device.display()))
    }

    /// A device, or the socket of a software TPM.
    fn open(path: &Path) -> Result<Self> {
        let kind = path.metadata()?.file_type();
        let device = if kind.is_socket() {
            OwnedFd::from(UnixStream::connect(path)?).into()
        } else {
            // Writing a command to a regular file or a disk would damage it.
            ensure!(kind.is_char_device(), "it is neither a character device nor a socket");
            File::options().read(true).write(true).open(path)?
        };
        Ok(Self { device, loaded: Vec::new() })
    }

    pub fn offer(&mut self) -> Result<Offer> {
        let TpmuPublicId::Rsa(modulus) = self.endorsement_key()?.1.unique else {
            bail!("its endorsement key is not RSA");
        };
        let parts = RsaPublicKeyComponents { n: &modulus[..], e: &[1, 0, 1][..] };
        let key = parts.to_parsed_public_key(&RSA_PKCS1_2048_8192_SHA256)?;
        let (_, attestation) = self.derive(attestation_template())?;
        let attestation = encode(|writer| attestation.marshal(writer))?;
        Ok(Offer::new(key.as_der()?.as_ref().to_vec(), attestation))
    }

    /// Releases the secret, if this TPM has both keys that it was encrypted for.
    pub fn activate(&mut self, (blob, seed): (&[u8], &[u8])) -> Result<Vec<u8>> {
        let (endorsement, public) = self.endorsement_key()?;
        let (attestation, _) = self.derive(attestation_template())?;
        let start = frame::TpmStartAuthSessionCommand {
            handles: [NULL, NULL],
            nonce_caller: [0; 32][..].try_into()?,
            session_type: TpmSe::Policy,
            encrypted_salt: Default::default(),
            symmetric: Default::default(),
            auth_hash: TpmAlgId::Sha256,
        };
        let [session] = self.call::<frame::TpmStartAuthSessionResponse>(&start, &[])?.handles;
        self.loaded.push(session);
        let policy =
            frame::TpmPolicySecretCommand { handles: [ENDORSEMENT, session], ..Default::default() };
        self.call::<frame::TpmPolicySecretResponse>(&policy, &[PASSWORD])?;
        let activate = frame::TpmActivateCredentialCommand {
            handles: [attestation, endorsement],
            credential_blob: blob.try_into()?,
            secret: seed.try_into()?,
        };
        let sessions = [PASSWORD, if takes_password(&public) { PASSWORD } else { session }];
        let released: frame::TpmActivateCredentialResponse = self.call(&activate, &sessions)?;
        Ok(released.cert_info.to_vec())
    }

    fn endorsement_key(&mut self) -> Result<(TpmHandle, TpmtPublic)> {
        let template = endorsement_template(self.stored(TEMPLATE)?, self.stored(NONCE)?)?;
        self.derive(template)
    }

    /// The content of an NV index. `None` if it does not exist or was never written.
    fn stored(&mut self, index: TpmHandle) -> Result<Option<Vec<u8>>> {
        let found = self.try_call(&frame::TpmNvReadPublicCommand { handles: [index] }, &[])?;
        let public = found.map(|it: frame::TpmNvReadPublicResponse| it.nv_public.inner);
        let Some(public) = public.filter(|it| it.attributes.contains(TpmaNv::WRITTEN)) else {
            return Ok(None);
        };
        let reader = if public.attributes.contains(TpmaNv::AUTHREAD) { index } else { OWNER };
        let (handles, size) = ([reader, index], public.data_size);
        let read = frame::TpmNvReadCommand { handles, size, offset: 0.into() };
        Ok(Some(self.call::<frame::TpmNvReadResponse>(&read, &[PASSWORD])?.data.to_vec()))
    }

    fn derive(&mut self, template: TpmtPublic) -> Result<(TpmHandle, TpmtPublic)> {
        let create = frame::TpmCreatePrimaryCommand {
            handles: [ENDORSEMENT],
            in_public: Tpm2bPublic { inner: template },
            ..Default::default()
        };
        let frame::TpmCreatePrimaryResponse { handles: [key], out_public, .. } =
            self.call(&create, &[PASSWORD])?;
        self.loaded.push(key);
        Ok((key, out_public.inner))
    }

    fn call<R: TpmUnmarshalBody>(
        &mut self,
        command: &impl TpmFrame,
        sessions: &[TpmHandle],
    ) -> Result<R> {
        let reply = self.try_call(command, sessions)?;
        reply.with_context(|| format!("it lacks an object that {} needs", command.cc()))
    }

    /// `None` if the TPM has nothing under one of the command's handles.
    fn try_call<R: TpmUnmarshalBody>(
        &mut self,
        command: &impl TpmFrame,
        sessions: &[TpmHandle],
    ) -> Result<Option<R>> {
        let session = |&session_handle| TpmsAuthCommand { session_handle, ..Default::default() };
        let sessions = Vec::from_iter(sessions.iter().map(session));
        let tag = if sessions.is_empty() { TpmSt::NoSessions } else { TpmSt::Sessions };
        let bytes = encode(|writer| tpm_marshal_command(command, tag, &sessions, writer))?;
        let mut reply = vec![0; TPM_MAX_COMMAND_SIZE];
        for _ in 0..ATTEMPTS {
            self.device.write_all(&bytes)?;
            // A device gives its whole reply to one read.
            let length = self.device.read(&mut reply)?;
            let reply = TpmResponse::cast(reply.get(..length).unwrap_or_default());
            let reply = reply.context("it does not answer as a TPM 2.0")?;
            let code = reply.rc()?;
            match code.base() {
                TpmRcBase::Success => return Ok(Some(reply.unmarshal()?)),
                TpmRcBase::Handle => return Ok(None),
                TpmRcBase::Retry | TpmRcBase::Yielded | TpmRcBase::Testing => {}
                TpmRcBase::BadAuth if command.cc() == TpmCc::NvRead => {
                    bail!("its endorsement key's template or nonce is behind a password")
                }
                TpmRcBase::BadAuth => bail!("its endorsement hierarchy has a password"),
                _ => bail!("it answers {} with {code}", command.cc()),
            }
        }
        bail!("it is busy")
    }
}

impl Drop for Tpm {
    fn drop(&mut self) {
        for flush_handle in std::mem::take(&mut self.loaded) {
            let flush = frame::TpmFlushContextCommand { handles: [], flush_handle };
            // A session that has been used is gone already.
            let _ = self.call::<frame::TpmFlushContextResponse>(&flush, &[]);
        }
    }
}

fn encode(write: impl FnOnce(&mut TpmWriter) -> TpmResult<()>) -> Result<Vec<u8>> {
    let mut buffer = vec![0; TPM_MAX_COMMAND_SIZE];
    let mut writer = TpmWriter::new(&mut buffer);
    write(&mut writer)?;
    Ok(writer.as_bytes().to_vec())
}

/// The key that the manufacturer certifies, by the TCG's EK Credential Profile: that of the template
/// and the nonce which it has `stored`, if any, and else that of template L-1.
fn endorsement_template(stored: Option<Vec<u8>>, nonce: Option<Vec<u8>>) -> Result<TpmtPublic> {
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

fn takes_password(key: &TpmtPublic) -> bool {
    key.object_attributes.contains(TpmaObject::USER_WITH_AUTH)
}

fn attestation_template() -> TpmtPublic {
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

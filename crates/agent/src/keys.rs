//! The host's keys, and `agent keys`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use node_approver_program::exit::{ExitStatus, sentence};
use node_approver_program::terminal;
use node_approver_proof::{Challenge, HostKey, Prover, ssh, tpm};
use node_approver_types::encoding::decode;
use node_approver_types::key::KeyId;
use tokio::task::spawn_blocking;

use crate::tpm::{Offer, Tpm};

/// Where a host key is: the value of `--key`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum KeySource {
    Ssh(PathBuf),
    /// Its public keys are cached, since a TPM may take many seconds to derive them.
    Tpm(PathBuf, Option<Offer>),
}

impl FromStr for KeySource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').filter(|(_, path)| !path.is_empty()) {
            Some(("ssh", path)) => Ok(Self::Ssh(path.into())),
            Some(("tpm", path)) => Ok(Self::Tpm(path.into(), None)),
            _ => Err("write it like ssh:/etc/ssh/ssh_host_ed25519_key or tpm:/dev/tpmrm0"),
        }
    }
}

impl KeySource {
    pub fn path(&self) -> &Path {
        let (Self::Ssh(path) | Self::Tpm(path, _)) = self;
        path
    }

    /// Also returns the public key, in the form that the configuration takes.
    pub async fn load(&mut self) -> Result<(Prover, String)> {
        match self {
            Self::Ssh(path) => {
                let load = || anyhow::Ok(ssh::prover(&decode(&std::fs::read(&path)?)?)?);
                load().with_context(|| format!("cannot use the SSH key {}", path.display()))
            }
            Self::Tpm(device, kept) => {
                let offer = match kept {
                    Some(offer) => offer,
                    None => kept.insert(with_tpm(device, Tpm::offer).await?),
                };
                let Offer { endorsement_key, attestation_key } = offer.clone();
                let line = HostKey::tpm(KeyId::of(&endorsement_key)).to_string();
                Ok((tpm::offer(endorsement_key, attestation_key), line))
            }
        }
    }
}

/// Has the TPM that a challenge is meant for decrypt the secret in it.
pub(crate) async fn activate_credential(
    keys: &[KeySource],
    challenge: &Challenge,
) -> Result<Vec<u8>> {
    let is_meant = |offer: &Offer| KeyId::of(&offer.endorsement_key) == challenge.endorsement_key;
    let key =
        keys.iter().find(|key| matches!(key, KeySource::Tpm(_, Some(offer)) if is_meant(offer)));
    let device = key.context("the challenge is for a TPM that no --key names")?.path();
    let challenge = challenge.clone();
    with_tpm(device, move |tpm| tpm.activate(challenge.credential())).await
}

async fn with_tpm<T: Send + 'static>(
    device: &Path,
    work: impl FnOnce(&mut Tpm) -> Result<T> + Send + 'static,
) -> Result<T> {
    let path = device.to_owned();
    let result = spawn_blocking(move || work(&mut Tpm::open(&path)?)).await?;
    result.with_context(|| format!("cannot use the TPM {}", device.display()))
}

pub(crate) async fn print(named: Vec<KeySource>) -> Result<ExitStatus> {
    let is_named = !named.is_empty();
    let mut lines = String::new();
    for mut key in if is_named { named } else { usual(Path::new("/")) } {
        match key.load().await {
            Ok((_, line)) => lines += &format!("{line}\n"),
            Err(error) if is_named => return Err(error),
            Err(error) => terminal::note(&format!("warning: {}", sentence(&error))),
        }
    }
    ensure!(
        !lines.is_empty(),
        "there is no key that can be used in /etc/ssh or /dev/tpmrm0; run this as root, or pass --key"
    );
    terminal::print(&lines)?;
    Ok(ExitStatus::AllWell)
}

fn usual(root: &Path) -> Vec<KeySource> {
    let ssh = |kind| KeySource::Ssh(root.join(format!("etc/ssh/ssh_host_{kind}_key")));
    let keys =
        [ssh("ed25519"), ssh("ecdsa"), ssh("rsa"), KeySource::Tpm(root.join("dev/tpmrm0"), None)];
    keys.into_iter().filter(|key| key.path().exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_keys_are_those_that_the_host_has() {
        let root = tempfile::tempdir().unwrap();
        let [ssh, tpm] =
            ["etc/ssh/ssh_host_ecdsa_key", "dev/tpmrm0"].map(|it| root.path().join(it));
        for path in [&ssh, &tpm] {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        assert_eq!(usual(root.path()), [KeySource::Ssh(ssh), KeySource::Tpm(tpm, None)]);
    }
}

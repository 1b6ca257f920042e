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

use crate::token::{Endpoints, TokenSource};
use crate::tpm::{Offer, Tpm};

/// No request has this audience, so a token for it only shows that its source works.
const TRIAL_AUDIENCE: &str = "node-approver:trial";

/// Where a host key is: the value of `--key`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum KeySource {
    Ssh(PathBuf),
    /// Its public keys are cached, since a TPM may take many seconds to derive them.
    Tpm(PathBuf, Option<Offer>),
    /// With whom its last token named, or `None` if it gave none.
    Token(TokenSource, Option<String>),
}

impl FromStr for KeySource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').filter(|(_, path)| !path.is_empty()) {
            Some(("ssh", path)) => Ok(Self::Ssh(path.into())),
            Some(("tpm", path)) => Ok(Self::Tpm(path.into(), None)),
            Some(("token", command)) => Ok(Self::Token(TokenSource::Command(command.into()), None)),
            None if text == "gce" => Ok(Self::Token(TokenSource::Gce, None)),
            None if text == "aws" => Ok(Self::Token(TokenSource::Aws, None)),
            _ => Err(
                "write it like ssh:/etc/ssh/ssh_host_ed25519_key or tpm:/dev/tpmrm0, or as gce, aws or token:COMMAND",
            ),
        }
    }
}

impl KeySource {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Ssh(path) | Self::Tpm(path, _) => Some(path),
            Self::Token(..) => None,
        }
    }

    /// Also returns the public key, in the form that the configuration takes. A token is made for
    /// one request, so its prover comes from [`tokens`].
    pub async fn load(&mut self, endpoints: &Endpoints) -> Result<(Option<Prover>, String)> {
        match self {
            Self::Ssh(path) => {
                let load = || anyhow::Ok(ssh::prover(&decode(&std::fs::read(&path)?)?)?);
                let (prover, line) =
                    load().with_context(|| format!("cannot use the SSH key {}", path.display()))?;
                Ok((Some(prover), line))
            }
            Self::Tpm(device, kept) => {
                let offer = match kept {
                    Some(offer) => offer,
                    None => kept.insert(with_tpm(device, Tpm::offer).await?),
                };
                let Offer { endorsement_key, attestation_key } = offer.clone();
                let line = HostKey::tpm(KeyId::of(&endorsement_key)).to_string();
                Ok((Some(tpm::offer(endorsement_key, attestation_key)), line))
            }
            Self::Token(_, Some(line)) => Ok((None, line.clone())),
            Self::Token(source, kept) => {
                let (_, line) = source.prover(TRIAL_AUDIENCE, endpoints).await?;
                Ok((None, kept.insert(line).clone()))
            }
        }
    }
}

/// A token from each source that has loaded. One that fails must load again, so that it does not
/// keep the other proofs from being sent.
pub(crate) async fn tokens(
    keys: &mut [KeySource],
    audience: &str,
    endpoints: &Endpoints,
) -> Result<Vec<Prover>> {
    let mut provers = Vec::new();
    for key in keys {
        if let KeySource::Token(source, kept) = key
            && kept.take().is_some()
        {
            let (prover, line) = source.prover(audience, endpoints).await?;
            provers.push(prover);
            *kept = Some(line);
        }
    }
    Ok(provers)
}

/// Has the TPM that a challenge is meant for decrypt the secret in it.
pub(crate) async fn activate_credential(
    keys: &[KeySource],
    challenge: &Challenge,
) -> Result<Vec<u8>> {
    let is_meant = |offer: &Offer| KeyId::of(&offer.endorsement_key) == challenge.endorsement_key;
    let key =
        keys.iter().find(|key| matches!(key, KeySource::Tpm(_, Some(offer)) if is_meant(offer)));
    let device =
        key.and_then(KeySource::path).context("the challenge is for a TPM that no --key names")?;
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

pub(crate) async fn print(named: Vec<KeySource>, endpoints: &Endpoints) -> Result<ExitStatus> {
    let is_named = !named.is_empty();
    let mut lines = String::new();
    for mut key in if is_named { named } else { usual(Path::new("/")) } {
        match key.load(endpoints).await {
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
    keys.into_iter().filter(|key| key.path().is_some_and(Path::exists)).collect()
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

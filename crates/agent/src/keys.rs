//! The host's keys, and `agent keys`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use node_approver_program::{sentence, terminal};
use node_approver_proof::tpm::Offer;
use node_approver_proof::{Challenge, HostKey, Prover, ssh};
use node_approver_types::decode;

use crate::token::{Endpoints, TokenSource};
use crate::tpm::Tpm;

/// No request has this audience, so a token for it only shows that its source works.
const TRIAL_AUDIENCE: &str = "node-approver:trial";

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Keys {
    /// What to prove with, besides the last certificate: ssh:PATH, tpm:DEVICE, gce, aws or
    /// token:COMMAND; may be repeated
    #[arg(long = "key", global = true, value_name = "KEY", value_parser = KeySource::parse)]
    sources: Vec<KeySource>,
    #[command(flatten)]
    endpoints: Endpoints,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum KeySource {
    Ssh(PathBuf),
    /// Its public keys are cached, since a TPM may take many seconds to derive them.
    Tpm(PathBuf, Option<Offer>),
    /// With whom its last token named, or `None` if it gave none.
    Token(TokenSource, Option<String>),
}

impl KeySource {
    fn parse(text: &str) -> Result<Self, &'static str> {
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

    fn path(&self) -> Option<&PathBuf> {
        if let Self::Ssh(path) | Self::Tpm(path, _) = self { Some(path) } else { None }
    }

    /// Also returns the public key, in the form that the configuration takes. A token is made for
    /// one request, so its prover comes from [`Keys::tokens`].
    async fn load(&mut self, endpoints: &Endpoints) -> Result<(Option<Prover>, String)> {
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
                    None => kept.insert(Tpm::with(device, Tpm::offer).await?),
                };
                Ok((Some(offer.prover()), HostKey::tpm(offer.key_id()).to_string()))
            }
            Self::Token(_, Some(line)) => Ok((None, line.clone())),
            Self::Token(source, kept) => {
                let (_, line) = source.prover(TRIAL_AUDIENCE, endpoints).await?;
                Ok((None, kept.insert(line).clone()))
            }
        }
    }
}

impl Keys {
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.sources.iter().filter_map(KeySource::path).cloned()
    }

    /// What each key proves with, and its public half.
    pub async fn load(&mut self) -> Vec<Result<(Option<Prover>, String)>> {
        let mut loaded = Vec::new();
        for source in &mut self.sources {
            loaded.push(source.load(&self.endpoints).await);
        }
        loaded
    }

    /// A token from each source that has loaded. One that fails must load again, so that it does
    /// not keep the other proofs from being sent.
    pub async fn tokens(&mut self, audience: &str) -> Result<Vec<Prover>> {
        let mut provers = Vec::new();
        for key in &mut self.sources {
            if let KeySource::Token(source, kept) = key
                && kept.take().is_some()
            {
                let (prover, line) = source.prover(audience, &self.endpoints).await?;
                provers.push(prover);
                *kept = Some(line);
            }
        }
        Ok(provers)
    }

    /// Has the TPM that a challenge is meant for decrypt the secret in it.
    pub async fn activate(&self, challenge: Challenge) -> Result<Vec<u8>> {
        for key in &self.sources {
            if let KeySource::Tpm(device, Some(offer)) = key
                && offer.key_id() == challenge.endorsement_key
            {
                return Tpm::with(device, move |tpm| tpm.activate(challenge.credential())).await;
            }
        }
        bail!("the challenge is for a TPM that no --key names")
    }

    pub async fn print(mut self) -> Result<()> {
        let (is_named, mut lines) = (!self.sources.is_empty(), String::new());
        if !is_named {
            self.sources = usual(Path::new("/"));
        }
        for loaded in self.load().await {
            match loaded {
                Ok((_, line)) => lines += &format!("{line}\n"),
                Err(error) if is_named => return Err(error),
                Err(error) => terminal::note(&format!("warning: {}", sentence(&error))),
            }
        }
        ensure!(
            !lines.is_empty(),
            "there is no key that can be used in /etc/ssh or /dev/tpmrm0; run this as root, or pass --key"
        );
        terminal::print(&lines)
    }
}

fn usual(root: &Path) -> Vec<KeySource> {
    let ssh = |kind| KeySource::Ssh(root.join(format!("etc/ssh/ssh_host_{kind}_key")));
    let tpm = KeySource::Tpm(root.join("dev/tpmrm0"), None);
    let keys = [ssh("ed25519"), ssh("ecdsa"), ssh("rsa"), tpm];
    keys.into_iter().filter(|key| key.path().is_some_and(|it| it.exists())).collect()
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

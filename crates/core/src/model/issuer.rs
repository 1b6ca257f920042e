//! An entry under `issuers`.

use std::path::PathBuf;

use node_approver_proof::ProofKind;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::spelling::values::FilePath;
use crate::spelling::written::As;

/// One signer of tokens.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Issuer {
    /// With gce or aws, every host of that cloud needs its instance's token to join. With oidc, a
    /// host enrols a subject under `keys`.
    #[schemars(example = &"gce")]
    pub kind: IssuerKind,
    /// The `iss` of its tokens. For gce it is Google's unless you give one.
    pub url: Option<String>,
    /// A JSON Web Key Set, relative to this file. Without it, the keys are fetched from the issuer.
    #[serde(default, with = "As::<Option<FilePath>>")]
    pub keys_file: Option<PathBuf>,
    /// The CAs of its HTTPS server, relative to this file. Without it, the public ones.
    #[serde(default, with = "As::<Option<FilePath>>")]
    pub ca_file: Option<PathBuf>,
    /// Whether its tokens also let a locked-out node back in. Pods can often get such tokens.
    #[serde(default)]
    pub recovery: bool,
    /// Its files are the approver's, and a command must not open their paths.
    #[serde(skip)]
    pub has_remote_files: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum IssuerKind {
    Gce,
    Aws,
    Oidc,
}

impl Issuer {
    /// Without a slash at its end. It is empty if it is missing.
    pub fn url(&self) -> &str {
        let default = (self.kind == IssuerKind::Gce).then_some("https://accounts.google.com");
        self.url.as_deref().or(default).unwrap_or_default().trim_end_matches('/')
    }

    pub fn has_url(&self, url: &str) -> bool {
        self.url() == url.trim_end_matches('/')
    }

    pub fn proof(&self) -> ProofKind {
        match self.kind {
            IssuerKind::Gce => ProofKind::Gce,
            IssuerKind::Aws => ProofKind::Aws,
            IssuerKind::Oidc => ProofKind::Oidc,
        }
    }
}

//! Who a proof can show the asker to be.

use std::net::Ipv4Addr;

use node_approver_types::{KeyId, Lifetime, Name, NodeName};
use serde::{Deserialize, Serialize};

pub(crate) const OIDC_PREFIX: &str = "oidc:";

/// By the names that users see.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "kebab-case")]
pub enum ProofKind {
    LastCertificate,
    Requester,
    Ssh,
    Tpm,
    Gce,
    Aws,
    Oidc,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    /// The holder of a key that an operator can enrol for a host.
    HostKey(HostKey),
    /// The holder of the key in a client certificate.
    Certificate(ClientCertificate),
    /// Whom an issuer has signed a token for.
    Token(Holder),
}

/// What a token says of its holder. It is true only as far as its issuer is trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub issuer: String,
    /// The issuer and the subject, as a host enrols them.
    pub subject: String,
    pub instance: Option<Instance>,
}

/// An SSH host key, a TPM's endorsement key, or the subject of an issuer's tokens. A TPM's key
/// is shown as it is enrolled, and any other by its hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{kind}{}:sha256:{id}", if *kind == ProofKind::Tpm { "-ek" } else { "" })]
pub struct HostKey {
    pub kind: ProofKind,
    pub id: KeyId,
}

/// What an asker presents as its last certificate. Anyone can make one that says anything, so only
/// `key` is proven by a signature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub key: KeyId,
    pub node: Option<NodeName>,
    pub lifetime: Lifetime,
    pub(crate) der: Vec<u8>,
}

impl HostKey {
    pub(crate) fn ssh(wire_form: &[u8]) -> Self {
        Self { kind: ProofKind::Ssh, id: KeyId::of(wire_form) }
    }

    pub fn tpm(endorsement_key: KeyId) -> Self {
        Self { kind: ProofKind::Tpm, id: endorsement_key }
    }

    /// From `oidc:ISSUER#SUBJECT`.
    pub fn subject(text: &str) -> Self {
        Self { kind: ProofKind::Oidc, id: KeyId::of(text.as_bytes()) }
    }
}

/// A virtual machine, in its cloud's words. Approvals and records store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// An AWS token knows no zone, so the region stands in its place.
    #[serde(rename = "providerID")]
    pub provider_id: Box<str>,
    /// Unlike a name, it is never given to another instance.
    pub id: Box<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
}

impl Instance {
    /// The cloud that a provider ID belongs to, and the part of it that tells the instance.
    pub fn key_of(provider_id: &str) -> Option<(ProofKind, &str)> {
        match provider_id.split_once("://")? {
            ("gce", path) => Some((ProofKind::Gce, path)),
            // Provisioners differ in how they write the zone.
            ("aws", path) => Some((ProofKind::Aws, path.rsplit('/').next()?)),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<(ProofKind, &str)> {
        Self::key_of(&self.provider_id)
    }

    pub fn has_provider_id(&self, provider_id: Option<&str>) -> bool {
        provider_id.and_then(Self::key_of).is_some_and(|key| Some(key) == self.key())
    }

    /// The host names that its cloud gives it.
    pub fn host_names(&self) -> Vec<Name> {
        let names = match Vec::from_iter(self.provider_id.split('/'))[..] {
            ["gce:", "", project, zone, name] => vec![
                name.to_owned(),
                format!("{name}.c.{project}.internal"),
                format!("{name}.{zone}.c.{project}.internal"),
            ],
            ["aws:", "", "", region, id] => {
                let domain =
                    if region == "us-east-1" { "ec2" } else { &format!("{region}.compute") };
                let by_address = self.address.map(|it| format!("ip-{it}").replace('.', "-"));
                let labels = by_address.into_iter().chain([id.to_owned()]);
                labels.flat_map(|label| [format!("{label}.{domain}.internal"), label]).collect()
            }
            _ => Vec::new(),
        };
        names.iter().filter_map(|name| name.parse().ok()).collect()
    }
}

//! TLS for the metrics, with the certificate and the profile that OpenShift provides.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use node_approver_api::Api;
use rustls::crypto::{CryptoProvider, SupportedKxGroup, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedCipherSuite};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

pub const CERTIFICATE_FILE: &str = "tls.crt";
const KEY_FILE: &str = "tls.key";
const CLUSTER_PROFILE: &str = "/apis/config.openshift.io/v1/apiservers/cluster";
const INTERVAL: Duration = Duration::from_secs(10);

/// OpenShift's `TLSProfileSpec`. An empty list allows all that we implement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct TlsProfile {
    #[serde(rename = "minTLSVersion")]
    pub min_version: String,
    /// By Go's names or OpenSSL's. As in Go, those of TLS 1.3 are always on.
    pub ciphers: Vec<String>,
    /// By name or number, the preferred first.
    pub groups: Vec<String>,
}

impl TlsProfile {
    fn provider(&self) -> Result<CryptoProvider> {
        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || self.allows(suite));
        if !self.groups.is_empty() {
            provider.kx_groups = self.groups.iter().filter_map(|name| group(name)).collect();
        }
        let groups = self.groups.join(", ");
        ensure!(!provider.kx_groups.is_empty(), "none of the TLS groups {groups} is supported");
        Ok(provider)
    }

    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        let ours = bare_name(suite.suite().as_str().unwrap_or_default());
        let is_listed = self.ciphers.iter().any(|cipher| bare_name(cipher) == ours);
        self.min_version != "VersionTLS13" && (self.ciphers.is_empty() || is_listed)
    }

    /// What the APIServer object demands. Our defaults lie within `Old` and `Intermediate`.
    fn of_cluster(api_server: &Value) -> Self {
        let text = |pointer| api_server.pointer(pointer).and_then(Value::as_str).unwrap_or("");
        let custom = api_server.pointer("/spec/tlsSecurityProfile/custom");
        match (text("/spec/tlsAdherence"), text("/spec/tlsSecurityProfile/type")) {
            ("" | "LegacyAdheringComponentsOnly", _) => Self::default(),
            (_, "Modern") => Self { min_version: "VersionTLS13".into(), ..Self::default() },
            (_, "Custom") => custom.and_then(|c| Self::deserialize(c).ok()).unwrap_or_default(),
            _ => Self::default(),
        }
    }
}

fn group(name: &str) -> Option<&'static dyn SupportedKxGroup> {
    aws_lc_rs::ALL_KX_GROUPS.iter().copied().find(|group| {
        name.parse() == Ok(u16::from(group.name()))
            || group.name().as_str().is_some_and(|known| known.eq_ignore_ascii_case(name))
    })
}

/// What Go's name of a cipher suite and OpenSSL's have in common.
fn bare_name(name: &str) -> String {
    let letters = name.trim_start_matches("TLS_").replace("_WITH", "").replace(['_', '-'], "");
    letters.replace("POLY1305SHA256", "POLY1305")
}

/// Settings that follow the certificate in `folder` and, unless one is `given`, the cluster's
/// profile. Without a certificate there, a self-signed one is served.
pub(super) fn follow(
    api: Api,
    folder: PathBuf,
    given: Option<TlsProfile>,
) -> Result<watch::Receiver<Arc<ServerConfig>>> {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let own = certified(vec![own.cert.der().clone()], own.signing_key.into())?;
    let build = move |profile: &TlsProfile| -> Result<_> {
        let certificate = mounted(&folder)
            .with_context(|| format!("cannot use the certificate in {}", folder.display()))?;
        let certificate = SingleCertAndKey::from(certificate.unwrap_or_else(|| own.clone()));
        let builder = ServerConfig::builder_with_provider(profile.provider()?.into());
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(builder.with_cert_resolver(Arc::new(certificate))))
    };
    let mut profile = given.clone().unwrap_or_default();
    let (sender, receiver) = watch::channel(build(&profile)?);
    tokio::spawn(async move {
        let mut complaint = None;
        loop {
            let mut read = Ok(());
            if given.is_none() {
                let found = api.read(CLUSTER_PROFILE).await.map(Option::unwrap_or_default);
                read = found.map(|it| profile = TlsProfile::of_cluster(&it));
            }
            let built = build(&profile).map(|config| drop(sender.send_replace(config)));
            let problem = built.and(read.context("cannot read the cluster's TLS profile")).err();
            let problem = problem.map(|problem| format!("{problem:#}"));
            if let Some(new) = problem.as_ref().filter(|_| problem != complaint) {
                tracing::warn!("the metrics keep their TLS settings: {new}");
            }
            complaint = problem;
            tokio::time::sleep(INTERVAL).await;
        }
    });
    Ok(receiver)
}

fn mounted(folder: &Path) -> Result<Option<Arc<CertifiedKey>>> {
    let chain = match std::fs::read(folder.join(CERTIFICATE_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(CERTIFICATE_FILE)?,
    };
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>();
    let key = PrivateKeyDer::from_pem_file(folder.join(KEY_FILE)).context(KEY_FILE)?;
    certified(chain.context(CERTIFICATE_FILE)?, key).map(Some)
}

fn certified(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>> {
    Ok(CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())?.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_clusters_profile_counts_only_where_adherence_demands_it() {
        let custom = json!({"type": "Custom", "custom": {
            "minTLSVersion": "VersionTLS12", "groups": ["secp521r1", "secp384r1", "29"],
            "ciphers": ["ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "DES"],
        }});
        for (adherence, profile, tls12_suites, first_group) in [
            ("", json!({"type": "Modern"}), 6, None),
            ("LegacyAdheringComponentsOnly", custom.clone(), 6, None),
            ("StrictAllComponents", json!(null), 6, None),
            ("StrictAllComponents", json!({"type": "Modern"}), 0, None),
            ("SomethingNewer", custom, 2, Some(24)),
        ] {
            let object =
                json!({"spec": {"tlsAdherence": adherence, "tlsSecurityProfile": profile}});
            let provider = TlsProfile::of_cluster(&object).provider().unwrap();
            assert_eq!(provider.cipher_suites.len(), 3 + tls12_suites, "{object}");
            let usual = aws_lc_rs::DEFAULT_KX_GROUPS[0].name();
            assert_eq!(provider.kx_groups[0].name(), first_group.map_or(usual, Into::into));
        }
    }
}

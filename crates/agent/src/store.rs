//! The kubelet's folder of certificates, and the certificates and keys in it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_api::Access;
use node_approver_types::{Certificate, KeyId, NODE_USER_PREFIX, NODES_GROUP, NodeName};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

/// This must be a symbolic link. With a regular file there, the kubelet's own renewals fail.
const CURRENT: &str = "kubelet-client-current.pem";
const NEXT_KEY: &str = "node-approver-request.json";
pub(crate) const PRIVATE: u32 = 0o600;

pub(crate) struct Store(pub PathBuf);

impl Store {
    /// The folder itself, to lock it against a second agent.
    pub fn open(&self) -> Result<Option<File>> {
        if_there(File::open(&self.0)).with_context(|| format!("cannot open {}", self.0.display()))
    }

    pub fn current_path(&self) -> PathBuf {
        self.0.join(CURRENT)
    }

    /// A damaged certificate counts as missing. An unreadable file is an error, since the
    /// certificate in it may be valid. Until its first rotation a kubelet uses its kubeconfig's.
    pub fn current(&self, kubeconfig: &Path) -> Result<Option<Pair>> {
        Ok(read(&self.current_path())?.map_or_else(|| Pair::in_kubeconfig(kubeconfig), Pair::parse))
    }

    pub fn next_key(&self) -> Result<Option<NextKey>> {
        Ok(read(&self.0.join(NEXT_KEY))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn save(&self, key: NextKey) -> Result<NextKey> {
        write(&self.0.join(NEXT_KEY), &serde_json::to_vec(&key)?).map(|()| key)
    }

    pub fn remove_next_key(&self) -> Result<()> {
        remove(&self.0.join(NEXT_KEY))
    }

    /// Like the kubelet, writes a dated file with certificate and key, and then moves the link.
    pub fn install(&self, pem: &[u8]) -> Result<()> {
        let name = Timestamp::now().strftime("kubelet-client-%Y-%m-%d-%H-%M-%S.pem").to_string();
        let file = self.0.join(&name);
        write(&file, pem)?;
        let link = temporary_path(&file)?;
        symlink(&name, &link).with_context(|| format!("cannot write {}", link.display()))?;
        commit(&link, &self.current_path())?;
        tracing::info!("installed {}", file.display());
        Ok(())
    }
}

pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    write_with_mode(path, PRIVATE, contents)
}

/// Replaces the file at once, and lastingly.
pub(crate) fn write_with_mode(path: &Path, mode: u32, contents: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    commit(&write_temporary(path, mode, contents)?, path)
}

fn commit(temporary: &Path, path: &Path) -> Result<()> {
    fs::rename(temporary, path).with_context(|| format!("cannot write {}", path.display()))?;
    sync(&path.with_file_name("."))
}

pub(crate) fn sync(path: &Path) -> Result<()> {
    let synced = File::open(path).and_then(|file| file.sync_all());
    synced.with_context(|| format!("cannot write {}", path.display()))
}

/// Writes and syncs a temporary file beside `path`, which is private until it is whole.
pub(crate) fn write_temporary(path: &Path, mode: u32, contents: &[u8]) -> Result<PathBuf> {
    let temporary = temporary_path(path)?;
    let file = File::options().write(true).create_new(true).mode(PRIVATE).open(&temporary);
    let written = file.and_then(|mut file| {
        file.write_all(contents)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    });
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| temporary)
}

/// Removes what a killed agent may have left there.
fn temporary_path(path: &Path) -> Result<PathBuf> {
    let temporary = path.with_file_name("node-approver.tmp");
    remove(&temporary).map(|()| temporary)
}

pub(crate) fn contents_of(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_there(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if_there(fs::remove_file(path));
    removed.map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// A certificate with its private key, in one PEM text.
pub(crate) struct Pair {
    pub certificate: Certificate,
    /// The key that is certified.
    pub key: KeyId,
    pub pem: Vec<u8>,
}

impl Pair {
    /// `None` without a certificate. The private key may be missing.
    pub fn parse(pem: Vec<u8>) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(&pem).ok()?;
        let (certificate, key) = (Certificate::from_der(&der)?, KeyId::of_certificate(&der)?);
        Some(Self { certificate, key, pem })
    }

    pub fn in_kubeconfig(path: &Path) -> Option<Self> {
        Self::named_in(path).flatten()
    }

    /// `None` if the kubeconfig names no certificate, and `Some(None)` if that cannot be read.
    pub fn named_in(path: &Path) -> Option<Option<Self>> {
        let user = Access::in_kubeconfig(path).ok()?.user;
        let certificate = user.certificate().transpose()?.unwrap_or_default();
        let key = user.key().ok().flatten().unwrap_or_default();
        Some(Self::parse(format!("{certificate}\n{key}").into()))
    }

    /// `None` if it is missing, damaged or another certificate's.
    pub fn private_key(&self) -> Option<KeyPair> {
        let key = KeyPair::try_from(&PrivateKeyDer::from_pem_slice(&self.pem).ok()?).ok()?;
        (KeyId::of(&key.subject_public_key_info()) == self.key).then_some(key)
    }

    /// Like the kubelet, this goes by the host's clock and ignores the start of the validity.
    pub fn has_expired(&self) -> bool {
        self.certificate.not_after < Timestamp::now()
    }

    pub fn is_valid(&self) -> bool {
        !self.has_expired() && self.private_key().is_some()
    }
}

/// The kubelet's next private key, with the PKCS #10 that asks for its certificate.
///
/// It is saved before any request is sent, and kept until the kubelet has been restarted. So an
/// agent that was killed collects the same certificate, and does not have a second one issued.
/// The file's format and the requests' names must therefore stay the same across releases.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NextKey {
    pub node: NodeName,
    #[serde(rename = "key")]
    pub id: KeyId,
    pub private_key: String,
    pub pkcs10: String,
}

impl NextKey {
    pub fn generate(node: NodeName) -> Result<Self> {
        Self::new(node, &KeyPair::generate()?)
    }

    pub fn new(node: NodeName, pair: &KeyPair) -> Result<Self> {
        let mut request = CertificateParams::default();
        request.distinguished_name = DistinguishedName::new();
        request.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        request.distinguished_name.push(DnType::CommonName, format!("{NODE_USER_PREFIX}{node}"));
        let id = KeyId::of(&pair.subject_public_key_info());
        let pkcs10 = request.serialize_request(pair)?.pem()?;
        Ok(Self { node, id, private_key: pair.serialize_pem(), pkcs10 })
    }

    /// The name changes with the host keys and the CAs. So once someone has corrected those, a new
    /// request is sent at once.
    pub fn request_name(&self, host_keys: &str, ca_keys: &[KeyId]) -> String {
        self.name(&format!("{host_keys} {ca_keys:?}"))
    }

    /// The private key goes into the hash, so that nobody can guess the name and take it first.
    pub fn name(&self, purpose: &str) -> String {
        let hash = KeyId::of(format!("{purpose}\n{}", self.private_key).as_bytes());
        format!("agent-{:.20}", hash.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Release 0f2d422 wrote this file and named its request, given the host key and CAs below.
    const SAMPLE: &str = include_str!("../samples/node-approver-request.json");

    #[test]
    fn a_released_agents_file_is_read_and_leads_to_the_same_request() {
        let key: NextKey = serde_json::from_str(SAMPLE).unwrap();
        assert_eq!(key.node.to_string(), "worker-1");
        let pair = KeyPair::from_pem(&key.private_key).unwrap();
        assert_eq!(key.id, KeyId::of(&pair.subject_public_key_info()));
        assert_eq!(serde_json::to_string(&key).unwrap(), SAMPLE);

        let host_key =
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDsZrFS1MPnFRYGU/TJxIbaaYi3PolQs2axEfYvuSy4h";
        let ca_keys = [
            "023f8535e8e076c3baab7a813fbf9ba5a1765de0c07476d094c14301dd03136c".parse().unwrap(),
            "2c58a699a2f9ad75607472f2e95b97feefa4c061954803249b11d40462315ad5".parse().unwrap(),
        ];
        assert_eq!(key.request_name(host_key, &ca_keys), "agent-fd78c7123e36919c1383");
    }
}

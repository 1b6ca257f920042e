//! Requests put together byte by byte, since no library would make the odd ones. openssl signs
//! them and reads the certificates, so that none of the approver's own parsing is involved.

use std::net::IpAddr;
use std::process::Command;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::NamedTempFile;

use crate::support::*;

pub type Der = Vec<u8>;

pub const UTF8: u8 = 12;
pub const PRINTABLE: u8 = 19;
pub const TELETEX: u8 = 20;
pub const IA5: u8 = 22;
pub const BMP: u8 = 30;

pub const CN: &[u8] = &[0x55, 4, 3];
pub const O: &[u8] = &[0x55, 4, 10];
pub const OU: &[u8] = &[0x55, 4, 11];
pub const ALT_NAMES: &[u8] = &[0x55, 29, 17];
pub const BASIC_CONSTRAINTS: &[u8] = &[0x55, 29, 19];
const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
const ECDSA_SHA256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];
const RSA_SHA256: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 11];
const ED25519: &[u8] = &[0x2b, 0x65, 0x70];

pub fn tagged(tag: u8, content: impl AsRef<[u8]>) -> Der {
    let content = content.as_ref();
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], length.as_slice(), content].concat()
}

pub fn sequence(items: &[Der]) -> Der {
    tagged(0x30, items.concat())
}

pub fn set(items: &[Der]) -> Der {
    tagged(0x31, sorted(items))
}

fn sorted(items: &[Der]) -> Der {
    let mut items = items.to_vec();
    items.sort();
    items.concat()
}

fn oid(arcs: &[u8]) -> Der {
    tagged(6, arcs)
}

pub fn field(kind: &[u8], string_type: u8, text: &str) -> Der {
    let bytes = match string_type {
        BMP => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.as_bytes().to_vec(),
    };
    sequence(&[oid(kind), tagged(string_type, bytes)])
}

/// An IP address if `text` is one, else a DNS name.
pub fn alt_name(text: &str) -> Der {
    match text.parse() {
        Ok(IpAddr::V4(address)) => tagged(0x87, address.octets()),
        Ok(IpAddr::V6(address)) => tagged(0x87, address.octets()),
        Err(_) => tagged(0x82, text),
    }
}

pub fn extension(kind: &[u8], items: &[Der]) -> Der {
    sequence(&[oid(kind), tagged(4, sequence(items))])
}

/// One attribute, with a value for each list of extensions.
pub fn extension_request(lists: &[&[Der]]) -> Der {
    let values: Vec<Der> = lists.iter().map(|extensions| sequence(extensions)).collect();
    sequence(&[oid(EXTENSION_REQUEST), set(&values)])
}

pub struct Key {
    file: NamedTempFile,
    public: Der,
    algorithm: Der,
    signing: &'static [&'static str],
}

impl Key {
    pub fn curve(name: &str) -> Result<Self> {
        let options = ["EC", "-pkeyopt", &format!("ec_paramgen_curve:{name}")];
        Self::generate(&options, &[oid(ECDSA_SHA256)], &["-digest", "sha256"])
    }

    pub fn rsa(bits: u32) -> Result<Self> {
        let options = ["RSA", "-pkeyopt", &format!("rsa_keygen_bits:{bits}")];
        Self::generate(&options, &[oid(RSA_SHA256), tagged(5, [])], &["-digest", "sha256"])
    }

    pub fn ed25519() -> Result<Self> {
        Self::generate(&["ED25519"], &[oid(ED25519)], &[])
    }

    fn generate(options: &[&str], algorithm: &[Der], signing: &'static [&str]) -> Result<Self> {
        let private = openssl(&[&["genpkey", "-algorithm"], options].concat())?;
        let public = openssl_on(&private, &["pkey", "-pubout", "-outform", "DER"])?;
        Ok(Self { file: file_with(&private)?, public, algorithm: sequence(algorithm), signing })
    }

    /// A well-signed request, as PEM. `subject` is a list of name components.
    pub fn request(&self, subject: &[Der], attributes: &[Der]) -> Result<String> {
        let version = tagged(2, [0]);
        let attributes = tagged(0xa0, sorted(attributes));
        let body = sequence(&[version, sequence(subject), self.public.clone(), attributes]);
        let sign = ["pkeyutl", "-sign", "-rawin", "-inkey", self.file.path().to_str().unwrap()];
        let signature = [vec![0], openssl_on(&body, &[&sign, self.signing].concat())?].concat();
        let request = sequence(&[body, self.algorithm.clone(), tagged(3, signature)]);
        let lines: String =
            request.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        Ok(format!(
            "-----BEGIN CERTIFICATE REQUEST-----\n{lines}-----END CERTIFICATE REQUEST-----\n"
        ))
    }
}

/// A certificate as openssl shows it.
#[derive(Debug)]
pub struct Issued {
    /// In the form of RFC 2253.
    pub subject: String,
    /// Each with its type, as in `DNS:a`.
    pub names: Vec<String>,
    pub is_ca: bool,
}

impl Issued {
    pub fn read(pem: &str) -> Result<Self> {
        let text = openssl_on(pem.as_bytes(), &["x509", "-noout", "-text", "-nameopt", "RFC2253"])?;
        let text = String::from_utf8(text)?;
        let lines = || text.lines().map(str::trim);
        let subject = lines().find_map(|line| line.strip_prefix("Subject: "));
        let names = lines().skip_while(|line| !line.contains("Subject Alternative Name")).nth(1);
        Ok(Self {
            subject: subject.context("no subject")?.into(),
            names: names.into_iter().flat_map(|line| line.split(", ")).map(Into::into).collect(),
            is_ca: !text.contains("CA:FALSE"),
        })
    }
}

fn file_with(content: &[u8]) -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, content)?;
    Ok(file)
}

fn openssl_on(input: &[u8], args: &[&str]) -> Result<Vec<u8>> {
    let file = file_with(input)?;
    openssl(&[args, &["-in", file.path().to_str().unwrap()]].concat())
}

fn openssl(args: &[&str]) -> Result<Vec<u8>> {
    let output = Command::new("openssl").args(args).output();
    let output = output.context("this test needs OpenSSL 3's `openssl` on the PATH")?;
    ensure!(
        output.status.success(),
        "openssl {args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output.stdout)
}

//! Writes DER by hand, so that tests depend on no encoder's idea of what is valid. Keys and
//! signatures are filler: the core checks neither.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub type Der = Vec<u8>;

pub const COMMON_NAME: &[u8] = &[0x55, 4, 3];
pub const ORGANIZATION: &[u8] = &[0x55, 4, 10];
pub const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 17];
pub const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
const ED25519: &[u8] = &[0x2b, 101, 112];

pub fn tagged(tag: u8, content: impl AsRef<[u8]>) -> Der {
    let content = content.as_ref();
    let length: Vec<u8> = content.len().to_be_bytes().into_iter().skip_while(|b| *b == 0).collect();
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], &length[..], content].concat(),
    }
}

pub fn sequence(items: &[Der]) -> Der {
    tagged(0x30, items.concat())
}

pub fn set(items: &[Der]) -> Der {
    tagged(0x31, items.concat())
}

pub fn oid(arcs: &[u8]) -> Der {
    tagged(0x06, arcs)
}

pub fn bits(bytes: &[u8]) -> Der {
    tagged(0x03, [&[0], bytes].concat())
}

pub fn field(id: &[u8], text: &str) -> Der {
    sequence(&[oid(id), tagged(0x0c, text)])
}

/// Each field in a component of its own.
pub fn subject(fields: &[Der]) -> Der {
    sequence(&fields.iter().map(|field| tagged(0x31, field)).collect::<Vec<_>>())
}

pub fn node_subject(node: &str) -> Der {
    let common_name = format!("system:node:{node}");
    subject(&[field(ORGANIZATION, "system:nodes"), field(COMMON_NAME, &common_name)])
}

pub fn extension(id: &[u8], value: Der) -> Der {
    sequence(&[oid(id), tagged(0x04, value)])
}

/// The extension for these names and addresses, which spaces separate. None if there are none.
pub fn alternative_names(names: &str) -> Vec<Der> {
    let names = names.split_whitespace().map(|name| match name.parse() {
        Ok(IpAddr::V4(address)) => tagged(0x87, address.octets()),
        Ok(IpAddr::V6(address)) => tagged(0x87, address.octets()),
        Err(_) => tagged(0x82, name),
    });
    match names.collect::<Vec<_>>().as_slice() {
        [] => Vec::new(),
        names => vec![extension(SUBJECT_ALT_NAME, sequence(names))],
    }
}

pub fn extension_request(extensions: &[Der]) -> Der {
    sequence(&[oid(EXTENSION_REQUEST), set(&[sequence(extensions)])])
}

pub fn algorithm() -> Der {
    sequence(&[oid(ED25519)])
}

pub fn key() -> Der {
    numbered_key(7)
}

pub fn numbered_key(number: u8) -> Der {
    sequence(&[algorithm(), bits(&[number; 32])])
}

pub fn signed(body: &[Der]) -> Der {
    sequence(&[sequence(body), algorithm(), bits(&[7; 64])])
}

pub fn request(subject: Der, key: Der, attributes: &[Der]) -> Der {
    signed(&[tagged(0x02, [0]), subject, key, tagged(0xa0, attributes.concat())])
}

/// As a kubelet sends it.
pub fn node_request(node: &str, names: &str) -> Der {
    match alternative_names(names).as_slice() {
        [] => request(node_subject(node), key(), &[]),
        extensions => request(node_subject(node), key(), &[extension_request(extensions)]),
    }
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let body = STANDARD.encode(der);
    let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

//! Why a request is nothing that a kubelet would send.

use node_approver_core::request::ShapeError;

pub(super) fn message(error: &ShapeError) -> String {
    match error {
        ShapeError::TooLarge(size) => {
            format!("the request has {size} bytes, past the limit of 256 KiB")
        }
        ShapeError::TooManyNames(count) => {
            format!("the request has {count} names, past the limit of 2,048")
        }
        ShapeError::LongObjectName(size) => {
            format!("the request's own name has {size} bytes, past the limit of 253")
        }
        ShapeError::LargeMetadata => "the request's metadata is past the limit of 512 KiB".into(),
        ShapeError::NotOnePemBlock => {
            "the request is not exactly one PEM block of type CERTIFICATE REQUEST".into()
        }
        ShapeError::NotCanonicalDer => "the request is not PKCS #10 in canonical DER".into(),
        ShapeError::SubjectLayout => {
            "the subject is not exactly one O and one CN, each in a name component of its own"
                .into()
        }
        ShapeError::Organization(text) => {
            format!("the subject's O is {text}, not \"system:nodes\"")
        }
        ShapeError::CommonName(text) => {
            format!("the subject's CN {text} is not \"system:node:\" followed by a valid Node name")
        }
        ShapeError::Attributes => {
            "the request has attributes other than one list of extensions".into()
        }
        ShapeError::RepeatedExtension(text) => {
            format!("the request has the extension {text} twice")
        }
        ShapeError::OtherKindOfName => {
            "the request has an alternative name that is neither a DNS name nor an IP address"
                .into()
        }
        ShapeError::Name(error) => format!("the name {error}"),
        ShapeError::ShortRsaKey(size) => format!("the RSA key has {size} bits, fewer than 2,048"),
        ShapeError::UnknownKey => "the key is none of RSA, P-256, P-384, P-521 and Ed25519".into(),
        ShapeError::Usages { found, kind } => format!(
            "the usages are [{found}], not \"digital signature\" and \"{}\" with or without \
         \"key encipherment\"",
            kind.usage()
        ),
        ShapeError::NamesInClientRequest => {
            "a client request may not have alternative names".into()
        }
        ShapeError::NoNames => "a serving request must have a DNS name or an IP address".into(),
    }
}

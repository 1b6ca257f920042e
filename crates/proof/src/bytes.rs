use base64::prelude::{BASE64_STANDARD, Engine};
use educe::Educe;
use serde::{Deserialize, Serialize};

/// Bytes that are base64 in JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Educe, Serialize, Deserialize)]
#[educe(Deref)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Base64(pub Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

//! NodeClaims of `karpenter.sh`. They know no names or addresses, only their instance and its Node.

use serde::{Deserialize, de::IgnoredAny};

use super::described::Described;
use crate::objects::json::{DecodeError, Text, non_empty, parts};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    /// Karpenter finds it by a field that the node writes. So it links a Node, and vouches for no name.
    node_name: Option<Text<'a>>,
    #[serde(rename = "providerID")]
    provider_id: Option<Text<'a>>,
}

pub(super) fn describe(json: &[u8]) -> Result<Described<'_>, DecodeError> {
    let (metadata, _, status) = parts::<IgnoredAny, Status>(json)?;
    Ok(Described {
        metadata,
        link: non_empty(&status.node_name).map(str::parse).transpose()?,
        provider_id: status.provider_id,
        ..Described::default()
    })
}

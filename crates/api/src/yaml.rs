//! The YAML or JSON of kubeconfigs and plugins, read as Go reads it. No error quotes a value,
//! since that may be a secret.

use node_approver_types::encoding::decode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, budget, options};
use tower::BoxError;

/// The first document. What it comes to with its aliases must be in proportion to its size.
pub fn parse(bytes: &[u8]) -> Result<Value, BoxError> {
    let text = decode(bytes)?;
    if text.ends_with(char::REPLACEMENT_CHARACTER) {
        return Err("it ends in the middle of a character; save it as UTF-8".into());
    }
    let (most_values, most_bytes) = (10_000 + text.len() / 32, (1 << 18) + 2 * text.len());
    let options = options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        with_snippet: false,
        budget: budget! {
            max_nodes: most_values,
            max_recorded_anchor_events: most_values,
            max_total_scalar_bytes: most_bytes,
            max_recorded_anchor_bytes: most_bytes,
        },
    };
    match serde_saphyr::from_multiple_with_options(&text, options) {
        Ok(documents) => Ok(documents.into_iter().next().unwrap_or_default()),
        Err(Error::Budget { .. } | Error::AliasError { .. }) => {
            Err("it has too many values for its size, or its aliases make it too large".into())
        }
        Err(error) => Err(format!("it is not valid YAML: {error}").into()),
    }
}

pub(super) fn read<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, BoxError> {
    let read: Result<Option<T>, _> = serde_path_to_error::deserialize(pruned(parse(bytes)?));
    let read = read.map_err(|error| format!("`{}` is of the wrong type", error.path()))?;
    Ok(read.unwrap_or_default())
}

/// Without the fields that are null or an empty text, which Go cannot tell from missing ones.
pub(super) fn pruned(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, it)| !it.is_null() && it != "");
            set.map(|(key, it)| (key, pruned(it))).collect()
        }
        scalar => scalar,
    }
}

#[test]
fn what_would_swell_or_is_cut_short_is_refused() {
    let nested = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (text, cause) in [
        (format!("a0: &a0 [s3cret]\n{}", String::from_iter(nested)), "aliases"),
        (format!("a: &a {}\nb: [*a, *a, *a]", "s3cret".repeat(150_000)), "aliases"),
        (format!("a: [{}]", "{a: {}},".repeat(100_000)), "too many values"),
        ("a: [s3cret".into(), "line 1"),
    ] {
        let error = parse(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error:.300}");
    }
    assert!(parse(b"\xff\xfea\0b").unwrap_err().to_string().contains("middle of a character"));
}

//! Reads kubeconfigs, the files that they name and what plugins print, within bounds and as Go
//! does. No error quotes a value, since that may be a secret.

use std::fs::File;
use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_types::{decode, read_head};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, budget, options};
use tower::BoxError;

pub(super) const LARGEST_KUBECONFIG_MIB: usize = 16;

pub(super) fn read(path: &Path, most_mib: usize) -> io::Result<Vec<u8>> {
    let bytes = read_head(&mut File::open(path)?, (most_mib << 20) as u64 + 1)?;
    if bytes.len() > most_mib << 20 {
        return Err(io::Error::other(format!("it is larger than {most_mib} MiB")));
    }
    Ok(bytes)
}

/// The text that a kubeconfig holds under `key`: as `data` in base64, or else in a `file`.
pub(super) fn text_under(
    key: &str,
    data: Option<&String>,
    file: Option<&Path>,
) -> Result<Option<String>, String> {
    let (bytes, place) = match (data, file) {
        (Some(data), _) => {
            let bytes = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
            (bytes.map_err(|_| io::Error::other("it is not base64")), format!("`{key}-data`"))
        }
        (None, Some(file)) => (read_regular(file), format!("`{key}` {}", file.display())),
        (None, None) => return Ok(None),
    };
    let text = bytes.and_then(|bytes| decode(&bytes));
    text.map(Some).map_err(|cause| format!("cannot read its {place}: {cause}"))
}

/// Opening a pipe could take for ever.
fn read_regular(file: &Path) -> io::Result<Vec<u8>> {
    let is_regular = file.metadata()?.is_file();
    if is_regular { read(file, 1) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read_yaml(path: &Path) -> Result<Value, BoxError> {
    parse(&read(path, LARGEST_KUBECONFIG_MIB)?)
}

/// The first YAML document. What it comes to with its aliases must be in proportion to its size.
fn parse(bytes: &[u8]) -> Result<Value, BoxError> {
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

pub(super) fn from_yaml<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, BoxError> {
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

//! Reads kubeconfigs and the files that they name, within bounds.

use std::fs::File;
use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_types::encoding::{decode, read_head};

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
    if file.metadata()?.is_file() {
        read(file, 1)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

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
    let bytes = match (data, file) {
        (Some(data), _) => (BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")))
            .map_err(|_| format!("its `{key}-data` is not base64"))
            .map(Ok)?,
        // Opening a pipe could take for ever.
        (None, Some(file)) if file.exists() && !file.is_file() => {
            Err(io::Error::other("it is not a regular file"))
        }
        (None, Some(file)) => read(file, 1),
        (None, None) => return Ok(None),
    };
    let file = file.map(|it| format!(" {}", it.display())).unwrap_or_default();
    let text = bytes.and_then(|bytes| decode(&bytes));
    text.map(Some).map_err(|cause| format!("cannot read its `{key}`{file}: {cause}"))
}

//! Reads files however an editor or a shell saved them, and notices when they change.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The same text as UTF-8 without a byte-order mark. UTF-16 is known by its mark alone, and all
/// else passes through unchecked.
pub fn utf8_reader(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// The whole text, with U+FFFD for what does not decode: an accent saved in a legacy code page
/// does no harm in a comment.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let mut decoded = Vec::with_capacity(bytes.len());
    utf8_reader(bytes).read_to_end(&mut decoded)?;
    check_start(&decoded)?;
    Ok(String::from_utf8_lossy(&decoded).into_owned())
}

/// Refuses decoded text with a zero byte in its first character, which no parser would explain.
pub fn check_start(text: &[u8]) -> io::Result<()> {
    if matches!(text, [0, ..] | [_, 0, ..]) {
        let cause = "it is binary, or UTF-16 without a byte-order mark; save it as UTF-8";
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    Ok(())
}

/// Takes the first `length` bytes, or all if there are fewer.
pub fn read_head(source: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(length).read_to_end(&mut head)?;
    Ok(head)
}

/// A file as it was at one time. Take it before reading, so that no change goes unseen.
#[derive(Clone, PartialEq, Eq)]
pub struct Stamp {
    pub path: PathBuf,
    pub hash: u64,
}

impl Stamp {
    pub fn of(path: PathBuf) -> Self {
        let state = path.metadata().map(|it| (it.ino(), it.ctime(), it.ctime_nsec(), it.len()));
        // "Not found" can also turn into "permission denied".
        let state = state.map_err(|error| error.kind());
        Self { path, hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(state) }
    }

    pub fn is_stale(&self) -> bool {
        Self::of(self.path.clone()) != *self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "version: 1 # caf\u{e9} \u{1f512}\r\n";

    fn in_utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|to| text.encode_utf16().flat_map(to).collect())
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        let marked = format!("\u{feff}{TEXT}");
        let [little, big] = in_utf16(&marked);
        for bytes in [TEXT.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), TEXT);
        }
    }

    #[test]
    fn utf16_without_a_mark_is_an_error_that_says_so() {
        for bytes in in_utf16(TEXT) {
            let error = decode(&bytes).unwrap_err().to_string();
            assert!(error.contains("UTF-16 without a byte-order mark"), "{error}");
        }
    }

    #[test]
    fn short_and_broken_input_decodes() {
        assert_eq!(decode(b"").unwrap(), "");
        assert_eq!(decode(b"a").unwrap(), "a");
        assert_eq!(decode(b"# caf\xe9\n").unwrap(), "# caf\u{fffd}\n");
    }
}

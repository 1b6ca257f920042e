//! Reads text however an editor or a shell saved it.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The same text as UTF-8 without a byte-order mark. What is not UTF-16 passes through unchecked.
pub fn utf8_reader(mut source: impl Read) -> io::Result<impl Read> {
    let head = read_head(&mut source, 4)?;
    // The library knows UTF-16 by its mark alone. YAML and JSON begin with ASCII, so zero bytes
    // give it away too (YAML 1.2, section 5.2).
    let mark: &[u8] = match head.as_slice() {
        [1..=0x7f, 0, 1..=0x7f, 0] => b"\xff\xfe",
        [0, 1..=0x7f, 0, 1..=0x7f] => b"\xfe\xff",
        _ => b"",
    };
    let marked = Cursor::new([mark, &head].concat()).chain(source);
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(marked))
}

/// The whole text, with U+FFFD for what does not decode: an accent saved in a legacy code page
/// does no harm in a comment.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let mut decoded = Vec::with_capacity(bytes.len());
    utf8_reader(bytes)?.read_to_end(&mut decoded)?;
    Ok(String::from_utf8_lossy(&decoded).into_owned())
}

/// Takes the first `length` bytes, or all if there are fewer.
pub(crate) fn read_head(source: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(length).read_to_end(&mut head)?;
    Ok(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "version: 1 # caf\u{e9} \u{1f512}\r\n";
        for mark in ["", "\u{feff}"] {
            let marked = format!("{mark}{text}");
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), text);
            }
        }
    }

    #[test]
    fn short_and_broken_input_decodes() {
        assert_eq!(decode(b"").unwrap(), "");
        assert_eq!(decode(b"a").unwrap(), "a");
        assert_eq!(decode(b"# caf\xe9\n").unwrap(), "# caf\u{fffd}\n");
    }
}

//! Cutting a streamed body into objects, so that a page of a list is never held whole.

use bytes::{Buf, Bytes, BytesMut};

/// Far above what etcd stores; bounds memory when something else answers in the server's place.
pub(super) const LARGEST_OBJECT: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("an object is larger than {} MiB", LARGEST_OBJECT >> 20)]
pub(super) struct TooLarge;

/// Splits a list into its items and its envelope (the list with `items` left empty).
///
/// It only tracks strings and nesting. Whether the pieces are JSON is for their decoders to say.
#[derive(Default)]
pub(super) struct Items {
    buffer: BytesMut,
    scanned: usize,
    depth: usize,
    in_string: bool,
    in_array: bool,
    envelope: Vec<u8>,
}

impl Items {
    pub(super) fn push(&mut self, chunk: &[u8]) -> Result<(), TooLarge> {
        if self.buffer.len() + self.envelope.len() > LARGEST_OBJECT {
            return Err(TooLarge);
        }
        self.buffer.extend_from_slice(chunk);
        Ok(())
    }

    /// The next complete item, or `None` if more input is needed.
    pub(super) fn next(&mut self) -> Option<Bytes> {
        loop {
            let rest = self.buffer.get(self.scanned..)?;
            let skipped = if self.in_string { memchr::memchr2(b'"', b'\\', rest) } else { Some(0) };
            let Some((skipped, &byte)) = skipped.and_then(|at| Some((at, rest.get(at)?))) else {
                self.scanned = self.buffer.len();
                return None;
            };
            self.scanned += skipped + 1;
            match byte {
                b'"' => self.in_string = !self.in_string,
                // May step past the end of the buffer; the next chunk catches up.
                b'\\' => self.scanned += 1,
                b'{' | b'[' => self.open(byte),
                b'}' | b']' => {
                    if let Some(item) = self.close() {
                        return Some(item);
                    }
                }
                _ => {}
            }
        }
    }

    fn open(&mut self, bracket: u8) {
        self.depth += 1;
        if self.depth == 2 && bracket == b'[' {
            self.in_array = true;
            self.envelope.extend_from_slice(&self.buffer.split_to(self.scanned));
            self.scanned = 0;
        } else if self.depth == 3 && self.in_array {
            self.drop_separator();
        }
    }

    fn close(&mut self) -> Option<Bytes> {
        self.depth = self.depth.saturating_sub(1);
        if self.in_array && self.depth == 2 {
            return Some(self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze());
        }
        if self.in_array && self.depth == 1 {
            self.in_array = false;
            self.drop_separator();
        }
        None
    }

    /// Drops what precedes the bracket just scanned.
    fn drop_separator(&mut self) {
        self.buffer.advance(self.scanned - 1);
        self.scanned = 1;
    }

    pub(super) fn into_envelope(mut self) -> Vec<u8> {
        self.envelope.extend_from_slice(&self.buffer);
        self.envelope
    }
}

/// Splits a watch into its events, one a line.
#[derive(Default)]
pub(super) struct Lines {
    buffer: BytesMut,
    scanned: usize,
}

impl Lines {
    pub(super) fn push(&mut self, chunk: &[u8]) -> Result<(), TooLarge> {
        if self.buffer.len() > LARGEST_OBJECT {
            return Err(TooLarge);
        }
        self.buffer.extend_from_slice(chunk);
        Ok(())
    }

    pub(super) fn next(&mut self) -> Option<Bytes> {
        let Some(at) = memchr::memchr(b'\n', self.buffer.get(self.scanned..)?) else {
            self.scanned = self.buffer.len();
            return None;
        };
        let end = std::mem::take(&mut self.scanned) + at + 1;
        Some(self.buffer.split_to(end).freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_the_same_wherever_its_chunks_end() {
        let items = [r#"{"a":"}]\"\\","b":[{},[]]}"#, r#"{"items":[{"é":"\\\""}]}"#, "{}"];
        for (before, after) in [
            (r#"{"kind":"L[","metadata":{"continue":"x\"","y":[{}]},"items":["#, "]}\n"),
            (r#"{"apiVersion":"v1","items":["#, r#"],"metadata":{"continue":""}}"#),
        ] {
            let list = format!("{before} {}\n{after}", items.join(" ,\n"));
            for size in 1..=list.len() {
                let (mut splitter, mut found) = (Items::default(), Vec::new());
                for chunk in list.as_bytes().chunks(size) {
                    splitter.push(chunk).unwrap();
                    found.extend(std::iter::from_fn(|| splitter.next()));
                }
                assert_eq!(found, items, "chunks of {size}");
                assert_eq!(splitter.into_envelope(), format!("{before}{after}").as_bytes());
            }
        }
    }

    #[test]
    fn a_truncated_list_leaves_an_envelope_that_does_not_parse() {
        let list = br#"{"metadata":{},"items":[{"a":1},{"b":2}]}"#;
        for end in 0..list.len() {
            let mut splitter = Items::default();
            splitter.push(&list[..end]).unwrap();
            while splitter.next().is_some() {}
            assert!(
                serde_json::from_slice::<serde_json::Value>(&splitter.into_envelope()).is_err()
            );
        }
    }

    #[test]
    fn lines_split_the_same_wherever_their_chunks_end() {
        for size in 1..12 {
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            for chunk in b"one\ntwo\nthr".chunks(size) {
                lines.push(chunk).unwrap();
                found.extend(std::iter::from_fn(|| lines.next()));
            }
            assert_eq!(found, ["one\n", "two\n"]);
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        let (mut items, mut lines) = (Items::default(), Lines::default());
        let chunk = vec![b'x'; LARGEST_OBJECT + 1];
        assert!(items.push(&chunk).and_then(|()| items.push(b"x")).is_err());
        assert!(lines.push(&chunk).and_then(|()| lines.push(b"x")).is_err());
    }
}

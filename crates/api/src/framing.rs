//! Cutting a streamed list into objects, so that a page is never held whole.

use bytes::{Bytes, BytesMut};
use serde::de::{Error, IgnoredAny};
use serde_json::{Deserializer, Result};

/// Far above what etcd stores; bounds memory when something else answers in the server's place.
pub(super) const LARGEST_OBJECT: usize = 32 << 20;

/// Splits a list into its items and its envelope (the list with `items` left empty).
///
/// serde_json says where each value ends. What an item holds is for its decoder to judge.
#[derive(Default)]
pub(super) struct Items {
    buffer: BytesMut,
    /// An incomplete value is tried again at twice its length, which keeps the work linear.
    awaited: usize,
    in_array: bool,
    pub envelope: Vec<u8>,
    pub has_ended: bool,
}

impl Items {
    /// `None` is the end of the body.
    pub(super) fn push(&mut self, chunk: Option<&[u8]>) {
        self.has_ended = chunk.is_none();
        self.buffer.extend_from_slice(chunk.unwrap_or_default());
    }

    /// The next complete item, or `None` if the input so far has no more.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>> {
        if self.buffer.len() + self.envelope.len() > LARGEST_OBJECT {
            return Err(Error::custom(format!(
                "an object is larger than {} MiB",
                LARGEST_OBJECT >> 20
            )));
        }
        while let Some(&byte) = self.buffer.first() {
            let is_punctuation = b"[]},: \t\r\n".contains(&byte) || self.envelope.is_empty();
            let length = if is_punctuation { Some(1) } else { self.value_length()? };
            let Some(piece) = length.map(|length| self.buffer.split_to(length)) else { break };
            self.in_array &= byte != b']';
            if !self.in_array {
                self.envelope.extend_from_slice(&piece);
            } else if !is_punctuation {
                return Ok(Some(piece.freeze()));
            }
            self.in_array |= byte == b'[';
        }
        Ok(None)
    }

    fn value_length(&mut self) -> Result<Option<usize>> {
        if self.buffer.len() < self.awaited && !self.has_ended {
            return Ok(None);
        }
        let mut values = Deserializer::from_slice(&self.buffer).into_iter::<IgnoredAny>();
        match values.next() {
            // Not by the kind of error: a number that is cut after its sign is not valid.
            Some(Err(error)) if self.has_ended => return Err(error),
            Some(Ok(_)) => self.awaited = 0,
            _ => self.awaited = 2 * self.buffer.len(),
        }
        Ok((self.awaited == 0).then(|| values.byte_offset()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(list: &[u8], size: usize) -> Result<(Vec<Bytes>, serde_json::Value)> {
        let (mut splitter, mut found) = (Items::default(), Vec::new());
        for chunk in list.chunks(size).map(Some).chain([None]) {
            splitter.push(chunk);
            while let Some(item) = splitter.next()? {
                found.push(item);
            }
        }
        Ok((found, serde_json::from_slice(&splitter.envelope)?))
    }

    #[test]
    fn a_list_splits_the_same_wherever_its_chunks_end() {
        // No decoder would take the last two.
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        let items = [
            r#"{"a":"}]\"\\","b":[{},[]],"c":-1.5e3}"#,
            r#"{"items":[{"é":"\\\""}]}"#,
            "{}",
            r#"{"a":"\ud800"}"#,
            &deep,
        ];
        for (before, after) in [
            (r#"{"kind":"L[","metadata":{"continue":"x\"","y":[{}]},"items":["#, "]}\n"),
            (r#"{"apiVersion":"v1","items":["#, r#"],"metadata":{"continue":""}}"#),
        ] {
            let list = format!("{before} {}\n{after}", items.join(" ,\n"));
            for size in 1..=list.len() {
                let (found, envelope) = split(list.as_bytes(), size).unwrap();
                assert_eq!(found, items, "chunks of {size}");
                assert_eq!(
                    envelope,
                    format!("{before}{after}").parse::<serde_json::Value>().unwrap()
                );
            }
        }
    }

    #[test]
    fn items_are_handed_on_before_the_list_ends() {
        let mut splitter = Items::default();
        splitter.push(Some(br#"{"items":[{"a":1},{"b""#));
        assert_eq!(splitter.next().unwrap().unwrap(), r#"{"a":1}"#);
        assert_eq!(splitter.next().unwrap(), None);
    }

    #[test]
    fn a_truncated_list_is_an_error() {
        let list = br#"{"metadata":{},"items":[{"a":1},{"b":2}]}"#;
        for end in 0..list.len() {
            assert!(split(&list[..end], 7).is_err(), "{end}");
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        let list = [br#"{"items":[""#, &*vec![b'x'; LARGEST_OBJECT]].concat();
        assert!(split(&list, 1 << 20).unwrap_err().to_string().contains("32 MiB"));
    }
}

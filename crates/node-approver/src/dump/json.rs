//! Reads a JSON text piece by piece.

use std::io::{self, BufRead};

use node_approver_api::framing::{Piece, Splitter};

use super::limits::{MAX_DEPTH, MAX_OBJECT_BYTES};
use super::objects::Objects;

/// Whether a text that starts so is JSON, and not YAML in braces.
pub(super) fn begins(start: &str) -> bool {
    let mut marks = start.chars().filter(|mark| !mark.is_whitespace()).skip_while(|m| *m == '[');
    matches!((marks.next(), marks.next()), (Some('{'), Some('"' | '}')))
}

pub(super) fn split(mut source: impl BufRead, objects: &mut Objects) -> io::Result<()> {
    let mut splitter = Splitter::new(MAX_OBJECT_BYTES, MAX_DEPTH);
    loop {
        let chunk = source.fill_buf()?;
        if chunk.is_empty() {
            break;
        }
        let fed = splitter.feed(chunk, |piece| match piece {
            Piece::ListStart(start) => objects.list_begins(|| [start, b"]}"].concat()),
            Piece::Item(line, json) => objects.item(line, json),
            Piece::Document(line, json) => objects.document(line, json),
        });
        fed.map_err(io::Error::other)?;
        let length = chunk.len();
        source.consume(length);
    }
    if let Some(line) = splitter.unfinished_at() {
        objects.cut_short(line);
    }
    Ok(())
}

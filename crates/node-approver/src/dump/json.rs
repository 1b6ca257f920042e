//! Cuts JSON into documents and list items, so that a list is never held whole.
//!
//! It follows only strings and brackets. Whether a piece is JSON is found out when it is decoded.

use std::io::{self, BufRead};

use super::objects::Objects;
use super::{MAX_DEPTH, MAX_OBJECT_BYTES, OBJECT_TOO_LARGE, TOO_DEEP};

/// Whether a text that starts so is JSON, and not YAML in braces.
pub(super) fn begins(start: &str) -> bool {
    let mut marks = start.chars().filter(|mark| !mark.is_whitespace()).skip_while(|m| *m == '[');
    matches!((marks.next(), marks.next()), (Some('{'), Some('"' | '}')))
}

pub(super) fn split(mut source: impl BufRead, objects: &mut Objects) -> io::Result<()> {
    let mut splitter = Splitter { line: 1, ..Splitter::default() };
    loop {
        let chunk = source.fill_buf()?;
        if chunk.is_empty() {
            break;
        }
        splitter.feed(chunk, objects)?;
        let length = chunk.len();
        source.consume(length);
    }
    if splitter.depth > 0 {
        objects.cut_short(splitter.line);
    }
    Ok(())
}

#[derive(Default)]
struct Splitter {
    line: usize,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    /// The depth at which the items of the open list lie.
    list_depth: Option<usize>,
    /// The document with its list of items left empty.
    document: Piece,
    item: Piece,
}

#[derive(Default)]
struct Piece {
    line: usize,
    bytes: Vec<u8>,
}

impl Splitter {
    fn feed(&mut self, mut chunk: &[u8], objects: &mut Objects) -> io::Result<()> {
        let is_mark = |byte: &u8| matches!(byte, b'"' | b'\\' | b'\n' | b'{' | b'}' | b'[' | b']');
        loop {
            let (plain, rest) =
                chunk.split_at(chunk.iter().position(is_mark).unwrap_or(chunk.len()));
            self.after_backslash &= plain.is_empty();
            self.keep(plain)?;
            let Some((&mark, rest)) = rest.split_first() else { return Ok(()) };
            self.mark(mark, objects)?;
            chunk = rest;
        }
    }

    fn mark(&mut self, mark: u8, objects: &mut Objects) -> io::Result<()> {
        let is_escaped = std::mem::take(&mut self.after_backslash);
        match mark {
            b'\n' => {
                self.line += 1;
                // No string spans lines, so a lost quote spoils one item and not all that follow.
                self.in_string = false;
            }
            _ if is_escaped => {}
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.after_backslash = true,
            _ if self.in_string => {}
            b'{' | b'[' => return self.open(mark, objects),
            _ => return self.close(mark, objects),
        }
        self.keep(&[mark])
    }

    fn open(&mut self, bracket: u8, objects: &mut Objects) -> io::Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(io::Error::other(TOO_DEEP));
        }
        if self.depth == 0 {
            self.document.line = self.line;
        } else if self.list_depth == Some(self.depth) {
            self.item.line = self.line;
        }
        let begins_list = bracket == b'['
            && self.list_depth.is_none()
            && (self.depth == 0 || self.depth == 1 && self.follows_items_key());
        self.depth += 1;
        self.keep(&[bracket])?;
        if begins_list {
            self.list_depth = Some(self.depth);
            objects.list_begins(|| [&self.document.bytes, &b"]}"[..]].concat());
        }
        Ok(())
    }

    fn follows_items_key(&self) -> bool {
        let key = self.document.bytes.trim_ascii_end().strip_suffix(b":");
        key.is_some_and(|key| key.trim_ascii_end().ends_with(b"\"items\""))
    }

    fn close(&mut self, bracket: u8, objects: &mut Objects) -> io::Result<()> {
        if self.depth == 0 {
            return Ok(());
        }
        if self.list_depth == Some(self.depth) {
            self.list_depth = None;
        }
        self.keep(&[bracket])?;
        self.depth -= 1;
        if self.list_depth == Some(self.depth) {
            objects.item(self.item.line, &self.item.bytes);
            self.item.bytes.clear();
        } else if self.depth == 0 {
            objects.document(self.document.line, &self.document.bytes);
            self.document.bytes.clear();
        }
        Ok(())
    }

    /// Adds to the piece being read. What stands between pieces is dropped.
    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        let piece = match self.list_depth {
            Some(depth) if self.depth > depth => &mut self.item,
            None if self.depth > 0 => &mut self.document,
            _ => return Ok(()),
        };
        piece.bytes.extend_from_slice(bytes);
        if piece.bytes.len() > MAX_OBJECT_BYTES {
            return Err(io::Error::other(OBJECT_TOO_LARGE));
        }
        Ok(())
    }
}

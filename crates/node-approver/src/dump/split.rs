//! Cuts a text into documents and list items: JSON by its brackets, and YAML by its indentation.
//!
//! Each piece is parsed alone. So a list is never held whole, a damaged item spoils no other, and
//! most of a dump (other kinds, a Node's images) is not parsed at all.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};
use node_approver_api::framing::{self, LimitError};

use super::contents::GroupKind;
use super::objects::{CUT_SHORT, Objects};
use crate::yaml::{self, MAX_BYTES, MAX_DEPTH, Mistake};

pub(super) fn json(mut source: impl BufRead, objects: &mut Objects) -> Result<()> {
    let mut splitter = framing::Splitter::new(MAX_BYTES, MAX_DEPTH);
    while let chunk @ [_, ..] = source.fill_buf()? {
        let length = chunk.len();
        splitter.feed(chunk, |piece| match piece {
            framing::Piece::ListStart(start) => objects.list_begins(|| [start, b"]}"].concat()),
            framing::Piece::Item(line, json) => objects.item(line, json),
            framing::Piece::Document(line, json) => objects.document(line, json),
        })?;
        source.consume(length);
    }
    splitter.unfinished_at().into_iter().for_each(|line| objects.report(line, CUT_SHORT));
    Ok(())
}

pub(super) fn yaml(mut source: impl BufRead, objects: &mut Objects) -> Result<()> {
    let mut splitter = Splitter::default();
    let mut buffer = Vec::new();
    for number in 1.. {
        buffer.clear();
        if (&mut source).take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        // Decoding takes off only the first byte-order mark, and joined files have one each.
        let whole = buffer.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&buffer);
        let indent = whole.iter().take_while(|byte| **byte == b' ').count();
        splitter.line(&Line { number, indent, text: whole.trim_ascii(), whole }, objects);
        let piece = splitter.document.bytes.len().max(splitter.item.bytes.len());
        ensure!(piece.max(buffer.len()) <= MAX_BYTES, LimitError::TooLarge(MAX_BYTES));
    }
    splitter.end_document(objects);
    Ok(())
}

#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    indent: usize,
    /// Without the white space around it.
    text: &'a [u8],
    whole: &'a [u8],
}

impl Line<'_> {
    fn is_blank(&self) -> bool {
        matches!(self.text, [] | [b'#', ..])
    }

    /// Whether it starts with `word` and a space, or is just that.
    fn starts_with(&self, word: &[u8]) -> bool {
        self.text.strip_prefix(word).is_some_and(|rest| matches!(rest, [] | [b' ' | b'\t', ..]))
    }

    /// What follows `word`, unless that is a comment.
    fn after(&self, word: &[u8]) -> Option<&[u8]> {
        let rest = self.text.strip_prefix(word)?.trim_ascii();
        Some(if rest.starts_with(b"#") { &[] } else { rest })
    }
}

#[derive(Default)]
struct Splitter {
    /// The document without its items.
    document: Piece,
    item: Piece,
    /// The indentation of the open list's dashes.
    dashes: Option<usize>,
    follows_items_key: bool,
    has_api_version: bool,
}

impl Splitter {
    fn line(&mut self, line: &Line, objects: &mut Objects) {
        if line.indent == 0 && (line.starts_with(b"---") || line.starts_with(b"...")) {
            self.end_document(objects);
            if let Some(text) = line.after(b"---").filter(|rest| !rest.is_empty()) {
                self.document.push(&Line { text, whole: &[text, b"\n"].concat(), ..*line });
            }
            return;
        }
        let is_first = self.document.is_empty() && self.dashes.is_none();
        if line.is_blank() || is_first && line.text.starts_with(b"%") {
            let piece = if self.item.is_empty() { &mut self.document } else { &mut self.item };
            return piece.push_blank(line);
        }
        if line.starts_with(b"-") && (is_first || self.follows_items_key) {
            objects.list_begins(|| to_json(&self.document.bytes).unwrap_or_default());
            self.dashes = Some(line.indent);
        }
        self.follows_items_key = false;
        match self.dashes {
            Some(dashes) if line.indent == dashes && line.starts_with(b"-") => {
                self.end_item(objects);
                self.begin_item(line);
            }
            Some(dashes) if line.indent > dashes || !self.ends_list(line) => self.item.push(line),
            _ => self.document_line(line, objects),
        }
    }

    /// Whether a line that is indented too little for an item ends the list. Else it is damage.
    fn ends_list(&self, line: &Line) -> bool {
        let word = line.text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        line.indent <= self.document.indent && line.text.get(word) == Some(&b':')
    }

    /// Replaces the dash by a space, so that the item parses as a document of its own.
    fn begin_item(&mut self, line: &Line) {
        let mut whole = line.whole.to_vec();
        whole.iter_mut().take(line.indent + 1).for_each(|byte| *byte = b' ');
        let indent = whole.iter().take_while(|byte| **byte == b' ').count();
        let first = Line { indent, text: whole.trim_ascii(), whole: &whole, ..*line };
        if !first.is_blank() {
            self.item.push(&first);
        }
    }

    fn document_line(&mut self, line: &Line, objects: &mut Objects) {
        self.end_item(objects);
        self.dashes = None;
        if self.document.is_empty() || line.indent == self.document.indent {
            if line.starts_with(b"apiVersion:") {
                // Outputs that were appended to one file have no `---` between them.
                if self.has_api_version {
                    self.end_document(objects);
                }
                self.has_api_version = true;
            }
            self.follows_items_key = line.after(b"items:").is_some_and(<[u8]>::is_empty);
        }
        self.document.push(line);
    }

    fn end_item(&mut self, objects: &mut Objects) {
        if let Some((line, json)) = self.item.take(objects) {
            objects.item(line, &json);
        }
    }

    fn end_document(&mut self, objects: &mut Objects) {
        self.end_item(objects);
        let (line, json) = self.document.take(objects).unwrap_or_default();
        objects.document(line, &json);
        *self = Self::default();
    }
}

/// The lines of one object.
#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    line: usize,
    /// The indentation of its top-level keys.
    indent: usize,
    is_unwanted: bool,
    /// Within `metadata` or `status`: the large field to skip, and the indentation of the fields.
    bulk: Option<(&'static [u8], Option<usize>)>,
    is_in_bulk: bool,
}

impl Piece {
    fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn push_blank(&mut self, line: &Line) {
        if !self.is_empty() {
            self.bytes.extend_from_slice(if self.is_in_bulk { b"\n" } else { line.whole });
        }
    }

    fn push(&mut self, line: &Line) {
        if self.is_empty() {
            (self.line, self.indent) = (line.number, line.indent);
        }
        if line.indent <= self.indent {
            self.begin_section(line);
        } else if let Some((key, indent)) = &mut self.bulk
            && line.indent <= *indent.get_or_insert(line.indent)
            && !line.starts_with(b"-")
        {
            self.is_in_bulk = line.text == *key;
        }
        // A skipped line becomes an empty one, so that errors have the right line numbers.
        self.bytes.extend_from_slice(if self.is_in_bulk { b"\n" } else { line.whole });
    }

    fn begin_section(&mut self, line: &Line) {
        self.is_in_bulk = false;
        self.bulk = match line.text {
            b"metadata:" => Some((b"managedFields:", None)),
            b"status:" => Some((b"images:", None)),
            _ => None,
        };
        if let Some(kind) = line.after(b"kind:").and_then(|kind| str::from_utf8(kind).ok()) {
            let is_plain = !kind.is_empty() && kind.bytes().all(|b| b.is_ascii_alphanumeric());
            let is_used = GroupKind::all().any(|used| used.1.eq_ignore_ascii_case(kind));
            self.is_unwanted = is_plain && !kind.ends_with("List") && !is_used;
        }
    }

    /// Its first line and its JSON, unless it is empty, of no use or damaged.
    fn take(&mut self, objects: &mut Objects) -> Option<(usize, Vec<u8>)> {
        let Self { bytes, line, is_unwanted, .. } = std::mem::take(self);
        objects.saw_something |= is_unwanted;
        if is_unwanted || bytes.is_empty() {
            return None;
        }
        let report = |it: Mistake| objects.report(line + it.line.saturating_sub(1), it.message);
        Some((line, to_json(&bytes).map_err(report).ok()?))
    }
}

fn to_json(yaml: &[u8]) -> Result<Vec<u8>, Mistake> {
    // Troubleshoot puts this in place of a value, also where YAML then takes it for an alias.
    let root = yaml::parse(&String::from_utf8_lossy(yaml).replace("***HIDDEN***", "<hidden>"))?;
    serde_json::to_vec(&root).map_err(|error| Mistake::new(1, format!("damaged object: {error}")))
}

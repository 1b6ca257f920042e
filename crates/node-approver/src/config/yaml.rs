//! YAML or JSON as values that remember their lines.
//!
//! They are built from the parser's events and not through serde, for two reasons. Scalars stay
//! text, so a host called `no` or `007` keeps its name. And an alias shares its anchor's value,
//! where serde would copy it, so nested aliases are measured without taking any memory.

use std::collections::HashMap;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use node_approver_types::text::{escaped, quoted};
use serde_saphyr::granit_parser::{
    self, ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag,
};

use super::error::Mistake;

pub(super) const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 2_000_000;
/// Aliases are written out in the end, so what they come to must be in proportion to the file:
/// this many values, and two more for each of its bytes.
const FREE_VALUES: usize = 100_000;
const BYTES_PER_VALUE: usize = 32;

#[derive(Clone)]
pub(super) struct Node {
    pub line: usize,
    pub content: Content,
    /// How deep lists and mappings nest in it.
    depth: usize,
}

#[derive(Clone)]
pub(super) enum Content {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Each key is followed by its value.
    Map(Rc<[Node]>),
}

/// The one document in `text`; `Null` if there is none.
pub(super) fn parse(text: &str) -> Result<Node, Mistake> {
    let options = granit_parser::options! { emit_comments: false };
    let events = Parser::new_from_str_with_options(text, options);
    let (anchors, allowed) = (HashMap::new(), FREE_VALUES + 2 * text.len());
    let mut reader =
        Reader { text, events, anchors, values: 0, bytes: 0, allowed, swollen_at: None };
    let documents = reader.nodes(0)?;
    if let Some(line) = reader.swollen_at {
        let message = format!(
            "aliases make the configuration larger than the limit for a file of its size, \
             {allowed} values or {} bytes; use fewer, or shorten what they stand for",
            allowed * BYTES_PER_VALUE
        );
        return Err(Mistake::new(line, message));
    }
    let mut documents = documents.iter().filter(|root| !matches!(root.content, Content::Null));
    let first = documents.next().cloned();
    if let Some(second) = documents.next() {
        let message = "a second YAML document begins here; merge it into the first";
        return Err(Mistake::new(second.line, message));
    }
    Ok(first.unwrap_or(Node { line: 1, content: Content::Null, depth: 0 }))
}

struct Reader<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each anchor's node, with the values and the bytes in it.
    anchors: HashMap<usize, (Node, usize, usize)>,
    /// The size of all that has been read, as if aliases were written out.
    values: usize,
    bytes: usize,
    /// The values that are in proportion to the file, and the line on which there came to be more.
    allowed: usize,
    swollen_at: Option<usize>,
}

impl Reader<'_> {
    /// Reads to the end of a list, a mapping or the stream, which lies `level` deep.
    fn nodes(&mut self, level: usize) -> Result<Rc<[Node]>, Mistake> {
        let mut nodes = Vec::new();
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| syntax_error(&error, self.text))?;
            match event {
                Event::SequenceEnd | Event::MappingEnd => break,
                _ if event.is_node() => nodes.push(self.node(&event, span.start.line(), level)?),
                _ => {}
            }
        }
        Ok(nodes.into())
    }

    fn node(&mut self, event: &Event, line: usize, level: usize) -> Result<Node, Mistake> {
        if let Event::Alias(anchor) = event {
            let (node, values, bytes) = (self.anchors.get(anchor).cloned())
                .ok_or_else(|| Mistake::new(line, "this alias stands inside its own anchor"))?;
            self.count(values, bytes, level + node.depth, line)?;
            return Ok(node);
        }
        let (values, bytes) = (self.values, self.bytes);
        let tag = event.tag().map(tag_name);
        let unsupported = || {
            let tag = quoted(&event.tag().map(Tag::original).unwrap_or_default());
            let message =
                format!("{tag} is a YAML tag, which has no meaning here; quote the value");
            Mistake::new(line, message)
        };
        let (content, depth) = if let Some((text, style)) = event.scalar() {
            self.count(1, text.len(), level, line)?;
            (scalar(text, style, tag.as_deref()).ok_or_else(unsupported)?, 0)
        } else {
            self.count(1, 0, level + 1, line)?;
            let collection = match (event, tag.as_deref()) {
                (Event::SequenceStart(..), None | Some("" | "seq")) => Content::List,
                (Event::MappingStart(..), None | Some("" | "map")) => Content::Map,
                _ => return Err(unsupported()),
            };
            let nodes = self.nodes(level + 1)?;
            let deepest = nodes.iter().map(|node| node.depth).max().unwrap_or(0);
            (collection(nodes), deepest + 1)
        };
        let node = Node { line, content, depth };
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, (node.clone(), self.values - values, self.bytes - bytes));
        }
        Ok(node)
    }

    fn count(
        &mut self,
        values: usize,
        bytes: usize,
        depth: usize,
        line: usize,
    ) -> Result<(), Mistake> {
        self.values += values;
        self.bytes += bytes;
        if self.values > MAX_VALUES || self.bytes > MAX_BYTES || depth > MAX_DEPTH {
            return Err(too_large(line));
        }
        if self.values.max(self.bytes / BYTES_PER_VALUE) > self.allowed {
            self.swollen_at.get_or_insert(line);
        }
        Ok(())
    }
}

/// `str` for both `!!str` and `!str`.
fn tag_name(tag: &Tag) -> String {
    let name = tag.suffix_in_namespace("tag:yaml.org,2002:").or(tag.suffix_in_namespace("!"));
    name.map_or_else(|| tag.original(), |name| name.trim_start_matches('!').to_owned())
}

/// `None` if the tag is not one of YAML's own, or does not fit the text.
fn scalar(text: &str, style: ScalarStyle, tag: Option<&str>) -> Option<Content> {
    let is_null =
        style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL");
    Some(match tag {
        None if is_null => Content::Null,
        Some("null") => Content::Null,
        Some("int" | "float" | "bool") if is_null => return None,
        None | Some("" | "str" | "int" | "float" | "bool") => Content::Text(text.into()),
        Some("merge") if text == "<<" => Content::Text(text.into()),
        // Python's YAML writer spells some strings so.
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(String::from_iter(text.split_whitespace())).ok()?;
            Content::Text(str::from_utf8(&bytes).ok()?.into())
        }
        Some(_) => return None,
    })
}

fn too_large(line: usize) -> Mistake {
    let message = format!(
        "with any aliases written out, the configuration is larger than the limit of 16 MiB or \
         {MAX_VALUES} values, or nests deeper than the limit of {MAX_DEPTH}"
    );
    Mistake::new(line, message)
}

fn syntax_error(error: &ScanError, text: &str) -> Mistake {
    let line = error.marker().line();
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_large(line),
        ErrorKind::UnknownAnchor => "reference to unknown value".to_owned(),
        _ => escaped(&error.info()),
    };
    Mistake::new(line, format!("not valid YAML: {cause}; {}", syntax_hint(text, line)))
}

fn syntax_hint(text: &str, line: usize) -> &'static str {
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    // The parser notices no-break spaces and `//` only on a later line.
    let earlier = || text.lines().take(line);
    if earlier().any(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
        "replace the no-break spaces, which come from pasting, with ordinary ones"
    } else if earlier().any(|line| line.trim_start().starts_with("//")) {
        "begin a comment with #, not //"
    } else if source.starts_with("```") {
        "remove the Markdown fence"
    } else if source.contains('\t') {
        "indent with spaces, not tabs"
    } else if source.contains('\\') && source.contains('"') {
        "put a pattern with backslashes in single quotes"
    } else if ["{node}", "{short}", "*"].iter().any(|special| source.contains(special)) {
        "put a value with { or * in single quotes"
    } else {
        "check the indentation, colons, quotes and brackets here and just above"
    }
}

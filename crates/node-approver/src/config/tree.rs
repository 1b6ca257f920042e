//! YAML or JSON as a tree of untyped values that remember their lines.
//!
//! Scalars stay text, so a host called `no` or `007` keeps its name.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use node_approver_core::text::{escaped, quoted};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError};

use super::{MAX_BYTES, Mistake};

const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 2_000_000;

#[derive(Debug, Clone)]
pub(crate) struct Value<'a> {
    pub line: usize,
    pub content: Content<'a>,
}

#[derive(Debug, Clone)]
pub(crate) enum Content<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Rc<[Value<'a>]>),
    Map(Rc<[Entry<'a>]>),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry<'a> {
    pub line: usize,
    pub key: Cow<'a, str>,
    pub value: Value<'a>,
}

/// The one document in `text`; `Null` if there is none.
pub(crate) fn parse(text: &str) -> Result<Value<'_>, Mistake> {
    let options = granit_parser::options! { emit_comments: false, flow_nesting_limit: MAX_DEPTH };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| syntax_mistake(&error, text))?;
        builder.accept(event, span.start.line())?;
    }
    Ok(builder.root.unwrap_or(Value { line: 1, content: Content::Null }))
}

/// How much a value amounts to with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Extent {
    values: usize,
    bytes: usize,
    depth: usize,
}

/// A list or a mapping whose end is yet to come.
struct Open<'a> {
    line: usize,
    anchor: usize,
    children: Vec<Value<'a>>,
    extent: Extent,
}

#[derive(Default)]
struct Builder<'a> {
    open: Vec<Open<'a>>,
    anchors: HashMap<usize, (Value<'a>, Extent)>,
    values: usize,
    bytes: usize,
    root: Option<Value<'a>>,
}

impl<'a> Builder<'a> {
    fn accept(&mut self, event: Event<'a>, line: usize) -> Result<(), Mistake> {
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let tag = quoted(&tag.original());
            let message =
                format!("{tag} is a YAML tag, which has no meaning here; quote the value");
            return Err(Mistake::new(line, message));
        }
        match event {
            Event::Scalar(text, style, anchor, _) => {
                let extent = Extent { values: 1, bytes: text.len(), depth: 0 };
                self.count(extent, line)?;
                let is_null =
                    style == ScalarStyle::Plain && matches!(&*text, "~" | "null" | "Null" | "NULL");
                let content = if is_null { Content::Null } else { Content::Text(text) };
                self.place(Value { line, content }, extent, anchor)
            }
            Event::Alias(anchor) => {
                let Some((value, extent)) = self.anchors.get(&anchor).cloned() else {
                    return Err(Mistake::new(line, "this alias stands inside its own anchor"));
                };
                self.count(extent, line)?;
                self.place(value, extent, 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let extent = Extent { values: 1, bytes: 0, depth: 1 };
                self.count(extent, line)?;
                self.open.push(Open { line, anchor, children: Vec::new(), extent });
                Ok(())
            }
            Event::SequenceEnd => self.close(|children| Ok(Content::List(children.into()))),
            Event::MappingEnd => self.close(|children| Ok(Content::Map(entries(children)?.into()))),
            _ => Ok(()),
        }
    }

    fn count(&mut self, extent: Extent, line: usize) -> Result<(), Mistake> {
        self.values += extent.values;
        self.bytes += extent.bytes;
        if self.open.len() + extent.depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        if self.values > MAX_VALUES || self.bytes > MAX_BYTES {
            let message = format!(
                "with any aliases written out, the configuration is larger than the limit of \
                 16 MiB or {MAX_VALUES} values"
            );
            return Err(Mistake::new(line, message));
        }
        Ok(())
    }

    fn close(
        &mut self,
        content: impl FnOnce(Vec<Value<'a>>) -> Result<Content<'a>, Mistake>,
    ) -> Result<(), Mistake> {
        let Some(Open { line, anchor, children, extent }) = self.open.pop() else { return Ok(()) };
        self.place(Value { line, content: content(children)? }, extent, anchor)
    }

    fn place(&mut self, value: Value<'a>, extent: Extent, anchor: usize) -> Result<(), Mistake> {
        if anchor != 0 {
            self.anchors.insert(anchor, (value.clone(), extent));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.extent.values += extent.values;
            parent.extent.bytes += extent.bytes;
            parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
            parent.children.push(value);
        } else if !matches!(value.content, Content::Null) {
            if self.root.is_some() {
                let message = "a second YAML document begins here; merge it into the first";
                return Err(Mistake::new(value.line, message));
            }
            self.root = Some(value);
        }
        Ok(())
    }
}

/// Pairs keys with values, and takes in the mappings under a merge key.
fn entries(children: Vec<Value<'_>>) -> Result<Vec<Entry<'_>>, Mistake> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut lines = HashMap::new();
    let mut merged = Rc::<[Value]>::from([]);
    let mut children = children.into_iter();
    while let (Some(Value { line, content }), Some(value)) = (children.next(), children.next()) {
        let Content::Text(key) = content else {
            let message = "a key must be a word; if this is a value in braces, put it in quotes";
            return Err(Mistake::new(line, message));
        };
        if let Some(first) = lines.insert(key.clone(), line) {
            let message = format!("{} is already set on line {first}; keep one", quoted(&key));
            return Err(Mistake::new(line, message));
        }
        match (&*key, value.content) {
            ("<<", Content::List(maps)) => merged = maps,
            ("<<", content) => merged = Rc::from([Value { line, content }]),
            // An empty value has no place of its own.
            (_, Content::Null) => {
                entries.push(Entry { line, key, value: Value { line, content: Content::Null } });
            }
            (_, content) => entries.push(Entry { line, key, value: Value { content, ..value } }),
        }
    }
    let mut inherited = HashSet::new();
    for map in merged.iter() {
        let Content::Map(more) = &map.content else {
            return Err(Mistake::new(map.line, "<< merges mappings only"));
        };
        let is_new = |entry: &&Entry| {
            !lines.contains_key(&*entry.key) && inherited.insert(entry.key.to_string())
        };
        entries.extend(more.iter().filter(is_new).cloned());
    }
    Ok(entries)
}

fn too_deep(line: usize) -> Mistake {
    Mistake::new(line, format!("the nesting is deeper than the limit of {MAX_DEPTH}"))
}

fn syntax_mistake(error: &ScanError, text: &str) -> Mistake {
    let line = error.marker().line();
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(line);
    }
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    // These two are noticed only on a later line.
    let earlier = || text.lines().take(line);
    let hint = if earlier().any(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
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
    };
    Mistake::new(line, format!("not valid YAML: {}; {hint}", escaped(&error.info())))
}

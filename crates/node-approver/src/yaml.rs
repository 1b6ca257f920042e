//! YAML or JSON as values that remember their lines, for configurations and dumps.
//!
//! They are built from the parser's events and not through serde, for two reasons. Scalars stay
//! text, so a host called `no` or `007` keeps its name. And an alias shares its anchor's value,
//! where serde would copy it, so nested aliases are measured without taking any memory.

use std::collections::HashMap;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use node_approver_types::escaped;
use serde::{Serialize, Serializer};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, StrInput};

/// Of a configuration, or of one object in a dump. It is ten times what etcd stores.
pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 128;
/// Aliases are written out in the end, so what they come to must be in proportion to the text:
/// this many values, and two more for each of its bytes.
const FREE_VALUES: usize = 100_000;
const MAX_VALUES: usize = 500_000;
/// Mappings and long texts count as several values, by the memory that they take.
const VALUES_PER_MAPPING: usize = 8;
const BYTES_PER_VALUE: usize = 32;
const OWN_TAGS: [&str; 9] = ["", "str", "int", "float", "bool", "timestamp", "merge", "seq", "map"];

/// What is wrong on a line, and how to put it right.
#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub message: String,
}

impl Mistake {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }
}

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub content: Content,
    /// How deep lists and mappings nest in it.
    depth: usize,
}

#[derive(Clone)]
pub enum Content {
    Null,
    Text {
        text: Rc<str>,
        /// It has neither quotes nor a tag, so it may be meant as a number or a boolean.
        is_plain: bool,
    },
    List(Rc<[Node]>),
    /// Each key is followed by its value.
    Map(Rc<[Node]>),
    /// A value under this tag, which is not one of YAML's own or does not fit.
    Tagged(Rc<str>),
}

/// The one document in `text`; `Null` if there is none.
pub fn parse(text: &str) -> Result<Node, Mistake> {
    let options = granit_parser::options! { emit_comments: false };
    let events = Parser::new_from_str_with_options(text, options);
    let allowed = MAX_VALUES.min(FREE_VALUES + 2 * text.len());
    let mut reader = Reader { text, events, anchors: HashMap::new(), values: 0, allowed };
    let documents = reader.nodes(0)?;
    let mut documents = documents.iter().filter(|root| !matches!(root.content, Content::Null));
    let first = documents.next().unwrap_or(&Node { line: 1, content: Content::Null, depth: 0 });
    let why = "a second YAML document begins here; merge it into the first";
    documents.next().map_or(Ok(first.clone()), |second| Err(Mistake::new(second.line, why)))
}

struct Reader<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each anchor's node, with the values in it.
    anchors: HashMap<usize, (Node, usize)>,
    /// All that has been read, as if aliases were written out.
    values: usize,
    allowed: usize,
}

impl Reader<'_> {
    /// Reads to the end of a list, a mapping or the stream, which lies `level` deep.
    fn nodes(&mut self, level: usize) -> Result<Rc<[Node]>, Mistake> {
        let mut nodes = Vec::new();
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| {
                let line = error.marker().line();
                let cause = match error.kind() {
                    ErrorKind::RecursionLimitExceeded => return too_deep(line),
                    ErrorKind::UnknownAnchor => "reference to unknown value".to_owned(),
                    _ => escaped(&error.info()),
                };
                let hint = syntax_hint(self.text, line);
                Mistake::new(line, format!("not valid YAML: {cause}; {hint}"))
            })?;
            match event {
                Event::SequenceEnd | Event::MappingEnd => break,
                _ if event.is_node() => nodes.push(self.node(&event, span.start.line(), level)?),
                _ => {}
            }
        }
        Ok(nodes.into())
    }

    fn node(&mut self, event: &Event, line: usize, level: usize) -> Result<Node, Mistake> {
        let before = self.values;
        let (content, depth) = if let Event::Alias(anchor) = event {
            let (node, values) = (self.anchors.get(anchor).cloned())
                .ok_or_else(|| Mistake::new(line, "this alias stands inside its own anchor"))?;
            return self.count(values, level + node.depth, line).map(|()| node);
        } else if let Some((text, style)) = event.scalar() {
            self.count(1 + text.len() / BYTES_PER_VALUE, level, line)?;
            match (text, style == ScalarStyle::Plain && event.tag().is_none()) {
                ("" | "~" | "null" | "Null" | "NULL", true) => (Content::Null, 0),
                (_, is_plain) => (Content::Text { text: text.into(), is_plain }, 0),
            }
        } else {
            let is_map = matches!(event, Event::MappingStart(..));
            self.count(if is_map { VALUES_PER_MAPPING } else { 1 }, level + 1, line)?;
            let nodes = self.nodes(level + 1)?;
            let deepest = nodes.iter().map(|node| node.depth).max().unwrap_or(0);
            (if is_map { Content::Map(nodes) } else { Content::List(nodes) }, deepest + 1)
        };
        let content = match event.tag() {
            Some(tag) => tagged(tag, content).unwrap_or(Content::Tagged(tag.original().into())),
            None => content,
        };
        let node = Node { line, content, depth };
        self.anchors.extend(event.anchor_id().map(|id| (id, (node.clone(), self.values - before))));
        Ok(node)
    }

    fn count(&mut self, values: usize, depth: usize, line: usize) -> Result<(), Mistake> {
        self.values += values;
        if self.values > self.allowed {
            let allowed = self.allowed;
            let why = format!(
                "with any aliases written out, this has more than {allowed} values, the limit for \
                 a text of its size; use fewer, or shorten what they stand for"
            );
            return Err(Mistake::new(line, why));
        }
        if depth > MAX_DEPTH { Err(too_deep(line)) } else { Ok(()) }
    }
}

/// `None` if the tag is not one of YAML's own, or does not fit the content.
fn tagged(tag: &granit_parser::Tag, content: Content) -> Option<Content> {
    let name = tag.suffix_in_namespace("tag:yaml.org,2002:").or(tag.suffix_in_namespace("!"));
    match (name.unwrap_or(tag.original().into()).trim_start_matches('!'), &content) {
        ("null", Content::Text { .. }) => Some(Content::Null),
        // Python's YAML writer spells some strings so.
        ("binary", Content::Text { text, .. }) => {
            let bytes = BASE64_STANDARD.decode(String::from_iter(text.split_whitespace())).ok()?;
            Some(Content::Text { text: str::from_utf8(&bytes).ok()?.into(), is_plain: false })
        }
        (name, _) => OWN_TAGS.contains(&name).then_some(content),
    }
}

/// As the API's JSON has it. No field that we read is a fraction, and a condition's `True` is a string.
impl Serialize for Node {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match &self.content {
            Content::Null | Content::Tagged(_) => json.serialize_unit(),
            Content::Text { text, is_plain } => match (text.parse(), text.parse::<i64>()) {
                (Ok(flag), _) if *is_plain => json.serialize_bool(flag),
                (_, Ok(it)) if *is_plain && it.to_string() == **text => json.serialize_i64(it),
                _ => json.serialize_str(text),
            },
            Content::List(items) => json.collect_seq(items.iter()),
            Content::Map(nodes) => json.collect_map(nodes.iter().tuples::<(_, _)>()),
        }
    }
}

pub fn too_deep(line: usize) -> Mistake {
    Mistake::new(line, format!("the nesting is deeper than the limit of {MAX_DEPTH}"))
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

//! A value with its place in the file, so that every error can name both.

use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;

use node_approver_types::quoted;

use crate::yaml::{self, Content, Mistake, Node};

#[derive(Clone)]
pub(crate) struct Field {
    content: Content,
    pub line: usize,
    /// Such as `serving.rules[0].nodes`.
    pub path: String,
}

/// A key, its line and its value.
type Entry = (Rc<str>, usize, Field);

impl Field {
    /// The whole of a YAML or JSON file.
    pub fn root(text: &str) -> Result<Self, Mistake> {
        Ok(Self::new(&yaml::parse(text)?, String::new()))
    }

    fn new(node: &Node, path: String) -> Self {
        Self { content: node.content.clone(), line: node.line, path }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub fn mistake(&self, message: impl Display) -> Mistake {
        self.mistake_on(self.line, message)
    }

    pub fn mistake_on(&self, line: usize, message: impl Display) -> Mistake {
        let colon = if self.path.is_empty() { "" } else { ": " };
        Mistake::new(line, format!("{}{colon}{message}", self.path))
    }

    /// A section's entries, including those merged in under `<<`.
    pub fn entries(&self) -> Result<Vec<Entry>, Mistake> {
        let (pairs, _) = match &self.content {
            Content::Null => return Ok(Vec::new()),
            Content::Map(nodes) => nodes.as_chunks(),
            _ => return Err(self.unexpected("lines of the form `key: value`")),
        };
        let (mut entries, mut lines, mut merged) = (Vec::new(), HashMap::new(), None);
        for [Node { content, line, .. }, value] in pairs {
            let Content::Text { text: key, .. } = content else {
                let why = "a key must be a word; if this is a value in braces, put it in quotes";
                return Err(Mistake::new(*line, why));
            };
            if let Some(first) = lines.insert(key.clone(), *line) {
                let why = format!("{} is already set on line {first}; keep one", quoted(key));
                return Err(Mistake::new(*line, why));
            }
            let dot = if self.path.is_empty() { "" } else { "." };
            let mut value = Self::new(value, format!("{}{dot}{key}", self.path));
            if value.is_null() {
                // The parser places an empty value at whatever follows it.
                value.line = *line;
            }
            match &**key {
                "<<" => merged = Some(value),
                _ => entries.push((key.clone(), *line, value)),
            }
        }
        let Some(Self { content, line, .. }) = merged else { return Ok(entries) };
        let maps = match content {
            Content::List(maps) => maps.iter().map(|map| map.content.clone()).collect(),
            map => vec![map],
        };
        for content in maps {
            let more = Self { content, line, path: self.path.clone() }.entries()?.into_iter();
            entries.extend(more.filter(|(key, at, _)| lines.insert(key.clone(), *at).is_none()));
        }
        Ok(entries)
    }

    /// A lone scalar counts as a list of one.
    pub fn item(&self, index: usize) -> Result<Option<Self>, Mistake> {
        let path = format!("{}[{index}]", self.path);
        match &self.content {
            Content::Null => Ok(None),
            Content::Text { .. } => Ok((index == 0).then(|| Self { path, ..self.clone() })),
            Content::List(items) => Ok(items.get(index).map(|item| Self::new(item, path))),
            _ => Err(self.unexpected("a list, each entry starting with `- `")),
        }
    }

    /// The value under a key or an index.
    pub fn get(&self, step: &str) -> Option<Self> {
        match step.parse() {
            Ok(index) => self.item(index).ok()?,
            Err(_) => Some(self.entries().ok()?.into_iter().find(|entry| &*entry.0 == step)?.2),
        }
    }

    /// Follows a path such as `rules[0].nodes`, as far as the file has it.
    pub fn at(&self, path: impl Display) -> Self {
        let path = path.to_string();
        path.split(['.', '[', ']']).fold(self.clone(), |at, step| at.get(step).unwrap_or(at))
    }

    pub fn text(&self) -> Result<&str, Mistake> {
        let text = match &self.content {
            Content::List(_) => return Err(self.unexpected("one value (quote it if it has a [)")),
            Content::Map(_) => return Err(self.unexpected("one value (quote it if it has a {)")),
            Content::Tagged(_) => return Err(self.unexpected("a value")),
            Content::Text { text, .. } => text.trim(),
            Content::Null => "",
        };
        if text.is_empty() {
            Err(self.mistake("the value is missing; give one or remove the line"))
        } else if text.contains(char::REPLACEMENT_CHARACTER) {
            Err(self.mistake("the value is not valid text; save the file as UTF-8"))
        } else if text.starts_with(['\u{2018}', '\u{201c}', '\u{201e}']) {
            Err(self.mistake("the value is in typographic quotes; use ' instead"))
        } else {
            Ok(text)
        }
    }

    /// Reads a scalar with a function whose error completes the sentence `"<value>" ...`.
    pub fn parse<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, Mistake> {
        let text = self.text()?;
        parse(text).map_err(|problem| self.mistake(format!("{} {problem}", quoted(text))))
    }

    fn unexpected(&self, expected: &str) -> Mistake {
        let found = match &self.content {
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a mapping".to_owned(),
            Content::Text { text, .. } => quoted(text),
            Content::Tagged(tag) => {
                let why = "is a YAML tag, which has no meaning here; quote the value";
                return self.mistake(format!("{} {why}", quoted(tag)));
            }
            Content::Null => "nothing".to_owned(),
        };
        self.mistake(format!("expected {expected}, but found {found}"))
    }
}

//! A value with its place in the file, so that every complaint can name both.

use std::collections::HashMap;
use std::fmt::Display;

use node_approver_types::text::quoted;

use super::Mistake;
use super::yaml::{Content, Node};

#[derive(Clone)]
pub(crate) struct Field<'a> {
    source: &'a str,
    content: &'a Content,
    pub line: usize,
    /// Such as `serving.rules[0].nodes`.
    path: String,
}

/// A key, its line and its value.
type Entry<'a> = (&'a str, usize, Field<'a>);

impl<'a> Field<'a> {
    pub(crate) fn root(node: &'a Node, source: &'a str) -> Self {
        Self { source, content: &node.content, line: node.line, path: String::new() }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub(crate) fn mistake(&self, message: impl Display) -> Mistake {
        self.mistake_on(self.line, message)
    }

    pub(crate) fn mistake_on(&self, line: usize, message: impl Display) -> Mistake {
        let colon = if self.path.is_empty() { "" } else { ": " };
        Mistake::new(line, format!("{}{colon}{message}", self.path))
    }

    /// With those merged in under `<<`. A section with nothing under it has none.
    pub(crate) fn entries(&self) -> Result<Vec<Entry<'a>>, Mistake> {
        let entries: &[_] = match self.content {
            Content::Null => &[],
            Content::Map(entries) => entries,
            _ => return Err(self.unexpected("lines of the form `key: value`")),
        };
        let mut lines = HashMap::new();
        let entry = |(Node { line, content }, value): &'a (Node, Node)| {
            let message = "a key must be a word; if this is a value in braces, put it in quotes";
            let key = self.scalar(content).ok_or_else(|| Mistake::new(*line, message))?;
            if let Some(first) = lines.insert(key, *line) {
                let message = format!("{} is already set on line {first}; keep one", quoted(key));
                return Err(Mistake::new(*line, message));
            }
            let dot = if self.path.is_empty() { "" } else { "." };
            let path = format!("{}{dot}{key}", self.path);
            let value = Self { path, ..Self::root(value, self.source) };
            // An empty value has no place of its own.
            Ok((key, *line, if value.is_null() { Self { line: *line, ..value } } else { value }))
        };
        let mut entries = entries.iter().map(entry).collect::<Result<Vec<Entry>, _>>()?;
        let Some((_, _, merged)) = entries.extract_if(.., |entry| entry.0 == "<<").next() else {
            return Ok(entries);
        };
        let maps = match merged.content {
            Content::List(maps) => maps.iter().map(|map| &map.content).collect(),
            map => vec![map],
        };
        for content in maps {
            let more = Self { content, line: merged.line, ..self.clone() }.entries()?;
            entries
                .extend(more.into_iter().filter(|entry| lines.insert(entry.0, entry.1).is_none()));
        }
        Ok(entries)
    }

    /// A lone scalar counts as a list of one.
    pub(crate) fn item(&self, index: usize) -> Result<Option<Self>, Mistake> {
        let item = match self.content {
            Content::Null => None,
            Content::List(items) => items.get(index).map(|item| Self::root(item, self.source)),
            Content::Map(_) => return Err(self.unexpected("a list, each entry starting with `- `")),
            _ => (index == 0).then(|| self.clone()),
        };
        Ok(item.map(|item| Self { path: format!("{}[{index}]", self.path), ..item }))
    }

    /// The value under a key or an index.
    pub(crate) fn get(&self, step: &str) -> Option<Self> {
        match step.parse() {
            Ok(index) => self.item(index).ok()?,
            Err(_) => Some(self.entries().ok()?.into_iter().find(|entry| entry.0 == step)?.2),
        }
    }

    /// Follows a path such as `rules[0].nodes`, as far as the file has it.
    pub(crate) fn at(&self, path: impl Display) -> Self {
        let path = path.to_string();
        path.split(['.', '[', ']']).fold(self.clone(), |at, step| at.get(step).unwrap_or(at))
    }

    pub(crate) fn text(&self) -> Result<&'a str, Mistake> {
        let text = match self.content {
            Content::List(_) => return Err(self.unexpected("one value (quote it if it has a [)")),
            Content::Map(_) => return Err(self.unexpected("one value (quote it if it has a {)")),
            scalar => self.scalar(scalar).unwrap_or_default().trim(),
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
    pub(crate) fn parse<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<T, Mistake> {
        let text = self.text()?;
        parse(text).map_err(|problem| self.mistake(format!("{} {problem}", quoted(text))))
    }

    fn scalar(&self, content: &'a Content) -> Option<&'a str> {
        match content {
            Content::Text(text) => Some(text),
            // It has quotes after a tag, as in `!!int "1"`.
            Content::Literal(at) => Some(self.source.get(at.clone())?.trim_matches(['"', '\''])),
            _ => None,
        }
    }

    fn unexpected(&self, expected: &str) -> Mistake {
        let found = match self.content {
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a mapping".to_owned(),
            scalar => quoted(self.scalar(scalar).unwrap_or_default()),
        };
        self.mistake(format!("expected {expected}, but found {found}"))
    }
}

//! A value with its place in the file, so that every complaint can name both.

use std::fmt::{self, Display};

use node_approver_core::text::quoted;

use super::Mistake;
use super::error::suggestion;
use super::tree::{Content, Entry, Value};

#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    value: &'a Value<'a>,
    place: Option<(&'a Field<'a>, Step<'a>)>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a Value<'a>) -> Self {
        Self { value, place: None }
    }

    pub(crate) fn line(&self) -> usize {
        self.value.line
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.value.content, Content::Null)
    }

    pub(crate) fn mistake(&self, message: impl Display) -> Mistake {
        self.mistake_on(self.line(), message)
    }

    pub(crate) fn mistake_on(&self, line: usize, message: impl Display) -> Mistake {
        match self.place {
            Some(_) => Mistake::new(line, format!("{self}: {message}")),
            None => Mistake::new(line, message.to_string()),
        }
    }

    /// A section with nothing under it has no entries.
    pub(crate) fn entries(&self) -> Result<&'a [Entry<'a>], Mistake> {
        match &self.value.content {
            Content::Null => Ok(&[]),
            Content::Map(entries) => Ok(entries),
            _ => Err(self.unexpected("lines of the form `key: value`")),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<Field<'_>> {
        let Content::Map(entries) = &self.value.content else { return None };
        let entry = entries.iter().find(|entry| entry.key == key)?;
        Some(Field { value: &entry.value, place: Some((self, Step::Key(&entry.key))) })
    }

    pub(crate) fn required(&self, key: &str, example: &str) -> Result<Field<'_>, Mistake> {
        self.get(key)
            .ok_or_else(|| self.mistake(format!("{key} is missing; add `{key}: {example}`")))
    }

    pub(crate) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// Overwrites a default if the key is there.
    pub(crate) fn set<T>(
        &self,
        key: &str,
        setting: &mut T,
        read: impl FnOnce(&Field) -> Result<T, Mistake>,
    ) -> Result<(), Mistake> {
        if let Some(value) = self.optional(key, read)? {
            *setting = value;
        }
        Ok(())
    }

    /// A lone scalar counts as a list of one.
    pub(crate) fn items(&self) -> Result<impl Iterator<Item = Field<'_>>, Mistake> {
        let items: &[Value] = match &self.value.content {
            Content::Null => &[],
            Content::List(items) => items,
            Content::Text(_) => std::slice::from_ref(self.value),
            Content::Map(_) => return Err(self.unexpected("a list, each entry starting with `- `")),
        };
        let numbered = items.iter().enumerate();
        Ok(numbered.map(|(index, value)| Field { value, place: Some((self, Step::Index(index))) }))
    }

    /// Reads each item of the list under `key`; there are none if the key is absent.
    pub(crate) fn list<T>(
        &self,
        key: &str,
        mut read: impl FnMut(&Field) -> Result<T, Mistake>,
    ) -> Result<Vec<T>, Mistake> {
        let items = self.optional(key, |list| list.items()?.map(|item| read(&item)).collect())?;
        Ok(items.unwrap_or_default())
    }

    pub(crate) fn text(&self) -> Result<&'a str, Mistake> {
        let text = match &self.value.content {
            Content::Text(text) if !text.trim().is_empty() => text.trim(),
            Content::Text(_) | Content::Null => {
                return Err(self.mistake("the value is missing; give one or remove the line"));
            }
            Content::List(_) => return Err(self.unexpected("one value (quote it if it has a [)")),
            Content::Map(_) => return Err(self.unexpected("one value (quote it if it has a {)")),
        };
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.mistake("the value is not valid text; save the file as UTF-8"));
        }
        if text.starts_with(['\u{2018}', '\u{201c}', '\u{201e}']) {
            return Err(self.mistake("the value is in typographic quotes; use ' instead"));
        }
        Ok(text)
    }

    /// Reads a scalar with a function whose error completes the sentence `"<value>" ...`.
    pub(crate) fn parse<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Mistake> {
        let text = self.text()?;
        parse(text).map_err(|problem| self.mistake(format!("{} {problem}", quoted(text))))
    }

    pub(crate) fn boolean(&self) -> Result<bool, Mistake> {
        self.parse(|text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("is not a boolean; use true or false".to_owned()),
        })
    }

    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        self.parse(|text| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            chosen.map(|(_, value)| *value).ok_or_else(|| {
                let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
                format!("is not known; {}", suggestion(text, &words))
            })
        })
    }

    fn unexpected(&self, expected: &str) -> Mistake {
        let found = match &self.value.content {
            Content::Null => "nothing".to_owned(),
            Content::Text(text) => quoted(text),
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a mapping".to_owned(),
        };
        self.mistake(format!("expected {expected}, but found {found}"))
    }
}

/// `serving.rules[0].nodes`.
impl Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            None => Ok(()),
            Some((Field { place: None, .. }, Step::Key(key))) => f.write_str(key),
            Some((parent, Step::Key(key))) => write!(f, "{parent}.{key}"),
            Some((parent, Step::Index(index))) => write!(f, "{parent}[{index}]"),
        }
    }
}

//! One YAML document to JSON, event by event.
//!
//! Going through serde is slower, and guesses types: an unquoted `True` or `1.10` would no longer
//! be the string that the API has there.

use std::collections::HashMap;
use std::error::Error;
use std::ops::Range;

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError};

use super::limits::{MAX_DEPTH, MAX_OBJECT_BYTES, TOO_DEEP, TOO_LARGE};

pub(super) struct Damage {
    pub line: usize,
    pub message: String,
}

impl From<ScanError> for Damage {
    fn from(error: ScanError) -> Self {
        let message = match error.kind() {
            ErrorKind::RecursionLimitExceeded => TOO_DEEP.to_string(),
            _ => format!("not valid YAML: {}", error.info()),
        };
        Self { line: error.marker().line(), message }
    }
}

pub(super) fn to_json(yaml: &[u8]) -> Result<Vec<u8>, Damage> {
    // Troubleshoot puts this in place of a value, also where YAML then takes it for an alias.
    let text = String::from_utf8_lossy(yaml).replace("***HIDDEN***", "<hidden>");
    let options = granit_parser::options! { emit_comments: false, flow_nesting_limit: MAX_DEPTH };
    let mut writer = Writer { json: Vec::with_capacity(yaml.len()), ..Writer::default() };
    for event in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = event?;
        let damage =
            |error: Box<dyn Error>| Damage { line: span.start.line(), message: error.to_string() };
        writer.write(&event).map_err(damage)?;
    }
    Ok(writer.json)
}

#[derive(Default)]
struct Writer {
    json: Vec<u8>,
    open: Vec<Open>,
    /// Where each anchor's value stands in `json`.
    anchors: HashMap<usize, Range<usize>>,
}

struct Open {
    is_mapping: bool,
    children: usize,
    anchor: usize,
    start: usize,
}

impl Writer {
    fn write(&mut self, event: &Event) -> Result<(), Box<dyn Error>> {
        let is_key = event.is_node() && self.separate();
        let start = self.json.len();
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_typed = !is_key && *style == ScalarStyle::Plain && tag.is_none();
                match literal(text).filter(|_| is_typed) {
                    Some(literal) => self.json.extend_from_slice(literal.as_bytes()),
                    None => serde_json::to_writer(&mut self.json, text)?,
                }
                self.remember(*anchor, start);
            }
            Event::Alias(anchor) => {
                let value = self.anchors.get(anchor).ok_or("an alias stands in its own anchor")?;
                self.json.extend_from_within(value.clone());
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if self.open.len() == MAX_DEPTH {
                    return Err(TOO_DEEP.into());
                }
                let is_mapping = matches!(event, Event::MappingStart(..));
                self.json.push(if is_mapping { b'{' } else { b'[' });
                self.open.push(Open { is_mapping, children: 0, anchor: *anchor, start });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(open) = self.open.pop() {
                    self.json.push(if open.is_mapping { b'}' } else { b']' });
                    self.remember(open.anchor, open.start);
                }
            }
            _ => {}
        }
        if self.json.len() > MAX_OBJECT_BYTES { Err(TOO_LARGE.into()) } else { Ok(()) }
    }

    /// Writes the comma or colon before a value, and says whether that value is a key.
    fn separate(&mut self) -> bool {
        let Some(parent) = self.open.last_mut() else { return false };
        let is_key = parent.is_mapping && parent.children % 2 == 0;
        if parent.children > 0 {
            self.json.push(if parent.is_mapping && !is_key { b':' } else { b',' });
        }
        parent.children += 1;
        is_key
    }

    fn remember(&mut self, anchor: usize, start: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, start..self.json.len());
        }
    }
}

/// The JSON for an unquoted scalar that is no string. No field that we read is a fraction, and a
/// condition's `True` is a string.
fn literal(text: &str) -> Option<&str> {
    match text {
        "~" | "null" => Some("null"),
        "true" | "false" => Some(text),
        _ => text.parse::<i64>().is_ok_and(|number| number.to_string() == text).then_some(text),
    }
}

//! The JSON Schema, and a file respelled as the schema has it: a lone value becomes a list, `yes` a
//! boolean, and so on. Keys that are unknown or missing are found here, where the schema can
//! suggest a remedy.

use itertools::Itertools;
use node_approver_core::Config;
use node_approver_types::{closest, quoted, suggestion};
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value, json};

use super::field::Field;
use crate::yaml::Mistake;

/// The lists that demand or forbid something. A template's unset variable leaves them blank, and
/// taking that for an empty list would let more requests pass.
const NEVER_BLANK: [&str; 5] = ["keys", "issuers", "dnsNames", "serviceRanges", "servers"];
const NO_COUNT: &str = "is not a count; use 0, 1, 2 and so on";
const TOO_NEW: &str = "is newer than this program, which reads version 1; upgrade node-approver";

type Keys = Map<String, Value>;

/// Describes the canonical spelling of each value. The loader also takes others.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(tighten)).into_generator();
    let mut schema = generator.into_root_schema_for::<Config>();
    schema.insert("title".into(), "node-approver configuration".into());
    // The version belongs to the file, and is no part of the configuration that it holds.
    let description = "The version of this format.";
    let version = json!({
        "description": description, "type": "integer", "minimum": 0, "const": 1, "examples": [1]
    });
    if let Some(Value::Object(keys)) = schema.get_mut("properties") {
        keys.insert("version".into(), version);
    }
    schema.insert("required".into(), json!(["version"]));
    schema.to_value()
}

/// No section takes unknown keys. A key may be absent but not empty: `namespace:` must not mean
/// every namespace.
fn tighten(schema: &mut Schema) {
    variants_as_keys(schema);
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".to_owned(), false.into());
    }
    if let Some(kind) = schema.pointer("/type/0").cloned() {
        schema.insert("type".to_owned(), kind);
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    // Strict validators know no `uint`.
    if schema.get("minimum").is_some() {
        schema.remove("format");
    }
}

/// Describes an enum as a section with a key for each variant, of which exactly one must be set.
/// Editors then complete it, and the loader reads it, like any other section.
fn variants_as_keys(schema: &mut Schema) {
    let Some(Value::Array(variants)) = schema.get_mut("oneOf") else { return };
    let mut keys = Map::new();
    for variant in variants.iter_mut().filter_map(Value::as_object_mut) {
        let Some(Value::Object(own)) = variant.remove("properties") else { return };
        for (key, mut value) in own {
            if let Some(value) = value.as_object_mut() {
                value.extend(variant.remove_entry("description"));
            }
            keys.insert(key, value);
        }
        variant.retain(|keyword, _| keyword == "required");
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), keys.into());
}

fn properties(schema: &Value) -> Option<&Keys> {
    schema.get("properties")?.as_object()
}

/// Fills in the schema's defaults, except within lists, where each host and rule would repeat them.
pub fn with_defaults(mut section: Value, schema: &Value) -> Value {
    let (Some(keys), Some(values)) = (properties(schema), section.as_object_mut()) else {
        return section;
    };
    for (key, schema) in keys {
        let value = values.remove(key).or_else(|| schema.get("default").cloned());
        let value = with_defaults(value.unwrap_or(json!({})), schema);
        values.extend((value != json!({})).then(|| (key.clone(), value)));
    }
    section
}

pub(crate) fn document(file: &Field) -> Result<Value, Mistake> {
    if file.is_null() {
        return Err(file.mistake("the configuration is empty; the least it needs is `version: 1`"));
    }
    // The version is checked first, since a newer format's keys are not misspellings.
    file.get("version").map(|field| field.parse(version)).transpose()?;
    respell(file, &schema())
}

fn respell(field: &Field, schema: &Value) -> Result<Value, Mistake> {
    if let Some(keys) = properties(schema) {
        let mut section = Map::new();
        for (key, line, value) in field.entries()? {
            let unknown = || format!("unknown key {}; {}", quoted(&key), advice(&key, keys));
            let schema = keys.get(&*key).ok_or_else(|| field.mistake_on(line, unknown()))?;
            if value.is_null() && NEVER_BLANK.contains(&&*key) {
                return Err(value.mistake("nothing is listed; add the entries, or remove the key"));
            }
            section.insert(key.to_string(), respell(&value, schema)?);
        }
        require_keys(field, &section, schema)?;
        return Ok(section.into());
    }
    if let Some(each) = schema.get("items") {
        let items = (0..).map_while(|index| field.item(index).transpose());
        return items.map(|item| respell(&item?, each)).collect();
    }
    let has = |keyword| schema.get(keyword).is_some();
    Ok(match schema.get("type").and_then(Value::as_str) {
        _ if has("nullable") && field.is_null() => Value::Null,
        _ if has("enum") => field.parse(|text| choice(text, &words(schema, "enum")))?.into(),
        // Only `version` has a constant.
        _ if has("const") => field.parse(version)?.into(),
        Some("boolean") => field.parse(boolean)?.into(),
        Some("integer") => field.parse(|text| text.parse::<usize>().map_err(|_| NO_COUNT))?.into(),
        _ => field.text()?.into(),
    })
}

fn require_keys(field: &Field, section: &Keys, schema: &Value) -> Result<(), Mistake> {
    if let Some(Value::Array(variants)) = schema.get("oneOf").filter(|_| section.len() != 1) {
        let keys = variants.iter().flat_map(|variant| words(variant, "required")).join(" or ");
        let both = if field.path.ends_with(']') { "; for both, write two entries" } else { "" };
        return Err(field.mistake(format!("give either {keys}{both}")));
    }
    let missing = words(schema, "required").into_iter().find(|key| !section.contains_key(*key));
    let Some(key) = missing else { return Ok(()) };
    let example = match schema.pointer(&format!("/properties/{key}/examples/0")) {
        Some(Value::String(text)) if text.contains('\\') => format!("'{text}'"),
        Some(Value::String(text)) => text.clone(),
        other => other.map_or("...".to_owned(), Value::to_string),
    };
    Err(field.mistake(format!("{key} is missing; add `{key}: {example}`")))
}

/// The strings that a schema lists under `keyword`.
fn words<'a>(schema: &'a Value, keyword: &str) -> Vec<&'a str> {
    let list = schema.get(keyword).and_then(Value::as_array);
    list.into_iter().flatten().filter_map(Value::as_str).collect()
}

fn advice(key: &str, known: &Keys) -> String {
    let known: Vec<&str> = known.keys().map(String::as_str).collect();
    let homes = homes(key, &schema(), "");
    if key == "apiVersion" {
        "this looks like a Kubernetes object; give the configuration itself".to_owned()
    } else if key.contains(':') {
        "put a space after the colon".to_owned()
    } else if homes.is_empty() {
        suggestion(key, &known)
    } else {
        let alike = closest(key, known).map(|alike| format!("did you mean {alike}? Otherwise "));
        format!("{}it belongs {}", alike.unwrap_or_default(), homes.join(" or "))
    }
}

/// The places where `key` would be right, for a line with the wrong indentation.
fn homes(key: &str, schema: &Value, path: &str) -> Vec<String> {
    let Some(keys) = properties(schema.get("items").unwrap_or(schema)) else { return Vec::new() };
    let here = path.strip_prefix('.').map_or("at the top level".into(), |it| format!("under {it}"));
    let below = keys.iter().flat_map(|(name, child)| homes(key, child, &format!("{path}.{name}")));
    keys.contains_key(key).then_some(here).into_iter().chain(below).collect()
}

fn version(text: &str) -> Result<u32, &'static str> {
    match text.trim_start_matches('v').parse::<f64>() {
        Ok(1.0) => Ok(1),
        Ok(1.0..) => Err(TOO_NEW),
        _ => Err("is not a version of this format; write `version: 1`"),
    }
}

pub(crate) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is not a boolean; use true or false"),
    }
}

fn choice<'a>(text: &str, words: &[&'a str]) -> Result<&'a str, String> {
    let chosen = words.iter().copied().find(|word| word.eq_ignore_ascii_case(text));
    chosen.ok_or_else(|| format!("is not known; {}", suggestion(text, words)))
}

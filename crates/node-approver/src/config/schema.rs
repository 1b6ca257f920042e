//! The JSON Schema, which also tells what each value in a file is meant to be.

use node_approver_types::text::quoted;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value};

use super::error::suggestion;
use super::file::File;
use super::{Field, Mistake, closest, values};

/// Describes the canonical spelling of each value. The reader also takes others.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(tighten)).into_generator();
    generator.into_root_schema_for::<File>().to_value()
}

/// No section takes unknown keys. A key may be absent but not empty: `namespace:` must not mean
/// every namespace.
fn tighten(schema: &mut Schema) {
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

/// The field as the schema spells it: a lone scalar becomes a list, `yes` a boolean, and so on.
pub(super) fn canonical(field: &Field, schema: &Value, root: &Value) -> Result<Value, Mistake> {
    if let Some(keys) = properties(schema) {
        return section(field, keys, schema, root);
    }
    if let Some(each) = schema.get("items") {
        let items = (0..).map_while(|index| field.item(index).transpose());
        return items.map(|item| canonical(&item?, each, root)).collect();
    }
    match schema.get("type").and_then(Value::as_str) {
        _ if field.is_null() && schema.get("nullable").is_some() => Ok(Value::Null),
        _ if schema.get("const").is_some() => field.parse(values::version).map(Value::from),
        Some("boolean") => field.parse(values::boolean).map(Value::from),
        Some("integer") => field.parse(values::count).map(Value::from),
        _ => field.text().map(Value::from),
    }
}

fn section(
    field: &Field,
    keys: &Map<String, Value>,
    schema: &Value,
    root: &Value,
) -> Result<Value, Mistake> {
    let mut section = Map::new();
    for (key, line, value) in field.entries()? {
        let schema = keys.get(key).ok_or_else(|| {
            let advice = advice(key, keys, root);
            field.mistake_on(line, format!("unknown key {}; {advice}", quoted(key)))
        })?;
        section.insert(key.to_owned(), canonical(&value, schema, root)?);
    }
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let Some(key) = required.filter_map(Value::as_str).find(|key| !section.contains_key(*key))
    else {
        return Ok(section.into());
    };
    let example = match schema.pointer(&format!("/properties/{key}/examples/0")) {
        Some(Value::String(text)) if text.contains('\\') => format!("'{text}'"),
        Some(Value::String(text)) => text.clone(),
        other => other.map_or("...".to_owned(), Value::to_string),
    };
    Err(field.mistake(format!("{key} is missing; add `{key}: {example}`")))
}

fn properties(schema: &Value) -> Option<&Map<String, Value>> {
    schema.get("properties")?.as_object()
}

fn advice(key: &str, known: &Map<String, Value>, root: &Value) -> String {
    let known: Vec<&str> = known.keys().map(String::as_str).collect();
    let mut homes = Vec::new();
    find_homes(key, root, "", &mut homes);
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

/// Collects the places where `key` would be right, for a line with the wrong indentation.
fn find_homes(key: &str, schema: &Value, path: &str, homes: &mut Vec<String>) {
    let Some(keys) = properties(schema.get("items").unwrap_or(schema)) else { return };
    if keys.contains_key(key) {
        homes.push(match path.strip_prefix('.') {
            Some(path) => format!("under {path}"),
            None => "at the top level".to_owned(),
        });
    }
    for (name, child) in keys {
        find_homes(key, child, &format!("{path}.{name}"), homes);
    }
}

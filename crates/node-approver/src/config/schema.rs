//! The JSON Schema, which is also the one list of the keys that a file may have.

use node_approver_core::text::quoted;
use serde_json::{Map, Value, json};

use super::error::suggestion;
use super::{Field, Mistake, closest};

/// Describes the canonical spelling of each value. The reader also takes others.
pub fn schema() -> Value {
    // A test holds that the file parses; were it not to, every key would be unknown.
    serde_json::from_str(include_str!("schema.json")).unwrap_or_else(|_| json!({"properties": {}}))
}

/// Refuses keys that the schema does not have, and sections and lists of the wrong shape.
pub(super) fn check_keys(file: &Field) -> Result<(), Mistake> {
    let schema = schema();
    check(file, &schema, &schema)
}

fn check(field: &Field, schema: &Value, root: &Value) -> Result<(), Mistake> {
    if let Some(item) = schema.get("items") {
        return field.items()?.try_for_each(|field| check(&field, item, root));
    }
    let Some(keys) = properties(schema) else { return Ok(()) };
    for entry in field.entries()? {
        let (Some(schema), Some(child)) = (keys.get(&*entry.key), field.get(&entry.key)) else {
            let (key, advice) = (quoted(&entry.key), advice(&entry.key, keys, root));
            return Err(field.mistake_on(entry.line, format!("unknown key {key}; {advice}")));
        };
        check(&child, schema, root)?;
    }
    Ok(())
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

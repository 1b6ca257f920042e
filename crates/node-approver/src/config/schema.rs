//! The JSON Schema, which also tells the loader what each value in a file is meant to be.

use node_approver_core::config::Config;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value, json};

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

pub fn properties(schema: &Value) -> Option<&Map<String, Value>> {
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

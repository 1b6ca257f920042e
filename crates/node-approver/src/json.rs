//! Reads and sets the nested fields of an object, whatever shape it has.

use serde_json::{Value, json};

/// Null if there is no such field.
pub fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().try_fold(object, |inner, key| inner.get(key)).unwrap_or(&Value::Null)
}

/// Creates the parents that are missing.
pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    match (path.split_first(), &mut *object) {
        (Some((key, rest)), Value::Object(map)) => {
            set(map.entry(*key).or_insert(json!({})), rest, value)
        }
        _ => *object = value.into(),
    }
}

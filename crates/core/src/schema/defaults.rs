//! Applies a JSON Schema's defaults, following `properties`, `items`, `allOf` and local `$ref`.
//!
//! A default of `null` is ignored, since generators write it for a field that has none.

use serde_json::Value;

pub(super) fn has_defaults(schema: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(has_defaults),
        Value::Object(fields) => !schema["default"].is_null() || fields.values().any(has_defaults),
        _ => false,
    }
}

pub(crate) fn fill_defaults(root: &Value, value: &mut Value) {
    fill_from_schemas(root, vec![root], value);
}

/// Visits each part of `value` once, with all the `schemas` that apply to it, so recursion costs linear time.
fn fill_from_schemas<'a>(root: &'a Value, schemas: Vec<&'a Value>, value: &mut Value) {
    let schemas = expand_schemas(root, schemas);
    match value {
        Value::Array(items) => {
            let item_schemas: Vec<_> = schemas.iter().filter_map(|schema| schema.get("items")).collect();
            for item in items.iter_mut().filter(|_| !item_schemas.is_empty()) {
                fill_from_schemas(root, item_schemas.clone(), item);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut().filter(|(_, field)| field.is_object() || field.is_array()) {
                let field_schemas = schemas.iter().filter_map(|schema| schema["properties"].get(name));
                fill_from_schemas(root, field_schemas.collect(), field);
            }
            for (name, property) in schemas.iter().filter_map(|schema| schema["properties"].as_object()).flatten() {
                if !fields.contains_key(name)
                    && let Some(default) = find_default(root, property)
                {
                    fields.insert(name.clone(), default.clone());
                }
            }
        }
        _ => {}
    }
}

fn find_default<'a>(root: &'a Value, schema: &'a Value) -> Option<&'a Value> {
    expand_schemas(root, vec![schema]).into_iter().map(|schema| &schema["default"]).find(|default| !default.is_null())
}

/// Returns `pending` and the schemas that they reach through `$ref` and `allOf`, each once.
fn expand_schemas<'a>(root: &'a Value, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut expanded: Vec<&Value> = Vec::new();
    pending.reverse();
    while let Some(schema) = pending.pop() {
        if expanded.iter().any(|visited| std::ptr::eq(*visited, schema)) {
            continue;
        }
        expanded.push(schema);
        pending.extend(schema["allOf"].as_array().into_iter().flatten().rev());
        pending.extend(schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?)));
    }
    expanded
}

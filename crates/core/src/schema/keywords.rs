//! JSON Schema's keywords, for traversing a schema and for recognising an object that is not one.

use serde_json::Value;

/// Keywords whose value is a schema or a list of schemas.
const APPLICATORS: [&str; 15] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords whose value maps names to schemas.
const SCHEMA_MAPS: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

/// The other keywords that constrain a value, apart from `type` and those that start with `min` or `max`.
const ASSERTIONS: [&str; 13] = [
    "$dynamicRef",
    "$recursiveRef",
    "$ref",
    "const",
    "dependentRequired",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "multipleOf",
    "pattern",
    "required",
    "uniqueItems",
];

const TYPE_NAMES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

const BOUND_SUFFIXES: [&str; 5] = ["imum", "Contains", "Items", "Length", "Properties"];

/// Annotation keywords of JSON Schema and OpenAPI. They do not affect validation.
const ANNOTATIONS: [&str; 15] = [
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "default",
    "deprecated",
    "description",
    "discriminator",
    "example",
    "examples",
    "externalDocs",
    "nullable",
    "readOnly",
    "title",
    "writeOnly",
    "xml",
];

/// Calls `visit` with each direct subschema of `schema`.
pub(super) fn for_each_subschema(schema: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match value {
            Value::Object(schemas) if SCHEMA_MAPS.contains(&&**keyword) => schemas.values_mut().for_each(&mut *visit),
            Value::Array(schemas) if APPLICATORS.contains(&&**keyword) => schemas.iter_mut().for_each(&mut *visit),
            _ if APPLICATORS.contains(&&**keyword) => visit(value),
            _ => {}
        }
    }
}

fn is_constraint(key: &str) -> bool {
    let bound = key.strip_prefix("min").or(key.strip_prefix("max"));
    APPLICATORS.contains(&key)
        || SCHEMA_MAPS.contains(&key)
        || ASSERTIONS.contains(&key)
        || bound.is_some_and(|bound| BOUND_SUFFIXES.contains(&bound))
}

/// Returns each direct subschema of `schema` with its JSON pointer.
fn list_subschemas(schema: &Value) -> Vec<(String, &Value)> {
    let mut subschemas = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match value {
            Value::Object(schemas) if SCHEMA_MAPS.contains(&&**keyword) => {
                subschemas.extend(schemas.iter().map(|(name, child)| (format!("/{keyword}/{name}"), child)));
            }
            Value::Array(schemas) if APPLICATORS.contains(&&**keyword) => {
                subschemas
                    .extend(schemas.iter().enumerate().map(|(index, child)| (format!("/{keyword}/{index}"), child)));
            }
            _ if APPLICATORS.contains(&&**keyword) => subschemas.push((format!("/{keyword}"), value)),
            _ => {}
        }
    }
    subschemas
}

/// Returns the JSON pointer of an unknown key which shows that a wrapper or a map of properties was given in place of
/// a schema. Vendor keywords beside `properties` are allowed.
pub(super) fn find_misplaced_key(schema: &Value, is_root: bool) -> Option<String> {
    let fields = schema.as_object()?;
    let has_constraint = fields.keys().any(|key| is_constraint(key));
    let is_untyped_root = is_root && !fields.contains_key("type");
    let may_be_property_map =
        fields.get("type").is_none_or(|kind| kind == "object") && !fields.contains_key("properties");
    let is_misplaced = |key: &str, value: &Value| {
        let is_known = key == "type" || is_constraint(key) || ANNOTATIONS.contains(&key);
        if is_known || key.starts_with('$') || key.starts_with("x-") {
            false
        } else if has_constraint {
            may_be_property_map && value["type"].as_str().is_some_and(|name| TYPE_NAMES.contains(&name))
        } else {
            is_untyped_root || (may_be_property_map && value.is_object())
        }
    };
    if let Some((key, _)) = fields.iter().find(|(key, value)| is_misplaced(key, value)) {
        return Some(format!("/{key}"));
    }
    list_subschemas(schema).into_iter().find_map(|(pointer, child)| Some(pointer + &find_misplaced_key(child, false)?))
}

/// Adds `additionalProperties: false` wherever `schema` lists `properties`.
pub(super) fn forbid_unknown_properties(schema: &mut Value) {
    if schema.get("properties").is_some() {
        schema["additionalProperties"] = false.into();
    }
    for_each_subschema(schema, &mut forbid_unknown_properties);
}

//! Rewrites a schema of an older draft, of OpenAPI, or with invalid keywords as valid JSON Schema 2020-12.

use serde_json::{Map, Value, json};

pub(crate) type Object = Map<String, Value>;

const SCHEMA_MAP_KEYWORDS: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

const SCHEMA_LIST_KEYWORDS: [&str; 5] = ["anyOf", "oneOf", "allOf", "prefixItems", "items"];

#[rustfmt::skip]
const SUBSCHEMA_KEYWORDS: [&str; 11] = [
    "items", "additionalItems", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames",
    "unevaluatedItems", "unevaluatedProperties",
];

/// Returns a copy of `schema` with `transform` applied to it and to each subschema, but never to data such as property
/// names or defaults.
pub(crate) fn transform_schema(schema: &Value, transform: &mut dyn FnMut(&mut Object)) -> Value {
    fn visit_schema(schema: &mut Value, transform: &mut dyn FnMut(&mut Object)) {
        let Some(fields) = schema.as_object_mut() else { return };
        transform(fields);
        for (keyword, value) in fields {
            match (keyword.as_str(), value) {
                (name, Value::Object(map)) if SCHEMA_MAP_KEYWORDS.contains(&name) => {
                    map.values_mut().for_each(|subschema| visit_schema(subschema, transform))
                }
                (name, Value::Array(list)) if SCHEMA_LIST_KEYWORDS.contains(&name) => {
                    list.iter_mut().for_each(|subschema| visit_schema(subschema, transform))
                }
                (name, subschema) if SUBSCHEMA_KEYWORDS.contains(&name) => visit_schema(subschema, transform),
                _ => {}
            }
        }
    }
    let mut copy = schema.clone();
    visit_schema(&mut copy, transform);
    copy
}

/// The result accepts at least the values that `schema` accepts. What cannot be converted is removed.
pub(crate) fn upgrade_schema(schema: &Value) -> Value {
    let mut upgraded = transform_schema(schema, &mut |fields| {
        convert_nullable(fields);
        convert_old_keywords(fields);
        fields.retain(|keyword, value| repair_keyword(keyword, value));
    });
    let mut has_moved_definitions = false;
    if let Some(fields) = upgraded.as_object_mut().filter(|fields| !fields.contains_key("$defs"))
        && let Some(definitions) = fields.shift_remove("definitions")
    {
        fields.insert("$defs".into(), definitions);
        has_moved_definitions = true;
    }
    remove_dangling_references(&transform_schema(&upgraded, &mut |fields| {
        if let Some(Value::String(reference)) = fields.get_mut("$ref").filter(|_| has_moved_definitions)
            && let Some(name) = reference.strip_prefix("#/definitions/")
        {
            *reference = format!("#/$defs/{name}");
        }
    }))
}

/// Removes each `$ref` that is not a JSON Pointer to a part of `schema`.
pub(crate) fn remove_dangling_references(schema: &Value) -> Value {
    transform_schema(schema, &mut |fields| {
        let Some(Value::String(reference)) = fields.get("$ref") else { return };
        let target = percent_encoding::percent_decode_str(reference).decode_utf8_lossy();
        if target.strip_prefix('#').and_then(|pointer| schema.pointer(pointer)).is_none() {
            fields.shift_remove("$ref");
        }
    })
}

/// Replaces OpenAPI's `nullable: true` by a schema that accepts `null`.
pub(super) fn convert_nullable(fields: &mut Object) {
    if fields.shift_remove("nullable") != Some(Value::Bool(true)) {
        return;
    }
    let restrictions: Object = ["$ref", "allOf", "anyOf", "oneOf", "const"]
        .into_iter()
        .filter_map(|keyword| fields.shift_remove_entry(keyword))
        .collect();
    if !restrictions.is_empty() {
        fields.insert("anyOf".into(), json!([restrictions, { "type": "null" }]));
    }
    for (keyword, null_item) in [("type", json!("null")), ("enum", Value::Null)] {
        match fields.get_mut(keyword) {
            Some(Value::Array(items)) if !items.contains(&null_item) => items.push(null_item),
            Some(value @ Value::String(_)) if *value != null_item => *value = json!([value.take(), null_item]),
            _ => {}
        }
    }
}

fn convert_old_keywords(fields: &mut Object) {
    let additional_items = fields.shift_remove("additionalItems");
    if fields.get("items").is_some_and(Value::is_array) {
        let tuple = fields.shift_remove("items").unwrap_or_default();
        fields.insert("prefixItems".into(), tuple);
        fields.extend(additional_items.map(|items| ("items".into(), items)));
    }
    for (flag_keyword, bound_keyword) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if fields.get(flag_keyword) == Some(&Value::Bool(true))
            && let Some(bound) = fields.shift_remove(bound_keyword)
        {
            fields.insert(flag_keyword.into(), bound);
        }
    }
    // Draft 3 marks each property as required.
    let properties = fields.get("properties").and_then(Value::as_object).into_iter().flatten();
    let mut names: Vec<_> =
        properties.filter(|(_, schema)| schema["required"] == true).map(|(name, _)| json!(name)).collect();
    if !names.is_empty() {
        names.extend(fields.get("required").and_then(Value::as_array).into_iter().flatten().cloned());
        fields.insert("required".into(), names.into());
    }
}

/// Makes `value` valid for `keyword`. Returns `false` if the keyword must be removed instead.
fn repair_keyword(keyword: &str, value: &mut Value) -> bool {
    match (keyword, value) {
        ("$schema" | "id" | "dependencies", _) => false,
        ("const" | "default", _) => true,
        ("type", Value::Array(names)) => {
            let are_known = names.iter_mut().all(repair_type_name);
            remove_duplicates(names);
            are_known && !names.is_empty()
        }
        ("type", name) => repair_type_name(name),
        ("required", Value::Array(names)) => {
            names.retain(Value::is_string);
            remove_duplicates(names);
            true
        }
        (_, Value::Object(map)) if SCHEMA_MAP_KEYWORDS.contains(&keyword) => {
            map.values_mut().for_each(repair_subschema);
            true
        }
        (_, Value::Array(list)) if SCHEMA_LIST_KEYWORDS.contains(&keyword) => {
            list.iter_mut().for_each(repair_subschema);
            !list.is_empty()
        }
        (_, value) if SUBSCHEMA_KEYWORDS.contains(&keyword) => value.is_object() || value.is_boolean(),
        _ if keyword == "required"
            || SCHEMA_MAP_KEYWORDS.contains(&keyword)
            || SCHEMA_LIST_KEYWORDS.contains(&keyword) =>
        {
            false
        }
        ("enum" | "examples", value) => value.as_array().is_some_and(|items| !items.is_empty()),
        ("title" | "description" | "pattern" | "format" | "$ref" | "$comment", value) => value.is_string(),
        ("$id", value) => value.as_str().is_some_and(|id| !id.contains('#')),
        ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum", value) => value.is_number(),
        ("minContains" | "maxContains", value) => value.is_u64(),
        ("dependentRequired", value) => value.as_object().is_some_and(|lists| {
            lists.values().all(|names| names.as_array().is_some_and(|names| names.iter().all(Value::is_string)))
        }),
        ("multipleOf", value) => value.as_f64().is_some_and(|number| number > 0.0),
        ("minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties", value) => {
            value.is_u64()
        }
        ("uniqueItems" | "deprecated" | "readOnly" | "writeOnly", value) => value.is_boolean(),
        (_, value) => !value.is_null(),
    }
}

fn remove_duplicates(items: &mut Vec<Value>) {
    let mut seen = std::collections::HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
}

/// Some servers give a type's name, or `null`, in place of a schema.
fn repair_subschema(schema: &mut Value) {
    if !schema.is_object() && !schema.is_boolean() {
        *schema = json!({ "type": schema.as_str() });
    }
}

/// Maps the type names of other languages to JSON Schema's. Returns `false` for an unknown one.
fn repair_type_name(name: &mut Value) -> bool {
    *name = match name.as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
        "string" | "str" => "string",
        "integer" | "int" | "long" => "integer",
        "number" | "float" | "double" => "number",
        "boolean" | "bool" => "boolean",
        "array" | "list" => "array",
        "object" | "dict" => "object",
        "null" => "null",
        _ => return false,
    }
    .into();
    true
}

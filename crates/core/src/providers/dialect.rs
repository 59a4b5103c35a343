//! Converts a JSON Schema to the subset that a provider accepts. The result may be less strict than the original,
//! because values are always validated against the original.

use serde_json::{Value, json};

use super::protocol::{codec::set_optional_field, lenient_json::as_array_or_empty};
use crate::schema::upgrade::{Object, remove_dangling_references, transform_schema, upgrade_schema};

/// References can form a cycle.
const MAX_REFERENCE_CHAIN: usize = 8;

const COMPOSITION_KEYWORDS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

pub(super) fn is_object_schema(schema: &Value) -> bool {
    schema["type"] == "object" && COMPOSITION_KEYWORDS.iter().all(|keyword| schema.get(keyword).is_none())
}

fn has_type(fields: &Object, name: &str) -> bool {
    fields.get("type").is_some_and(|kind| kind == name || as_array_or_empty(kind).iter().any(|kind| kind == name))
}

/// Converts a tool's `schema` to the form that all providers accept: draft 2020-12, an object with `properties` at the
/// root, `items` in each array, and only portable patterns.
pub(super) fn normalize_parameters(schema: &Value) -> Value {
    let mut schema = schema.clone();
    // The arguments are never null.
    schema.as_object_mut().map(|fields| fields.shift_remove("nullable"));
    let mut schema = transform_schema(&inline_root_reference(upgrade_schema(&schema)), &mut |fields| {
        if has_type(fields, "array") || fields.contains_key("prefixItems") {
            let items = fields.entry("items").or_insert_with(|| json!({}));
            if items.is_boolean() {
                *items = json!({});
            }
        }
        if let Some(pattern) =
            fields.get("pattern").and_then(Value::as_str).filter(|pattern| !is_portable_pattern(pattern))
        {
            append_description(fields, &format!("Must match the regular expression {pattern}"));
            fields.shift_remove("pattern");
        }
        if let Some(Value::Object(patterns)) = fields.get("patternProperties")
            && !patterns.keys().all(|pattern| is_portable_pattern(pattern))
        {
            fields.shift_remove("patternProperties");
            fields.shift_remove("additionalProperties");
        }
    });
    if let Some(fields) = schema.as_object_mut() {
        fields.insert("type".into(), "object".into());
        fields.entry("properties").or_insert_with(|| json!({}));
    }
    schema
}

fn inline_root_reference(mut schema: Value) -> Value {
    for _ in 0..MAX_REFERENCE_CHAIN {
        let reference = schema.as_object_mut().and_then(|fields| fields.shift_remove("$ref")).unwrap_or_default();
        let target = reference.as_str().and_then(|reference| schema.pointer(reference.strip_prefix('#')?)).cloned();
        let (Some(fields), Some(Value::Object(target_fields))) = (schema.as_object_mut(), target) else { break };
        for (keyword, value) in target_fields {
            fields.entry(keyword).or_insert(value);
        }
    }
    schema.as_object_mut().map(|fields| fields.shift_remove("$ref"));
    schema
}

/// Providers compile patterns with engines that lack lookaround, backreferences or Unicode classes.
fn is_portable_pattern(pattern: &str) -> bool {
    !["\\p", "\\P", "\\u{", "(?<"].iter().any(|syntax| pattern.contains(syntax))
        && regex_syntax::ast::parse::Parser::new().parse(pattern).is_ok()
}

fn append_description(fields: &mut Object, sentence: &str) {
    let description = fields.get("description").and_then(Value::as_str).unwrap_or_default();
    fields.insert("description".into(), format!("{description}\n{sentence}").trim_start().into());
}

/// Like [`flatten_parameters`]. Anthropic restricts the keys of `properties`, so other names are declared as patterns.
pub(super) fn to_anthropic_parameters(schema: &Value) -> Value {
    let is_valid_name = |name: &str| {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let schema = transform_schema(&flatten_parameters(schema), &mut |fields| {
        let Some(Value::Object(properties)) = fields.get_mut("properties") else { return };
        let invalid_names: Vec<_> = properties.keys().filter(|name| !is_valid_name(name)).cloned().collect();
        let moved: Vec<_> = invalid_names.iter().filter_map(|name| properties.shift_remove_entry(name)).collect();
        for (name, property) in moved {
            fields.entry("patternProperties").or_insert_with(|| json!({}))
                [format!("^{}$", regex_syntax::escape(&name))] = property;
            append_description(fields, &format!("Also has the property {}.", json!(name)));
        }
    });
    remove_dangling_references(&schema)
}

/// Like [`normalize_parameters`], but also flattens a root-level union into one object.
pub(super) fn flatten_parameters(schema: &Value) -> Value {
    let mut schema = normalize_parameters(schema);
    for keyword in COMPOSITION_KEYWORDS {
        let Some(Value::Array(branches)) = schema.as_object_mut().and_then(|fields| fields.shift_remove(keyword))
        else {
            continue;
        };
        let resolve_reference = |branch: &Value| {
            branch["$ref"].as_str()?.strip_prefix('#').and_then(|pointer| schema.pointer(pointer)).cloned()
        };
        let branches: Vec<_> =
            branches.into_iter().map(|branch| resolve_reference(&branch).unwrap_or(branch)).collect();
        let mut required = as_array_or_empty(&schema["required"]).to_vec();
        for name in branches.iter().flat_map(|branch| as_array_or_empty(&branch["required"])) {
            let is_always_required = keyword == "allOf"
                || branches.iter().all(|branch| as_array_or_empty(&branch["required"]).contains(name));
            if is_always_required && !required.contains(name) {
                required.push(name.clone());
            }
        }
        set_optional_field(&mut schema, "required", Some(required).filter(|required| !required.is_empty()));
        let Some(properties) = schema["properties"].as_object_mut() else { continue };
        for (name, property) in branches.iter().filter_map(|branch| branch["properties"].as_object()).flatten() {
            match properties.get_mut(name) {
                Some(existing) if existing != property => *existing = json!({ "anyOf": [existing.take(), property] }),
                _ => drop(properties.insert(name.clone(), property.clone())),
            }
        }
    }
    remove_dangling_references(&schema)
}

/// Builds an OpenAI `json_schema`. `strict` is true only if strict mode accepts every value that `schema` accepts,
/// except for additional properties.
pub(super) fn to_openai_format(schema: &Value) -> Value {
    const NON_STRICT_KEYWORDS: [&str; 12] = [
        "allOf",
        "contains",
        "dependentRequired",
        "dependentSchemas",
        "if",
        "not",
        "oneOf",
        "patternProperties",
        "prefixItems",
        "propertyNames",
        "uniqueItems",
        "unevaluatedProperties",
    ];
    let mut is_strict = is_object_schema(schema);
    let strict_schema = transform_schema(schema, &mut |fields| {
        is_strict &= NON_STRICT_KEYWORDS.iter().all(|keyword| !fields.contains_key(*keyword))
            && declares_type(fields)
            && forbid_additional_properties(fields);
        let required = fields.get("required").and_then(Value::as_array);
        let mut names = fields.get("properties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
        is_strict &= names
            .all(|name| required.is_some_and(|required| required.iter().any(|required_name| required_name == name)));
    });
    json!({ "name": "answer", "strict": is_strict, "schema": if is_strict { &strict_schema } else { schema } })
}

/// Converts `schema` to the subset that Anthropic can enforce. Returns `None` if it cannot be converted.
pub(super) fn to_anthropic_schema(schema: &Value) -> Option<Value> {
    const UNSUPPORTED_KEYWORDS: [&str; 10] = [
        "$schema",
        "exclusiveMaximum",
        "exclusiveMinimum",
        "maxItems",
        "maxLength",
        "maximum",
        "minLength",
        "minimum",
        "multipleOf",
        "uniqueItems",
    ];
    let mut is_supported = is_object_schema(schema);
    let converted = transform_schema(schema, &mut |fields| {
        fields.retain(|keyword, value| {
            !UNSUPPORTED_KEYWORDS.contains(&keyword.as_str()) && (keyword != "minItems" || value.as_u64() <= Some(1))
        });
        if let Some(branches) = fields.shift_remove("oneOf") {
            fields.insert("anyOf".into(), branches);
        }
        // A `$ref` may be recursive, which Anthropic does not support.
        is_supported &= !fields.contains_key("$ref") && declares_type(fields) && forbid_additional_properties(fields);
    });
    is_supported.then_some(converted)
}

fn declares_type(fields: &Object) -> bool {
    ["type", "anyOf", "enum", "const", "$ref"].iter().any(|keyword| fields.contains_key(*keyword))
}

/// Defaults an object schema's `additionalProperties` to false. Returns `false` if the schema has no `properties` or
/// explicitly allows additional ones.
fn forbid_additional_properties(fields: &mut Object) -> bool {
    !has_type(fields, "object")
        || (fields.contains_key("properties") && *fields.entry("additionalProperties").or_insert(false.into()) == false)
}

pub(super) fn to_gemini_schema(schema: &Value) -> Value {
    transform_schema(schema, &mut |fields| {
        fields.shift_remove("$schema");
        if let Some(constant) = fields.shift_remove("const") {
            fields.insert("enum".into(), json!([constant]));
        }
        if fields.contains_key("$ref") {
            fields.retain(|keyword, _| keyword.starts_with('$') || keyword == "definitions");
        }
    })
}

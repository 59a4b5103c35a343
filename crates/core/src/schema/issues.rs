//! Describes why a value fails a JSON Schema, in time linear in the size of the value.
//!
//! The validator collects the errors of every branch of a failed union, which is exponential under recursion. Its
//! boolean check is memoized, so in a schema with references each union is wrapped in `not`, which uses only that check.

use std::collections::HashSet;

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Value, json};

use super::{compiler::compile_schema, keywords::for_each_subschema};
use crate::util::text::truncate_middle;

const UNION_KEYWORDS: [&str; 2] = ["anyOf", "oneOf"];

/// Gives the model enough errors to correct the value, and bounds context usage.
const MAX_ISSUES: usize = 10;

const MAX_ISSUE_CHARS: usize = 300;

/// For a deeper value only the first error is collected, since `allOf` can report an error twice at each level.
const MAX_DEPTH_FOR_ALL_ISSUES: usize = 8;

/// Returns the first issues of `value`, which fails `validator`, the compiled form of `schema`.
pub(super) fn describe_issues(schema: &Value, validator: &Validator, value: &Value) -> String {
    if !has_key(schema, &["$ref", "$dynamicRef", "$recursiveRef"]) {
        return format_errors(validator.iter_errors(value));
    }
    let mut wrapped = schema.clone();
    if has_key(schema, &UNION_KEYWORDS) {
        redirect_references(&mut wrapped);
        wrap_unions(&mut wrapped);
    }
    let issues = match compile_schema(&wrapped) {
        Ok(validator) if get_depth(value) <= MAX_DEPTH_FOR_ALL_ISSUES => format_errors(validator.iter_errors(value)),
        Ok(validator) => format_errors(validator.validate(value).err().into_iter()),

        Err(_) => String::new(),
    };
    if issues.is_empty() { "the value does not match the schema".into() } else { issues }
}

fn has_key(schema: &Value, keys: &[&str]) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(|item| has_key(item, keys)),
        Value::Object(fields) => fields.iter().any(|(key, field)| keys.contains(&&**key) || has_key(field, keys)),
        _ => false,
    }
}

/// Makes each `$ref` into a union point to the copy of its branches that `wrap_unions` keeps.
fn redirect_references(schema: &mut Value) {
    if let Some(Value::String(pointer)) = schema.get_mut("$ref") {
        for keyword in UNION_KEYWORDS {
            *pointer = pointer.replace(&format!("/{keyword}/"), &format!("/x-{keyword}/"));
        }
    }
    for_each_subschema(schema, &mut redirect_references);
}

fn get_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(get_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(get_depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn wrap_unions(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    let mut assertions = Vec::new();
    // A union inside `not` evaluates no property or item.
    fields.retain(|keyword, _| !keyword.starts_with("unevaluated"));
    let mut unions = Vec::new();
    for keyword in UNION_KEYWORDS {
        let Some(branches) = fields.shift_remove(keyword) else { continue };
        unions.push((format!("x-{keyword}"), branches.clone()));
        let message = format!("is not valid under any of the schemas listed in the '{keyword}' keyword");
        assertions.push(json!({ "not": { "x-problem": message, "not": { "anyOf": branches } } }));
        if keyword == "oneOf" {
            let message = "is valid under more than one of the schemas listed in the 'oneOf' keyword";
            assertions
                .push(json!({ "not": { "x-problem": message, "anyOf": branches, "not": { "oneOf": branches } } }));
        }
    }
    for (key, mut branches) in unions {
        branches.as_array_mut().into_iter().flatten().for_each(wrap_unions);
        fields.insert(key, branches);
    }
    for_each_subschema(schema, &mut wrap_unions);
    match schema.get_mut("allOf") {
        Some(Value::Array(existing)) => existing.append(&mut assertions),
        _ if assertions.is_empty() => {}
        _ => schema["allOf"] = assertions.into(),
    }
}

fn format_errors<'a>(errors: impl Iterator<Item = ValidationError<'a>>) -> String {
    let mut seen = HashSet::new();
    let issues = errors.map(|error| format_error(&error)).filter(|issue| seen.insert(issue.clone()));
    issues.take(MAX_ISSUES).collect::<Vec<_>>().join("; ")
}

fn format_error(error: &ValidationError<'_>) -> String {
    let message = match error.kind() {
        ValidationErrorKind::Not { schema } if let Some(message) = schema["x-problem"].as_str() => {
            format!("{} {message}", error.instance())
        }
        _ => error.to_string(),
    };
    let message = truncate_middle(&message, MAX_ISSUE_CHARS);
    let path = error.instance_path().to_string();
    if path.is_empty() { message.into_owned() } else { format!("{path}: {message}") }
}

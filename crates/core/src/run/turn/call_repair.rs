//! Reads the malformed tool calls of small models, where their meaning is unambiguous. The gate checks the result.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};

use crate::util::text::{CODE_FENCE, skip_opening_fence};

/// The markers with which chat templates introduce a call, and those that end one.
const OPENING_MARKERS: [&str; 6] =
    ["<tool_call>", "<tool_calls>", "<tools>", "<function_call>", "[TOOL_CALLS]", "<|python_tag|>"];
const CLOSING_MARKERS: [&str; 5] = ["</tool_call>", "</tool_calls>", "</tools>", "</function_call>", CODE_FENCE];

const ANY_TYPE: &str = "any";

/// How many references and unions are followed to find a property's types.
const MAX_SCHEMA_DEPTH: u32 = 3;

/// Decodes `arguments` if it is a JSON string that contains an object, and then each such property whose type in
/// `schema` is an object or an array. It edits the text, so that numbers keep their digits.
pub(super) fn decode_stringified_arguments(arguments: &mut String, schema: &Value) {
    // Arguments without nested brackets contain no object or array.
    if !arguments.starts_with('"') && !arguments.trim_start().get(1..).is_some_and(|rest| rest.contains(['{', '['])) {
        return;
    }
    if let Some((decoded, "object")) = decode_container(arguments) {
        *arguments = decoded;
    }
    let Ok(properties) = serde_json::from_str::<BTreeMap<String, &RawValue>>(arguments) else { return };
    let mut replacements: Vec<_> = properties
        .into_iter()
        .filter_map(|(name, value)| {
            let (decoded, json_type) = decode_container(value.get())?;
            let types = list_types(schema, &schema["properties"][&name], MAX_SCHEMA_DEPTH);
            let is_expected = types.contains(&json_type) && !types.contains(&"string") && !types.contains(&ANY_TYPE);
            let offset = value.get().as_ptr().addr() - arguments.as_ptr().addr();
            is_expected.then_some((offset, value.get().len(), decoded))
        })
        .collect();
    replacements.sort();
    for (offset, length, decoded) in replacements.into_iter().rev() {
        arguments.replace_range(offset..offset + length, &decoded);
    }
}

/// Returns the types that `schema`, a part of `root`, accepts. It has `ANY_TYPE` where they cannot be determined.
fn list_types<'a>(root: &'a Value, schema: &'a Value, remaining_depth: u32) -> Vec<&'a str> {
    let target = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let branches = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    match &schema["type"] {
        Value::String(name) => vec![name],
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ if remaining_depth > 0 && (target.is_some() || branches.is_some()) => {
            let subschemas = target.into_iter().chain(branches.into_iter().flatten());
            subschemas.flat_map(|subschema| list_types(root, subschema, remaining_depth - 1)).collect()
        }
        _ => vec![ANY_TYPE],
    }
}

/// If `json` is a string that contains a JSON object or array, returns that text and its JSON Schema type.
fn decode_container(json: &str) -> Option<(String, &'static str)> {
    let decoded: String = serde_json::from_str(json).ok()?;
    let json_type = match serde_json::from_str::<&RawValue>(&decoded).ok()?.get().bytes().next()? {
        b'{' => "object",
        b'[' => "array",
        _ => return None,
    };
    Some((decoded, json_type))
}

/// Returns the JSON value at the start of `text`, and the trimmed text after it.
fn parse_leading_value(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let value = values.next()?.ok()?;
    Some((value, text.get(values.byte_offset()..)?.trim()))
}

/// Returns the tool's name if `text` consists only of tool calls written as text.
pub(crate) fn find_textual_call(text: &str) -> Option<String> {
    let text = text.trim();
    let body = if text.starts_with(CODE_FENCE) { skip_opening_fence(text)? } else { text }.trim_start();
    let marked_body = OPENING_MARKERS.iter().find_map(|marker| body.strip_prefix(marker)).map(str::trim_start);
    let body = marked_body.unwrap_or(body);
    if let Some(rest) = body.strip_prefix("<function=").filter(|_| text.ends_with('>')) {
        return Some(rest.split_once('>')?.0.into());
    }
    if let Some((name, _)) = marked_body.and_then(|body| body.split_once("<arg_key>")).filter(|_| text.ends_with('>')) {
        return Some(name.trim().into());
    }
    if let Some((name, _)) = marked_body.and_then(|body| body.split_once("[ARGS]")).filter(|_| text.ends_with('}')) {
        return Some(name.into());
    }
    let (value, mut rest) = parse_leading_value(body)?;
    // Only markers and further JSON values may follow.
    while !rest.is_empty() {
        let after_marker = OPENING_MARKERS.iter().chain(&CLOSING_MARKERS).find_map(|marker| rest.strip_prefix(marker));
        rest = after_marker.or_else(|| Some(parse_leading_value(rest)?.1))?.trim_start();
    }
    let calls = value.get("tool_calls").unwrap_or(&value);
    let call = calls.get(0).unwrap_or(calls);
    let call = call.get("function").filter(|function| function.is_object()).unwrap_or(call);
    let has_arguments = ["arguments", "parameters", "args", "input"].iter().any(|field| call.get(field).is_some());
    // With a description, it is a tool's declaration, which a user may have asked for.
    call["name"].as_str().filter(|_| has_arguments && call.get("description").is_none()).map(Into::into)
}

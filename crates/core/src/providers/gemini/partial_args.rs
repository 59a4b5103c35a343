//! Assembles a call whose arguments Gemini streams as `partialArgs`: values, each addressed by a JSON path.

use serde_json::{Map, Value};

use crate::{Code, Error};

/// The nesting limit of parsed JSON.
const MAX_PATH_SEGMENTS: usize = 128;

pub(super) struct PartialCall {
    /// The index of the call's block in the reply.
    pub block_index: usize,
    pub arguments: Value,
}

impl PartialCall {
    /// Applies one item of `partialArgs`. A string is appended to the one at its path.
    pub fn apply_partial_arg(&mut self, item: &Value) -> Result<(), Error> {
        let path = item["jsonPath"].as_str().unwrap_or_default();
        let slot = resolve_path(&mut self.arguments, path).ok_or_else(|| {
            Error::new(Code::MalformedReply, format!("A streamed argument has the invalid `jsonPath` \"{path}\"."))
        })?;
        let value = ["stringValue", "numberValue", "boolValue"]
            .into_iter()
            .map(|field| &item[field])
            .find(|value| !value.is_null());
        match (slot, value) {
            (Value::String(text), Some(Value::String(suffix))) => text.push_str(suffix),
            (slot, Some(value)) => *slot = value.clone(),
            (slot, None) if item.get("nullValue").is_some() => *slot = Value::Null,
            (_, None) => {}
        }
        Ok(())
    }
}

/// Returns the value at `path`, such as `$.items[0]['a.b']`, and creates what is missing.
fn resolve_path<'a>(root: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    let mut rest = path.strip_prefix('$')?;
    let mut slot = root;
    for _ in 0..MAX_PATH_SEGMENTS {
        (slot, rest) = match rest.as_bytes() {
            [] => return Some(slot),
            [b'.', ..] => {
                let (key, rest) = rest[1..].split_at(rest[1..].find(['.', '[']).unwrap_or(rest.len() - 1));
                if key.is_empty() {
                    return None;
                }
                (get_field(slot, key)?, rest)
            }
            [b'[', quote @ (b'\'' | b'"'), ..] => {
                let (key, rest) = parse_quoted_key(&rest[2..], char::from(*quote))?;
                (get_field(slot, &key)?, rest)
            }
            [b'[', ..] => {
                let (index, rest) = rest[1..].split_once(']')?;
                (get_item(slot, index.parse().ok()?)?, rest)
            }
            _ => return None,
        };
    }
    None
}

/// Returns the unescaped key that ends at `quote` and `]`, and the text after them.
fn parse_quoted_key(text: &str, quote: char) -> Option<(String, &str)> {
    let mut json = String::from('"');
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            character if character == quote => break,
            '"' => json.push_str("\\\""),
            '\\' => match characters.next()? {
                '\'' => json.push('\''),
                escaped => json.extend(['\\', escaped]),
            },
            character => json.push(character),
        }
    }
    json.push('"');
    Some((serde_json::from_str(&json).ok()?, characters.as_str().strip_prefix(']')?))
}

fn get_field<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    if parent.is_null() {
        *parent = Map::new().into();
    }
    Some(parent.as_object_mut()?.entry(key).or_insert(Value::Null))
}

/// Items arrive in order, so `index` may be at most the array's length.
fn get_item(parent: &mut Value, index: usize) -> Option<&mut Value> {
    if parent.is_null() {
        *parent = Value::Array(Vec::new());
    }
    let items = parent.as_array_mut()?;
    if index == items.len() {
        items.push(Value::Null);
    }
    items.get_mut(index)
}

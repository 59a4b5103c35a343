//! Finds numbers in JSON text that would change when they are parsed.

use std::{borrow::Cow, ops::Range};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::truncate_middle;

/// A double represents every integer up to this magnitude exactly.
pub(crate) const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// Every decimal with this many significant digits round-trips through a double.
const EXACT_DIGITS: usize = 15;

/// The maximum number of significant digits needed to identify a double.
const MAX_DIGITS: usize = 17;

/// The range of integers that the consumer of a model's JSON can represent exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntegerRange {
    /// The safe integers of a double, as in JavaScript.
    #[default]
    Double,
    /// The range of `i64` and `u64`.
    Int64,
}

impl IntegerRange {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Describes the first number in `json` that cannot be represented exactly.
    pub(crate) fn describe_inexact_number(self, json: &str) -> Option<String> {
        let literal = truncate_middle(&json[self.find_inexact_numbers(json).next()?], 60);
        Some(format!("the number {literal} cannot be represented exactly, so it must be a string or have fewer digits"))
    }

    /// Converts each number in `json` that cannot be represented exactly to a string.
    pub(crate) fn quote_inexact_numbers(self, json: &str) -> Cow<'_, str> {
        let mut quoted = String::new();
        let mut copied_len = 0;
        for range in self.find_inexact_numbers(json) {
            quoted.extend([&json[copied_len..range.start], "\"", &json[range.clone()], "\""]);
            copied_len = range.end;
        }
        if copied_len == 0 { json.into() } else { (quoted + &json[copied_len..]).into() }
    }

    /// Returns `value` with a string in place of each integer that this range would display differently.
    pub(crate) fn quote_for_display(self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.quote_for_display(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| (key.clone(), self.quote_for_display(field))).collect()
            }
            Value::Number(number) if !number.is_f64() => {
                let literal = number.to_string();
                let is_exact = self.is_exact(&literal) || literal.trim_matches(['-', '0']).len() <= EXACT_DIGITS;
                if is_exact { value.clone() } else { literal.into() }
            }
            _ => value.clone(),
        }
    }

    fn find_inexact_numbers(self, json: &str) -> impl Iterator<Item = Range<usize>> {
        find_numbers(json).filter(move |range| !self.is_exact(&json[range.clone()]))
    }

    fn is_exact(self, literal: &str) -> bool {
        if self == Self::Int64 && (literal.parse::<i64>().is_ok() || literal.parse::<u64>().is_ok()) {
            return true;
        }
        let Ok(value) = literal.parse::<f64>() else { return true };
        let mantissa = literal.split(['e', 'E']).next().unwrap_or_default();
        let significant = mantissa.trim_matches(['-', '0', '.']);
        let digit_count = significant.bytes().filter(u8::is_ascii_digit).count();
        if value.abs() > MAX_SAFE_INTEGER as f64 {
            let has_exponent = mantissa.len() < literal.len();
            return has_exponent && digit_count <= EXACT_DIGITS;
        }
        digit_count <= MAX_DIGITS && (value != 0.0 || digit_count == 0)
    }
}

/// Returns the byte ranges of the number literals in `json`.
fn find_numbers(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let mut index = 0;
    std::iter::from_fn(move || {
        loop {
            let start = index;
            index += 1;
            match bytes.get(start)? {
                b'"' => loop {
                    index += memchr::memchr2(b'"', b'\\', bytes.get(index..)?)? + 1;
                    if bytes[index - 1] == b'"' {
                        break;
                    }
                    index += 1;
                },
                b'-' | b'0'..=b'9' => {
                    let is_in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                    index += bytes[index..].iter().take_while(is_in_number).count();
                    return Some(start..index);
                }
                _ => {}
            }
        }
    })
}

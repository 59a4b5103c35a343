//! Lenient, borrowing field types for provider JSON, in which almost any field may be null or of an unexpected type.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor, value},
};
use serde_json::{Value, value::RawValue};

use crate::{Error, IntegerRange, providers::errors};

pub(crate) fn parse_json<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(errors::make_parse_error)
}

/// A field that accepts any JSON value, and borrows it if it is a string without escapes.
#[derive(Default)]
pub(crate) enum LenientField<'a> {
    #[default]
    Absent,
    Text(Cow<'a, str>),
    Other(Box<Value>),
}

impl LenientField<'_> {
    /// Returns the string, or `""` if the field is absent or has another type.
    pub fn as_str(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn as_value(&self) -> Option<&Value> {
        if let Self::Other(value) = self { Some(value) } else { None }
    }
}

/// Returns the JSON text of a call's arguments, which a server sends as a string or as an object.
pub(crate) fn read_arguments(raw: Option<&RawValue>) -> Result<Cow<'_, str>, Error> {
    let Some(raw) = raw.map(RawValue::get) else { return Ok("".into()) };
    Ok(match parse_json(raw)? {
        LenientField::Absent => "".into(),
        LenientField::Text(text) => text,
        // Parsing rounded an integer. Keep the raw text so that the gate can detect it and reject the call.
        LenientField::Other(_) if IntegerRange::Int64.describe_inexact_number(raw).is_some() => raw.into(),
        LenientField::Other(value) => value.to_string().into(),
    })
}

/// Like [`read_arguments`], for a `value` that is already parsed.
pub(crate) fn to_json_text(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, str::to_owned)
}

pub(crate) fn as_str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn as_array_or_empty(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl<'de: 'a, 'a> Deserialize<'de> for LenientField<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientFieldVisitor)
    }
}

struct LenientFieldVisitor;

macro_rules! visit_as_other {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Self::Value, E> {
            Ok(LenientField::Other(Box::new(value.into())))
        }
    )*};
}

impl<'de> Visitor<'de> for LenientFieldVisitor {
    type Value = LenientField<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(LenientField::Absent)
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(LenientField::Text(text.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(LenientField::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(value::SeqAccessDeserializer::new(items)).map(LenientField::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(value::MapAccessDeserializer::new(fields)).map(LenientField::Other)
    }

    visit_as_other!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
}

/// The first item of a JSON array, deserialized without allocating the array.
pub(crate) struct FirstItem<T>(pub Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for FirstItem<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FirstItemVisitor(PhantomData))
    }
}

struct FirstItemVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FirstItemVisitor<T> {
    type Value = FirstItem<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let first = items.next_element()?;
        while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(FirstItem(first))
    }
}

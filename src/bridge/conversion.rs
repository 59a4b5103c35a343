//! Parses JSON from JavaScript, and converts core errors to N-API errors.

use std::collections::BTreeMap;

use serde::Deserialize;

pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, coderun_core::Error> {
    coderun_core::json::parse(json).map_err(|error| {
        // Strips the line and column, which refer to the internal JSON encoding and not to the user's source.
        let message = error.to_string();
        coderun_core::Error::config(message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem))
    })
}

/// Converts `error` to the exception of a synchronous call. JavaScript rethrows it as a `ConfigError`.
pub(crate) fn to_napi_error(error: coderun_core::Error) -> napi::Error {
    napi::Error::from_reason(error.message)
}

pub(crate) type StringMap = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum TextOr<T> {
    Text(String),
    Other(T),
}

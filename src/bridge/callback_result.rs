//! The return value or exception of a JavaScript callback.

use coderun_core::{Code, Error};
use serde::de::DeserializeOwned;

use super::conversion::parse_json;

pub enum CallbackResult {
    Json(String),
    /// A plain string, passed without JSON encoding.
    Text(String),
    Thrown(String),
}

impl CallbackResult {
    pub fn parse_value<O: DeserializeOwned>(self) -> Result<O, Error> {
        let to_callback_error = |error: Error| Error::new(Code::CallbackFailed, error.message);
        match self {
            Self::Json(json) => parse_json(&json).map_err(to_callback_error),
            Self::Text(text) => {
                serde_json::from_value(text.into()).map_err(|error| Error::new(Code::CallbackFailed, error.to_string()))
            }
            Self::Thrown(json) => Err(parse_json(&json).unwrap_or_else(to_callback_error)),
        }
    }
}

//! Builds a schema from its JSON description.

use coderun_core::{Error, Schema};
use serde::Deserialize;
use serde_json::Value;

use crate::bridge::callback::{FunctionId, create_hook};

/// Estimated native bytes per byte of JSON spec. Reported to the garbage collector so that it collects handles
/// promptly.
pub(super) const BYTES_PER_SPEC_BYTE: usize = 24;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SchemaSpec {
    json: Value,
    validate: Option<FunctionId>,
}

impl SchemaSpec {
    pub(super) fn into_schema(self, format_option_name: impl FnOnce() -> String) -> Result<Schema, Error> {
        match self.validate {
            Some(function_id) => Ok(Schema::custom(self.json, create_hook(function_id))),
            None => {
                Schema::new(self.json).map_err(|error| Error::config(format!("{} is {error}.", format_option_name())))
            }
        }
    }
}

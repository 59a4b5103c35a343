//! The `Schema` type and its validator variants.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    compiler::compile_schema,
    defaults::{fill_defaults, has_defaults},
    issues, keywords,
};
use crate::{Error, Hook, RunContext};

/// A schema for a tool's arguments or an agent's output.
#[derive(derive_more::Debug, Clone)]
pub struct Schema {
    json: Arc<Value>,
    #[debug(skip)]
    validator: Validator,
    fills_defaults: bool,
}

#[derive(Clone)]
enum Validator {
    JsonSchema(Arc<OnceLock<Result<jsonschema::Validator, String>>>),
    /// Also rejects properties that the schema does not list.
    Closed(Arc<OnceLock<Result<jsonschema::Validator, String>>>),
    Advisory(Arc<OnceLock<Result<jsonschema::Validator, String>>>),
    Custom(Hook<Validation, Result<Value, String>>),
}

/// The argument of a custom validator.
#[derive(Debug, Serialize)]
pub struct Validation {
    /// The current run, agent and turn.
    pub run: RunContext,
    /// The call's idempotency key if `value` is tool arguments, or `output` if it is the run's output.
    pub key: Arc<str>,
    /// The unvalidated value from the model.
    pub value: Arc<Value>,
}

impl Schema {
    /// Compiles the JSON Schema `json`. Every `$ref` must be local, because remote schemas are not fetched.
    ///
    /// # Errors
    ///
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `json` is not a valid JSON Schema.
    pub fn new(json: Value) -> Result<Self, Error> {
        Self::check_keywords(&json)?;
        Self::from_stored(json)
    }

    /// Returns an error if `json` would accept every value because its keys are not JSON Schema keywords.
    pub(crate) fn check_keywords(json: &Value) -> Result<(), Error> {
        let Some(pointer) = keywords::find_misplaced_key(json, true) else { return Ok(()) };
        Err(Error::config(format!(
            "not a JSON Schema: `{pointer}` is not a keyword, so nothing there would be validated. \
             Pass the schema itself, with the fields of an object under `properties`"
        )))
    }

    /// Compiles a schema that was accepted when its run was created.
    pub(crate) fn from_stored(json: Value) -> Result<Self, Error> {
        let validator = compile_schema(&json).map_err(Error::config)?;
        Ok(Self {
            fills_defaults: has_defaults(&json),
            json: Arc::new(json),
            validator: Validator::JsonSchema(Arc::new(Ok(validator).into())),
        })
    }

    /// Returns a schema that accepts any object.
    pub fn any_object() -> Self {
        Self::new_lazy(json!({ "type": "object", "properties": {} }))
    }

    /// Creates a schema that is compiled on first use. If `json` is invalid, every value fails validation.
    pub(crate) fn new_lazy(json: Value) -> Self {
        Self { json: Arc::new(json), validator: Validator::JsonSchema(Arc::default()), fills_defaults: false }
    }

    /// Creates a schema for a built-in tool. It rejects unknown arguments, because ignoring one would change the call's
    /// meaning.
    pub(crate) fn new_closed(json: Value) -> Self {
        Self { validator: Validator::Closed(Arc::default()), ..Self::new_lazy(json) }
    }

    /// Creates a schema for a tool that also validates its own arguments. If `json` is invalid, every value passes.
    pub(crate) fn new_advisory(json: Value) -> Self {
        Self { validator: Validator::Advisory(Arc::default()), ..Self::new_lazy(json) }
    }

    /// Creates a schema that sends `json` to the model and validates with `validate`, which returns the value to use or
    /// an error message.
    pub fn custom(json: Value, validate: Hook<Validation, Result<Value, String>>) -> Self {
        Self { json: Arc::new(json), validator: Validator::Custom(validate), fills_defaults: false }
    }

    /// Returns the JSON Schema that is sent to the model.
    pub fn json(&self) -> &Value {
        &self.json
    }

    fn compile_validator(&self) -> Result<jsonschema::Validator, String> {
        if !matches!(self.validator, Validator::Closed(_)) {
            return compile_schema(&self.json);
        }
        let mut closed = Value::clone(&self.json);
        keywords::forbid_unknown_properties(&mut closed);
        compile_schema(&closed)
    }

    pub(crate) async fn validate_value(&self, input: Validation) -> Result<Arc<Value>, String> {
        match &self.validator {
            Validator::Advisory(compiled) if compiled.get_or_init(|| compile_schema(&self.json)).is_err() => {
                Ok(input.value)
            }
            Validator::JsonSchema(compiled) | Validator::Closed(compiled) | Validator::Advisory(compiled) => {
                let validator = compiled.get_or_init(|| self.compile_validator()).as_ref()?;
                let mut value = input.value;
                if !validator.is_valid(&value) {
                    return Err(issues::describe_issues(&self.json, validator, &value));
                }
                if self.fills_defaults {
                    fill_defaults(&self.json, Arc::make_mut(&mut value));
                }
                Ok(value)
            }
            Validator::Custom(validate) => validate.call(input).await.map_err(|error| error.message)?.map(Arc::new),
        }
    }
}

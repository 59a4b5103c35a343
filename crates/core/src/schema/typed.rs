//! Schemas that are derived from Rust types.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Hook, Schema, Validation};

impl Schema {
    /// Derives the schema of `T`. A value is valid if it matches that schema and deserialises as a `T`.
    pub fn of<T: JsonSchema + DeserializeOwned>() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let json = settings.into_generator().into_root_schema_for::<T>().to_value();
        let json_schema = Self::new_lazy(json.clone());
        let validate = move |input: Validation| {
            let json_schema = json_schema.clone();
            async move {
                let value = json_schema.validate_value(input).await;
                Ok(value.and_then(|value| {
                    T::deserialize(&*value).map(|_| Value::clone(&value)).map_err(|error| error.to_string())
                }))
            }
        };
        Self::custom(json, Hook::new(validate))
    }
}

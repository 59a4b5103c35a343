//! Compiles a JSON Schema without network access.

use serde_json::Value;

use super::upgrade::{convert_nullable, transform_schema};

pub(super) fn compile_schema(json: &Value) -> Result<jsonschema::Validator, String> {
    let json = &transform_schema(json, &mut convert_nullable);
    let options = jsonschema::options().offline().should_validate_formats(true);
    options.build(json).map_err(|error| format!("not a valid JSON Schema: at `{}`, {error}", error.instance_path()))
}

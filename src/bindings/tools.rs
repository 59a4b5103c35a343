//! Builds tools from their JSON descriptions, and returns them as opaque handles.

use std::{sync::Arc, time::Duration};

use coderun_core::{Error, Hook, Schema, Tool, ToolOutput};
use napi::bindgen_prelude::External;
use napi_derive::napi;
use serde::Deserialize;

use super::schemas::{BYTES_PER_SPEC_BYTE, SchemaSpec};
use crate::bridge::{
    callback::{self, FunctionId},
    callback_result::CallbackResult,
    conversion::{parse_json, to_napi_error},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ToolSpec {
    name: Option<String>,
    description: Option<String>,
    parameters: Option<SchemaSpec>,
    execute: Option<FunctionId>,
    needs_approval: Option<bool>,
    is_read_only: Option<bool>,
    idempotent: Option<bool>,
    timeout_ms: Option<u64>,
}

impl ToolSpec {
    /// Builds the tool. If `execute` is `None`, the spec only overrides fields of `base`.
    fn into_tool(self, base: Option<Tool>) -> Result<Tool, Error> {
        let name = self.name.as_deref().unwrap_or_default();
        let mut tool = match (base, self.execute) {
            (_, Some(function_id)) => {
                let parameters =
                    self.parameters.map(|spec| spec.into_schema(|| format!("`parameters` of the tool `{name}`")));
                let execute = Hook::new(move |call| async move {
                    match callback::invoke_callback(function_id, call).await? {
                        CallbackResult::Text(text) => Ok(ToolOutput::text(text)),
                        other => other.parse_value(),
                    }
                });
                Tool::from_hook(name, "", parameters.transpose()?.unwrap_or_else(Schema::any_object), execute)
            }
            (Some(base), None) => base,
            (None, None) => return Err(Error::config(format!("The tool `{name}` has no `execute`."))),
        };
        tool.name = self.name.map_or(tool.name, Into::into);
        tool.description = self.description.unwrap_or(tool.description);
        tool.needs_approval = self.needs_approval.unwrap_or(tool.needs_approval);
        tool.read_only = self.is_read_only.unwrap_or(tool.read_only);
        tool.idempotent = self.idempotent.unwrap_or(tool.idempotent);
        tool.timeout = self.timeout_ms.map(Duration::from_millis).or(tool.timeout);
        tool.validate().map(|()| tool)
    }
}

#[napi(catch_unwind)]
pub fn define_tool(spec: String, base: Option<&External<Arc<Tool>>>) -> napi::Result<External<Arc<Tool>>> {
    let tool = parse_json::<ToolSpec>(&spec)
        .and_then(|spec| spec.into_tool(base.map(|base| Tool::clone(base))))
        .map_err(to_napi_error)?;
    Ok(External::new_with_size_hint(Arc::new(tool), spec.len() * BYTES_PER_SPEC_BYTE))
}

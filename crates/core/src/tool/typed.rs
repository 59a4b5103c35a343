//! Tools whose arguments and output are Rust types.

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Schema, Tool, ToolCall, ToolError, ToolOutput};

impl Tool {
    /// Creates a tool with arguments of type `Args`. A string `Output` is sent as text, and any other as JSON.
    pub fn typed<Args, Output, F>(
        name: &str,
        description: &str,
        execute: impl Fn(Args, ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        Args: JsonSchema + DeserializeOwned,
        Output: Serialize,
        F: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        Self::new(name, description, Schema::of::<Args>(), move |call| {
            let execution = call.parse_args().map(|args| execute(args, call));
            async move {
                Ok(match serde_json::to_value(execution?.await?)? {
                    Value::String(text) => ToolOutput::text(text),
                    other => ToolOutput::text(other.to_string()),
                })
            }
        })
    }
}

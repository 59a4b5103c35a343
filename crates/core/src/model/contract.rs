//! A model reads a [`Request`] and writes its response into a [`ReplyBuilder`].
//!
//! A model makes one attempt. The loop handles retries, fallbacks and budgets, so they apply to every model.

use std::{any::Any, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{BoxFuture, Error, Message, Pricing, RateLimiter, ReplyBuilder, RunContext};

/// The default value of [`Model::max_retries`].
pub const DEFAULT_MAX_RETRIES: u32 = 3;

/// A language model. Implement it for a provider that [`HttpModel`](crate::providers::HttpModel) does not support.
pub trait Model: Send + Sync {
    /// The model name in events, logs and records.
    fn name(&self) -> &str;

    /// Streams the response to `request` into `builder`, and returns the finish reason.
    ///
    /// # Errors
    /// The [`Code`](crate::Code) that classifies the provider's failure. A stream that closes without a finish reason
    /// must fail with `IncompleteReply`.
    fn generate_reply<'a>(
        &'a self,
        request: Request<'a>,
        builder: &'a mut ReplyBuilder,
    ) -> BoxFuture<'a, Result<Finish, Error>>;

    /// The provider name in logs and traces: OpenTelemetry's `gen_ai.provider.name`.
    fn provider(&self) -> &str {
        "custom"
    }

    /// The server's host and port, for logs and traces.
    fn address(&self) -> Option<(&str, u16)> {
        None
    }

    /// The maximum number of retries after a retryable error.
    fn max_retries(&self) -> u32 {
        DEFAULT_MAX_RETRIES
    }

    /// The limiter that this model's requests share. Without one, a 429 is an ordinary retry, and an outage fails a run.
    fn rate_limiter(&self) -> Option<&RateLimiter> {
        None
    }

    /// The time after which a request that has produced no content is abandoned and retried.
    fn first_token_timeout(&self) -> Option<Duration> {
        None
    }

    /// Whether a request can act outside the provider, as a hosted MCP tool can. If so, a request that the provider may
    /// have accepted is never sent again automatically.
    fn has_side_effects(&self) -> bool {
        false
    }

    /// The configured output token limit.
    fn max_tokens(&self) -> Option<u64> {
        None
    }

    /// The token prices. Required by a budget in dollars.
    fn pricing(&self) -> Option<Pricing> {
        None
    }

    /// Credentials to redact from records and logs.
    fn secrets(&self) -> &[String] {
        &[]
    }
}

/// The name, description and parameter schema of a tool, as sent to a model.
pub trait ToolDeclaration: Send + Sync {
    /// The tool name that the model uses in calls.
    fn name(&self) -> &str;

    /// The description from which the model decides when to call the tool.
    fn description(&self) -> &str;

    /// The JSON Schema of the tool's arguments.
    fn parameters(&self) -> &Value;

    /// Returns a JSON object with `name`, `description` and `parameters`.
    fn to_declaration_json(&self) -> Value {
        serde_json::json!({ "name": self.name(), "description": self.description(), "parameters": self.parameters() })
    }
}

/// The input of one model request.
#[derive(derive_more::Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The context of the run and turn that make the request.
    pub run: &'a RunContext,
    /// The system prompt, which may be empty.
    pub system: &'a str,
    /// The messages that fit in the context window.
    pub messages: &'a [Arc<Message>],
    /// The tools that the model may call.
    #[debug(skip)]
    pub tools: &'a [Arc<dyn ToolDeclaration>],
    /// The JSON Schema of the final output. The system prompt also includes it.
    pub output_schema: Option<&'a Value>,
    /// True after two outputs failed schema validation. Enforcing `output_schema` then takes priority over sending
    /// `tools`.
    pub prioritizes_schema: bool,
    /// True if this is a request to summarize older turns, to which no response format applies.
    pub is_summary: bool,
    /// True if the model has called a tool since the last user message, which satisfies a forced tool choice.
    pub has_called_tool: bool,
    /// The output token limit: [`Model::max_tokens`], capped at the remaining budget.
    pub max_tokens: Option<u64>,
    /// State cached by this model's previous request in the run.
    pub cache: &'a ModelCache,
}

/// Model-specific state that is cached between the requests of one run.
#[derive(derive_more::Debug, Default)]
pub struct ModelCache(#[debug(skip)] Mutex<Option<Box<dyn Any + Send>>>);

impl ModelCache {
    /// Removes and returns the cached value. Returns `T::default()` if the cache is empty or contains another type.
    pub fn take_value<T: Default + 'static>(&self) -> Box<T> {
        self.0.lock().take().and_then(|value| value.downcast().ok()).unwrap_or_default()
    }

    /// Caches `value` for the next request.
    pub fn store_value<T: Send + 'static>(&self, value: Box<T>) {
        *self.0.lock() = Some(value);
    }
}

/// The finish reason of a complete response. Refusals and failures are reported as errors instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model finished its output or its tool calls.
    Stop,
    /// The response was truncated at the output token limit.
    Length,
    /// The model paused its turn, and needs another request to continue.
    Paused,
}

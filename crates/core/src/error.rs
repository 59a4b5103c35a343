//! The error type, error codes and run statuses.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An error with a stable [`Code`] and an actionable message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct Error {
    /// The error code.
    pub code: Code,
    /// The human-readable message. It never contains an API key.
    pub message: String,
    /// Whether the same request may succeed if it is sent again.
    #[serde(default)]
    pub retryable: bool,
    /// The provider's HTTP status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The retry delay that the provider requested, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// Code-specific data, such as the proposal that a policy denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<Value>>,
}

impl Error {
    /// Creates an error. `retryable` is true if `code` is a transient provider failure.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let retryable = code.is_transient();
        Self { code, message: message.into(), retryable, status: None, retry_after_ms: None, details: None }
    }

    /// Creates a [`Code::InvalidConfig`] error.
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidConfig, message)
    }

    /// Creates a [`Code::InvalidConfig`] error with `option_name` in `details.option`.
    pub(crate) fn invalid_option(option_name: &str, message: impl Into<String>) -> Self {
        Self::config(message).with_details(serde_json::json!({ "option": option_name }))
    }

    /// Creates a [`Code::ToolFailed`] error.
    pub fn tool(message: impl std::fmt::Display) -> Self {
        Self::new(Code::ToolFailed, message.to_string())
    }

    pub(crate) fn with_details(self, details: Value) -> Self {
        Self { details: Some(Box::new(details)), ..self }
    }

    /// Creates a [`Code::Internal`] error from the `payload` that `catch_unwind` returned.
    pub fn from_panic(payload: Box<dyn std::any::Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::new(Code::Internal, format!("Rust code panicked: {}", text.unwrap_or("no message")))
    }
}

/// The kind of an [`Error`]. The snake_case names are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS, schemars::JsonSchema), ts(rename = "ErrorCode"))]
#[non_exhaustive]
pub enum Code {
    /// An option is invalid or missing.
    InvalidConfig,
    /// The provider rejected the API key.
    Authentication,
    /// The account has no credit or quota left.
    QuotaExhausted,
    /// The provider has no model with the requested name.
    ModelNotFound,
    /// The base URL does not point to the provider's API.
    EndpointNotFound,
    /// The provider rejected the request.
    BadRequest,
    /// The conversation exceeds the model's context window, even after compaction.
    ContextOverflow,
    /// The provider's rate limit was exceeded.
    RateLimited,
    /// The provider failed or is overloaded.
    ServerError,
    /// The connection to the provider failed.
    ConnectionFailed,
    /// The provider sent no data within the idle timeout.
    StreamStalled,
    /// The response ended before it was complete.
    IncompleteReply,
    /// The response is empty or violates the protocol.
    MalformedReply,
    /// The response exceeded a size or nesting limit.
    ReplyTooLarge,
    /// The model refused, or the provider filtered the response.
    Refused,
    /// The response was truncated at the output token limit.
    Truncated,
    /// The run exceeded its timeout.
    Timeout,
    /// The caller cancelled the run.
    Aborted,
    /// The run reached its turn limit without a final output.
    MaxIterationsReached,
    /// The model kept repeating a tool call that was refused.
    RepeatedCall,
    /// A guardrail blocked the input, or every output attempt.
    GuardrailBlocked,
    /// No output attempt matched the output schema.
    SchemaValidationFailed,
    /// A policy denied a call or a handoff.
    PolicyDenied,
    /// A policy requires approval, and no approver is available.
    ApprovalRequired,
    /// The remaining budget is insufficient for the next request.
    BudgetExceeded,
    /// A tool failed.
    ToolFailed,
    /// An MCP server failed to start, was unreachable or sent an invalid response.
    McpFailed,
    /// A user callback failed or returned an invalid value.
    CallbackFailed,
    /// A replay differs from its recording.
    ReplayDiverged,

    /// The runtime is closed. Another runtime can resume its runs.
    RuntimeClosed,
    /// The database is full, locked, corrupt, unreachable or has a newer schema version.
    StoreFailed,
    /// Another process acquired the run's lease, or the run was deleted.
    LeaseLost,
    /// The id is already in use, or the session's current state does not allow this run.
    Conflict,
    /// The caller has no run with that id.
    RunNotFound,
    /// Tool outputs for a suspended run are unknown, missing or conflicting.
    InvalidOutputs,
    /// The run is suspended, and none of its pending approvals or tool calls has been resolved.
    NothingAnswered,
    /// The run started with a `context`, and cannot resume without one.
    ContextRequired,
    /// The caller lacks the role that the operation requires.
    Forbidden,
    /// Rust code panicked.
    Internal,
}

impl Code {
    fn is_transient(self) -> bool {
        use Code::*;
        matches!(self, RateLimited | ServerError | ConnectionFailed | StreamStalled | IncompleteReply | MalformedReply)
    }

    /// Returns true if this code triggers a fallback model. `Refused` is excluded: retrying a refusal with another
    /// model is the caller's decision.
    pub(crate) fn allows_fallback(self) -> bool {
        use Code::*;
        self.is_transient()
            || matches!(
                self,
                Authentication | QuotaExhausted | ModelNotFound | EndpointNotFound | ContextOverflow | ReplyTooLarge
            )
    }

    /// Returns true if this code originates from a model request.
    pub fn is_provider_error(self) -> bool {
        self.allows_fallback() || matches!(self, Self::BadRequest | Self::Refused)
    }

    /// Returns the status of a run that ends with this code.
    pub fn to_status(self) -> Status {
        match self {
            Code::Refused => Status::Refused,
            Code::Truncated => Status::Truncated,
            Code::Timeout => Status::Timeout,
            Code::Aborted => Status::Aborted,
            Code::MaxIterationsReached | Code::RepeatedCall => Status::MaxIterationsReached,
            Code::GuardrailBlocked => Status::GuardrailBlocked,
            Code::SchemaValidationFailed => Status::SchemaValidationFailed,
            Code::PolicyDenied => Status::PolicyDenied,
            Code::ApprovalRequired => Status::RequiresAction,
            Code::BudgetExceeded => Status::BudgetExceeded,
            _ => Status::Error,
        }
    }
}

/// The final status of a run. Only `Completed` is a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "RunStatus"))]
pub enum Status {
    /// The output is complete and passed every check.
    Completed,
    /// The run failed. The error's [`Code`] identifies the cause.
    Error,
    /// The run exceeded its timeout.
    Timeout,
    /// The caller cancelled the run.
    Aborted,
    /// The run reached its turn limit.
    MaxIterationsReached,
    /// A guardrail blocked the input, or every output attempt.
    GuardrailBlocked,
    /// No output attempt matched the output schema.
    SchemaValidationFailed,
    /// The response was truncated at the output token limit.
    Truncated,
    /// The model refused, or the provider filtered the response.
    Refused,
    /// A policy denied a call or a handoff.
    PolicyDenied,
    /// The run stopped before exceeding its budget.
    BudgetExceeded,
    /// The run requires an approval or a tool output.
    RequiresAction,
}

impl Status {
    pub(crate) fn from_error(error: Option<&Error>) -> Self {
        error.map_or(Status::Completed, |error| error.code.to_status())
    }
}

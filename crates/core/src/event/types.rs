//! Event types and their payloads.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Code, Error, Status, ToolOutput};

/// The kind of value that a guardrail validates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Stage {
    /// The prompt, or a steering message.
    Input,
    /// A tool call.
    Tool,
    /// The final output.
    Output,
}

/// An event emitted by a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "PlainEvent"))]
#[non_exhaustive]
pub enum Event {
    /// The agent's phase changed.
    #[cfg_attr(test, ts(skip))]
    StateChanged {
        /// The new phase.
        state: Phase,
        /// The call that is pending approval, if any.
        #[serde(flatten)]
        call: Option<CallInfo>,
    },
    /// A turn started. The model request follows.
    IterationStart {
        /// The 1-based turn number.
        iteration: u32,
    },
    /// A chunk of the model's reasoning.
    Thinking {
        /// The text added since the previous event of this type.
        chunk: String,
    },
    /// A chunk of the model's text.
    Stream {
        /// The text added since the previous event of this type.
        chunk: String,
    },
    /// The structured output received so far. It is unvalidated, and for display only.
    PartialOutput {
        /// The partial JSON value, with unterminated strings and brackets closed.
        #[cfg_attr(test, ts(type = "unknown"))]
        output: Value,
    },
    /// The model requested a tool call. The gate has not checked it yet.
    ToolCall(CallInfo),
    /// A chunk of output from a running tool.
    ToolOutput {
        /// The tool's name.
        tool: Arc<str>,
        /// The call id in the conversation history.
        id: Arc<str>,
        /// The text added since the previous event of this type.
        chunk: String,
    },
    /// A tool call ended, whether or not it was executed.
    ToolResult {
        /// The tool's name.
        tool: Arc<str>,
        /// The call id in the conversation history.
        id: Arc<str>,
        /// The result of the call.
        result: CallResult,
    },
    /// A tool call is pending approval.
    PermissionRequest(CallInfo),
    /// An approval request was resolved or cancelled.
    PermissionResponse {
        /// The tool's name.
        tool: Arc<str>,
        /// The call id in the conversation history.
        id: Arc<str>,
        /// Whether the call was approved.
        approved: bool,
        /// The request's id, in a durable run.
        #[cfg_attr(test, ts(optional))]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approval_id: Option<Arc<str>>,
        /// How the request was resolved, in a durable run.
        #[cfg_attr(test, ts(optional))]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        outcome: Option<ApprovalOutcome>,
        /// The id of the user who made the decision, in a durable run.
        #[cfg_attr(test, ts(optional))]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answered_by: Option<Arc<str>>,
    },
    /// A guardrail blocked an input, a tool call or an output.
    GuardrailBlocked {
        /// The guardrail's stage.
        stage: Stage,
        /// The reason that the guardrail returned.
        error: String,
        /// The tool's name, if `stage` is `tool`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[cfg_attr(test, ts(optional))]
        tool: Option<Arc<str>>,
    },
    /// An event emitted by a subagent.
    #[cfg_attr(test, ts(skip))]
    SubagentEvent {
        /// The subagent's name.
        subagent: Arc<str>,
        /// The id of the call that started the subagent.
        id: Arc<str>,
        /// Identifies this instance of the subagent. A call's id is unique only within its scope.
        #[serde(default, skip_serializing_if = "str::is_empty")]
        scope: Arc<str>,
        /// The subagent's event.
        event: Box<Event>,
    },
    /// The conversation was handed off to another agent.
    Handoff {
        /// The name of the source agent.
        from: Arc<str>,
        /// The name of the target agent.
        to: Arc<str>,
    },
    /// The agent created or updated its plan.
    Plan {
        /// All steps of the plan.
        steps: Vec<PlanStep>,
    },
    /// Older turns have been summarised.
    Compaction {
        /// The number of messages that this compaction added to the summary.
        summarised_messages: usize,
        /// The summary that replaces those messages in model requests.
        #[cfg_attr(test, ts(optional = false))]
        #[serde(default, skip_serializing_if = "String::is_empty")]
        summary: String,
    },
    /// The provider rejected an image. In later requests and in the history, a note replaces the images in question.
    ImagesRemoved {
        /// The number of images that were replaced.
        image_count: usize,
        /// The error code.
        code: Code,
        /// The error message.
        error: String,
    },
    /// A request must wait before it is sent. Emitted once for each wait.
    Queued {
        /// What it waits for.
        reason: QueueReason,
    },
    /// A request failed and will be retried. Discard the text and the reasoning of its response.
    Retry {
        /// The 1-based retry number.
        attempt: u32,
        /// The delay before the retry, in milliseconds.
        delay_ms: u64,
        /// The error code.
        code: Code,
        /// The error message.
        error: String,
    },
    /// A model failed, and the run continues with another. Discard the text and the reasoning of its response.
    Fallback {
        /// The name of the model that failed.
        #[cfg_attr(test, ts(optional = false))]
        #[serde(default, skip_serializing_if = "String::is_empty")]
        from: String,
        /// The name of the fallback model.
        #[cfg_attr(test, ts(optional = false))]
        #[serde(default, skip_serializing_if = "String::is_empty")]
        to: String,
        /// The error code.
        code: Code,
        /// The error message.
        error: String,
    },
    /// The run has failed. `Done` follows.
    Error {
        /// The error code.
        code: Code,
        /// The error message.
        error: String,
    },
    /// The last event.
    #[cfg_attr(test, ts(skip))]
    Done {
        /// The run's final status.
        status: Status,
    },
}

impl Event {
    pub(crate) fn new_retry(attempt: u32, delay_ms: u64, error: &Error) -> Self {
        Self::Retry { attempt, delay_ms, code: error.code, error: error.message.clone() }
    }
}

/// Why a model request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub enum QueueReason {
    /// The provider's rate limit, or the configured one, has no capacity for it yet.
    RateLimit,
    /// The provider is unavailable, and the run is durable.
    Outage,
}

/// The tool call data in an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
pub struct CallInfo {
    /// The tool's name.
    pub tool: Arc<str>,
    /// The call id in the conversation history.
    pub id: Arc<str>,
    /// The scope of the subagent that made the call, in an event that is emitted outside that scope.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    #[cfg_attr(test, ts(as = "Option<String>"))]
    pub scope: Arc<str>,
    /// The arguments.
    #[cfg_attr(test, ts(type = "Record<string, unknown>"))]
    pub args: Arc<Value>,
    /// The id used to resolve the approval request, in a durable run.
    #[serde(rename = "approvalId", default, skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<Arc<str>>,
}

/// The result of a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CallResult {
    /// The tool's output, or the reason that the tool was not executed.
    pub output: ToolOutput,
    /// In a durable run, whether this is subagent output that its ancestors' output guardrails have not validated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
}

/// The resolution of an approval request in a durable run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum ApprovalOutcome {
    /// The user approved the call.
    Approved,
    /// The user denied the call.
    Denied,
    /// The request expired without a decision.
    Expired,
    /// The run or the subagent ended before a decision.
    Cancelled,
}

/// An agent's execution phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum Phase {
    /// Waiting for a model response.
    Thinking,
    /// Running tools.
    Executing,
    /// Waiting for an approval.
    Waiting,
    /// Ended successfully.
    Completed,
    /// Ended with an error.
    Failed,
}

/// One step of an agent's plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PlanStep {
    /// The description of the step.
    pub step: String,
    /// `pending`, `in_progress` or `completed`.
    #[cfg_attr(test, ts(type = "'pending' | 'in_progress' | 'completed'"))]
    pub status: String,
}

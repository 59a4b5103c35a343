//! The result of a run, derived from its final state.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::{Divergence, Error, History, Record, Reply, Status, ToolOutput, Usage, journal::reducer::State};

/// The result of a successful or failed run.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use = "a failed run is a result too: check `status`, or call `into_result`"]
#[non_exhaustive]
pub struct RunResult {
    /// The run's terminal status.
    pub status: Status,
    /// The final output. Empty after a failure, except that a truncated output is returned as received.
    pub content: String,
    /// The final output, parsed by the output schema. See [`output`](Self::output).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_output: Option<Arc<Value>>,
    /// The reasoning of all turns.
    pub thinking: String,
    /// All tool calls, in order, excluding those made by subagents.
    pub tool_calls: Vec<CallRecord>,
    /// The run's total usage, including subagents.
    pub usage: Usage,
    /// The input history plus the messages that this run added. It is valid input for another run.
    pub history: History,
    /// The number of model responses.
    pub iterations: u32,
    /// The name of the agent that was active when the run ended.
    pub last_agent: Arc<str>,
    /// The terminal error, if the run failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// The audit record, if [`RunRequest::record`](crate::RunRequest::record) was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    /// The first difference between a replay and its recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
}

/// A tool call and its output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CallRecord {
    /// The call's id in the conversation history.
    pub id: Arc<str>,
    /// The tool's name.
    pub name: Arc<str>,
    /// The arguments.
    pub args: Arc<Value>,
    /// The tool's output, or the reason that the call was not executed.
    pub output: ToolOutput,
}

impl RunResult {
    /// Whether the status is `Completed`.
    pub fn success(&self) -> bool {
        self.status == Status::Completed
    }

    /// Returns the result of a completed run, so that `?` propagates a failure.
    ///
    /// # Errors
    /// The error that the run ended with, or `ApprovalRequired` for a durable run that has not ended.
    pub fn into_result(self) -> Result<Self, Error> {
        self.check_success().map(|()| self)
    }

    fn check_success(&self) -> Result<(), Error> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None if self.success() => Ok(()),
            None => Err(Error::new(
                crate::Code::ApprovalRequired,
                "The run has not ended. It is executing, or waits for an approval or a tool output.",
            )),
        }
    }

    /// Deserializes `structured_output` as a `T`.
    ///
    /// # Errors
    /// The run's terminal error, if it failed. `InvalidConfig` if the agent has no output schema.
    /// `SchemaValidationFailed` if the output does not deserialize as a `T`.
    pub fn output<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        self.check_success()?;
        let value =
            self.structured_output.as_deref().ok_or_else(|| Error::config("The agent has no output schema."))?;
        T::deserialize(value).map_err(|error| Error::new(crate::Code::SchemaValidationFailed, error.to_string()))
    }

    /// Builds the result from `state`. If `has_output_guardrails` is true, `content` excludes text that has not passed
    /// them.
    pub(crate) fn from_state(state: &State, has_output_guardrails: bool) -> Self {
        let error = state.ended.clone().flatten();
        let truncated_output =
            state.output.as_ref().filter(|output| error.is_some() && output.is_truncated && !has_output_guardrails);
        let output = state.get_final_output().or(truncated_output);
        let thinking = state
            .messages
            .iter()
            .skip(state.history_length)
            .filter_map(|message| message.as_reply())
            .map(Reply::to_thinking_text);
        let tool_calls = state.calls.iter().filter_map(|call| {
            Some(CallRecord {
                id: call.id.clone(),
                name: call.name.clone(),
                args: call.get_args_or_empty(),
                output: call.get_output()?.clone(),
            })
        });
        Self {
            status: Status::from_error(error.as_ref()),
            content: output.map(|output| output.text.to_string()).unwrap_or_default(),
            structured_output: output.and_then(|output| output.structured.clone()),
            thinking: thinking.collect(),
            tool_calls: tool_calls.collect(),
            usage: state.total_usage,
            history: History { messages: state.messages.clone(), summary: state.window.get_summary() },
            iterations: state.turn,
            last_agent: state.agents.last().cloned().unwrap_or_default(),
            error,
            record: None,
            divergence: None,
        }
    }
}

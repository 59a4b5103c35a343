//! Filters run data for an untrusted client.
//!
//! The filter is an allow-list: every value is rebuilt field by field, so a new field or event is not sent until it is
//! listed here.

use serde_json::Value;

use crate::{
    CallRecord, CallResult, Code, Error, Event, History, LogEvent, LogKind, Message, RunResult, ToolOutput, Usage,
    runtime::{outcome::Outcome, worker::event_buffer::Update},
};

const TOOL_FAILED_MESSAGE: &str = "The tool failed.";

/// Log fields that are visible to every client.
const PUBLIC_LOG_FIELDS: &[&str] = &[
    "answeredBy",
    "approved",
    "args",
    "callId",
    "callKey",
    "calls",
    "clientSide",
    "code",
    "decision",
    "finish",
    "idempotencyKey",
    "name",
    "outcome",
    "pass",
    "policyVersion",
    "proposalHash",
    "publicReason",
    "resource",
    "resultMode",
    "stage",
    "status",
    "success",
    "to",
    "tool",
    "upto",
];

/// Log fields that are redacted or omitted unless `has_details` is true.
const DETAILED_LOG_FIELDS: &[&str] = &["error", "metadata", "model", "reason", "usage"];

#[derive(Clone, Copy)]
pub(super) struct ClientView {
    /// If true, error messages, policy reasons, costs and model names are also client-visible.
    pub has_details: bool,
}

impl ClientView {
    pub fn filter_update(self, Update { cursor, at_ms, event, outcome }: Update) -> Update {
        let outcome = outcome.map(|outcome| Box::new(self.filter_outcome(*outcome)));
        Update { cursor, at_ms, event: self.filter_event(event), outcome }
    }

    fn filter_event(self, event: Event) -> Event {
        let filter_model = |name: String| if self.has_details { name } else { String::new() };
        match event {
            Event::StateChanged { state, call } => Event::StateChanged { state, call },
            Event::IterationStart { iteration } => Event::IterationStart { iteration },
            // The loop emits these three events only if output is not buffered for a guardrail.
            Event::Thinking { chunk } => Event::Thinking { chunk },
            Event::Stream { chunk } => Event::Stream { chunk },
            Event::PartialOutput { output } => Event::PartialOutput { output },
            Event::ToolCall(call) => Event::ToolCall(call),
            Event::ToolOutput { tool, id, chunk } => Event::ToolOutput { tool, id, chunk },
            Event::ToolResult { tool, id, result: CallResult { output, unchecked } } => {
                let result = CallResult { output: self.filter_output(output, unchecked), unchecked };
                Event::ToolResult { tool, id, result }
            }
            Event::PermissionRequest(call) => Event::PermissionRequest(call),
            Event::PermissionResponse { tool, id, approved, approval_id, outcome, answered_by } => {
                Event::PermissionResponse { tool, id, approved, approval_id, outcome, answered_by }
            }
            Event::GuardrailBlocked { stage, error, tool } => {
                Event::GuardrailBlocked { stage, error: self.filter_message(Code::GuardrailBlocked, error), tool }
            }
            Event::SubagentEvent { subagent, id, scope, event } => {
                Event::SubagentEvent { subagent, id, scope, event: Box::new(self.filter_event(*event)) }
            }
            Event::Handoff { from, to } => Event::Handoff { from, to },
            Event::ImagesRemoved { image_count, code, error } => {
                Event::ImagesRemoved { image_count, code, error: self.filter_message(code, error) }
            }
            Event::Queued { reason } => Event::Queued { reason },
            Event::Plan { steps } => Event::Plan { steps },
            Event::Compaction { summarised_messages, summary: _ } => {
                Event::Compaction { summarised_messages, summary: String::new() }
            }
            Event::Retry { attempt, delay_ms, code, error } => {
                Event::Retry { attempt, delay_ms, code, error: self.filter_message(code, error) }
            }
            Event::Fallback { from, to, code, error } => Event::Fallback {
                from: filter_model(from),
                to: filter_model(to),
                code,
                error: self.filter_message(code, error),
            },
            Event::Error { code, error } => Event::Error { code, error: self.filter_message(code, error) },
            Event::Done { status } => Event::Done { status },
        }
    }

    pub fn filter_outcome(self, outcome: Outcome) -> Outcome {
        let result = outcome.result;
        let visibility = outcome.visibility;
        let filter_call = |CallRecord { id, name, args, output }| {
            let output = self.filter_output(output, visibility.unchecked_call_ids.contains(&id));
            CallRecord { id, name, args, output }
        };
        let mut user_messages = visibility.transcript.clone();
        user_messages.retain(|message| matches!(**message, Message::User(_)));
        let result = RunResult {
            status: result.status,
            content: result.content,
            structured_output: result.structured_output,
            thinking: if visibility.buffers_output { String::new() } else { result.thinking },
            tool_calls: result.tool_calls.into_iter().map(filter_call).collect(),
            usage: self.filter_usage(result.usage),
            history: History::from_messages(&user_messages),
            iterations: result.iterations,
            last_agent: result.last_agent,
            error: result.error.map(|error| Error::new(error.code, self.filter_message(error.code, error.message))),
            record: None,
            divergence: None,
        };
        Outcome {
            run_id: outcome.run_id,
            session_id: outcome.session_id,
            agent: outcome.agent,
            state: outcome.state,
            result,
            pending_tool_calls: outcome.pending_tool_calls,
            pending_approvals: outcome.pending_approvals,
            interrupted_tool_calls: outcome.interrupted_tool_calls,
            visibility,
        }
    }

    pub fn filter_log_event(self, mut event: LogEvent) -> LogEvent {
        let fields = std::mem::take(&mut event.fields);
        let code = fields.get("code").and_then(|code| serde_json::from_value(code.clone()).ok());
        let public_reason = fields.get("publicReason").cloned();
        let filter_field = |name: &str, value: Value| match (event.kind, name) {
            _ if PUBLIC_LOG_FIELDS.contains(&name) => Some(value),
            _ if self.has_details => DETAILED_LOG_FIELDS.contains(&name).then_some(value),
            (_, "error" | "reason") if value.is_null() => Some(value),
            (LogKind::Queued, "reason") => Some(value),
            (LogKind::ToolFinished, "error") => Some(TOOL_FAILED_MESSAGE.into()),
            (_, "error") => Some(describe_code(code?).into()),
            (LogKind::GuardrailDecided, "reason") => Some(describe_code(Code::GuardrailBlocked).into()),
            (LogKind::PolicyDecided, "reason") => {
                Some(public_reason.clone().unwrap_or("The reason is not public.".into()))
            }
            (_, "usage") => serde_json::to_value(self.filter_usage(serde_json::from_value(value).ok()?)).ok(),
            _ => None,
        };
        event.fields = fields
            .into_iter()
            .filter_map(|(name, value)| filter_field(&name, value).map(|value| (name, value)))
            .collect();
        event
    }

    /// `is_unchecked` is true for a subagent's output that its ancestors' output guardrails have not checked.
    fn filter_output(self, output: ToolOutput, is_unchecked: bool) -> ToolOutput {
        let is_error_public = self.has_details || output.is_refusal();
        let ToolOutput { success, content, error, images } = output;
        let content = if is_unchecked && success { "".into() } else { content };
        let error = error.map(|error| if is_error_public { error } else { TOOL_FAILED_MESSAGE.into() });
        ToolOutput { success, content, error, images }
    }

    fn filter_usage(self, usage: Usage) -> Usage {
        Usage {
            prompt_tokens: usage.prompt_tokens,
            completion_tokens: usage.completion_tokens,
            total_tokens: usage.total_tokens,
            cached_tokens: usage.cached_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            cost_usd: usage.cost_usd.filter(|_| self.has_details),
            estimated: usage.estimated,
        }
    }

    /// Replaces `message` unless `has_details` is true, because it may contain hosts, accounts and keys.
    fn filter_message(self, code: Code, message: String) -> String {
        if self.has_details { message } else { describe_code(code) }
    }
}

fn describe_code(code: Code) -> String {
    let message = match code {
        Code::Aborted => "The run was cancelled.",
        Code::Timeout => "The run took too long.",
        Code::Truncated => "The answer was cut off at its length limit.",
        Code::MaxIterationsReached => "The run reached its limit of turns.",
        Code::RepeatedCall => "The model kept repeating a call that was refused.",
        Code::BudgetExceeded => "The run reached its budget.",
        Code::Refused => "The model refused to answer.",
        Code::GuardrailBlocked => "A guardrail blocked this.",
        Code::PolicyDenied => "A policy did not allow this.",
        Code::SchemaValidationFailed => "The answer did not have the required form.",
        Code::ContextOverflow => "The conversation is too long for the model.",
        Code::RateLimited => "The model is busy. Try again later.",
        _ => return format!("This failed on the server ({}).", serde_json::json!(code).as_str().unwrap_or_default()),
    };
    message.into()
}

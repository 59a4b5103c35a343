//! Logs a redacted view of each journal entry as it is appended. Only error messages can quote model or tool output.

use std::{panic::AssertUnwindSafe, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    Decision, Identity, Status,
    journal::{
        entry::{Entry, Scope, format_scope_path},
        reducer::State,
    },
    redaction::redactor::Redactor,
    util::time::get_unix_time,
};

/// Receives a run's log events. Implemented for every `Fn(LogEvent)`.
pub trait Logger: Send + Sync {
    /// Handles `event`. Called synchronously by the run, so it must not block.
    fn log(&self, event: LogEvent);
}

impl<F: Fn(LogEvent) + Send + Sync> Logger for F {
    fn log(&self, event: LogEvent) {
        self(event);
    }
}

/// One event in a run's log.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LogEvent {
    /// The event type.
    #[serde(rename = "type")]
    pub kind: LogKind,
    /// The severity.
    pub level: LogLevel,
    /// Milliseconds since the Unix epoch. In a timeline, the commit time of the entry.
    pub at_ms: f64,
    /// The run's id.
    pub run_id: Arc<str>,
    /// The identity of the run's owner. Set only for durable runs.
    #[serde(flatten)]
    pub identity: Option<Arc<Identity>>,
    /// The name of the active agent.
    pub agent_name: Arc<str>,
    /// That agent's turn number, starting at 1.
    pub turn: u32,
    /// The `callKey`s that lead to the subagent that logged the event, each followed by a slash.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    /// The fields specific to `kind`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// What a [`LogEvent`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum LogKind {
    /// The run or a subagent has started.
    RunStarted,
    /// A turn has started.
    TurnStarted,
    /// A request waits for a rate limit or for the end of an outage.
    Queued,
    /// A request is being sent to a model.
    RequestStarted,
    /// A request has failed.
    RequestFailed,
    /// A request was charged.
    Usage,
    /// The model's response is complete.
    ModelReplied,
    /// A guardrail has passed or blocked its input.
    GuardrailDecided,
    /// A policy has returned a decision for a call.
    PolicyDecided,
    /// A call waits for approval.
    ApprovalRequested,
    /// An approval request was resolved.
    ApprovalResolved,
    /// A call is about to execute, or was sent to the client.
    ToolStarted,
    /// Crash recovery found a started call without a result.
    ToolInterrupted,
    /// A call has finished.
    ToolFinished,
    /// The conversation was handed off to another agent.
    Handoff,
    /// An output failed the output schema or a guardrail.
    OutputRejected,
    /// Images that the provider rejected were replaced by a note.
    ImagesRemoved,
    /// Older turns were summarised.
    Compaction,
    /// A durable run has stopped in this process without ending.
    RunPaused,
    /// A durable run that had ended continues.
    RunRetried,
    /// The run or a subagent has ended.
    RunEnded,
}

/// The severity of a [`LogEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum LogLevel {
    /// Normal progress.
    Info,
    /// Something was refused or has failed, and the run continues.
    Warn,
    /// The run has failed.
    Error,
}

/// The kind, the level and the fields of a log event.
pub(crate) type LogPayload = (LogKind, LogLevel, Value);

pub(crate) struct Log {
    pub run_id: Arc<str>,
    /// The prefix of the run's idempotency keys.
    pub key_prefix: Arc<str>,
    pub identity: Option<Arc<Identity>>,
    pub redactor: Mutex<Redactor>,
    pub logger: Arc<dyn Logger>,
}

impl Log {
    /// Applies `entry` to `state`, and logs it.
    pub fn apply_and_log(&self, scope: &Scope, entry: &Entry, state: &mut State) {
        let previous_agent = state.agents.last().cloned();
        state.apply_entry(entry);
        let (Some(agent_name), Some((kind, level, mut fields))) =
            (previous_agent.or_else(|| state.agents.last().cloned()), build_payload(entry))
        else {
            return;
        };
        let mut redactor = self.redactor.lock();
        redactor.collect_entry_secrets(entry, state);
        if let Some(call) = entry.get_call_key().and_then(|key| state.find_call(key)) {
            fields["callId"] = json!(call.id);
            fields["tool"] = json!(call.name);
            fields["callKey"] = json!(call.key.to_string());
            if matches!(entry, Entry::ToolStarted { .. }) {
                fields["idempotencyKey"] = json!(call.key.to_idempotency_key(&self.key_prefix, scope));
            }
            if let (Entry::ApprovalResolved { approved, details, .. }, Some(_)) = (entry, &call.approval) {
                fields["outcome"] = json!(details.get_outcome(*approved));
                if let Some(user_id) = &details.answered_by {
                    fields["answeredBy"] = json!(user_id);
                }
            }
            if !matches!(entry, Entry::ToolFinished { .. } | Entry::ApprovalResolved { .. }) {
                fields["args"] = json!(call.get_args_or_empty());
            }
        }
        // Only these fields contain external data. A user-configured field name must not redact the others.
        for name in ["args", "metadata", "reason", "publicReason", "error"] {
            if let Some(value) = fields.get_mut(name) {
                redactor.redact_value(value);
            }
        }
        drop(redactor);
        let turn = state.turn + u32::from(matches!(entry, Entry::Requested { .. } | Entry::Spent { .. }));
        self.emit_event(scope, agent_name, turn, (kind, level, fields));
    }

    pub fn emit_event(&self, scope: &Scope, agent_name: Arc<str>, turn: u32, (kind, level, fields): LogPayload) {
        let Value::Object(fields) = fields else { return };
        let at_ms = get_unix_time().as_micros() as f64 / 1e3;
        let run_id = self.run_id.clone();
        let identity = self.identity.clone();
        let scope = format_scope_path(scope);
        let event = LogEvent { kind, level, at_ms, run_id, identity, agent_name, turn, scope, fields };
        // A panic in the logger must not fail the run. The panic hook has already printed it.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| self.logger.log(event)));
    }
}

fn build_payload(entry: &Entry) -> Option<LogPayload> {
    let get_level = |is_success: bool| if is_success { LogLevel::Info } else { LogLevel::Warn };
    Some(match entry {
        Entry::Started { .. } => (LogKind::RunStarted, LogLevel::Info, json!({})),
        Entry::Requested { model, .. } => (LogKind::TurnStarted, LogLevel::Info, json!({ "model": model })),
        Entry::Spent { usage } => (LogKind::Usage, LogLevel::Info, json!({ "usage": usage })),
        Entry::Replied { reply, finish, .. } => {
            (LogKind::ModelReplied, LogLevel::Info, json!({ "finish": finish, "calls": reply.iter_calls().count() }))
        }
        Entry::GuardrailDecided { stage, name, block_reason, .. } => {
            let pass = block_reason.is_none();
            (
                LogKind::GuardrailDecided,
                get_level(pass),
                json!({ "stage": stage, "name": name, "pass": pass, "reason": block_reason }),
            )
        }
        Entry::PolicyDecided { resource, proposal_hash, decision, .. } => {
            let mut fields = json!(decision);
            fields["resource"] = json!(resource);
            fields["proposalHash"] = json!(proposal_hash);
            (LogKind::PolicyDecided, get_level(decision.decision == Decision::Allow), fields)
        }
        Entry::ApprovalRequested { .. } => (LogKind::ApprovalRequested, LogLevel::Info, json!({})),
        Entry::ApprovalResolved { approved, .. } => {
            (LogKind::ApprovalResolved, get_level(*approved), json!({ "approved": approved }))
        }
        Entry::ToolInterrupted { .. } => (LogKind::ToolInterrupted, LogLevel::Warn, json!({})),
        Entry::ToolStarted { .. } => (LogKind::ToolStarted, LogLevel::Info, json!({})),
        Entry::SentToClient { .. } => (LogKind::ToolStarted, LogLevel::Info, json!({ "clientSide": true })),
        Entry::ToolFinished { handoff: Some(target), .. } => {
            (LogKind::Handoff, LogLevel::Info, json!({ "to": target }))
        }
        Entry::ToolFinished { output, .. } => (
            LogKind::ToolFinished,
            get_level(output.success),
            json!({ "success": output.success, "error": output.error }),
        ),
        Entry::OutputRejected { .. } => (LogKind::OutputRejected, LogLevel::Warn, json!({})),
        Entry::Compacted { end_index, .. } => (LogKind::Compaction, LogLevel::Info, json!({ "upto": end_index })),
        Entry::Ended { error: None } => (LogKind::RunEnded, LogLevel::Info, json!({ "status": Status::Completed })),
        Entry::Ended { error: Some(error) } => (
            LogKind::RunEnded,
            LogLevel::Error,
            json!({ "status": error.code.to_status(), "code": error.code, "error": error.message }),
        ),
        Entry::ImagesRemoved { .. } => (LogKind::ImagesRemoved, LogLevel::Warn, json!({})),
        Entry::Retried => (LogKind::RunRetried, LogLevel::Info, json!({})),
        Entry::Input { .. }
        | Entry::UnrepeatableRequest { .. }
        | Entry::OutageStarted
        | Entry::InputAccepted
        | Entry::OutputAccepted { .. }
        | Entry::RetryAllowed { .. }
        | Entry::ApprovalReopened { .. }
        | Entry::Reserved { .. }
        | Entry::FellBack { .. }
        | Entry::CancelRequested => return None,
    })
}

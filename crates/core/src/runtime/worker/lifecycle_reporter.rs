//! Redacts events for the lifecycle listener.

use std::sync::Arc;

use serde_json::{Value, json};

use super::durable_backend::DurableBackend;
use crate::{Agent, Event, redaction::redactor::Redactor};

/// Passes events to `sink` for logs and metrics, redacted and without conversation content.
pub(crate) struct LifecycleReporter {
    sink: Arc<dyn Fn(Value) + Send + Sync>,
    redactor: Redactor,
    ids: Vec<(&'static str, Arc<str>)>,
}

impl LifecycleReporter {
    pub fn new(sink: Arc<dyn Fn(Value) + Send + Sync>, agent: Option<&Agent>, backend: &DurableBackend) -> Self {
        let ids = [
            ("tenantId", &backend.identity.tenant_id),
            ("sessionId", &backend.identity.session_id),
            ("runId", &backend.settings.run_id),
        ];
        let mut redactor = agent.map_or_else(Redactor::default, Agent::create_redactor);
        for (_, state) in backend.journal.states.list_states() {
            redactor.collect_secrets_from_messages(&state.lock().messages);
        }
        let ids = ids.into_iter().chain(backend.identity.user_id.iter().map(|user| ("userId", user)));
        Self { sink, redactor, ids: ids.map(|(name, id)| (name, id.clone())).collect() }
    }

    pub(super) fn report_event(&mut self, event: &Event) {
        let mut payload = self.redact_event(event);
        for (name, id) in &self.ids {
            payload[name] = json!(id);
        }
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (self.sink)(payload)));
    }

    fn redact_event(&mut self, event: &Event) -> Value {
        let mut payload = match event {
            Event::SubagentEvent { subagent, id, scope, event } => {
                return json!({
                    "type": "subagent_event",
                    "subagent": subagent,
                    "id": id,
                    "scope": scope,
                    "event": self.redact_event(event),
                });
            }
            Event::ToolResult { tool, id, result } => {
                json!({
                    "type": "tool_result",
                    "tool": tool,
                    "id": id,
                    "success": result.output.success,
                    "error": result.output.error,
                })
            }
            Event::Compaction { summarised_messages, .. } => {
                json!({ "type": "compaction", "summarisedMessages": summarised_messages })
            }
            other => json!(other),
        };
        self.redactor.collect_secrets(&payload["args"]);
        for field in ["args", "error", "steps"] {
            if let Some(value) = payload.get_mut(field) {
                self.redactor.redact_value(value);
            }
        }
        payload
    }
}

//! Approval requests in their stored and listed forms.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store::{connection::parse_stored_json, inbox::ApprovalEntryBuilder};
use crate::journal::{
    call_state::CallState,
    entry::{CallKey, DecisionDetails, Entry, JournalLine, Scope, format_scope_path},
    reducer::State,
};

/// A tool call that awaits a decision from the run's user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[non_exhaustive]
pub struct PendingApproval {
    /// The id to pass to `approve` or `deny`.
    pub approval_id: Arc<str>,
    /// The run's id.
    pub run_id: Arc<str>,
    /// The id of the run's session.
    pub session_id: Arc<str>,
    /// The name of the agent or subagent that requested the call.
    pub agent_name: Arc<str>,
    /// The tool call's id in the message history, after its scope if a subagent made the call.
    pub call_id: String,
    /// The name of the requested tool.
    pub tool_name: Arc<str>,
    /// The arguments that an approval is bound to.
    #[cfg_attr(test, ts(type = "Record<string, unknown>"))]
    pub tool_arguments: Arc<Value>,
    /// The expiry time in milliseconds since the Unix epoch. An expired request counts as denied.
    pub expires_at_ms: u64,
    /// The reason that a previously approved call requires approval again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopen_reason: Option<Arc<str>>,
}

impl PendingApproval {
    pub(super) fn from_call(
        run_id: &Arc<str>,
        session_id: &Arc<str>,
        scope: &Scope,
        state: &State,
        call: &CallState,
    ) -> Option<Self> {
        let ticket = call.get_pending_ticket()?;
        Some(Self {
            approval_id: ticket.id.clone(),
            run_id: run_id.clone(),
            session_id: session_id.clone(),
            agent_name: state.agents.last().cloned().unwrap_or_default(),
            call_id: format_call_id(scope, call),
            tool_name: call.name.clone(),
            tool_arguments: ticket.args.clone(),
            expires_at_ms: ticket.expires_at_ms,
            reopen_reason: ticket.reopen_reason.clone(),
        })
    }
}

/// A stored approval request: its client-visible fields, and the single call that a decision applies to.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredApproval {
    #[serde(rename = "shown")]
    pub approval: PendingApproval,
    pub scope: Scope,
    pub call: CallKey,
    /// The tool's JSON Schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Arc<Value>>,
}

impl PartialEq for StoredApproval {
    fn eq(&self, other: &Self) -> bool {
        self.approval.approval_id == other.approval.approval_id
    }
}

pub(super) fn create_approval_entry_builder(approved: bool, details: DecisionDetails) -> ApprovalEntryBuilder {
    Box::new(move |stored_json| {
        let StoredApproval { scope, call, .. } = parse_stored_json(stored_json)?;
        Ok(json!(JournalLine { scope, entry: Entry::ApprovalResolved { call, approved, details: details.clone() } })
            .to_string()
            .into())
    })
}

/// Returns `call.id` prefixed with the path of `scope`, because subagents' providers may generate identical ids.
pub(super) fn format_call_id(scope: &Scope, call: &CallState) -> String {
    format_scope_path(scope) + &call.id
}

//! Derives a durable run's result and pending calls from its journal state, without side effects.

use std::sync::Arc;

use serde::Serialize;

use super::{
    approval::{PendingApproval, format_call_id},
    store::connection::Key,
};
use crate::{
    Agent, Identity, Message, RunResult, Status,
    journal::{
        call_state::Progress,
        entry::{Entry, Scope},
        scopes::ScopeStates,
    },
};

/// The state of a run, at a coarser level than [`Status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum RunState {
    /// The run is executing. Only a query on an active run returns this state.
    Running,
    /// The run produced a final output. This is the only successful state.
    Completed,
    /// The run is waiting for an approval or a tool output.
    RequiresAction,
    /// The run reached a limit or was cancelled.
    Incomplete,
    /// The run ended for any other reason.
    Failed,
}

impl RunState {
    pub(super) fn from_status(status: Option<Status>, has_ended: bool) -> Self {
        match status {
            None => Self::Running,
            Some(Status::Completed) => Self::Completed,
            Some(Status::RequiresAction) if !has_ended => Self::RequiresAction,
            Some(
                Status::MaxIterationsReached
                | Status::Truncated
                | Status::BudgetExceeded
                | Status::Timeout
                | Status::Aborted,
            ) => Self::Incomplete,
            Some(_) => Self::Failed,
        }
    }
}

/// A durable run's current result and pending calls.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The run's id.
    pub run_id: Arc<str>,
    /// The id of the run's session.
    pub session_id: Arc<str>,
    /// The name of the run's initial agent in `RuntimeConfig::agents`.
    pub agent: Option<String>,
    /// The run's state.
    pub state: RunState,
    /// The current result. Its `status` is `RequiresAction` until the run ends.
    pub result: RunResult,
    /// Tool calls that the client must execute.
    pub pending_tool_calls: Vec<PendingCall>,
    /// Tool calls that await a decision from the run's user.
    pub pending_approvals: Vec<PendingApproval>,
    /// Tool calls interrupted by a crash. Their side effects may or may not have occurred.
    pub interrupted_tool_calls: Vec<PendingCall>,
    #[serde(skip)]
    pub(super) visibility: OutputVisibility,
}

/// The data that `ClientView` needs to filter a result.
#[derive(Clone, Debug)]
pub(super) struct OutputVisibility {
    /// True if the model's text must pass the output guardrails before it is client-visible.
    pub buffers_output: bool,
    /// The ids of calls that return a subagent's output, which the output guardrails have not checked.
    pub unchecked_call_ids: Vec<Arc<str>>,
    pub transcript: Vec<Arc<Message>>,
}

/// A tool call that only the run's caller can resolve.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "PendingToolCall"))]
#[non_exhaustive]
pub struct PendingCall {
    /// The id to use in a [`ToolCallResolution`](super::ToolCallResolution).
    pub call_id: String,
    /// The tool's name.
    pub name: Arc<str>,
    /// The arguments as JSON text.
    pub arguments: String,
    /// The idempotency key passed to the tool. Use it to check whether the side effect occurred.
    pub idempotency_key: Arc<str>,
}

impl Outcome {
    pub(super) fn from_states(
        key: &Key,
        identity: &Identity,
        key_prefix: &str,
        states: &ScopeStates,
        is_suspended: bool,
        agent: Option<&Agent>,
    ) -> Self {
        let root = Scope::default();

        let has_output_guardrails =
            agent.is_none_or(|agent| agent.has_output_guardrails_in(&states.get_or_create(&root).lock().agents));
        // An agent earlier in the handoff chain may also have output guardrails.
        let is_any_guarded =
            |agent: &Agent| agent.list_reachable_by_handoff().iter().any(|member| member.has_output_guardrails_in(&[]));
        let buffers_output = agent.is_none_or(|agent| is_any_guarded(agent) && !agent.config().stream_unchecked);
        let (result, has_ended, visibility) = {
            let state = states.get_or_create(&root);
            let state = state.lock();
            let mut result = RunResult::from_state(&state, has_output_guardrails);
            if state.ended.is_none() {
                let mut ended_state = state.clone();
                ended_state.apply_entry(&Entry::Ended { error: None });
                result.history.messages = ended_state.messages;
                result.status = Status::RequiresAction;
                result.content = String::new();
            }
            let unchecked_calls =
                state.calls.iter().filter(|call| buffers_output && states.contains(&[call.key].into()));
            let unchecked_call_ids = unchecked_calls.map(|call| call.id.clone()).collect();
            let visibility =
                OutputVisibility { buffers_output, unchecked_call_ids, transcript: state.transcript.clone() };
            (result, state.ended.is_some(), visibility)
        };

        let mut outcome = Self {
            run_id: key.run.clone(),
            session_id: identity.session_id.clone(),
            visibility,
            agent: None,
            state: RunState::Running,
            result,
            pending_tool_calls: Vec::new(),
            pending_approvals: Vec::new(),
            interrupted_tool_calls: Vec::new(),
        };
        if !has_ended {
            outcome.collect_pending_calls(key_prefix, states);
        }
        let has_status = has_ended || is_suspended || !outcome.pending_approvals.is_empty();
        outcome.state = RunState::from_status(has_status.then_some(outcome.result.status), has_ended);
        outcome
    }

    fn collect_pending_calls(&mut self, key_prefix: &str, states: &ScopeStates) {
        for (scope, state) in states.list_active_states() {
            let state = state.lock();
            for call in state.get_turn_calls() {
                let to_pending_call = |args: &serde_json::Value| PendingCall {
                    call_id: format_call_id(&scope, call),
                    name: call.name.clone(),
                    arguments: args.to_string(),
                    idempotency_key: call.key.to_idempotency_key(key_prefix, &scope),
                };
                match &call.progress {
                    Progress::SentToClient(args) => self.pending_tool_calls.push(to_pending_call(args)),
                    Progress::Interrupted => {
                        self.interrupted_tool_calls.push(to_pending_call(&call.get_args_or_empty()))
                    }
                    _ => self.pending_approvals.extend(PendingApproval::from_call(
                        &self.run_id,
                        &self.session_id,
                        &scope,
                        &state,
                        call,
                    )),
                }
            }
        }
    }
}

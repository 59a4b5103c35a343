//! Schedules the calls of one response: tool calls in response order, then the handoff.

use std::sync::Arc;

use futures_util::future::{Either, join_all};
use tokio::task::coop::unconstrained;

use super::gate::{GateDecision, make_missing_tool_error};
use crate::{
    CallInfo, CallResult, Event, ToolOutput,
    journal::{
        call_state::{CallState, Progress},
        entry::{DecisionDetails, Entry, extend_scope},
    },
    run::{
        backend::{CallOutcome, RunStop},
        driver::{Driver, OpenCall},
        tool_snapshot::ToolSnapshot,
    },
    tool::definition::Action,
};

/// The maximum number of starts of a retry-safe call, in case the call itself crashes the process.
const MAX_ATTEMPTS: u32 = 3;

impl Driver<'_> {
    pub(crate) async fn run_calls(&self, snapshot: &ToolSnapshot) -> Result<(), RunStop> {
        let unfinished_calls: Vec<_> =
            self.state.lock().get_turn_calls().iter().filter(|call| call.get_output().is_none()).cloned().collect();
        let (handoff_calls, mut sequential_calls): (Vec<_>, Vec<_>) =
            unfinished_calls.into_iter().partition(|call| snapshot.is_handoff(&call.name));
        if snapshot.agent.config().parallel_tools && sequential_calls.len() > 1 {
            self.run_calls_concurrently(snapshot, &std::mem::take(&mut sequential_calls)).await?;
        }
        let is_any_awaiting_output = || self.state.lock().get_turn_calls().iter().any(CallState::is_awaiting_output);
        for call in sequential_calls.iter().chain(&handoff_calls) {
            // Client calls are sent as one batch. No local call may execute while an earlier call awaits its output.
            let is_client_call =
                || snapshot.find_tool(&call.name).is_some_and(|tool| matches!(tool.action, Action::Client));
            if is_any_awaiting_output() && !is_client_call() {
                break;
            }
            let decision = self.authorize_call(snapshot, call).await?;
            self.apply_gate_decision(call, decision).await?;
        }
        if is_any_awaiting_output() { Err(RunStop::Suspended) } else { Ok(()) }
    }

    /// Authorizes `calls` in order and executes them concurrently. After an error no further call starts, but running
    /// calls finish.
    async fn run_calls_concurrently(&self, snapshot: &ToolSnapshot, calls: &[CallState]) -> Result<(), RunStop> {
        let gate_lock = tokio::sync::Mutex::new(());
        // The lock is fair, so workspace calls acquire it in call order.
        let workspace_lock = tokio::sync::RwLock::new(());
        let first_error = std::sync::OnceLock::new();
        let run_call = async |call: &CallState| {
            let gate_guard = gate_lock.lock().await;
            if first_error.get().is_some() {
                return Ok(());
            }
            let decision = self.authorize_call(snapshot, call).await?;
            drop(gate_guard);
            let Some(tool) = snapshot.find_tool(&call.name).filter(|tool| tool.is_ordered) else {
                return self.apply_gate_decision(call, decision).await;
            };
            // Without `unconstrained`, the task could yield before it has joined the lock's queue.
            let _guard = if tool.read_only {
                Either::Left(unconstrained(workspace_lock.read()).await)
            } else {
                Either::Right(unconstrained(workspace_lock.write()).await)
            };
            if self.follows_interrupted_write(snapshot, call) {
                return Ok(());
            }
            self.apply_gate_decision(call, decision).await
        };
        let mut call_futures = Vec::with_capacity(calls.len());
        for call in calls {
            call_futures.push(async { run_call(call).await.map_err(|error| first_error.set(error)) });
        }
        join_all(call_futures).await;
        first_error.into_inner().map_or(Ok(()), Err)
    }

    fn follows_interrupted_write(&self, snapshot: &ToolSnapshot, call: &CallState) -> bool {
        let state = self.state.lock();
        let mut earlier_calls = state.get_turn_calls().iter().take_while(|earlier| earlier.key < call.key);
        earlier_calls.any(|earlier| {
            earlier.is_awaiting_output() && snapshot.find_tool(&earlier.name).is_some_and(|tool| tool.is_ordered)
        })
    }

    /// Returns the gate decision for `call`, or `None` if only the run's caller can resolve it. Its progress is
    /// `Started` only if an earlier execution was interrupted.
    async fn authorize_call(&self, snapshot: &ToolSnapshot, call: &CallState) -> Result<Option<GateDecision>, RunStop> {
        if call.is_awaiting_output() {
            return Ok(None);
        }
        if !call.is_in_progress() {
            self.events.emit(Event::ToolCall(CallInfo {
                tool: call.name.clone(),
                id: call.id.clone(),
                scope: Arc::default(),
                args: call.get_args_or_empty(),
                approval_id: None,
            }));
            self.open_calls.lock().push(OpenCall { key: call.key, is_awaiting_approval: false });
        }
        if matches!(call.progress, Progress::Started) {
            let tool = snapshot.find_tool(&call.name);
            if tool.is_some_and(|tool| matches!(tool.action, Action::Delegate(_))) {
                return Ok(Some(self.reauthorize_subagent_call(snapshot, call).await));
            }
            if tool.is_none() {
                return Err(make_missing_tool_error(call).into());
            }
            if !tool.is_some_and(|tool| {
                (tool.read_only || tool.idempotent || tool.internal) && call.attempt_count < MAX_ATTEMPTS
            }) {
                self.append_entry(Entry::ToolInterrupted { call: call.key });
                return Ok(None);
            }
        }
        self.run_gate(snapshot, call).await.map(Some)
    }

    async fn apply_gate_decision(&self, call: &CallState, decision: Option<GateDecision>) -> Result<(), RunStop> {
        match decision {
            Some(GateDecision::Run(permit)) => self.execute_call(call, permit).await?,
            Some(GateDecision::Refuse(output)) => self.finish_call(call, output.into()),
            None => {}
        }
        Ok(())
    }

    pub(super) fn finish_call(&self, call: &CallState, CallOutcome { output, handoff, observation }: CallOutcome) {
        let max_chars = self.get_active_agent().config().max_tool_output_chars;
        let output = output.truncate_for_storage(max_chars);
        self.append_entry(Entry::ToolFinished {
            call: call.key,
            output: output.clone(),
            max_chars,
            handoff,
            observation,
        });
        self.open_calls.lock().retain(|open_call| open_call.key != call.key);
        self.emit_tool_result(call, output);
    }

    fn has_subagent_journal(&self, call: &CallState) -> bool {
        self.run.backend.get_journal().states.contains(&extend_scope(&self.scope, call.key))
    }

    fn emit_tool_result(&self, call: &CallState, output: ToolOutput) {
        let unchecked = output.success
            && self.has_subagent_journal(call)
            && self.iter_self_and_ancestors().any(Driver::buffers_output);
        self.events.emit(Event::ToolResult {
            tool: call.name.clone(),
            id: call.id.clone(),
            result: CallResult { output, unchecked },
        });
    }

    pub(super) fn set_awaiting_approval(&self, call: &CallState, is_awaiting_approval: bool) {
        if let Some(open_call) = self.open_calls.lock().iter_mut().find(|open_call| open_call.key == call.key) {
            open_call.is_awaiting_approval = is_awaiting_approval;
        }
    }

    /// Resolves each pending inbox approval request as cancelled. Called before the agent ends.
    pub(crate) fn cancel_pending_approvals(&self) {
        let is_pending = |call: &&CallState| call.get_pending_ticket().is_some();
        let pending_calls: Vec<_> = self.state.lock().get_turn_calls().iter().filter(is_pending).cloned().collect();
        for call in pending_calls {
            let details = DecisionDetails { cancelled: true, ..DecisionDetails::default() };
            self.events.emit(call.build_permission_response(false, &details));
            self.append_entry(Entry::ApprovalResolved { call: call.key, approved: false, details });
        }
    }

    /// Emits the closing events of all open calls after the run ends, so that clients can clear their pending state.
    pub(crate) fn close_open_calls(&self) {
        for OpenCall { key, is_awaiting_approval } in std::mem::take(&mut *self.open_calls.lock()) {
            let Some(call) = self.state.lock().find_call(key).cloned() else { continue };
            // A resolved inbox request has already emitted its `PermissionResponse`.
            if is_awaiting_approval && call.approval.is_none() {
                self.events.emit(Event::PermissionResponse {
                    tool: call.name.clone(),
                    id: call.id.clone(),
                    approved: false,
                    approval_id: None,
                    outcome: None,
                    answered_by: None,
                });
            }
            if let Some(output) = call.get_output() {
                self.emit_tool_result(&call, output.clone());
            }
        }
    }
}

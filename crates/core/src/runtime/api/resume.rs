//! Resumes, steers and cancels stored runs, and submits their tool outputs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::json;

use super::handle::Runtime;
use crate::{
    AgentConfig, Code, Error, Message, Status, ToolOutput,
    journal::{
        call_state::{CallState, Progress},
        entry::{Entry, JournalLine, Scope, format_scope_path},
    },
    runtime::{
        approval::format_call_id,
        config::ExecutionOptions,
        errors::make_run_not_found_error,
        outcome::{Outcome, RunState},
        store::{
            connection::Key,
            inbox::{InboxMessage, PostResult},
            state::InboxKind,
        },
        worker::{active_run::ExecutionResult, snapshot::Snapshot},
    },
    util::ids::generate_unique_id,
};

/// Exceeds the lease duration, so that cancellation completes even if the run's owner has crashed.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// The resolution of a client-side or interrupted tool call.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCallResolution {
    /// A `call_id` from the outcome's `pending_tool_calls` or `interrupted_tool_calls`.
    pub call_id: String,
    /// The tool's output. `None` retries an interrupted call.
    pub output: Option<ToolOutput>,
}

pub(super) fn create_inbox_message(id: String, kind: InboxKind, line: &JournalLine) -> InboxMessage {
    InboxMessage { id: id.into(), kind, line: json!(line).to_string().into() }
}

fn make_invalid_outputs_error(message: String) -> Error {
    Error::new(Code::InvalidOutputs, message)
}

impl Runtime {
    /// Resumes a suspended run, joins an active one, or returns the outcome of an ended one. `resolutions` must be
    /// empty or cover every pending and interrupted tool call.
    ///
    /// # Errors
    ///
    /// Those of [`submit`](Self::submit). `NothingAnswered` if `resolutions` is empty and the run still requires an
    /// output or a decision. `ContextRequired` if the run requires `options.context`. `InvalidConfig` if the runtime
    /// lacks the run's agent or tool.
    pub async fn resume(
        &self,
        run_id: &str,
        resolutions: &[ToolCallResolution],
        mut options: ExecutionOptions,
    ) -> Result<Outcome, Error> {
        options.own_namespace_only |= self.client_view.is_some();
        let key = self.authorize_run_access(run_id).await?;
        let _waiter = options.waits_for_approvals.then(|| self.shared.register_waiter(&key));
        self.post_resolutions(&key, resolutions).await?;
        let active_run = self.shared.resume_or_join_run(&key, &options)?;
        match self.shared.wait_for_outcome(&key, active_run, &options).await? {
            (outcome, false) if outcome.state == RunState::RequiresAction && resolutions.is_empty() => {
                let calls = outcome
                    .pending_tool_calls
                    .iter()
                    .chain(&outcome.interrupted_tool_calls)
                    .map(|call| format!("an output for `{}`", call.call_id));
                let missing: Vec<_> = calls
                    .chain(
                        outcome
                            .pending_approvals
                            .iter()
                            .map(|approval| format!("a decision on `{}`", approval.approval_id)),
                    )
                    .collect();
                Err(Error::new(
                    Code::NothingAnswered,
                    format!("The run is suspended, and is still missing {}.", missing.join(" and ")),
                ))
            }
            (outcome, _) => Ok(outcome),
        }
    }

    /// Stores `resolutions` like [`resume`](Self::resume), without executing the run.
    ///
    /// # Errors
    ///
    /// `RunNotFound` if `run_id` is not visible to the caller. `InvalidOutputs` if `resolutions` does not match the
    /// pending calls. `Forbidden` if a client without the role `operator` resolves an interrupted call. `StoreFailed`
    /// if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn submit(&self, run_id: &str, resolutions: &[ToolCallResolution]) -> Result<(), Error> {
        self.post_resolutions(&self.authorize_run_access(run_id).await?, resolutions).await
    }

    async fn post_resolutions(&self, key: &Key, resolutions: &[ToolCallResolution]) -> Result<(), Error> {
        let mut has_ended = false;
        while !resolutions.is_empty() {
            let snapshot = self.shared.load_snapshot(key).await?.ok_or_else(|| make_run_not_found_error(key))?;
            let messages = self.build_resolution_messages(&snapshot, resolutions)?;
            if messages.is_empty() {
                break;
            }
            if has_ended {
                return Err(make_invalid_outputs_error(format!(
                    "The run `{}` has ended, so its calls can no longer be resolved.",
                    key.run
                )));
            }
            // If another caller wrote first, the next iteration compares `resolutions` with the stored outputs.
            match self.post_messages(key, messages, Some(snapshot.batch_count)).await? {
                PostResult::Stale => {}
                PostResult::Ended => has_ended = true,
                PostResult::Posted | PostResult::Unknown => break,
            }
        }
        Ok(())
    }

    /// Validates `resolutions` and converts them to inbox messages. An output equal to the stored one is skipped.
    fn build_resolution_messages(
        &self,
        snapshot: &Snapshot,
        resolutions: &[ToolCallResolution],
    ) -> Result<Vec<InboxMessage>, Error> {
        let mut calls: HashMap<String, (Scope, CallState)> = HashMap::new();
        for (scope, state) in snapshot.states.list_states() {
            calls.extend(
                state.lock().calls.iter().map(|call| (format_call_id(&scope, call), (scope.clone(), call.clone()))),
            );
        }
        let base_agent = snapshot.stored_spec.spec.find_base_agent(&self.shared.config);
        let max_chars = base_agent.map_or_else(
            |_| AgentConfig::default().max_tool_output_chars,
            |agent| agent.config().max_tool_output_chars,
        );
        let mut messages: Vec<InboxMessage> = Vec::new();
        for ToolCallResolution { call_id, output } in resolutions {
            let (scope, call) = calls
                .get(call_id)
                .ok_or_else(|| make_invalid_outputs_error(format!("The call `{call_id}` is unknown to this run.")))?;
            let entry = match (&call.progress, output.clone().map(|output| output.truncate_for_storage(max_chars))) {
                (Progress::Interrupted, _) if self.client_view.is_some() && !self.principal.is_operator() => {
                    let message = format!("Resolving the interrupted call `{call_id}` requires the role `operator`.");
                    return Err(Error::new(Code::Forbidden, message));
                }
                (Progress::SentToClient(_) | Progress::Interrupted, Some(output)) => {
                    Entry::ToolFinished { call: call.key, output, max_chars, handoff: None, observation: None }
                }
                (Progress::Interrupted, None) if self.principal.is_operator() => {
                    Entry::RetryAllowed { call: call.key, needs_new_approval: call.approval.is_some() }
                }
                (Progress::Interrupted, None)
                    if call.approval.is_some() && self.principal.user_id != snapshot.identity.user_id =>
                {
                    return Err(make_invalid_outputs_error(format!(
                        "The call `{call_id}` required approval, so only the run's user or an operator can retry it."
                    )));
                }
                (Progress::Interrupted, None) => Entry::RetryAllowed { call: call.key, needs_new_approval: false },
                (Progress::Finished { output: stored_output, .. }, Some(output)) if *stored_output == output => {
                    continue;
                }
                (Progress::Finished { .. }, _) if call.progress_at_end.is_some() => {
                    return Err(make_invalid_outputs_error(format!(
                        "The run has ended, so `{call_id}` can no longer be resolved."
                    )));
                }
                (Progress::Finished { .. }, Some(_)) => {
                    return Err(make_invalid_outputs_error(format!(
                        "The output for `{call_id}` conflicts with its stored output."
                    )));
                }
                (_, Some(_)) => {
                    return Err(make_invalid_outputs_error(format!(
                        "The call `{call_id}` is not waiting for an output."
                    )));
                }
                (_, None) => {
                    return Err(make_invalid_outputs_error(format!(
                        "The call `{call_id}` was not interrupted, so it cannot be retried."
                    )));
                }
            };
            let message = create_inbox_message(
                format!("call {}{}", format_scope_path(scope), call.key),
                InboxKind::Resolution,
                &JournalLine { scope: scope.clone(), entry },
            );
            match messages.iter().find(|existing| existing.id == message.id) {
                Some(existing) if *existing != message => {
                    return Err(make_invalid_outputs_error(format!(
                        "There are two conflicting outputs for `{call_id}`."
                    )));
                }
                Some(_) => {}
                None => messages.push(message),
            }
        }
        let outcome = snapshot.build_outcome(&self.shared.config);
        let pending_call_ids =
            outcome.pending_tool_calls.iter().chain(&outcome.interrupted_tool_calls).map(|call| &*call.call_id);
        let missing: Vec<_> =
            pending_call_ids.filter(|id| !resolutions.iter().any(|resolution| resolution.call_id == *id)).collect();
        if missing.is_empty() {
            Ok(messages)
        } else {
            Err(make_invalid_outputs_error(format!("An output is missing for `{}`.", missing.join("` and `"))))
        }
    }

    async fn post_messages(
        &self,
        key: &Key,
        messages: Vec<InboxMessage>,
        expected_batch_count: Option<u64>,
    ) -> Result<PostResult, Error> {
        let post_result = self.shared.get_open_store()?.post_messages(key, messages, expected_batch_count).await?;
        self.shared.notify_inbox_changed(key);
        if post_result == PostResult::Unknown { Err(make_run_not_found_error(key)) } else { Ok(post_result) }
    }

    /// Adds `text` as a user message before the run's next model request. Returns `false` if the run has ended.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if `text` is empty. `RunNotFound` if `run_id` is not visible to the caller. `StoreFailed` if a
    /// database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn steer(&self, run_id: &str, text: String) -> Result<bool, Error> {
        if text.is_empty() {
            return Err(Error::config("steer(): `text` must be a non-empty string."));
        }
        let line = JournalLine::with_root_scope(Entry::Input { message: Arc::new(Message::user(text)) });
        Ok(self
            .post_messages(
                &self.authorize_run_access(run_id).await?,
                vec![create_inbox_message(generate_unique_id("steer"), InboxKind::Steering, &line)],
                None,
            )
            .await?
            != PostResult::Ended)
    }

    /// Ends the run as aborted, whether it is suspended or executing in any process. Returns `false` if it had already
    /// ended.
    ///
    /// # Errors
    ///
    /// `RunNotFound` if `run_id` is not visible to the caller. `StoreFailed` if a database operation fails.
    /// `RuntimeClosed` if the runtime is closed.
    pub async fn cancel(&self, run_id: &str, options: ExecutionOptions) -> Result<bool, Error> {
        self.cancel_visible_run(&self.authorize_run_access(run_id).await?, &options).await
    }

    /// Cancels a run that is visible to the caller. A local execution is stopped before the store write, which may be
    /// slow or fail.
    pub(super) async fn cancel_visible_run(&self, key: &Key, options: &ExecutionOptions) -> Result<bool, Error> {
        let active_run = self.shared.get_active_run(key);
        if let Some(active_run) = &active_run {
            active_run.control.cancel();
        }
        match self.shared.post_cancellation(key).await? {
            PostResult::Unknown => return Err(make_run_not_found_error(key)),
            PostResult::Ended => {
                let Some(active_run) = active_run else { return Ok(false) };
                let execution = active_run.wait_for_result().await;
                let Ok(ExecutionResult::Executed(outcome)) = execution else { return Ok(false) };
                return Ok(outcome.result.status == Status::Aborted);
            }
            PostResult::Posted | PostResult::Stale => {}
        }
        let wait_until_ended = async {
            // The joined execution may have suspended, or failed to claim, before the cancellation reached the inbox.
            loop {
                match self.shared.wait_for_outcome(key, self.shared.resume_or_join_run(key, options)?, options).await {
                    Ok((outcome, _)) if outcome.state != RunState::RequiresAction => {
                        return Ok(outcome.result.status == Status::Aborted);
                    }
                    Err(error) if !matches!(error.code, Code::ContextRequired | Code::InvalidConfig) => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
        };
        tokio::time::timeout(CANCEL_TIMEOUT, wait_until_ended).await.unwrap_or(Ok(true))
    }
}

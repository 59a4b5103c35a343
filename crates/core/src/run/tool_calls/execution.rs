//! Executes an authorized call: a tool, a subagent or a handoff. `ToolStarted` is committed first.

use std::sync::Arc;

use tracing::Instrument;

use super::gate::Permit;
use crate::{
    Agent, BoxFuture, Code, Error, Event, History, Hook, Phase, Tool, ToolCall, ToolOutput,
    journal::{
        call_state::CallState,
        entry::{CallKey, Entry, extend_scope, format_scope_path},
    },
    run::{
        backend::{CallOutcome, RunStop},
        driver::Driver,
        initial_entries::build_initial_entries,
        spans,
    },
    tool::{call::FileVersions, definition::Action},
};

impl Driver<'_> {
    pub(super) async fn execute_call(&self, state: &CallState, permit: Permit) -> Result<(), RunStop> {
        let (tool, call) = permit.into_parts();
        if matches!(tool.action, Action::Client) {
            self.append_entry(Entry::SentToClient { call: state.key, args: call.args });
            return Ok(());
        }
        self.enter_phase(Phase::Executing);
        self.commit_entry(Entry::ToolStarted { call: state.key }).await?;
        let span = spans::create_tool_span(&call);
        if let Action::Handoff(target) = &tool.action {
            let output = ToolOutput::text(format!("The agent {target} has taken over."));
            self.finish_call(state, CallOutcome { handoff: Some(target.clone()), ..output.into() });
            self.events.emit(Event::Handoff { from: call.run.agent_name, to: target.clone() });
            return Ok(());
        }
        let outcome = match self.run.backend.get_tool_output(&self.scope, state.key, &tool) {
            Some(recorded) => recorded.map_err(RunStop::from),
            None => self.execute_action(&tool, state.key, call).instrument(span.clone()).await,
        };
        match &outcome {
            Ok(outcome) if !outcome.output.success => spans::record_error(&span, Code::ToolFailed),
            Err(RunStop::Failed(error)) => spans::record_error(&span, error.code),
            _ => {}
        }
        self.finish_call(state, outcome?);
        Ok(())
    }

    async fn execute_action(&self, tool: &Tool, key: CallKey, mut call: ToolCall) -> Result<CallOutcome, RunStop> {
        let track_versions = || FileVersions { known: self.state.lock().file_versions.clone(), ..Default::default() };
        let versions = tool.is_ordered.then(|| Arc::new(track_versions()));
        call.versions = versions.clone();
        let output = match &tool.action {
            Action::Delegate(agent) => tool.run_with_timeout(self.run_subagent(agent, key, call)).await?,
            Action::Execute(hook) => tool.run_with_timeout(self.call_tool(hook, call)).await?,
            Action::Handoff(_) | Action::Client => ToolOutput::failure("The tool has nothing to execute."),
        };
        let observation = versions.and_then(|versions| versions.observed.get().cloned());
        Ok(CallOutcome { observation, ..output.into() })
    }

    async fn call_tool(&self, hook: &Hook<ToolCall, ToolOutput>, call: ToolCall) -> Result<ToolOutput, Error> {
        let name = call.tool.clone();
        match hook.call(call).await {
            Err(error) if self.run.preset.tool_errors_end_run => Err(Error {
                details: error.details,
                ..Error::tool(format!("The tool `{name}` failed: {}", error.message))
            }),
            outcome => Ok(outcome.unwrap_or_else(|error| ToolOutput::failure(error.message))),
        }
    }

    fn run_subagent<'a>(
        &'a self,
        agent: &'a Agent,
        key: CallKey,
        call: ToolCall,
    ) -> BoxFuture<'a, Result<ToolOutput, RunStop>> {
        Box::pin(async move {
            let scope = extend_scope(&self.scope, key);
            let events = self.events.create_child(agent.name().clone(), call.id, format_scope_path(&scope).into());
            let child = Driver::new(self.run, agent, Some(self), scope, events);
            if child.state.lock().agents.is_empty() {
                let prompt = Some(build_task_prompt(&call.args));
                for entry in
                    build_initial_entries(agent, prompt, Vec::new(), History::default(), self.run.get_integer_range())
                {
                    child.append_entry(entry);
                }
            }
            let mut guard = AbandonOnDrop(Some(&child));
            let outcome = child.execute_agent().await;
            guard.0 = None;
            outcome?;
            let result = child.build_result();
            self.run.backend.release_subagent(&child.scope);
            match result.error {
                None => Ok(ToolOutput::text(result.content)),
                Some(error) if is_fatal_to_run(error.code) => Err(error.into()),
                Some(error) => Ok(ToolOutput::failure(format!("The agent {} failed: {error}", agent.name()))),
            }
        })
    }
}

fn build_task_prompt(args: &serde_json::Value) -> String {
    let task = args["task"].as_str().unwrap_or_default();
    match args["context"].as_str().filter(|context| !context.is_empty()) {
        Some(context) => format!("{task}\n\nContext:\n{context}"),
        None => task.to_owned(),
    }
}

/// Emits a subagent's closing events if it is dropped before it has ended.
struct AbandonOnDrop<'a>(Option<&'a Driver<'a>>);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(driver) = self.0 {
            driver.end_dropped_subagent();
        }
    }
}

/// Returns true if a subagent error with `code` ends the entire run. Other errors are returned to the parent's model as
/// a tool result. An exhausted budget stops the parent at its next request.
fn is_fatal_to_run(code: Code) -> bool {
    matches!(
        code,
        Code::PolicyDenied | Code::ApprovalRequired | Code::ToolFailed | Code::Aborted | Code::ReplayDiverged
    )
}

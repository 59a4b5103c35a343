//! The step loop: gets the next step from the reducer, executes it, and appends the resulting entries.

use std::future::pending;

use tracing::Instrument;

use super::{
    backend::RunStop, checks::preflight, driver::Driver, spans, tool_snapshot::ToolSnapshot, turn::execution::TurnCache,
};
use crate::{
    Code, Error, Event, Phase, Status,
    journal::{entry::Entry, reducer::Step},
    util::hook::catch_panic,
};

impl Driver<'_> {
    /// Executes steps until the run ends. Fails only if a durable run has to stop without ending.
    pub(super) async fn execute_agent(&self) -> Result<(), RunStop> {
        if self.state.lock().ended.is_some() {
            return Ok(());
        }
        let span = spans::create_agent_span(self.initial_agent.name(), &self.run.settings.run_id);
        let outcome = tokio::select! {
            biased;
            error = self.wait_for_interruption() => Err(error.into()),
            outcome = catch_panic(self.execute_steps()).instrument(span.clone()) => outcome,
        };
        let error = match outcome {
            Ok(()) => None,
            Err(RunStop::Suspended) => return Err(RunStop::Suspended),
            Err(RunStop::Failed(error)) => {
                spans::record_error(&span, error.code);
                if self.is_resumable_after(&error) {
                    return Err(error.into());
                }
                Some(error)
            }
        };
        if self.parent.is_none() {
            self.run.control.close_inbox();
        }
        self.cancel_pending_approvals();
        self.append_entry(Entry::Ended { error: error.clone() });
        self.emit_terminal_events(error);
        Ok(())
    }

    /// Ends a subagent whose future was dropped. `Ended` is not journaled, since the parent call's result records the
    /// outcome.
    pub(super) fn end_dropped_subagent(&self) {
        let error = self.run.control.check_not_stopped().err().unwrap_or_else(|| {
            let name = self.initial_agent.name();
            Error::new(
                Code::Timeout,
                format!("Subagent `{name}` was cancelled because its parent's tool call was dropped."),
            )
        });
        if !self.is_resumable_after(&error) {
            self.cancel_pending_approvals();
            self.state.lock().apply_entry(&Entry::Ended { error: Some(error.clone()) });
            self.emit_terminal_events(Some(error));
        }
    }

    fn is_resumable_after(&self, error: &Error) -> bool {
        let turn = self.state.lock().turn;
        self.run.backend.is_resumable_after(error, turn)
    }

    fn emit_terminal_events(&self, error: Option<Error>) {
        self.close_open_calls();
        self.enter_phase(if error.is_none() { Phase::Completed } else { Phase::Failed });
        let status = Status::from_error(error.as_ref());
        if let Some(error) = error {
            self.events.emit(Event::Error { code: error.code, error: error.message });
        }
        self.events.emit(Event::Done { status });
    }

    /// Resolves when the run is cancelled or this agent times out.
    async fn wait_for_interruption(&self) -> Error {
        let timed_out = async {
            let Some(timeout) = self.initial_agent.config().timeout else { return pending().await };
            tokio::time::sleep(timeout).await;
            Error::new(Code::Timeout, format!("The run took longer than its `timeoutMs` of {}.", timeout.as_millis()))
        };
        tokio::select! {
            biased;
            error = self.run.control.wait_until_stopped(), if self.parent.is_none() => error,
            error = timed_out => error,
        }
    }

    async fn execute_steps(&self) -> Result<(), RunStop> {
        if self.parent.is_none() {
            preflight::validate_configuration(self).await?;
        }
        self.check_handoff_chain()?;
        let mut cache = TurnCache::default();
        loop {
            self.run.control.check_not_stopped()?;
            if let Some(backlog) = self.events.get_backpressure() {
                backlog.await;
            }
            let step = self.state.lock().get_next_step();
            if matches!(step, Step::RequestModel | Step::Finish) && self.append_steering(step == Step::Finish) {
                continue;
            }
            match step {
                Step::CheckInput(message) => self.check_input(&message).await?,
                Step::RequestModel => Box::pin(self.execute_turn(&mut cache)).await?,
                Step::RunCalls => {
                    let snapshot = ToolSnapshot::get_or_create(&mut cache.tool_snapshot, self).await?;
                    Box::pin(self.run_calls(snapshot)).await?;
                }
                Step::CheckOutput => self.check_output(&mut cache.tool_snapshot).await?,
                Step::Finish if self.parent.is_some() || self.run.backend.close_inbox().await => return Ok(()),
                Step::Finish => {}
            }
        }
    }

    /// Fails if a resumed run was handed off to an agent that is no longer configured.
    fn check_handoff_chain(&self) -> Result<(), Error> {
        let state = self.state.lock();
        state.agents.iter().skip(1).find(|name| self.find_handoff_member(name).is_none()).map_or(Ok(()), |name| {
            Err(Error::config(format!(
                "The run was handed off to the agent `{name}`, which is not among the `handoffs` in this process. \
                 The run is paused until a process with that agent resumes it."
            )))
        })
    }

    /// Appends the queued steering messages, and returns true if there were any. Subagents receive none.
    fn append_steering(&self, finishing: bool) -> bool {
        if self.parent.is_some() {
            return false;
        }
        let messages = self.run.backend.take_inputs(&self.run.control, finishing);
        let has_message = !messages.is_empty();
        for message in messages {
            self.append_entry(Entry::Input { message });
        }
        has_message
    }
}

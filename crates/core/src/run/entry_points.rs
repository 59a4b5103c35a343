//! The entry points that start a run. They differ only in the backend that they use.

use super::{
    backend::{MemoryBackend, RunBackend, RunStop},
    driver::{Driver, Run},
    initial_entries::build_initial_entries,
    replay_backend::ReplayBackend,
};
use crate::{
    Agent, AgentConfig, Error, Host, Record, Recording, RunRequest, RunResult,
    event::listener::Emitter,
    journal::entry::{Entry, Scope},
};

impl Agent {
    /// Runs the agent until it ends. A failure is returned as a [`RunResult`]. Dropping the future cancels the run.
    pub async fn run(&self, request: impl Into<RunRequest>) -> RunResult {
        let mut request = request.into();
        let backend = MemoryBackend::new(self, &request);
        let integer_range = Host::get_integer_range(request.host.as_ref());
        let images = std::mem::take(&mut request.images);
        let history = std::mem::take(&mut request.history);
        let entries = build_initial_entries(self, request.prompt.take(), images, history, integer_range);
        run_agent(self, &backend, entries, request).await
    }

    /// Runs the agent with the schema of `T` as its output schema, and returns the final output as a `T`.
    ///
    /// # Errors
    /// The run's terminal error, or `SchemaValidationFailed` if the output does not deserialize as a `T`.
    #[cfg(feature = "schemars")]
    pub async fn run_typed<T: schemars::JsonSchema + serde::de::DeserializeOwned>(
        &self,
        request: impl Into<RunRequest>,
    ) -> Result<T, Error> {
        let config = AgentConfig { output_schema: Some(crate::Schema::of::<T>()), ..self.config().clone() };
        self.with_config(config)?.run(request).await.output()
    }

    /// Runs the agent against the responses and tool results in `recording`, until the first divergence. Sends no model
    /// request and executes no tool. The input and the preset come from `recording`.
    pub async fn replay(&self, recording: Recording, request: RunRequest) -> RunResult {
        let request = RunRequest { preset: recording.preset, ..request };
        let backend = ReplayBackend::new(self, &request, recording);
        let result = run_agent(self, &backend, backend.cursor.build_initial_entries(self), request).await;
        RunResult { divergence: backend.cursor.divergence(), ..result }
    }
}

async fn run_agent(agent: &Agent, backend: &dyn RunBackend, entries: Vec<Entry>, request: RunRequest) -> RunResult {
    for entry in entries {
        backend.append(&Scope::default(), entry);
    }
    let run = Run::new(backend, &request);
    let driver = Driver::new(&run, agent, None, Scope::default(), Emitter::new(request.listener));
    // These backends have no resumable stop, so the run always ends.
    let _ = driver.execute_agent().await;
    let mut result = driver.build_result();
    if let Some((options, lines)) = request.record.zip(backend.get_journal().lines.as_ref()) {
        let lines = std::mem::take(&mut *lines.lock());
        let preset = options.replayable.then_some(run.preset);
        result.record =
            Some(Record::from_journal(&run.settings.run_id, &result, lines, preset, agent.create_redactor()));
    }
    result
}

/// Continues a run from the current state of the journal of `backend`. Fails if the run stops without ending.
pub(crate) async fn execute_journal(
    agent: &Agent,
    backend: &dyn RunBackend,
    request: RunRequest,
) -> Result<(), RunStop> {
    let run = Run::new(backend, &request);
    Driver::new(&run, agent, None, Scope::default(), Emitter::new(request.listener)).execute_agent().await
}

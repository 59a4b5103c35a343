//! The interface between the loop and the three kinds of run: in-memory, replayed and durable.
//!
//! The loop never branches on the kind of run. The default methods implement an in-memory run.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::{
    Agent, BoxFuture, Control, Error, Identity, Message, Observation, RunRequest, Tool, ToolCall, ToolOutput,
    journal::{
        call_state::CallState,
        entry::{ApprovalTicket, CallKey, Entry, JournalLine, Scope},
        scopes::ScopeStates,
        views::log::Log,
    },
    util::ids::generate_unique_id,
};

/// The reason that the loop stopped without a final output.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RunStop {
    /// The run waits for an approval or for a call's output.
    Suspended,
    Failed(Error),
}

impl From<Error> for RunStop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A call's result, as the journal stores it.
pub(crate) struct CallOutcome {
    pub output: ToolOutput,
    pub handoff: Option<Arc<str>>,
    pub observation: Option<Observation>,
}

impl From<ToolOutput> for CallOutcome {
    fn from(output: ToolOutput) -> Self {
        Self { output, handoff: None, observation: None }
    }
}

/// A run's identifiers, and the settings that supplement its agent's configuration.
#[derive(Clone)]
pub(crate) struct RunSettings {
    pub run_id: Arc<str>,
    /// The prefix of the run's idempotency keys. Unlike `run_id`, it is unique across tenants.
    pub key_prefix: Arc<str>,
    pub identity: Option<Arc<Identity>>,
    /// Prepended to the agent's system prompt.
    pub system_prefix: &'static str,
    /// How long a request waits for an unavailable provider. Zero unless the run is durable.
    pub outage_timeout: Duration,
    /// `None` disables request fingerprints. Otherwise, whether they include the system prompt's text.
    pub include_prompt_text: Option<bool>,
}

/// Applies a run's entries to `states`, logs them, and buffers them until they are recorded or stored.
#[derive(Default)]
pub(crate) struct Journal {
    pub states: ScopeStates,
    pub log: Option<Arc<Log>>,
    /// The buffered entries. `None` if the run is neither recorded nor stored.
    pub lines: Option<Mutex<Vec<JournalLine>>>,
}

impl Journal {
    pub fn append(&self, scope: &Scope, entry: Entry) {
        self.states.apply_entry(scope, &entry, self.log.as_deref());
        if let Some(lines) = &self.lines {
            lines.lock().push(JournalLine { scope: scope.clone(), entry });
        }
    }
}

pub(crate) trait RunBackend: Send + Sync {
    fn get_settings(&self) -> &RunSettings;

    fn get_journal(&self) -> &Journal;

    /// Appends `entry` at `scope`. A run's state changes only through this method.
    fn append(&self, scope: &Scope, entry: Entry) {
        self.get_journal().append(scope, entry);
    }

    /// Returns a future that resolves once all appended entries are durable, or `None` if the backend is not durable.
    fn commit_entries(&self) -> Option<BoxFuture<'_, ()>> {
        None
    }

    /// Fails if this process must not start new work.
    fn check_open(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Resolves to the error of `check_open`, once that fails.
    fn wait_until_closing(&self) -> BoxFuture<'_, Error> {
        Box::pin(std::future::pending())
    }

    /// Returns true if `error`, raised in the agent's `turn`, pauses the run without ending it.
    fn is_resumable_after(&self, _error: &Error, _turn: u32) -> bool {
        false
    }

    /// Drains the queued steering messages. If `finishing` is true and there are none, later messages are rejected.
    fn take_inputs(&self, control: &Control, finishing: bool) -> Vec<Arc<Message>> {
        control.take_messages(finishing).into_iter().map(|text| Arc::new(Message::user(text))).collect()
    }

    /// Closes the inbox of a run that has its final output. Resolves to `false` if a message arrived first.
    fn close_inbox(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { true })
    }

    /// Returns true if the run sends model requests. If false, agents need no model.
    fn uses_models(&self) -> bool {
        true
    }

    /// Returns the recorded `Replied` entry that replaces the agent's next request, if any.
    fn get_next_response(&self, _scope: &Scope) -> Option<Result<Entry, Error>> {
        None
    }

    /// Returns true if a request's estimated cost must be journaled before it is sent, for crash recovery.
    fn should_journal_reservations(&self) -> bool {
        false
    }

    /// Returns the recorded outcome that replaces executing the call to `tool`, if any.
    fn get_tool_output(&self, _scope: &Scope, _key: CallKey, _tool: &Tool) -> Option<Result<CallOutcome, Error>> {
        None
    }

    /// Releases the state of the subagent at `scope`. Called when that subagent has ended.
    fn release_subagent(&self, scope: &Scope) {
        self.get_journal().states.remove(scope);
    }

    /// Returns true if calls to `tool` require approval regardless of the agent's checks.
    fn requires_approval(&self, _tool: &Tool) -> bool {
        false
    }

    /// Fails with a configuration hint if the calls of `agent_name` have no approver. `has_handler` is true if the
    /// agent has or inherits a permission handler.
    fn check_approver(&self, agent_name: &str, has_handler: bool) -> Result<(), String> {
        if has_handler {
            Ok(())
        } else {
            Err(format!("Set `permissionHandler` on `{agent_name}` or on the run (in Rust, `approver`)"))
        }
    }

    /// Returns true if an approver is available for the call `key`.
    fn can_request_approval(&self, _scope: &Scope, _key: CallKey, has_handler: bool) -> bool {
        self.check_approver("", has_handler).is_ok()
    }

    /// Creates the ticket that sends an approval request to the inbox. With `None`, the request is resolved inline.
    fn create_ticket(&self, _tool: &Tool, _call: &ToolCall, _state: &CallState) -> Option<ApprovalTicket> {
        None
    }

    /// Returns the recorded decision that replaces calling the permission handlers, if any.
    fn get_approval_decision(&self, _scope: &Scope, _key: CallKey) -> Option<Result<bool, Error>> {
        None
    }

    /// Resolves when the call's ticket has a decision. Fails with `Suspended` if this execution does not wait for it.
    fn wait_for_decision<'a>(&'a self, _scope: &'a Scope, _key: CallKey) -> BoxFuture<'a, Result<(), RunStop>> {
        Box::pin(async { Err(RunStop::Suspended) })
    }
}

pub(super) struct MemoryBackend {
    pub settings: RunSettings,
    pub journal: Journal,
}

impl MemoryBackend {
    pub fn new(agent: &Agent, request: &RunRequest) -> Self {
        let run_id: Arc<str> = generate_unique_id("run").into();
        let create_log = |logger| {
            let redactor = agent.create_redactor().into();
            Arc::new(Log { run_id: run_id.clone(), key_prefix: run_id.clone(), identity: None, redactor, logger })
        };
        let log = request.logger.clone().map(create_log);
        let journal = Journal { states: ScopeStates::default(), log, lines: request.record.map(|_| Mutex::default()) };
        let include_prompt_text = request.record.map(|options| options.include_prompt_text);
        let settings = RunSettings {
            key_prefix: run_id.clone(),
            run_id,
            identity: None,
            system_prefix: "",
            outage_timeout: Duration::ZERO,
            include_prompt_text,
        };
        Self { settings, journal }
    }
}

impl RunBackend for MemoryBackend {
    fn get_settings(&self) -> &RunSettings {
        &self.settings
    }

    fn get_journal(&self) -> &Journal {
        &self.journal
    }
}

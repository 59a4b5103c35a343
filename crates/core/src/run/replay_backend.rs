//! The replay backend. It reads responses, decisions and outputs from a recording, and compares each entry with it.

use std::sync::Arc;

use super::backend::{CallOutcome, Journal, MemoryBackend, RunBackend, RunSettings};
use crate::{
    Agent, Control, Error, Message, Recording, RunRequest, Tool,
    journal::{
        entry::{CallKey, Entry, Scope, extend_scope},
        replay::ReplayCursor,
    },
    tool::definition::Action,
};

pub(super) struct ReplayBackend {
    memory: MemoryBackend,
    pub cursor: ReplayCursor,
    /// Stops the run at its first divergence.
    control: Control,
}

impl ReplayBackend {
    pub fn new(agent: &Agent, request: &RunRequest, recording: Recording) -> Self {
        let mut memory = MemoryBackend::new(agent, request);
        memory.settings.include_prompt_text.get_or_insert(true);
        Self { memory, cursor: ReplayCursor::new(recording), control: request.control.clone() }
    }
}

impl RunBackend for ReplayBackend {
    fn get_settings(&self) -> &RunSettings {
        &self.memory.settings
    }

    fn get_journal(&self) -> &Journal {
        &self.memory.journal
    }

    fn append(&self, scope: &Scope, entry: Entry) {
        let state = self.get_journal().states.get_or_create(scope);
        if let Some(error) = self.cursor.compare_entry(scope, &entry, &state.lock()) {
            self.control.stop_with_error(error);
        }
        self.memory.append(scope, entry);
    }

    fn take_inputs(&self, _control: &Control, _finishing: bool) -> Vec<Arc<Message>> {
        self.cursor.peek_inputs(&Scope::default())
    }

    fn uses_models(&self) -> bool {
        false
    }

    fn get_next_response(&self, scope: &Scope) -> Option<Result<Entry, Error>> {
        Some(self.cursor.peek_response(scope))
    }

    fn get_tool_output(&self, scope: &Scope, key: CallKey, tool: &Tool) -> Option<Result<CallOutcome, Error>> {
        // A subagent is replayed too, unless a timeout stopped it.
        if matches!(tool.action, Action::Delegate(_))
            && !self.cursor.was_interrupted_by_timeout(&extend_scope(scope, key))
        {
            return None;
        }
        let observation = self.cursor.get_observation(scope, key);
        Some(self.cursor.peek_tool_output(scope, key).map(|output| CallOutcome { observation, ..output.into() }))
    }

    fn check_approver(&self, _agent_name: &str, _has_handler: bool) -> Result<(), String> {
        Ok(())
    }

    fn can_request_approval(&self, scope: &Scope, key: CallKey, _has_handler: bool) -> bool {
        self.cursor.was_approval_requested(scope, key)
    }

    fn get_approval_decision(&self, scope: &Scope, key: CallKey) -> Option<Result<bool, Error>> {
        Some(self.cursor.peek_approval_decision(scope, key))
    }
}

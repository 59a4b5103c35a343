//! Rebuilds a run's state from its stored journal.
//!
//! The history of the session's earlier runs is prepended on load, so that it is stored only once.

use std::sync::Arc;

use crate::{
    Agent, Error, Identity, Logger,
    journal::{
        entry::{Entry, JournalLine, Scope},
        scopes::ScopeStates,
        views::log::Log,
    },
    redaction::redactor::Redactor,
    runtime::{
        config::RuntimeConfig,
        outcome::Outcome,
        request::StoredSpec,
        store::{
            connection::{Key, parse_stored_json},
            inbox::InboxMessage,
            journal::StoredRun,
            state::InboxKind,
        },
    },
    util::time::get_unix_time_ms,
};

pub(crate) struct Snapshot {
    pub key: Key,
    pub identity: Arc<Identity>,
    pub stored_spec: StoredSpec,
    pub states: ScopeStates,
    /// The accepted final outputs of the session's runs, up to and including this one.
    pub final_outputs: Vec<Arc<str>>,
    pub is_suspended: bool,
    /// The inbox holds a resolution or a cancellation, so the run continues as soon as it is resumed.
    pub is_resumable: bool,
    pub batch_count: u64,
    pub last_cursor: u64,
    pub inbox_messages: Vec<InboxMessage>,
}

impl Snapshot {
    pub fn from_stored_run(key: &Key, run: StoredRun) -> Result<Self, Error> {
        let mut states = ScopeStates::default();
        let mut final_outputs = Vec::new();
        for journal in &run.journals {
            let mut previous_state =
                std::mem::take(&mut *std::mem::take(&mut states).get_or_create(&Scope::default()).lock());

            for (_, lines) in journal {
                for mut line in parse_stored_json::<Vec<JournalLine>>(lines)? {
                    let mut transcript = None;
                    if let Entry::Started { history, summary, .. } = &mut line.entry
                        && line.scope.is_empty()
                    {
                        transcript = history.is_empty().then(|| std::mem::take(&mut previous_state.transcript));
                        *summary = summary.take().or(previous_state.window.get_summary());
                        history.append(&mut previous_state.messages);
                    }
                    states.apply_entry(&line.scope, &line.entry, None);
                    // `history` alone does not distinguish a user message from the feedback on a rejected output.
                    if let Some(transcript) = transcript {
                        states.get_or_create(&line.scope).lock().transcript = transcript;
                    }
                }
            }
            final_outputs.extend(
                states.get_or_create(&Scope::default()).lock().get_final_output().map(|output| output.text.clone()),
            );
        }
        let identity = Arc::new(Identity { tenant_id: key.tenant.clone(), user_id: run.user, session_id: run.session });
        Ok(Self {
            key: key.clone(),
            identity,
            stored_spec: parse_stored_json(&run.spec)?,
            states,
            final_outputs,
            is_suspended: run.is_suspended,
            is_resumable: run.inbox_messages.iter().any(|message| message.kind != InboxKind::Steering),
            batch_count: run.batch_count,
            last_cursor: run.last_cursor,
            inbox_messages: run.inbox_messages,
        })
    }

    /// Applies the inbox messages to `states`, as the run's next owner will, so that resolved calls and approvals are
    /// not reported as pending.
    pub fn apply_inbox_messages(self) -> Result<Self, Error> {
        for message in &self.inbox_messages {
            let line: JournalLine = parse_stored_json(&message.line)?;
            self.states.apply_entry(&line.scope, &line.entry, None);
        }
        Ok(self)
    }

    pub fn create_log(&self, config: &RuntimeConfig, logger: Arc<dyn Logger>) -> Log {
        let redactor = self
            .stored_spec
            .spec
            .find_base_agent(config)
            .map_or_else(|_| Redactor::default(), Agent::create_redactor)
            .into();
        let run_id = self.key.run.clone();
        let key_prefix = self.stored_spec.key_prefix.clone();
        Log { run_id, key_prefix, identity: Some(self.identity.clone()), redactor, logger }
    }

    pub fn build_outcome(&self, config: &RuntimeConfig) -> Outcome {
        let Self { key, identity, stored_spec, states, is_suspended, .. } = self;
        let mut outcome = Outcome::from_states(
            key,
            identity,
            &stored_spec.key_prefix,
            states,
            *is_suspended,
            stored_spec.spec.find_base_agent(config).ok(),
        );
        outcome.agent.clone_from(&stored_spec.spec.agent);
        outcome.pending_approvals.retain(|approval| approval.expires_at_ms > get_unix_time_ms());
        outcome
    }
}

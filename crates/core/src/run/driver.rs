//! The data on which the loop's steps operate: one [`Run`], and one [`Driver`] for each agent instance in it.
//!
//! A subagent's driver is polled inside its parent's future, so dropping that future cancels all of it.

use std::{any::Any, path::Path, sync::Arc};

use parking_lot::Mutex;

use super::{
    backend::{RunBackend, RunSettings},
    budget_account::BudgetAccount,
};
use crate::{
    Agent, CallInfo, Control, Error, Event, Host, IntegerRange, Phase, Preset, RunContext, RunRequest, RunResult,
    event::listener::Emitter,
    journal::{
        call_state::CallState,
        entry::{CallKey, Entry, Scope, format_scope_path},
        reducer::State,
        views::log::LogPayload,
    },
};

/// The state shared by an agent and its subagents.
pub(crate) struct Run<'a> {
    pub backend: &'a dyn RunBackend,
    pub settings: &'a RunSettings,
    pub preset: Preset,
    pub control: Control,
    context: Option<Arc<dyn Any + Send + Sync>>,
    pub host: Option<Host>,
    current_directory: Arc<Path>,
    /// Serializes approval requests, so that permission handlers receive one at a time.
    pub approval_lock: tokio::sync::Mutex<()>,
    pub budget_freed: tokio::sync::Notify,
}

impl<'a> Run<'a> {
    pub fn new(backend: &'a dyn RunBackend, request: &RunRequest) -> Self {
        Self {
            backend,
            settings: backend.get_settings(),
            preset: request.preset,
            control: request.control.clone(),
            context: request.context.clone(),
            host: request.host.clone(),
            current_directory: std::env::current_dir().unwrap_or_default().into(),
            approval_lock: tokio::sync::Mutex::default(),
            budget_freed: tokio::sync::Notify::new(),
        }
    }

    pub fn get_integer_range(&self) -> IntegerRange {
        Host::get_integer_range(self.host.as_ref())
    }
}

/// The initial agent or a possible handoff target, with its budget account.
pub(crate) struct HandoffMember {
    pub agent: Agent,
    pub account: BudgetAccount,
}

/// A call whose `ToolCall` event has been emitted, and whose `ToolResult` event has not.
pub(crate) struct OpenCall {
    pub key: CallKey,
    pub is_awaiting_approval: bool,
}

pub(crate) struct Driver<'a> {
    pub run: &'a Run<'a>,
    pub parent: Option<&'a Driver<'a>>,
    pub scope: Scope,
    pub scope_path: Arc<str>,
    /// The initial agent, then all agents reachable from it by handoff.
    members: Vec<HandoffMember>,
    pub initial_agent: &'a Agent,
    pub events: Emitter,
    pub state: Arc<Mutex<State>>,
    phase: Mutex<Option<Phase>>,
    pub open_calls: Mutex<Vec<OpenCall>>,
}

impl<'a> Driver<'a> {
    pub fn new(
        run: &'a Run<'a>,
        agent: &'a Agent,
        parent: Option<&'a Driver<'a>>,
        scope: Scope,
        events: Emitter,
    ) -> Self {
        let state = run.backend.get_journal().states.get_or_create(&scope);
        let create_member = |agent: Agent| HandoffMember { account: BudgetAccount::new(agent.config().budget), agent };
        let to_open_call =
            |call: &CallState| OpenCall { key: call.key, is_awaiting_approval: call.get_pending_ticket().is_some() };
        let open_calls =
            state.lock().get_turn_calls().iter().filter(|call| call.is_in_progress()).map(to_open_call).collect();
        Self {
            run,
            parent,
            scope_path: format_scope_path(&scope).into(),
            scope,
            members: agent.list_reachable_by_handoff().into_iter().map(create_member).collect(),
            initial_agent: agent,
            events,
            state,
            phase: Mutex::default(),
            open_calls: Mutex::new(open_calls),
        }
    }

    pub fn build_result(&self) -> RunResult {
        let has_output_guardrails = self.has_output_guardrails();
        RunResult::from_state(&self.state.lock(), has_output_guardrails)
    }

    /// Fails if the run was cancelled, or its runtime is closing.
    pub fn check_running(&self) -> Result<(), Error> {
        self.run.control.check_not_stopped()?;
        self.run.backend.check_open()
    }

    pub fn append_entry(&self, entry: Entry) {
        self.run.backend.append(&self.scope, entry);
    }

    /// Appends an entry that announces a side effect, and waits until it is durable.
    pub async fn commit_entry(&self, entry: Entry) -> Result<(), Error> {
        self.check_running()?;
        self.append_entry(entry);
        let Some(committed) = self.run.backend.commit_entries() else { return Ok(()) };
        committed.await;
        self.run.control.check_not_stopped()
    }

    /// Logs an event for the upcoming turn without journaling it.
    pub fn log_event(&self, build_payload: impl FnOnce() -> LogPayload) {
        let Some(log) = &self.run.backend.get_journal().log else { return };
        let turn = self.state.lock().turn + 1;
        log.emit_event(&self.scope, self.get_active_agent().name().clone(), turn, build_payload());
    }

    /// Returns the active agent: the last one in the handoff chain.
    pub fn get_active_agent(&self) -> &Agent {
        let state = self.state.lock();
        let target = state.agents.iter().skip(1).next_back().and_then(|name| self.find_handoff_member(name));
        target.map_or(self.initial_agent, |member| &member.agent)
    }

    pub fn find_handoff_member(&self, name: &str) -> Option<&HandoffMember> {
        self.members.iter().find(|member| **member.agent.name() == *name)
    }

    /// Returns the members in the handoff chain: the initial agent, then each handoff target.
    pub fn list_handoff_chain_members(&self) -> Vec<&HandoffMember> {
        // The initial agent is not looked up by name, so its checks still apply if a deployment has renamed it.
        let state = self.state.lock();
        let targets = state.agents.iter().skip(1).filter_map(|name| self.find_handoff_member(name));
        self.members.first().into_iter().chain(targets).collect()
    }

    pub fn iter_handoff_chain(&self) -> impl DoubleEndedIterator<Item = &Agent> {
        self.list_handoff_chain_members().into_iter().map(|member| &member.agent)
    }

    /// Emits `StateChanged` if `phase` has changed or `call` is set. `call` is the call awaiting approval.
    pub fn emit_state_change(&self, phase: Phase, call: Option<CallInfo>) {
        if self.phase.lock().replace(phase) != Some(phase) || call.is_some() {
            self.events.emit(Event::StateChanged { state: phase, call });
        }
    }

    pub fn enter_phase(&self, phase: Phase) {
        self.emit_state_change(phase, None);
    }

    /// Iterates over this driver, then its ancestors.
    pub fn iter_self_and_ancestors(&self) -> impl Iterator<Item = &Driver<'a>> {
        std::iter::successors(Some(self), |driver| driver.parent)
    }

    /// Returns true if text must pass the output guardrails before it is emitted.
    pub fn buffers_output(&self) -> bool {
        self.has_output_guardrails() && !self.initial_agent.config().stream_unchecked
    }

    fn has_output_guardrails(&self) -> bool {
        self.initial_agent.has_output_guardrails_in(&self.state.lock().agents)
    }

    pub fn build_context(&self) -> RunContext {
        let agent_name = self.get_active_agent().name().clone();
        let turn = self.state.lock().turn;
        RunContext {
            run_id: self.run.settings.run_id.clone(),
            agent_name,
            turn,
            scope: self.scope_path.clone(),
            workspace: self.get_workspace(),
            identity: self.run.settings.identity.clone(),
            context: self.run.context.clone(),
            host: self.run.host.clone(),
        }
    }

    fn get_workspace(&self) -> Arc<Path> {
        let get_configured_workspace = |driver: &Driver| {
            driver.get_active_agent().config().workspace.clone().or(driver.initial_agent.config().workspace.clone())
        };
        self.iter_self_and_ancestors()
            .find_map(get_configured_workspace)
            .unwrap_or_else(|| self.run.current_directory.clone())
    }
}

//! The backend of a durable run. It buffers entries for the journal writer, which runs in the same task.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::{
    BoxFuture, Code, Error, Identity, Tool, ToolCall,
    journal::{
        call_state::CallState,
        entry::{ApprovalTicket, CallKey, Entry, JournalLine, Scope},
    },
    run::backend::{Journal, RunBackend, RunSettings, RunStop},
    runtime::{errors::make_closed_error, hitl_mode::HitlMode},
    util::{ids::generate_unique_id, time::get_unix_time_ms},
};

/// Pending requests from the agent loop to the journal writer.
#[derive(Default)]
pub(crate) struct WriteRequests {
    /// Each sender is notified once the entries appended before it are committed.
    pub commit_waiters: Vec<oneshot::Sender<()>>,
    /// The run has its final output, and requests that its inbox be closed.
    pub is_close_requested: bool,
    /// The store has closed the inbox.
    pub is_inbox_closed: bool,
}

/// Notifications that reach a run from outside its task.
#[derive(Default)]
pub(crate) struct Signals {
    /// A caller is streaming the run, so it waits for approvals and does not suspend.
    pub waits_for_approvals: AtomicBool,
    /// The runtime is closing, so no model request or tool call may start.
    pub is_draining: AtomicBool,
    /// Notified when an inbox message is delivered, or `waits_for_approvals` or `is_draining` changes.
    pub changed: Notify,
    /// Notified when there are entries or events to store, or inbox messages to fetch.
    pub flush_requested: Notify,
}

pub(crate) struct DurableBackend {
    pub settings: RunSettings,
    pub identity: Arc<Identity>,
    pub hitl_mode: HitlMode,
    pub approval_timeout: Duration,
    /// `journal.lines` holds only the lines that are not yet stored.
    pub journal: Journal,
    pub write_requests: Mutex<WriteRequests>,
    pub signals: Arc<Signals>,
}

impl DurableBackend {
    /// Calls `callback` with the lines that are not yet stored.
    pub fn with_unsaved_lines<T: Default>(&self, callback: impl FnOnce(&mut Vec<JournalLine>) -> T) -> T {
        self.journal.lines.as_ref().map(|lines| callback(&mut lines.lock())).unwrap_or_default()
    }

    /// Waits for the next commit. If the write fails, this never resolves: the journal writer's error drops the agent
    /// loop.
    async fn wait_for_write(&self, closes_inbox: bool) {
        let (sender, receiver) = oneshot::channel();
        {
            let mut write_requests = self.write_requests.lock();
            write_requests.commit_waiters.push(sender);
            write_requests.is_close_requested |= closes_inbox;
        }
        self.signals.flush_requested.notify_one();
        if receiver.await.is_err() {
            std::future::pending().await
        }
    }
}

impl RunBackend for DurableBackend {
    fn get_settings(&self) -> &RunSettings {
        &self.settings
    }

    fn get_journal(&self) -> &Journal {
        &self.journal
    }

    fn append(&self, scope: &Scope, entry: Entry) {
        self.journal.append(scope, entry);
        self.signals.flush_requested.notify_one();
    }

    fn commit_entries(&self) -> Option<BoxFuture<'_, ()>> {
        Some(Box::pin(self.wait_for_write(false)))
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.signals.is_draining.load(Ordering::Relaxed) { Err(make_closed_error()) } else { Ok(()) }
    }

    fn wait_until_closing(&self) -> BoxFuture<'_, Error> {
        Box::pin(async {
            loop {
                let changed = self.signals.changed.notified();
                if let Err(error) = self.check_open() {
                    return error;
                }
                changed.await;
            }
        })
    }

    /// `InvalidConfig` pauses a run after turn 0, so that a process with the right configuration can resume it.
    fn is_resumable_after(&self, error: &Error, turn: u32) -> bool {
        matches!(error.code, Code::RuntimeClosed | Code::LeaseLost) || (error.code == Code::InvalidConfig && turn > 0)
    }

    fn close_inbox(&self) -> BoxFuture<'_, bool> {
        Box::pin(async {
            self.wait_for_write(true).await;
            self.write_requests.lock().is_inbox_closed
        })
    }

    fn should_journal_reservations(&self) -> bool {
        true
    }

    /// Retains the subagent's state, because the run's outcome is computed from the states of all scopes.
    fn release_subagent(&self, _scope: &Scope) {}

    fn requires_approval(&self, tool: &Tool) -> bool {
        self.hitl_mode.requires_approval(tool)
    }

    fn check_approver(&self, _agent_name: &str, _has_handler: bool) -> Result<(), String> {
        if self.identity.user_id.is_some() { Ok(()) } else { Err("Set `principal.userId`".into()) }
    }

    fn create_ticket(&self, tool: &Tool, call: &ToolCall, state: &CallState) -> Option<ApprovalTicket> {
        let timeout_ms = u64::try_from(self.approval_timeout.as_millis()).unwrap_or(u64::MAX);
        Some(ApprovalTicket {
            id: generate_unique_id("approval").into(),
            args: call.args.clone(),
            expires_at_ms: get_unix_time_ms().saturating_add(timeout_ms).min(i64::MAX as u64),
            parameters: Some(Arc::new(tool.parameters.json().clone())),
            reopen_reason: state.reopen_reason.clone(),
        })
    }

    fn wait_for_decision<'a>(&'a self, scope: &'a Scope, key: CallKey) -> BoxFuture<'a, Result<(), RunStop>> {
        Box::pin(async move {
            let state = self.journal.states.get_or_create(scope);
            loop {
                let changed = self.signals.changed.notified();
                if state.lock().find_call(key).and_then(CallState::get_pending_ticket).is_none() {
                    return Ok(());
                }
                if !self.signals.waits_for_approvals.load(Ordering::Relaxed) || self.check_open().is_err() {
                    return Err(RunStop::Suspended);
                }
                changed.await;
            }
        })
    }
}

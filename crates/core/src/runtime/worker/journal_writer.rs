//! Writes a run's entries and events to the store, and appends its inbox messages to the journal.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::{
    active_run::ActiveRun,
    durable_backend::DurableBackend,
    state::{POLL_INTERVAL, SharedState},
};
use crate::{
    CallResult, Error, Event, Listener, Status,
    journal::{
        call_state::CallState,
        entry::{DecisionDetails, Entry, JournalLine, Scope},
        reducer::Step,
    },
    run::backend::RunBackend,
    runtime::{
        approval::{PendingApproval, StoredApproval, create_approval_entry_builder},
        store::{
            connection::{Key, parse_stored_json},
            inbox::{ApprovalRow, InboxMessage},
            journal::{Batch, StateChange},
            lease::Lease,
            state::InboxKind,
        },
    },
    util::time::get_unix_time_ms,
};

/// Returns the delay before text events are stored; they are emitted immediately. The delay grows with
/// `active_run_count`, so that all runs together make a few hundred writes per second.
fn get_text_flush_delay(active_run_count: usize) -> Duration {
    Duration::from_millis(3 * active_run_count as u64).clamp(Duration::from_millis(500), Duration::from_secs(3))
}

pub(super) struct JournalWriter<'a> {
    shared: &'a SharedState,
    pub active_run: &'a ActiveRun,
    pub backend: &'a DurableBackend,
    pub key: &'a Key,
    lease: Lease,
    /// The approval requests that were written to the store, and may still be open there.
    stored_approvals: Vec<StoredApproval>,
    /// The ids of inbox messages that are in the journal. The next batch deletes them from the inbox.
    consumed_message_ids: Vec<Arc<str>>,
    /// The number of decisions, outputs and cancellations that this execution has consumed from the inbox.
    pub delivered_count: usize,
}

impl<'a> JournalWriter<'a> {
    pub fn new(
        shared: &'a SharedState,
        active_run: &'a ActiveRun,
        backend: &'a DurableBackend,
        key: &'a Key,
        lease: Lease,
    ) -> Self {
        Self {
            shared,
            active_run,
            backend,
            key,
            lease,
            stored_approvals: list_open_approvals(backend),
            consumed_message_ids: Vec::new(),
            delivered_count: 0,
        }
    }

    /// Writes batches until the store fails or `loop_stopped` is notified. It never returns `Ok` during a write.
    pub async fn run_write_loop(&mut self, loop_stopped: &Notify) -> Result<(), Error> {
        loop {
            let time_until_expiry = self.get_next_expiry_ms().map(|expires_at_ms| {
                Duration::from_millis(expires_at_ms.saturating_sub(get_unix_time_ms())).max(POLL_INTERVAL)
            });
            let has_unsaved_events = self.active_run.event_buffer.has_unsaved_events();
            tokio::select! {
                biased;
                () = loop_stopped.notified() => return Ok(()),
                () = self.backend.signals.flush_requested.notified() => {
                    if !self.needs_immediate_write() {
                        continue;
                    }
                }
                () = sleep(get_text_flush_delay(self.shared.count_active_runs())), if has_unsaved_events => {}
                () = sleep(time_until_expiry.unwrap_or_default()), if time_until_expiry.is_some() => {
                    self.expire_due_approvals().await?;
                }
            }
            let is_close_requested = std::mem::take(&mut self.backend.write_requests.lock().is_close_requested);
            // A steering message that was delivered after the close request continues the run.
            let is_finished =
                || self.backend.journal.states.get_or_create(&Scope::default()).lock().get_next_step() == Step::Finish;
            if !is_close_requested || !is_finished() || !self.write_batch(StateChange::Close, None).await? {
                self.write_batch(StateChange::None, None).await?;
            }
        }
    }

    fn needs_immediate_write(&self) -> bool {
        self.backend.with_unsaved_lines(|lines| !lines.is_empty())
            || !self.backend.write_requests.lock().commit_waiters.is_empty()
            || self.active_run.has_inbox_messages.load(Ordering::Relaxed)
            || self.active_run.event_buffer.needs_flush()
    }

    /// Writes one batch, which ends with a `Done` event if `status` is set. Returns `false` if pending inbox messages
    /// prevented the write.
    pub async fn write_batch(&mut self, change: StateChange, status: Option<Status>) -> Result<bool, Error> {
        self.active_run.has_inbox_messages.store(false, Ordering::Relaxed);
        let open_approvals = list_open_approvals(self.backend);
        let withdrawn_ids = self.withdraw_approvals(&open_approvals);
        let new_approvals = open_approvals
            .iter()
            .filter(|approval| !self.stored_approvals.contains(approval))
            .map(|approval| self.build_approval_row(approval))
            .collect();
        let done_event = status.map(|status| self.active_run.event_buffer.assign_cursor(Event::Done { status }));
        let (events, last_cursor) = self.active_run.event_buffer.serialize_unsaved_events(done_event.as_ref());
        let waiter_count = self.backend.write_requests.lock().commit_waiters.len();
        let (lines, line_count) = self
            .backend
            .with_unsaved_lines(|lines| (serde_json::to_string(lines).unwrap_or_default().into(), lines.len()));
        let closes_inbox = change == StateChange::Close;
        let keeps_lease = matches!(change, StateChange::None | StateChange::Close);
        let batch = Batch {
            key: self.key.clone(),
            lease: self.lease,
            lines,
            events,
            last_cursor,
            consumed_message_ids: self.consumed_message_ids.clone(),
            new_approvals,
            withdrawn_approval_ids: withdrawn_ids,
            change,
        };
        let (is_written, messages) = self.shared.store.append_batch(batch).await?;
        if is_written {
            self.lease.batch_count += 1;
            self.consumed_message_ids.clear();
            self.stored_approvals = open_approvals;
            self.active_run.event_buffer.mark_saved(last_cursor, done_event);
            self.backend.with_unsaved_lines(|lines| drop(lines.drain(..line_count)));
            let mut write_requests = self.backend.write_requests.lock();
            write_requests.is_inbox_closed |= closes_inbox;
            for waiter in write_requests.commit_waiters.drain(..waiter_count) {
                let _ = waiter.send(());
            }
        }
        if keeps_lease || !is_written {
            self.deliver_messages(messages)?;
        }
        Ok(is_written)
    }

    fn build_approval_row(&self, approval: &StoredApproval) -> ApprovalRow {
        ApprovalRow {
            id: approval.approval.approval_id.clone(),
            user: self.backend.identity.user_id.clone(),
            expires_ms: approval.approval.expires_at_ms,
            item: json!(approval).to_string().into(),
        }
    }

    /// Returns the ids of the stored approvals that are not in `open_approvals`. If the ticket of one is still open,
    /// because its agent was stopped externally, records it as cancelled.
    pub fn withdraw_approvals(&self, open_approvals: &[StoredApproval]) -> Vec<Arc<str>> {
        let iter_withdrawn = || self.stored_approvals.iter().filter(|approval| !open_approvals.contains(approval));
        for StoredApproval { scope, call, approval: pending_approval, .. } in iter_withdrawn() {
            let state = self.backend.journal.states.get_or_create(scope);
            let is_open = state
                .lock()
                .find_call(*call)
                .and_then(CallState::get_pending_ticket)
                .is_some_and(|ticket| ticket.id == pending_approval.approval_id);
            if is_open {
                let details = DecisionDetails { cancelled: true, ..DecisionDetails::default() };
                let entry = Entry::ApprovalResolved { call: *call, approved: false, details };
                self.append_external_line(JournalLine { scope: scope.clone(), entry });
            }
        }
        iter_withdrawn().map(|approval| approval.approval.approval_id.clone()).collect()
    }

    /// Appends each of `messages` to the journal, unless it was already consumed.
    pub fn deliver_messages(&mut self, messages: Vec<InboxMessage>) -> Result<(), Error> {
        for InboxMessage { id, kind, line } in messages {
            if !self.consumed_message_ids.contains(&id) {
                self.append_external_line(parse_stored_json(&line)?);
                self.consumed_message_ids.push(id);
                self.delivered_count += usize::from(kind != InboxKind::Steering);
                self.backend.signals.changed.notify_waiters();
            }
        }
        Ok(())
    }

    /// Charges the reservation of each model request that was in flight when the run's previous owner crashed.
    pub fn charge_interrupted_requests(&self) {
        for (scope, state) in self.backend.journal.states.list_states() {
            let reserved = state.lock().reserved_usage;
            if let Some(usage) = reserved {
                self.append_external_line(JournalLine { scope, entry: Entry::Spent { usage } });
            }
        }
    }

    /// Appends a `line` that originates outside the agent loop, and emits its event or applies its cancellation.
    pub fn append_external_line(&self, line: JournalLine) {
        let states = &self.backend.journal.states;
        let call =
            line.entry.get_call_key().and_then(|key| states.get_or_create(&line.scope).lock().find_call(key).cloned());
        let emit_event = |event| self.active_run.event_buffer.handle_event(states.nest_event(&line.scope, event));
        match (&line.entry, call.filter(|call| call.get_output().is_none())) {
            (Entry::CancelRequested, _) => self.active_run.control.cancel(),
            (Entry::ApprovalResolved { approved, details, .. }, Some(call)) => {
                emit_event(call.build_permission_response(*approved, details))
            }
            (Entry::ToolFinished { output, .. }, Some(call)) => {
                let result = CallResult { output: output.clone(), unchecked: false };
                emit_event(Event::ToolResult { tool: call.name, id: call.id, result });
            }
            _ => {}
        }
        self.backend.append(&line.scope, line.entry);
    }

    fn get_next_expiry_ms(&self) -> Option<u64> {
        self.stored_approvals.iter().map(|approval| approval.approval.expires_at_ms).min()
    }

    /// Resolves expired approvals. Expiry uses the database's clock, so this queries the store whenever an approval is
    /// open.
    pub async fn expire_due_approvals(&mut self) -> Result<(), Error> {
        if self.get_next_expiry_ms().is_none() {
            return Ok(());
        }
        let messages = self
            .shared
            .store
            .expire_approvals(
                self.key,
                create_approval_entry_builder(false, DecisionDetails { expired: true, ..DecisionDetails::default() }),
            )
            .await?;
        self.deliver_messages(messages)
    }
}

fn list_open_approvals(backend: &DurableBackend) -> Vec<StoredApproval> {
    let mut approvals = Vec::new();
    for (scope, state) in backend.journal.states.list_active_states() {
        let state = state.lock();
        approvals.extend(state.get_turn_calls().iter().filter_map(|call| {
            let pending_approval = PendingApproval::from_call(
                &backend.settings.run_id,
                &backend.identity.session_id,
                &scope,
                &state,
                call,
            )?;
            let parameters = call.get_pending_ticket()?.parameters.clone();
            Some(StoredApproval { approval: pending_approval, scope: scope.clone(), call: call.key, parameters })
        }));
    }
    approvals
}

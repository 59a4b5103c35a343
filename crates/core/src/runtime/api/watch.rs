//! Reads a run's updates from a cursor: from memory if this process has buffered them, and otherwise from the store.

use std::sync::Arc;

use super::handle::Runtime;
use crate::{
    Code, Error, Event,
    runtime::{
        errors::{make_context_required_error, make_run_not_found_error},
        outcome::RunState,
        store::{
            connection::{Key, parse_stored_json},
            lease::Claim,
        },
        worker::{
            active_run::{ActiveRun, ExecutionResult},
            event_buffer::{BufferReadResult, StoredEvent, Update},
            state::POLL_INTERVAL,
        },
    },
};

impl Runtime {
    /// Returns a reader of the run's updates after the cursor `after` (0 for all), until the run ends or suspends.
    pub fn watch(&self, run_id: &str, after: u64) -> Watch {
        Watch::new(self.clone(), self.build_run_key(run_id), after)
    }
}

/// The target size of one store read. It bounds memory use when the consumer is slow.
const PAGE_BYTES: u64 = 256 << 10;

const MAX_PAGE_BATCHES: u64 = 64;

/// A reader of one run's updates. Dropping it does not affect the run.
#[derive(derive_more::Debug)]
pub struct Watch {
    runtime: Runtime,
    /// True once the run is known to be visible to the caller.
    is_authorized: bool,
    key: Key,
    cursor: u64,
    /// The index of the first batch that may contain events after `cursor`.
    next_batch_index: u64,
    /// The number of batches to request in the next store read.
    page_size: u64,
    #[debug(skip)]
    active_run: Option<Arc<ActiveRun>>,
    /// A `Done` update, deferred until it is known whether the run has resumed after it.
    #[debug(skip)]
    deferred_done: Option<Update>,
    is_finished: bool,
    /// If true, waits for another caller to resume a suspended run that has received a decision or output.
    waits_for_resume: bool,
    /// True if the caller requested an execution without a `context`.
    lacks_context: bool,
}

impl Watch {
    pub(super) fn new(runtime: Runtime, key: Key, cursor: u64) -> Self {
        Self {
            runtime,
            is_authorized: false,
            key,
            cursor,
            next_batch_index: 0,
            page_size: 4,
            active_run: None,
            deferred_done: None,
            is_finished: false,
            waits_for_resume: true,
            lacks_context: false,
        }
    }

    /// Attaches the reader to `active_run`, which the caller has started or joined.
    pub(super) fn with_active_run(self, active_run: Arc<ActiveRun>, is_authorized: bool, has_context: bool) -> Self {
        Self {
            is_authorized,
            active_run: Some(active_run),
            waits_for_resume: false,
            lacks_context: !has_context,
            ..self
        }
    }

    /// Returns the next updates, or an empty list once the run has ended or suspended. The last update contains the
    /// outcome.
    ///
    /// # Errors
    ///
    /// `RunNotFound` if the run is not visible to the caller. `ContextRequired` if the joined run requires a `context`.
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed. An error that stops a
    /// local execution is also returned.
    pub async fn next(&mut self) -> Result<Vec<Update>, Error> {
        if !self.is_authorized {
            self.runtime.authorize_run_access(&self.key.run).await?;
            self.is_authorized = true;
        }
        while !self.is_finished {
            let updates = match self.read_from_buffer().await? {
                Some(updates) => updates,
                None => self.read_from_store().await?,
            };
            if !updates.is_empty() {
                return Ok(match self.runtime.client_view {
                    Some(view) => updates.into_iter().map(|update| view.filter_update(update)).collect(),
                    None => updates,
                });
            }
        }
        Ok(Vec::new())
    }

    async fn read_from_buffer(&mut self) -> Result<Option<Vec<Update>>, Error> {
        let Some(active_run) = self.active_run.clone().or_else(|| self.runtime.shared.get_active_run(&self.key)) else {
            return Ok(None);
        };
        self.active_run = Some(active_run.clone());
        let events = loop {
            let changed = active_run.event_buffer.changed.notified();
            match active_run.event_buffer.read_events(self.cursor) {
                BufferReadResult::Events(events) => break events,
                BufferReadResult::Wait => changed.await,
                BufferReadResult::ReadFromStore => {
                    let execution_result = active_run.execution_result.borrow().clone();
                    self.active_run.take_if(|_| execution_result.is_some());
                    if self.lacks_context
                        && matches!(execution_result, Some(Ok(ExecutionResult::NotClaimed(Claim::ContextRequired))))
                    {
                        return Err(make_context_required_error(&self.key));
                    }
                    return execution_result
                        .and_then(Result::err)
                        .filter(|error| error.code != Code::LeaseLost)
                        .map_or(Ok(None), Err);
                }
            }
        };
        let mut updates = self.consume_events(events);
        if self.deferred_done.is_some()
            && let Ok(ExecutionResult::Executed(outcome)) = active_run.wait_for_result().await
        {
            updates.extend(self.deferred_done.take().map(|done| Update { outcome: Some(outcome), ..done }));
            self.is_finished = true;
        }
        Ok(Some(updates))
    }

    async fn read_from_store(&mut self) -> Result<Vec<Update>, Error> {
        let (batches, is_ended_or_suspended) = self
            .runtime
            .shared
            .get_open_store()?
            .list_event_batches(&self.key, self.next_batch_index, self.cursor, self.page_size)
            .await?
            .ok_or_else(|| make_run_not_found_error(&self.key))?;
        let mut updates = Vec::new();
        for (batch, events) in &batches {
            updates.extend(self.consume_events(parse_stored_json(events)?));
            self.next_batch_index = batch + 1;
        }
        let lacks_scope =
            |update: &Update| matches!(&update.event, Event::SubagentEvent { scope, .. } if scope.is_empty());
        if updates.iter().any(lacks_scope)
            && let Some(snapshot) = self.runtime.shared.load_snapshot(&self.key).await?
        {
            updates.iter_mut().for_each(|update| snapshot.states.restore_event_scope(&mut update.event));
        }
        if let Some(max_batch_bytes) = batches.iter().map(|(_, events)| events.len() as u64).max() {
            self.page_size = (PAGE_BYTES / max_batch_bytes.max(1)).clamp(1, (self.page_size * 4).min(MAX_PAGE_BATCHES));
            return Ok(updates);
        }
        if !is_ended_or_suspended {
            tokio::time::sleep(POLL_INTERVAL).await;
            return Ok(updates);
        }
        let snapshot =
            self.runtime.shared.load_snapshot(&self.key).await?.ok_or_else(|| make_run_not_found_error(&self.key))?;
        if self.waits_for_resume && snapshot.is_suspended && snapshot.is_resumable {
            tokio::time::sleep(POLL_INTERVAL).await;
            return Ok(updates);
        }
        let outcome = snapshot.build_outcome(&self.runtime.shared.config);
        self.is_finished = snapshot.last_cursor <= self.cursor && outcome.state != RunState::Running;
        Ok(self
            .deferred_done
            .take_if(|_| self.is_finished)
            .map(|done| Update { outcome: Some(Box::new(outcome)), ..done })
            .into_iter()
            .collect())
    }

    /// Returns the `events` after `cursor` and advances it. A `Done` is deferred, and dropped if a later event shows
    /// that the run resumed.
    fn consume_events(&mut self, events: Vec<StoredEvent>) -> Vec<Update> {
        let mut updates = Vec::with_capacity(events.len());
        for update in events.into_iter().map(Update::from) {
            if update.cursor > self.cursor {
                self.cursor = update.cursor;
                self.deferred_done = None;
                if matches!(update.event, Event::Done { .. }) {
                    self.deferred_done = Some(update)
                } else {
                    updates.push(update)
                }
            }
        }
        updates
    }
}

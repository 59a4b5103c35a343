//! Buffers an active run's recent events, and assigns their cursors.
//!
//! An event becomes visible to watchers only after it is committed, except that text events are visible immediately.
//! The high bits of a cursor hold the epoch, so the cursors of text events lost in a crash are never reused.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{durable_backend::Signals, lifecycle_reporter::LifecycleReporter};
use crate::{
    BoxFuture, Event, Listener,
    runtime::{outcome::Outcome, store::lease::Lease},
    util::time::get_unix_time_ms,
};

/// A watcher that lags by more than this many events reads from the store.
const RETAINED_EVENT_COUNT: usize = 256;

/// With more than this many events in memory, the run waits for the store.
const MAX_BUFFERED_EVENTS: usize = 16 * RETAINED_EVENT_COUNT;

/// The number of low cursor bits that hold the event's sequence number. Cursors stay below 2^53, so that a JavaScript
/// number represents them exactly.
const SEQUENCE_BITS: u32 = 32;

/// One of a run's events.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Update {
    /// Increases with each event. Watching after this cursor returns exactly the later events.
    pub cursor: u64,
    /// The event's timestamp, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// The event that the run emitted.
    pub event: Event,
    /// The run's outcome. Set only on the last event, which is `Done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Box<Outcome>>,
}

/// The cursor, the timestamp in milliseconds and the event. Stored as a JSON array.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredEvent(pub u64, pub u64, pub Event);

impl From<StoredEvent> for Update {
    fn from(StoredEvent(cursor, at_ms, event): StoredEvent) -> Self {
        Self { cursor, at_ms, event, outcome: None }
    }
}

pub(crate) struct EventBuffer {
    weak_self: Weak<Self>,
    signals: Arc<Signals>,
    state: Mutex<BufferState>,
    pub changed: Notify,
}

#[derive(Default)]
struct BufferState {
    events: VecDeque<StoredEvent>,
    /// `events` holds every event after this cursor. `None` until this process has claimed the run.
    base_cursor: Option<u64>,
    last_cursor: u64,
    /// The cursor of the last committed event.
    saved_cursor: u64,
    /// The cursor of the last event that watchers may read.
    visible_cursor: u64,
    next_cursor: u64,
    is_ended: bool,
    lifecycle: Option<LifecycleReporter>,
}

pub(crate) enum BufferReadResult {
    Events(Vec<StoredEvent>),
    Wait,
    /// The next events must be read from the store.
    ReadFromStore,
}

fn is_text_event(event: &Event) -> bool {
    match event {
        Event::SubagentEvent { event, .. } => is_text_event(event),
        other => matches!(
            other,
            Event::Stream { .. } | Event::Thinking { .. } | Event::ToolOutput { .. } | Event::PartialOutput { .. }
        ),
    }
}

impl EventBuffer {
    pub fn new(signals: Arc<Signals>) -> Arc<Self> {
        Arc::new_cyclic(|weak_self| Self {
            weak_self: weak_self.clone(),
            signals,
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub fn open(&self, Lease { epoch, last_cursor, .. }: Lease, lifecycle: Option<LifecycleReporter>) {
        let next_cursor = ((epoch - 1) << SEQUENCE_BITS) + 1;
        *self.state.lock() = BufferState {
            base_cursor: Some(last_cursor),
            last_cursor,
            saved_cursor: last_cursor,
            visible_cursor: last_cursor,
            next_cursor,
            lifecycle,
            ..BufferState::default()
        };
        self.changed.notify_waiters();
    }

    /// Resolves once this process has claimed the run, or the execution has ended without a claim.
    pub async fn wait_for_claim_result(&self) {
        self.wait_until(BufferState::has_claim_result).await;
    }

    /// Returns true if this process acquired the run's lease.
    pub fn was_claimed(&self) -> bool {
        self.state.lock().base_cursor.is_some()
    }

    async fn wait_until(&self, predicate: impl Fn(&BufferState) -> bool) {
        loop {
            let changed = self.changed.notified();
            if predicate(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub fn mark_ended(&self) {
        self.state.lock().is_ended = true;
        self.changed.notify_waiters();
    }

    /// Assigns the next cursor to `event` without adding it to the buffer.
    pub fn assign_cursor(&self, event: Event) -> StoredEvent {
        let mut state = self.state.lock();
        state.next_cursor += 1;
        StoredEvent(state.next_cursor - 1, get_unix_time_ms(), event)
    }

    pub fn has_unsaved_events(&self) -> bool {
        let state = self.state.lock();
        state.last_cursor > state.saved_cursor
    }

    /// Returns true if an event needs a commit to become visible, or the buffer is full.
    pub fn needs_flush(&self) -> bool {
        let state = self.state.lock();
        state.last_cursor > state.visible_cursor || state.is_full()
    }

    /// Returns the unsaved events, followed by `done_event`, as a JSON array, and the cursor of the last one.
    pub fn serialize_unsaved_events(&self, done_event: Option<&StoredEvent>) -> (Arc<str>, u64) {
        let state = self.state.lock();
        let events: Vec<_> = state.iter_events_after(state.saved_cursor).chain(done_event).collect();
        (
            serde_json::to_string(&events).unwrap_or_default().into(),
            done_event.map_or(state.last_cursor, |done_event| done_event.0),
        )
    }

    /// Marks the events up to `cursor` as committed, makes them visible, and evicts the oldest.
    pub fn mark_saved(&self, cursor: u64, done_event: Option<StoredEvent>) {
        let mut state = self.state.lock();
        if let Some(done_event) = done_event {
            if let Some(lifecycle) = &mut state.lifecycle {
                lifecycle.report_event(&done_event.2);
            }
            state.last_cursor = done_event.0;
            state.events.push_back(done_event);
        }
        state.saved_cursor = cursor;
        let visible_cursor = state.visible_cursor.max(cursor);
        state.visible_cursor = state
            .iter_events_after(visible_cursor)
            .take_while(|event| is_text_event(&event.2))
            .last()
            .map_or(visible_cursor, |event| event.0);
        while state.events.len() > RETAINED_EVENT_COUNT && state.events.front().is_some_and(|event| event.0 <= cursor) {
            state.base_cursor = state.events.pop_front().map(|event| event.0);
        }
        drop(state);
        self.changed.notify_waiters();
    }

    pub fn read_events(&self, after_cursor: u64) -> BufferReadResult {
        let state = self.state.lock();
        if state.base_cursor.is_some_and(|base_cursor| after_cursor < base_cursor) {
            return BufferReadResult::ReadFromStore;
        }
        match state
            .iter_events_after(after_cursor)
            .take_while(|event| event.0 <= state.visible_cursor)
            .cloned()
            .collect::<Vec<_>>()
        {
            events if !events.is_empty() => BufferReadResult::Events(events),
            _ if state.is_ended => BufferReadResult::ReadFromStore,
            _ => BufferReadResult::Wait,
        }
    }
}

impl BufferState {
    fn has_claim_result(&self) -> bool {
        self.base_cursor.is_some() || self.is_ended
    }

    fn is_full(&self) -> bool {
        self.events.len() > MAX_BUFFERED_EVENTS
    }

    fn iter_events_after(&self, cursor: u64) -> impl Iterator<Item = &StoredEvent> {
        self.events.range(self.events.partition_point(|event| event.0 <= cursor)..)
    }
}

impl Listener for EventBuffer {
    fn handle_event(&self, event: Event) {
        // The journal writer adds `Done`, in the commit that ends or suspends the run.
        if matches!(event, Event::Done { .. }) {
            return;
        }
        let is_text_delta = is_text_event(&event);
        let stored_event = self.assign_cursor(event);
        let mut state = self.state.lock();
        if !is_text_delta && let Some(lifecycle) = &mut state.lifecycle {
            lifecycle.report_event(&stored_event.2);
        }
        let is_visible_immediately = is_text_delta && state.visible_cursor == state.last_cursor;
        let is_first_unsaved = state.saved_cursor == state.last_cursor;
        state.last_cursor = stored_event.0;
        state.events.push_back(stored_event);
        if is_visible_immediately {
            state.visible_cursor = state.last_cursor;
            self.changed.notify_waiters();
        }
        if !is_visible_immediately || is_first_unsaved || state.is_full() {
            self.signals.flush_requested.notify_one();
        }
    }

    fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>> {
        let buffer = self.state.lock().is_full().then(|| self.weak_self.upgrade())??;
        Some(Box::pin(async move { buffer.wait_until(|state| !state.is_full()).await }))
    }
}

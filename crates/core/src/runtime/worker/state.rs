//! The state that all callers of one runtime share: the store, and the runs that this process executes.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{active_run::ActiveRun, snapshot::Snapshot};
use crate::{
    Error,
    journal::entry::{Entry, JournalLine},
    runtime::{
        config::RuntimeConfig,
        errors::make_closed_error,
        store::{
            connection::{Key, Store},
            inbox::{InboxMessage, PostResult},
            state::InboxKind,
        },
    },
};

/// The runs that recovery has already attempted or reported.
#[derive(Default)]
pub(crate) struct RecoveryState {
    /// When each run whose agent or tool is missing was last attempted.
    pub(crate) missing_code: HashMap<Key, Instant>,
    pub(crate) missing_context: HashSet<Key>,
    pub(crate) has_reported_unadopted: bool,
}

/// The interval at which a process polls the store for writes by other processes.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct SharedState {
    pub config: RuntimeConfig,
    pub store: Store,
    pub(super) active_runs: Mutex<HashMap<Key, Arc<ActiveRun>>>,
    /// The number of callers that wait for each run's approvals. Lock order: `active_runs`, then `waiter_counts`.
    pub(super) waiter_counts: Mutex<HashMap<Key, usize>>,
    /// The key and epoch of each run that this process still owns because the store failed before the release.
    pub unreleased_leases: Mutex<Vec<(Key, u64)>>,
    /// Runs that were cancelled while the store was failing. The heartbeat task retries each cancellation.
    pub unsaved_cancellations: Mutex<HashSet<Key>>,
    pub recovery: Mutex<RecoveryState>,
    pub namespace: Arc<str>,
    pub(super) heartbeat_wakeup: Arc<tokio::sync::Notify>,
    pub(super) is_closed: AtomicBool,
}

impl SharedState {
    /// Returns the store, or `RuntimeClosed` if the runtime is closed.
    pub fn get_open_store(&self) -> Result<&Store, Error> {
        if self.is_closed.load(Ordering::Relaxed) { Err(make_closed_error()) } else { Ok(&self.store) }
    }

    pub fn count_active_runs(&self) -> usize {
        self.active_runs.lock().len()
    }

    pub fn get_active_run(&self, key: &Key) -> Option<Arc<ActiveRun>> {
        self.active_runs.lock().get(key).cloned()
    }

    pub async fn load_snapshot(&self, key: &Key) -> Result<Option<Snapshot>, Error> {
        self.get_open_store()?
            .load_run(key)
            .await?
            .map(|run| Snapshot::from_stored_run(key, run)?.apply_inbox_messages())
            .transpose()
    }

    /// Posts a cancellation. If the store fails, the post is retried later, and no execution in this process continues
    /// the run.
    pub async fn post_cancellation(&self, key: &Key) -> Result<PostResult, Error> {
        self.get_open_store()?;
        self.unsaved_cancellations.lock().insert(key.clone());
        self.write_cancellation(key).await
    }

    pub async fn write_cancellation(&self, key: &Key) -> Result<PostResult, Error> {
        let line = serde_json::json!(JournalLine::with_root_scope(Entry::CancelRequested)).to_string().into();
        let message = InboxMessage { id: "cancel".into(), kind: InboxKind::Cancellation, line };
        let post_result = self
            .store
            .post_messages(key, vec![message], None)
            .await
            .inspect_err(|_| self.heartbeat_wakeup.notify_one())?;
        self.unsaved_cancellations.lock().remove(key);
        self.notify_inbox_changed(key);
        Ok(post_result)
    }

    pub fn notify_inbox_changed(&self, key: &Key) {
        if let Some(active_run) = self.get_active_run(key) {
            active_run.has_inbox_messages.store(true, Ordering::Relaxed);
            active_run.signals.flush_requested.notify_one();
        }
    }

    /// Until the returned guard is dropped, the run waits for approvals instead of suspending.
    pub fn register_waiter(self: &Arc<Self>, key: &Key) -> Waiter {
        self.adjust_waiter_count(key, 1);
        Waiter { shared: self.clone(), key: key.clone() }
    }

    fn adjust_waiter_count(&self, key: &Key, delta: isize) {
        let active_runs = self.active_runs.lock();
        let mut waiter_counts = self.waiter_counts.lock();
        let count = waiter_counts.remove(key).unwrap_or(0).saturating_add_signed(delta);
        if count > 0 {
            waiter_counts.insert(key.clone(), count);
        }
        if let Some(active_run) = active_runs.get(key) {
            active_run.signals.waits_for_approvals.store(count > 0, Ordering::Relaxed);
            active_run.signals.changed.notify_waiters();
        }
    }
}

/// Guard that counts one caller as waiting for the approvals of the run `key`.
pub(crate) struct Waiter {
    shared: Arc<SharedState>,
    key: Key,
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.shared.adjust_waiter_count(&self.key, -1);
    }
}

/// Wakes the heartbeat task so that it exits.
impl Drop for SharedState {
    fn drop(&mut self) {
        self.heartbeat_wakeup.notify_one();
    }
}

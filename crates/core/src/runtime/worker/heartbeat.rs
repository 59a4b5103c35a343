//! Renews this process's lease, and polls the inboxes of its runs.

use std::{
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::state::{POLL_INTERVAL, SharedState};
use crate::runtime::{
    config::RuntimeConfig,
    store::{connection::Store, lease::LEASE_DURATION_MS},
};

/// Several heartbeats can be missed before the lease expires.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(LEASE_DURATION_MS / 5);

impl SharedState {
    /// Creates the shared state and spawns its heartbeat task.
    pub fn new_with_heartbeat(store: Store, config: RuntimeConfig, namespace: Arc<str>) -> Arc<Self> {
        let shared = Arc::new(Self {
            config,
            store,
            active_runs: Mutex::default(),
            waiter_counts: Mutex::default(),
            unreleased_leases: Mutex::default(),
            unsaved_cancellations: Mutex::default(),
            recovery: Mutex::default(),
            namespace,
            heartbeat_wakeup: Arc::default(),
            is_closed: AtomicBool::default(),
        });
        tokio::spawn(run_heartbeat_loop(Arc::downgrade(&shared), shared.heartbeat_wakeup.clone()));
        shared
    }
}

/// Renews the lease and polls the inboxes while this process has active runs or pending writes. Otherwise it waits for
/// `wakeup` and makes no queries.
async fn run_heartbeat_loop(shared: Weak<SharedState>, wakeup: Arc<tokio::sync::Notify>) {
    let mut last_heartbeat = Instant::now();
    while let Some(shared) = shared.upgrade() {
        let unreleased_leases = shared.unreleased_leases.lock().clone();
        let has_pending_writes = !unreleased_leases.is_empty() || !shared.unsaved_cancellations.lock().is_empty();
        if shared.active_runs.lock().is_empty() && (!has_pending_writes || shared.get_open_store().is_err()) {
            drop(shared);
            wakeup.notified().await;
            continue;
        }
        sleep(POLL_INTERVAL).await;
        let unreleased_count = unreleased_leases.len();
        if last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
            let cancelled_keys: Vec<_> = shared.unsaved_cancellations.lock().iter().cloned().collect();
            join_all(cancelled_keys.iter().map(|key| shared.post_cancellation(key))).await;
        }
        if last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL
            && shared.store.send_heartbeat(unreleased_leases).await.is_ok()
        {
            shared.unreleased_leases.lock().drain(..unreleased_count);
            last_heartbeat = Instant::now();
            // Forces a write for each run that was deleted or taken over, so that it fails with `LeaseLost`.
            let active_keys = shared.active_runs.lock().keys().cloned().collect();
            for key in shared.store.list_lost_runs(active_keys).await.unwrap_or_default() {
                shared.notify_inbox_changed(&key);
            }
        }
        for key in shared.store.list_runs_with_messages().await.unwrap_or_default() {
            shared.notify_inbox_changed(&key);
        }
    }
}

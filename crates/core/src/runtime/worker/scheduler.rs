//! Starts one task for each active run, and waits for its outcome.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    active_run::{ActiveRun, ExecutionResult},
    durable_backend::Signals,
    event_buffer::EventBuffer,
    execution,
    state::{POLL_INTERVAL, SharedState},
};
use crate::{
    Code, Control, Error,
    runtime::{
        config::ExecutionOptions,
        errors::{make_closed_error, make_context_required_error, make_run_not_found_error},
        outcome::{Outcome, RunState},
        store::{connection::Key, journal::NewRun, lease::Claim},
    },
    util::hook::catch_panic,
};

/// How long `close` waits for in-flight tool calls and model responses.
const CLOSE_GRACE_PERIOD: Duration = Duration::from_secs(2);

impl SharedState {
    pub fn resume_or_join_run(
        self: &Arc<Self>,
        key: &Key,
        options: &ExecutionOptions,
    ) -> Result<Arc<ActiveRun>, Error> {
        self.start_or_join_run(key, None, options).map(|(active_run, _)| active_run)
    }

    /// Spawns a task that creates or claims the run, and executes it. The returned flag is true if the run was already
    /// active in this process, in which case no task is spawned.
    pub fn start_or_join_run(
        self: &Arc<Self>,
        key: &Key,
        new_run: Option<NewRun>,
        options: &ExecutionOptions,
    ) -> Result<(Arc<ActiveRun>, bool), Error> {
        let mut active_runs = self.active_runs.lock();
        self.get_open_store()?;
        if let Some(active_run) = active_runs.get(key) {
            if let Some(new_run) = new_run {
                active_run.fallback_request.lock().get_or_insert((new_run, options.clone()));
            }
            return Ok((active_run.clone(), true));
        }
        let signals = Arc::new(Signals {
            waits_for_approvals: self.waiter_counts.lock().contains_key(key).into(),
            ..Signals::default()
        });
        let event_buffer = EventBuffer::new(signals.clone());
        let active_run = Arc::new(ActiveRun {
            signals,
            control: Control::default(),
            event_buffer,
            has_inbox_messages: false.into(),
            fallback_request: Mutex::default(),
            execution_result: watch::Sender::new(None),
        });
        if self.unsaved_cancellations.lock().contains(key) {
            active_run.control.cancel();
        }
        active_runs.insert(key.clone(), active_run.clone());
        self.heartbeat_wakeup.notify_one();
        tokio::spawn(self.clone().execute_run(active_run.clone(), key.clone(), new_run, options.clone()));
        Ok((active_run, false))
    }

    async fn execute_run(
        self: Arc<Self>,
        active_run: Arc<ActiveRun>,
        key: Key,
        mut new_run: Option<NewRun>,
        mut options: ExecutionOptions,
    ) {
        let result = loop {
            let result = catch_panic(execution::claim_and_execute(&self, &active_run, &key, new_run, options)).await;
            let mut active_runs = self.active_runs.lock();
            let Some((fallback_run, fallback_options)) = active_run
                .fallback_request
                .lock()
                .take()
                .filter(|_| matches!(result, Ok(ExecutionResult::NotClaimed(Claim::Unknown))))
            else {
                active_runs.remove(&key);
                break result;
            };
            new_run = Some(fallback_run);
            options = fallback_options;
        };
        active_run.execution_result.send_replace(Some(result));
        active_run.event_buffer.mark_ended();
    }

    /// Waits until the run ends or suspends in any process, and claims it if its owner crashes. The returned flag is
    /// false if the run was already ended or suspended.
    pub async fn wait_for_outcome(
        self: &Arc<Self>,
        key: &Key,
        mut active_run: Arc<ActiveRun>,
        options: &ExecutionOptions,
    ) -> Result<(Outcome, bool), Error> {
        let mut was_running = false;
        loop {
            match active_run.wait_for_result().await {
                Ok(ExecutionResult::Executed(outcome)) => return Ok((*outcome, true)),
                Ok(ExecutionResult::NotClaimed(Claim::NotRunnable)) => {
                    let snapshot = self.load_snapshot(key).await?.ok_or_else(|| make_run_not_found_error(key))?;
                    let outcome = snapshot.build_outcome(&self.config);
                    if outcome.state != RunState::Running {
                        return Ok((outcome, was_running));
                    }
                }
                Ok(ExecutionResult::NotClaimed(Claim::OtherNamespace)) if options.own_namespace_only => {
                    let snapshot = self.load_snapshot(key).await?.ok_or_else(|| make_run_not_found_error(key))?;
                    return Ok((snapshot.build_outcome(&self.config), true));
                }
                Ok(ExecutionResult::NotClaimed(Claim::Unknown)) => return Err(make_run_not_found_error(key)),
                // If `options.context` is set, the failed claim belongs to another caller, whose execution this one
                // joined.
                Ok(ExecutionResult::NotClaimed(Claim::ContextRequired)) if options.context.is_none() => {
                    return Err(make_context_required_error(key));
                }
                Err(error) if error.code != Code::LeaseLost => return Err(error),
                Ok(ExecutionResult::NotClaimed(_)) | Err(_) => sleep(POLL_INTERVAL).await,
            }
            was_running = true;
            active_run = self.resume_or_join_run(key, options)?;
        }
    }

    pub async fn close(&self) {
        let runs_to_drain: Vec<_> = {
            let active_runs = self.active_runs.lock();
            self.is_closed.store(true, Ordering::Relaxed);
            active_runs.values().cloned().collect()
        };
        join_all(runs_to_drain.iter().map(async |active_run| {
            active_run.signals.is_draining.store(true, Ordering::Relaxed);
            active_run.signals.changed.notify_waiters();
            if timeout(CLOSE_GRACE_PERIOD, active_run.wait_for_result()).await.is_err() {
                active_run.control.stop_with_error(make_closed_error());
                let _ = active_run.wait_for_result().await;
            }
        }))
        .await;
        // Retries the unsaved cancellations. Otherwise the next process would continue a cancelled run.
        let cancelled_keys: Vec<_> = self.unsaved_cancellations.lock().iter().cloned().collect();
        join_all(cancelled_keys.iter().map(|key| self.write_cancellation(key))).await;
        self.store.close().await;
    }
}

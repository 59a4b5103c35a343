//! Resumes the runs in this runtime's namespace that no process is executing.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};

use super::handle::Runtime;
use crate::{
    Code, Error,
    runtime::{
        config::{ExecutionOptions, RecoveryNotice},
        errors::make_context_required_error,
        outcome::Outcome,
        principal::Visibility,
        store::{
            connection::Key,
            lease::{Claim, UnfinishedRun},
        },
        worker::{active_run::ExecutionResult, state::POLL_INTERVAL},
    },
};

/// The interval between scans for recoverable runs. It is shorter than the lease duration.
pub const RECOVERY_INTERVAL: Duration = Duration::from_secs(2);

/// The maximum number of runs that `recover` executes concurrently.
const MAX_CONCURRENT_RECOVERIES: usize = 1_000;

/// The retry interval for a run whose agent or tool is missing. Each attempt writes to the store.
const MISSING_CODE_RETRY_INTERVAL: Duration = Duration::from_secs(30);

impl Runtime {
    /// Executes the runs of crashed processes, and suspended runs that have received a decision or output, until each
    /// ends or suspends. Returns each run's id and outcome.
    ///
    /// Scans this runtime's entire namespace if `all_tenants` is true and `principal.visibility` is not set to `User`.
    /// Otherwise scans only the runs in it that are visible to the principal. `options.context` is passed only to the
    /// principal's own runs that started with a `context`.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed. The error of an
    /// individual run is returned in the list.
    pub async fn recover(
        &self,
        all_tenants: bool,
        options: ExecutionOptions,
    ) -> Result<Vec<(Arc<str>, Result<Outcome, Error>)>, Error> {
        let covers_namespace = all_tenants && self.principal.visibility != Some(Visibility::User);
        let viewer = (!covers_namespace).then(|| self.principal.to_viewer());
        let runs = self.shared.get_open_store()?.list_unfinished_runs(&self.shared.namespace, viewer).await?;
        let (selected_runs, notices) = self.select_runs(runs, covers_namespace, options.context.is_some());
        if let Some(on_notice) = &options.on_recovery_notice {
            notices.into_iter().for_each(|notice| on_notice(notice));
        }
        let mut recoveries = Vec::with_capacity(selected_runs.len());
        for run in selected_runs {
            let context = options.context.clone().filter(|_| run.needs_context && self.is_owned_by_principal(&run));
            recoveries.push(self.recover_run(run.key, ExecutionOptions { context, ..options.clone() }));
        }
        let outcomes: Vec<_> = stream::iter(recoveries).buffer_unordered(MAX_CONCURRENT_RECOVERIES).collect().await;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Calls [`recover`](Self::recover) for the entire namespace every [`RECOVERY_INTERVAL`], until the runtime is
    /// closed.
    ///
    /// `on_outcome` receives the outcome of each recovered run, and each error.
    pub async fn recover_continuously(
        &self,
        options: ExecutionOptions,
        mut on_outcome: impl FnMut(Result<Outcome, Error>),
    ) {
        // Scans overlap, because each lasts until its runs have ended or suspended.
        let mut scans = stream::FuturesUnordered::new();
        let mut timer = tokio::time::interval(RECOVERY_INTERVAL);
        timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = timer.tick() => scans.push(self.recover(true, options.clone())),
                Some(scan) = scans.next() => match scan {
                    Ok(outcomes) => outcomes.into_iter().for_each(|(_, outcome)| on_outcome(outcome)),
                    Err(error) if error.code == Code::RuntimeClosed => return,
                    Err(error) => on_outcome(Err(error)),
                },
            }
        }
    }

    fn is_owned_by_principal(&self, run: &UnfinishedRun) -> bool {
        run.key.tenant == self.principal.tenant_id && run.user == self.principal.user_id
    }

    fn select_runs(
        &self,
        mut runs: Vec<UnfinishedRun>,
        covers_namespace: bool,
        has_context: bool,
    ) -> (Vec<UnfinishedRun>, Vec<RecoveryNotice>) {
        let mut state = self.shared.recovery.lock();
        let mut notices = Vec::new();
        if covers_namespace {
            let keys: HashSet<_> = runs.iter().map(|run| &run.key).collect();
            state.missing_code.retain(|key, _| keys.contains(key));
            state.missing_context.retain(|key| keys.contains(key));
        }
        let namespace = &self.shared.namespace;
        let unadopted_runs: Vec<_> =
            runs.extract_if(.., |run| !run.has_namespace && run.key.tenant != *namespace).collect();
        if !unadopted_runs.is_empty() && !std::mem::replace(&mut state.has_reported_unadopted, true) {
            notices.push(RecoveryNotice::Skipped(make_missing_namespace_error(&unadopted_runs, namespace)));
        }
        runs.retain(|run| {
            let attempted_at = state.missing_code.get(&run.key);
            self.shared.get_active_run(&run.key).is_none()
                && attempted_at.is_none_or(|instant| instant.elapsed() >= MISSING_CODE_RETRY_INTERVAL)
        });
        let lacks_context =
            |run: &mut UnfinishedRun| run.needs_context && !(has_context && self.is_owned_by_principal(run));
        for run in runs.extract_if(.., lacks_context).filter(|run| !run.has_live_owner) {
            if state.missing_context.insert(run.key.clone()) {
                notices.push(RecoveryNotice::Skipped(make_context_required_error(&run.key)));
            }
            let (tenant_id, run_id) = (run.key.tenant, run.key.run);
            notices.push(RecoveryNotice::ContextRequired { tenant_id, user_id: run.user, run_id });
        }
        (runs, notices)
    }

    async fn recover_run(&self, key: Key, options: ExecutionOptions) -> Option<(Arc<str>, Result<Outcome, Error>)> {
        let outcome = self.claim_after_lease_expiry(&key, &options).await.transpose()?;
        if outcome.as_ref().is_err_and(|error| error.code == Code::InvalidConfig) {
            let was_reported = self.shared.recovery.lock().missing_code.insert(key.clone(), Instant::now()).is_some();
            if was_reported {
                return None;
            }
        }
        Some((key.run, outcome))
    }

    /// Claims and executes the run after its owner's lease expires. Returns `None` if the owner renews the lease.
    async fn claim_after_lease_expiry(&self, key: &Key, options: &ExecutionOptions) -> Result<Option<Outcome>, Error> {
        let mut first_renewal = None;
        loop {
            match self.shared.resume_or_join_run(key, options)?.wait_for_result().await? {
                ExecutionResult::Executed(outcome) => return Ok(Some(*outcome)),
                ExecutionResult::NotClaimed(Claim::Held { lease_expiry_ms: renewal })
                    if *first_renewal.get_or_insert(renewal) == renewal =>
                {
                    tokio::time::sleep(POLL_INTERVAL * 4).await
                }
                ExecutionResult::NotClaimed(_) => return Ok(None),
            }
        }
    }
}

fn make_missing_namespace_error(runs: &[UnfinishedRun], namespace: &str) -> Error {
    let examples: Vec<_> =
        runs.iter().take(10).map(|run| format!("`{}` of the tenant `{}`", run.key.run, run.key.tenant)).collect();
    Error::config(format!(
        "Recovery in the namespace `{namespace}` skips {} run(s) that were stored without a namespace and belong to \
         another tenant: {}. Call `resume` on a run to adopt it.",
        runs.len(),
        examples.join(", ")
    ))
}

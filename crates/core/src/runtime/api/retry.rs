//! Continues a run that has failed or reached a limit, from its last completed step.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::json;

use super::handle::Runtime;
use crate::{
    Budget, Code, Error, Status,
    journal::entry::{Entry, JournalLine, Scope},
    runtime::{
        config::ExecutionOptions,
        errors::make_run_not_found_error,
        outcome::Outcome,
        store::{connection::Key, reopen::Reopening},
    },
};

/// Limits that replace a run's own when it is retried. They include the turns and the usage before the retry.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryLimits {
    /// The maximum number of model responses.
    pub max_iterations: Option<NonZeroU32>,
    /// The maximum usage.
    pub budget: Option<Budget>,
}

impl Runtime {
    /// Continues a session's last run after it has ended as failed or incomplete. No finished tool call is repeated,
    /// and a started call with side effects becomes an interrupted call.
    ///
    /// # Errors
    ///
    /// Those of [`reopen`](Self::reopen) and [`resume`](Self::resume). `ContextRequired` leaves the run ended.
    pub async fn retry(&self, run_id: &str, limits: RetryLimits, options: ExecutionOptions) -> Result<Outcome, Error> {
        let key = self.authorize_run_access(run_id).await?;
        self.reopen_run(&key, limits, Some(&options)).await?;
        let _waiter = options.waits_for_approvals.then(|| self.shared.register_waiter(&key));
        let own_namespace_only = options.own_namespace_only || self.client_view.is_some();
        let options = ExecutionOptions { own_namespace_only, ..options };
        let active_run = self.shared.resume_or_join_run(&key, &options)?;
        Ok(self.shared.wait_for_outcome(&key, active_run, &options).await?.0)
    }

    /// Like [`retry`](Self::retry), but leaves the run for `resume` or `recover` to execute.
    ///
    /// # Errors
    ///
    /// `RunNotFound` if `run_id` is not visible to the caller. `Forbidden` for a client without the role `operator`.
    /// `Conflict` if the run has not ended, is not its session's last, or has completed or been refused, blocked,
    /// denied or cancelled. `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn reopen(&self, run_id: &str, limits: RetryLimits) -> Result<(), Error> {
        self.reopen_run(&self.authorize_run_access(run_id).await?, limits, None).await
    }

    /// `options` is present if this process will execute the run, which must then be possible.
    async fn reopen_run(
        &self,
        key: &Key,
        limits: RetryLimits,
        options: Option<&ExecutionOptions>,
    ) -> Result<(), Error> {
        let snapshot = self.shared.load_snapshot(key).await?.ok_or_else(|| make_run_not_found_error(key))?;
        if self.client_view.is_some() && !self.principal.is_operator() {
            return Err(Error::new(Code::Forbidden, "Retrying a run requires the role `operator`."));
        }
        let ending = snapshot.states.get_or_create(&Scope::default()).lock().ended.clone();
        check_retryable(&key.run, ending.map(|error| Status::from_error(error.as_ref())))?;
        // The execution that ended the run may still be registered, and must not be joined.
        if let Some(active_run) = self.shared.get_active_run(key) {
            let _ = active_run.wait_for_result().await;
        }
        let mut stored_spec = snapshot.stored_spec;
        let spec = &mut stored_spec.spec;
        spec.max_iterations = limits.max_iterations.map(NonZeroU32::get).or(spec.max_iterations);
        spec.budget = limits.budget.or(spec.budget);
        if options.is_some() {
            spec.build_agent(&self.shared.config)?;
        }
        let reopening = Reopening {
            key: key.clone(),
            session: snapshot.identity.session_id.clone(),
            batch_count: snapshot.batch_count,
            spec: json!(stored_spec).to_string().into(),
            lines: json!([JournalLine::with_root_scope(Entry::Retried)]).to_string().into(),
            lacks_context: options.is_some_and(|options| options.context.is_none()),
        };
        self.shared.get_open_store()?.reopen_run(reopening).await
    }
}

/// `status` is `None` if the run has not ended. A retry must not bypass the decision of a check or a user.
fn check_retryable(run_id: &str, status: Option<Status>) -> Result<(), Error> {
    use Status::{Aborted, Completed, GuardrailBlocked, PolicyDenied, Refused};
    let cause = match status {
        None => "has not ended".into(),
        Some(Completed | Refused | GuardrailBlocked | PolicyDenied | Aborted) => format!("ended as {}", json!(status)),
        Some(_) => return Ok(()),
    };
    Err(Error::new(Code::Conflict, format!("The run `{run_id}` {cause}, so it cannot be retried.")))
}

//! Starts or creates a run.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::{handle::Runtime, watch::Watch};
use crate::{
    Error, Host,
    journal::entry::{Entry, JournalLine},
    run::initial_entries::build_initial_entries,
    runtime::{
        config::ExecutionOptions,
        errors::make_run_not_found_error,
        hitl_mode::HitlMode,
        outcome::Outcome,
        principal::validate_id,
        request::{Request, StoredSpec, create_run_id},
        store::{
            connection::Key,
            journal::{NewRun, make_id_conflict_error},
        },
        worker::{active_run::ActiveRun, state::Waiter},
    },
    util::ids::generate_unique_id,
};

impl Runtime {
    /// Starts a run, which executes whether or not it is awaited. If `request.run_id` exists, joins that run.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if `request` is invalid. `RuntimeClosed` if the runtime is closed.
    pub fn start(&self, request: Request, mut options: ExecutionOptions) -> Result<Running, Error> {
        options.own_namespace_only |= self.client_view.is_some();
        let new_run = NewRun { needs_context: options.context.is_some(), ..request.into_new_run(self)? };
        let key = new_run.key.clone();
        let waiter = options.waits_for_approvals.then(|| self.shared.register_waiter(&key)).into();
        let (active_run, joined) = self.shared.start_or_join_run(&key, Some(new_run), &options)?;
        Ok(Running { runtime: self.clone(), key, active_run, joined, options, waiter })
    }

    /// Stores a queued run for a scheduler to [`resume`](Self::resume). Until then, [`recover`](Self::recover) skips
    /// it.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if `request` is invalid. `Conflict` if its ids or history conflict with a stored run or session.
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn create(&self, request: Request) -> Result<Outcome, Error> {
        let new_run = NewRun { is_queued: true, ..request.into_new_run(self)? };
        let key = new_run.key.clone();
        self.shared.get_open_store()?.create_run(new_run).await?;
        self.get_outcome(&key.run).await?.ok_or_else(|| make_run_not_found_error(&key))
    }
}

/// A handle to a run that was started or joined.
#[derive(derive_more::Debug)]
pub struct Running {
    runtime: Runtime,
    key: Key,
    #[debug(skip)]
    active_run: Arc<ActiveRun>,
    /// True if this process was already executing a run with this id. That run may not be visible to the caller.
    joined: bool,
    options: ExecutionOptions,
    #[debug(skip)]
    waiter: Mutex<Option<Waiter>>,
}

impl Running {
    /// Returns the request's `run_id`, or the generated id if it had none.
    pub fn run_id(&self) -> &str {
        &self.key.run
    }

    /// Returns a reader of the run's updates, starting at cursor 0.
    pub fn watch(&self) -> Watch {
        let watch = Watch::new(self.runtime.clone(), self.key.clone(), 0);
        watch.with_active_run(self.active_run.clone(), !self.joined, self.options.context.is_some())
    }

    /// Waits until the run ends or suspends, and returns its outcome.
    ///
    /// # Errors
    ///
    /// `Conflict` if the request conflicts with an existing run or session. `ContextRequired` if the joined run
    /// requires a `context`. `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn wait_for_outcome(&self) -> Result<Outcome, Error> {
        if self.joined && !self.runtime.is_run_visible(&self.key).await? {
            return Err(make_id_conflict_error("runId"));
        }
        self.runtime
            .shared
            .wait_for_outcome(&self.key, self.active_run.clone(), &self.options)
            .await
            .map(|(outcome, _)| outcome)
    }

    /// Ends the run as aborted. A run that this handle started stops immediately, even if the store is failing. Returns
    /// `false` if the run had already ended.
    ///
    /// # Errors
    ///
    /// `RunNotFound` if the run is not visible to the caller. `StoreFailed` if a database operation fails.
    /// `RuntimeClosed` if the runtime is closed.
    pub async fn cancel(&self) -> Result<bool, Error> {
        if self.joined {
            return self.runtime.cancel(&self.key.run, self.options.clone()).await;
        }
        self.active_run.control.cancel();
        self.active_run.event_buffer.wait_for_claim_result().await;
        if self.active_run.event_buffer.was_claimed() {
            self.runtime.cancel_visible_run(&self.key, &self.options).await
        } else {
            self.runtime.cancel(&self.key.run, self.options.clone()).await
        }
    }

    /// Stops waiting for approvals. The run then suspends on a pending approval, unless another caller is waiting.
    pub fn stop_waiting(&self) {
        self.waiter.lock().take();
    }
}

impl Request {
    pub(super) fn into_new_run(self, runtime: &Runtime) -> Result<NewRun, Error> {
        let principal = &runtime.principal;
        let config = &runtime.shared.config;
        let Self { prompt, images, history, run_id, session_id, spec } = self;
        let run_id = run_id.unwrap_or_else(create_run_id);
        let session_id = session_id.unwrap_or_else(|| generate_unique_id("session"));
        validate_id("runId", &run_id)?;
        validate_id("sessionId", &session_id)?;
        if spec.hitl_mode != HitlMode::Disabled && principal.user_id.is_none() {
            return Err(Error::config(format!("`hitlMode` {} requires `principal.userId`.", json!(spec.hitl_mode))));
        }
        spec.validate_schemas()?;
        let agent = spec.build_agent(config)?;
        let integer_range = Host::get_integer_range(runtime.host.as_ref());
        let entries = build_initial_entries(&agent, prompt, images, history, integer_range);
        let opens_session = matches!(entries.first(), Some(Entry::Started { history, .. }) if !history.is_empty());
        Ok(NewRun {
            key: Key { tenant: principal.tenant_id.clone(), run: run_id.into() },
            session: session_id.into(),
            user: principal.user_id.clone(),
            spec: json!(StoredSpec { key_prefix: generate_unique_id("key").into(), spec }).to_string().into(),
            lines: serde_json::to_string(&Vec::from_iter(entries.into_iter().map(JournalLine::with_root_scope)))
                .unwrap_or_default()
                .into(),
            has_initial_history: opens_session,
            namespace: runtime.shared.namespace.clone(),
            needs_context: false,
            is_queued: false,
            is_user_scoped: principal.to_viewer().user_filter.is_some(),
        })
    }
}

//! `Runtime`, the handle through which one principal accesses durable runs.

use std::sync::Arc;

use super::client_view::ClientView;
use crate::{
    Error, Host,
    runtime::{
        config::RuntimeConfig,
        errors::make_run_not_found_error,
        outcome::Outcome,
        principal::{Principal, sanitize_id, validate_id},
        store::connection::{Key, Store},
        worker::state::SharedState,
    },
};

/// A handle to the durable runtime for one principal. Clones share all state.
#[derive(derive_more::Debug, Clone)]
pub struct Runtime {
    #[debug(skip)]
    pub(super) shared: Arc<SharedState>,
    pub(super) principal: Principal,
    /// Present if the caller is an untrusted client.
    #[debug(skip)]
    pub(super) client_view: Option<ClientView>,
    pub(super) host: Option<Host>,
}

impl Runtime {
    /// Opens the database, and creates or migrates its tables.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if an id in `principal` or `config.namespace` is invalid, or `config.agents` has duplicate
    /// names. `StoreFailed` if the database cannot be opened or migrated.
    pub async fn open(config: RuntimeConfig, principal: Principal) -> Result<Self, Error> {
        principal.validate_ids()?;
        let mut names = std::collections::HashSet::new();
        if let Some(duplicate) = config.agents.iter().find(|agent| !names.insert(agent.name())) {
            return Err(Error::config(format!(
                "`agents` contains the duplicate name `{}`. Rename one.",
                duplicate.name()
            )));
        }
        let namespace = config.namespace.as_deref().map_or_else(|| principal.tenant_id.clone(), Arc::from);
        validate_id("namespace", &namespace)?;
        let shared = SharedState::new_with_heartbeat(Store::open(&config.database).await?, config, namespace);
        Ok(Self { shared, principal, client_view: None, host: None })
    }

    /// Returns a handle to the same runtime for `principal`.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if `principal.tenant_id` or `principal.user_id` is invalid.
    pub fn as_principal(&self, principal: Principal) -> Result<Self, Error> {
        principal.validate_ids().map(|()| Self {
            shared: self.shared.clone(),
            principal,
            client_view: None,
            host: self.host.clone(),
        })
    }

    /// Converts this handle to one for an untrusted client, such as a browser.
    ///
    /// `get_outcome`, `watch`, `get_timeline` and `get_session` return only client-visible data, and only an operator
    /// can resolve an interrupted call. Error messages, costs and model names are included if the principal is an
    /// operator or `expose_errors` is true.
    pub fn into_client(self, expose_errors: bool) -> Self {
        let has_details = expose_errors || self.principal.is_operator();
        Self { client_view: Some(ClientView { has_details }), ..self }
    }

    /// Sets the `host` of the language binding that calls this handle.
    pub fn with_host(self, host: Host) -> Self {
        Self { host: Some(host), ..self }
    }

    /// Returns the run's current outcome, or `None` if `run_id` is not visible to the caller.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn get_outcome(&self, run_id: &str) -> Result<Option<Outcome>, Error> {
        let key = self.build_run_key(run_id);
        let mut outcome = if self.is_run_visible(&key).await? { self.load_outcome(&key).await? } else { None };
        for approval in outcome.iter_mut().flat_map(|outcome| &mut outcome.pending_approvals) {
            *approval = self.quote_inexact_arguments(approval.clone());
        }
        Ok(match self.client_view {
            Some(view) => outcome.map(|outcome| view.filter_outcome(outcome)),
            None => outcome,
        })
    }

    async fn load_outcome(&self, key: &Key) -> Result<Option<Outcome>, Error> {
        Ok(self.shared.load_snapshot(key).await?.map(|snapshot| snapshot.build_outcome(&self.shared.config)))
    }

    /// Gives running tools a grace period to finish, leaves every run resumable, and closes the database.
    pub async fn close(&self) {
        self.shared.close().await;
    }
}

impl Runtime {
    pub(super) fn build_run_key(&self, run_id: &str) -> Key {
        Key { tenant: self.principal.tenant_id.clone(), run: sanitize_id(run_id).into() }
    }

    /// Returns whether the run, if it exists, is visible to the caller. First waits for a pending local start.
    pub(super) async fn is_run_visible(&self, key: &Key) -> Result<bool, Error> {
        if let Some(active_run) = self.shared.get_active_run(key) {
            active_run.event_buffer.wait_for_claim_result().await;
        }
        let Some(user) = self.principal.to_viewer().user_filter else { return Ok(true) };
        self.shared.get_open_store()?.is_started_by(key, user).await
    }

    pub(super) async fn authorize_run_access(&self, run_id: &str) -> Result<Key, Error> {
        let key = self.build_run_key(run_id);
        if self.is_run_visible(&key).await? { Ok(key) } else { Err(make_run_not_found_error(&key)) }
    }
}

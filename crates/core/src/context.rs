//! The context passed to callbacks: the run, its owner and the language binding.

use std::{any::Any, path::Path, sync::Arc};

use serde::Serialize;

use crate::IntegerRange;

/// The owner of a durable run.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// The tenant of the principal that started the run.
    pub tenant_id: Arc<str>,
    /// The user who started the run. Only this user can resolve its approval requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<Arc<str>>,
    /// The session that the run belongs to.
    pub session_id: Arc<str>,
}

/// The language binding that started a run. A run started from Rust has none.
#[derive(derive_more::Debug, Clone)]
pub struct Host {
    /// Tool arguments or output with a number outside this range are rejected.
    pub integer_range: IntegerRange,
    /// Appended to the error for an agent without a model, to name the binding's options.
    pub missing_model_hint: &'static str,
    /// Appended to the denial of a call that needs policies and has none.
    pub missing_policies_hint: &'static str,
    /// Binding-specific state, which hooks read with [`RunContext::get_host_data`].
    #[debug(skip)]
    pub data: Arc<dyn Any + Send + Sync>,
}

impl Host {
    pub(crate) fn get_integer_range(host: Option<&Self>) -> IntegerRange {
        host.map_or(IntegerRange::Int64, |host| host.integer_range)
    }
}

/// The run, agent and turn for which a callback is invoked.
#[derive(derive_more::Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunContext {
    /// The run's id.
    pub run_id: Arc<str>,
    /// The name of the agent that was active when the context was created.
    pub agent_name: Arc<str>,
    /// The agent's 1-based turn number, or 0 before its first model request.
    pub turn: u32,
    /// Identifies the subagent instance within the run. Empty for the root agent.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub scope: Arc<str>,
    /// The working directory of the tools.
    #[serde(rename = "workspaceFolder")]
    pub workspace: Arc<Path>,
    /// The owner of the run. Present only in a durable run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Arc<Identity>>,
    #[serde(rename = "hasContext", serialize_with = "serialize_presence", skip_serializing_if = "Option::is_none")]
    #[debug(skip)]
    pub(crate) context: Option<Arc<dyn Any + Send + Sync>>,
    #[serde(skip)]
    pub(crate) host: Option<Host>,
}

fn serialize_presence<T, S: serde::Serializer>(value: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(value.is_some())
}

impl RunContext {
    /// Creates a context for a callback that is invoked outside any run.
    pub(crate) fn new_detached(id: Arc<str>, workspace: &Path, host: Option<Host>) -> Self {
        Self {
            run_id: id,
            agent_name: Arc::default(),
            turn: 0,
            scope: Arc::default(),
            workspace: workspace.into(),
            identity: None,
            context: None,
            host,
        }
    }

    /// Returns [`Host::data`] if it is a `T`.
    pub fn get_host_data<T: 'static>(&self) -> Option<&T> {
        self.host.as_ref()?.data.downcast_ref()
    }

    /// Returns the value of [`RunRequest::context`](crate::RunRequest::context) if it is a `T`.
    pub fn context<T: 'static>(&self) -> Option<&T> {
        self.context.as_deref()?.downcast_ref()
    }
}

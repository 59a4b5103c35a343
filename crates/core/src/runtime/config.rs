//! The configuration of a runtime, and the options of one execution.

use std::{any::Any, sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::Value;

use super::playbooks::tools::Playbooks;
use crate::{Agent, Error, Hook, Host, Logger, ToolCall, ToolOutput};

/// A runtime's database, and the agents and hooks that its stored runs require.
#[derive(derive_more::Debug)]
pub struct RuntimeConfig {
    /// `:memory:`, the path of a SQLite file, or a `postgres://` URL.
    #[debug(skip)]
    pub database: String,
    /// The agent for requests that do not set `spec.agent`.
    pub default_agent: Agent,
    /// Additional agents. Names must be unique, because a stored run references its agent by name.
    pub agents: Vec<Agent>,
    /// Executes the tools in a request's `spec.tools`. If `None`, the client executes them.
    pub execute_dynamic_tool: Option<Hook<ToolCall, ToolOutput>>,
    /// The playbook source for `playbook_list` and `playbook_execute`.
    pub playbooks: Option<Playbooks>,
    /// The time after which a pending approval expires. Defaults to five minutes.
    pub approval_timeout: Duration,
    /// How long a run waits for an unavailable provider that has responded before. Defaults to five minutes.
    pub outage_timeout: Duration,
    /// Stored with each run. Recovery resumes only the runs in this namespace. Defaults to the `tenant_id` of the
    /// principal passed to `Runtime::open`.
    pub namespace: Option<String>,
}

impl RuntimeConfig {
    /// Creates a configuration with `database`, `default_agent` and defaults for all other fields.
    pub fn new(database: &str, default_agent: Agent) -> Self {
        let approval_timeout = Duration::from_secs(5 * 60);
        Self {
            database: database.into(),
            default_agent,
            agents: Vec::new(),
            execute_dynamic_tool: None,
            playbooks: None,
            namespace: None,
            approval_timeout,
            outage_timeout: Duration::from_secs(5 * 60),
        }
    }
}

/// Options for one execution of a run in this process. They are not stored.
#[derive(derive_more::Debug, Clone, Default)]
pub struct ExecutionOptions {
    /// Passed to every callback through [`RunContext::context`](crate::RunContext::context). A run that started with a
    /// `context` requires one to resume.
    #[debug(skip)]
    pub context: Option<Arc<dyn Any + Send + Sync>>,
    /// Receives the run's redacted log events.
    #[debug(skip)]
    pub logger: Option<Arc<dyn Logger>>,
    /// Receives the run's events as JSON, redacted and without text, with `tenantId`, `sessionId` and `runId`.
    #[debug(skip)]
    pub lifecycle: Option<Arc<dyn Fn(Value) + Send + Sync>>,
    /// If true, the run waits for approvals instead of suspending, until its [`Running`](super::Running) is dropped.
    pub waits_for_approvals: bool,
    /// If true, a run in another namespace is not claimed. Always true for an untrusted client.
    pub own_namespace_only: bool,
    /// Receives notices about the runs that [`Runtime::recover`](super::Runtime::recover) skips.
    #[debug(skip)]
    pub on_recovery_notice: Option<Arc<dyn Fn(RecoveryNotice) + Send + Sync>>,
    /// Set by a language binding.
    pub host: Option<Host>,
}

/// A notice that recovery emits before the recovered runs finish.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum RecoveryNotice {
    /// Runs were skipped because of this error. A runtime reports each cause once.
    Skipped(Error),
    /// A run started with a `context` and requires one to resume. Every call of `recover` reports it.
    ContextRequired {
        /// The run's tenant.
        tenant_id: Arc<str>,
        /// The id of the user who started the run.
        user_id: Option<Arc<str>>,
        /// The run's id.
        run_id: Arc<str>,
    },
}

//! Run requests, their stored `Spec`, and the construction of an agent from a `Spec`.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{config::RuntimeConfig, hitl_mode::HitlMode, playbooks::tools};
use crate::{
    Agent, AgentConfig, Budget, Error, History, Image, Schema, Tool,
    tool::{definition::Action, plan::create_update_plan_tool},
    util::ids::generate_unique_id,
};

/// A durable run's input and options. A `&str` converts into one.
#[derive(Debug, Default)]
pub struct Request {
    /// The user prompt. If `None`, the trailing user messages of `history` are the input.
    pub prompt: Option<String>,
    /// Images attached to `prompt`.
    pub images: Vec<Image>,
    /// The initial history. Allowed only on a session's first run; later runs use the stored history.
    pub history: History,
    /// Unique within the tenant. A request with an existing `run_id` joins that run.
    pub run_id: Option<String>,
    /// The session to continue. Its last run must have ended.
    pub session_id: Option<String>,
    /// Per-run overrides of the agent's configuration.
    pub spec: Spec,
}

impl From<&str> for Request {
    fn from(prompt: &str) -> Self {
        Self { prompt: Some(prompt.into()), ..Self::default() }
    }
}

impl From<String> for Request {
    fn from(prompt: String) -> Self {
        Self { prompt: Some(prompt), ..Self::default() }
    }
}

/// Returns a random run id, in the format generated for a [`Request`] without `run_id`.
pub fn create_run_id() -> String {
    generate_unique_id("run")
}

/// Per-run overrides of an agent's configuration. It is stored, so it contains no code and no API key.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The name of an agent in `RuntimeConfig::agents`.
    pub agent: Option<String>,
    /// Overrides the agent's `instructions`.
    pub instructions: Option<String>,
    /// A behaviour profile, inserted in the system prompt between the core rules and `instructions`.
    pub agents_md: Option<String>,
    /// Tools added to the agent's `tools`.
    pub tools: Vec<Declaration>,
    /// Selects the tool calls that require the user's approval.
    pub hitl_mode: HitlMode,
    /// Overrides the agent's `max_iterations`.
    pub max_iterations: Option<u32>,
    /// The timeout of each execution in milliseconds. It restarts after a suspension.
    pub timeout_ms: Option<u64>,
    /// Overrides the agent's `parallel_tools`.
    pub parallel_tools: Option<bool>,
    /// Overrides the agent's `budget`, and applies across restarts.
    pub budget: Option<Budget>,
    /// A JSON Schema that the final output must match.
    pub output_schema: Option<Value>,
}

/// A tool declared by a request. `execute_dynamic_tool` executes it if set, and the client otherwise.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Declaration {
    /// The tool name sent to the model.
    pub name: String,
    /// The tool description sent to the model.
    pub description: String,
    /// The JSON Schema of the arguments. The default accepts any object.
    pub parameters: Option<Value>,
    /// True if the tool has no side effects.
    pub is_read_only: bool,
    /// True if a call may be retried after a crash, with the same idempotency key.
    pub idempotent: bool,
    /// True if calls require approval in every `HitlMode`.
    pub needs_approval: bool,
    /// True if the run suspends for the client's output even when `execute_dynamic_tool` is set.
    pub client_side: bool,
    /// The timeout of one `execute_dynamic_tool` call, in milliseconds.
    pub timeout_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSpec {
    pub key_prefix: Arc<str>,
    pub spec: Spec,
}

impl Spec {
    pub(super) fn find_base_agent<'a>(&self, runtime_config: &'a RuntimeConfig) -> Result<&'a Agent, Error> {
        let Some(name) = &self.agent else { return Ok(&runtime_config.default_agent) };
        runtime_config.agents.iter().find(|agent| **agent.name() == **name).ok_or_else(|| {
            let agent_names = runtime_config.agents.iter().map(|agent| &**agent.name()).collect::<Vec<_>>().join(", ");
            Error::config(format!(
                "The run's agent is `{name}`, which is not among the runtime's `agents`: [{agent_names}]."
            ))
        })
    }

    pub(super) fn validate_schemas(&self) -> Result<(), Error> {
        for Declaration { name, parameters, .. } in &self.tools {
            parameters
                .iter()
                .try_for_each(Schema::check_keywords)
                .map_err(|error| make_parameters_error(name, &error))?;
        }
        self.output_schema.iter().try_for_each(Schema::check_keywords).map_err(make_output_schema_error)
    }

    pub(super) fn build_agent(&self, runtime_config: &RuntimeConfig) -> Result<Agent, Error> {
        let base_agent = self.find_base_agent(runtime_config)?;
        let config = base_agent.config().clone();
        let mut tools = config.tools;
        for declaration in &self.tools {
            tools.push(Arc::new(declaration.to_tool(runtime_config)?));
        }
        for builtin_tool in tools::create_playbook_tools(runtime_config.playbooks.as_ref())
            .into_iter()
            .chain([create_update_plan_tool()])
        {
            if !tools.iter().any(|tool| tool.name == builtin_tool.name) {
                tools.push(Arc::new(builtin_tool));
            }
        }
        let output_schema = self.output_schema.clone().map(Schema::from_stored).transpose();
        base_agent.with_config(AgentConfig {
            tools,
            instructions: self.instructions.as_deref().map_or(config.instructions, Into::into),
            agents_md: self.agents_md.clone().or(config.agents_md),
            max_iterations: self.max_iterations.or(config.max_iterations),
            timeout: self.timeout_ms.map(Duration::from_millis).or(config.timeout),
            parallel_tools: self.parallel_tools.unwrap_or(config.parallel_tools),
            budget: self.budget.unwrap_or(config.budget),
            output_schema: output_schema.map_err(make_output_schema_error)?.or(config.output_schema),
            ..config
        })
    }
}

impl Declaration {
    fn to_tool(&self, runtime_config: &RuntimeConfig) -> Result<Tool, Error> {
        let parameters = self.parameters.clone().map_or_else(|| Ok(Schema::any_object()), Schema::from_stored);
        let parameters = parameters.map_err(|error| make_parameters_error(&self.name, &error))?;
        let action = runtime_config
            .execute_dynamic_tool
            .clone()
            .filter(|_| !self.client_side)
            .map_or(Action::Client, Action::Execute);
        Ok(Tool {
            read_only: self.is_read_only,
            idempotent: self.idempotent,
            needs_approval: self.needs_approval,
            timeout: self.timeout_ms.map(Duration::from_millis),
            ..Tool::with_action(&self.name, self.description.clone(), parameters, action)
        })
    }
}

fn make_parameters_error(tool_name: &str, error: &Error) -> Error {
    Error::config(format!("`parameters` of the tool `{tool_name}` is {error}."))
}

fn make_output_schema_error(error: Error) -> Error {
    Error::config(format!("`outputSchema` is {error}."))
}

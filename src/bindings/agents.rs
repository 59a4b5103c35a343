//! Builds agents from their JSON descriptions, and returns them as opaque handles.

use std::{path::PathBuf, sync::Arc};

use coderun_core::{
    Agent, AgentConfig, AgentOptions, Budget, Checks, Error, Guardrail, Handoff, Instructions, Model, NeedsApproval,
    Policies, RateLimiter, Tool,
    mcp::Servers,
    providers::{Environment, HttpModel, ModelLayers, ResolvedModel},
};
use napi::bindgen_prelude::{External, Object};
use napi_derive::napi;
use serde::Deserialize;

use super::{
    provider::JsModel,
    schemas::{BYTES_PER_SPEC_BYTE, SchemaSpec},
};
use crate::bridge::{
    callback::{CallbackInput, FunctionId, create_hook},
    conversion::{TextOr, parse_json, to_napi_error},
};

pub use super::tools::define_tool;

/// An agent and its MCP servers, which persist across reconfiguration.
pub struct AgentHandle {
    pub(crate) core: Agent,
    pub(crate) servers: Servers,
}

#[napi(catch_unwind)]
pub fn create_delegate_tool(agent: &External<AgentHandle>) -> External<Arc<Tool>> {
    External::new(Arc::new(Tool::from_subagent(&agent.core)))
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ApprovalSpec {
    All(bool),
    Named(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PoliciesSpec {
    tool: Option<FunctionId>,
    handoff: Option<FunctionId>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ChecksSpec {
    input_guardrails: Vec<(String, FunctionId)>,
    tool_guardrails: Vec<(String, FunctionId)>,
    output_guardrails: Vec<(String, FunctionId)>,
    needs_approval: Option<ApprovalSpec>,
    permission_handler: Option<FunctionId>,
    policies: Option<PoliciesSpec>,
}

impl ChecksSpec {
    fn into_checks(self) -> Checks {
        fn build_guardrails<I: CallbackInput>(specs: Vec<(String, FunctionId)>) -> Vec<Guardrail<I>> {
            specs.into_iter().map(|(name, function)| Guardrail { name, check: create_hook(function) }).collect()
        }
        Checks {
            input_guardrails: build_guardrails(self.input_guardrails),
            tool_guardrails: build_guardrails(self.tool_guardrails),
            output_guardrails: build_guardrails(self.output_guardrails),
            needs_approval: match self.needs_approval {
                None | Some(ApprovalSpec::All(false)) => NeedsApproval::None,
                Some(ApprovalSpec::All(true)) => NeedsApproval::All,
                Some(ApprovalSpec::Named(names)) => NeedsApproval::Named(names),
            },
            permission_handler: self.permission_handler.map(|function| create_hook(function).with_identity(function)),
            policies: self
                .policies
                .map(|spec| Policies { tool: spec.tool.map(create_hook), handoff: spec.handoff.map(create_hook) }),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct AgentSpec {
    name: String,
    options: AgentOptions,
    models: ModelLayers,
    instructions: Option<TextOr<FunctionId>>,
    /// Each item is an agent name, or an index into the `handoffs` argument of `define_agent`.
    handoffs: Vec<TextOr<usize>>,
    checks: ChecksSpec,
    workspace: Option<PathBuf>,
    output_schema: Option<SchemaSpec>,
    budget: Budget,
}

impl AgentSpec {
    fn into_agent_config(
        self,
        tools: Vec<Arc<Tool>>,
        agents: &[&External<AgentHandle>],
        environment: Environment<'_>,
    ) -> Result<AgentConfig, Error> {
        let build_model = |ResolvedModel { settings, custom_provider_id, options }| -> Result<Arc<dyn Model>, Error> {
            Ok(match custom_provider_id {
                Some(function_id) => {
                    // An id identifies a provider object only within its JavaScript thread.
                    let provider_key = format!("{:?} {function_id}", std::thread::current().id());
                    let rate_limiter =
                        RateLimiter::get_shared(&[&provider_key, &settings.model]).with_limit(settings.rate_limit);
                    Arc::new(JsModel { function_id, settings, rate_limiter, options })
                }
                None => Arc::new(HttpModel::from_environment(settings, environment)?),
            })
        };
        let resolve_handoff = |spec| match spec {
            TextOr::Text(name) => Some(Handoff::Named(name.into())),
            TextOr::Other(index) => {
                agents.get(index).map(|agent: &&External<AgentHandle>| Handoff::To(agent.core.clone()))
            }
        };
        let defaults = AgentConfig::from(self.options);
        Ok(AgentConfig {
            name: self.name.into(),
            models: self.models.resolve_models()?.into_iter().map(build_model).collect::<Result<_, _>>()?,
            instructions: match self.instructions {
                Some(TextOr::Text(text)) => Instructions::Text(text),
                Some(TextOr::Other(function)) => Instructions::Dynamic(create_hook(function)),
                None => defaults.instructions,
            },
            tools,
            handoffs: self.handoffs.into_iter().filter_map(resolve_handoff).collect(),
            checks: self.checks.into_checks(),
            workspace: self.workspace.map(Into::into),
            output_schema: self.output_schema.map(|spec| spec.into_schema(|| "`outputSchema`".into())).transpose()?,
            budget: self.budget,
            ..defaults
        })
    }
}

/// Returns a variable lookup over `env`, which is `process.env`. Each worker has its own copy, and reading the OS
/// environment from another thread would be a data race.
pub fn create_env_lookup<'a>(env: &'a Object<'_>) -> impl Fn(&str) -> Option<String> + 'a {
    |name| env.get::<String>(name).ok().flatten().filter(|value| !value.is_empty())
}

#[napi(catch_unwind)]
pub fn define_agent(
    spec: String,
    tools: Vec<&External<Arc<Tool>>>,
    handoffs: Vec<&External<AgentHandle>>,
    env: Object<'_>,
    base: Option<&External<AgentHandle>>,
) -> napi::Result<External<AgentHandle>> {
    let tools = tools.into_iter().map(|tool| Arc::clone(tool)).collect();
    let config = parse_json::<AgentSpec>(&spec)
        .and_then(|spec| spec.into_agent_config(tools, &handoffs, &create_env_lookup(&env)))
        .map_err(to_napi_error)?;
    let servers = base.map(|base| base.servers.clone()).unwrap_or_default();
    let config = AgentConfig { tool_source: Some(Arc::new(servers.clone())), ..config };
    let agent = match base {
        Some(base) => base.core.with_config(config),
        None => Agent::new(config),
    };
    Ok(External::new_with_size_hint(
        AgentHandle { core: agent.map_err(to_napi_error)?, servers },
        spec.len() * BYTES_PER_SPEC_BYTE,
    ))
}

#[napi(catch_unwind)]
pub fn get_agent_usage(agent: &External<AgentHandle>) -> String {
    serde_json::json!(agent.core.usage()).to_string()
}

#[napi(catch_unwind)]
pub fn reset_agent_usage(agent: &External<AgentHandle>) {
    agent.core.reset_usage();
}

//! The immutable agent definition. Runs of one agent share only the usage total.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::{
    Budget, Checks, Error, Hook, Model, RunContext, Schema, Tool, ToolSource, Tools, Usage,
    redaction::redactor::Redactor, tool::definition::Action,
};

/// An agent's configuration. Start from [`AgentConfig::new`] and use struct update syntax.
#[derive(derive_more::Debug, Clone)]
pub struct AgentConfig {
    /// The name used in events, records, and the names of delegation and handoff tools.
    pub name: Arc<str>,
    /// Describes to other agents when to delegate or hand off to this one.
    pub description: Option<String>,
    /// The primary model, followed by its fallbacks.
    #[debug(skip)]
    pub models: Vec<Arc<dyn Model>>,
    /// The system prompt.
    pub instructions: Instructions,
    /// A behaviour profile, prepended to `instructions`.
    pub agents_md: Option<String>,
    /// The tools that the model may call, including subagents.
    pub tools: Vec<Arc<Tool>>,
    /// A source of additional tools, which may change between turns.
    #[debug(skip)]
    pub tool_source: Option<Arc<dyn ToolSource>>,
    /// The handoff targets.
    pub handoffs: Vec<Handoff>,
    /// Guardrails, policies and approval.
    pub checks: Checks,
    /// The working directory of the tools. Defaults to the parent agent's, or else the current directory.
    pub workspace: Option<Arc<Path>>,
    /// Executes the tool calls of one response concurrently. The gate still checks them in order.
    pub parallel_tools: bool,
    /// The maximum number of turns. Defaults to `default_turns` of the [`Preset`](crate::Preset).
    pub max_iterations: Option<u32>,
    /// The maximum duration of a run.
    pub timeout: Option<Duration>,
    /// Longer tool output is truncated in the middle before it is sent to the model. Defaults to 50,000.
    pub max_tool_output_chars: usize,
    /// The approximate maximum number of recent messages in a request. Truncation occurs at turn boundaries.
    pub max_history_messages: Option<usize>,
    /// The context window size. Older turns are summarised when a request approaches it.
    pub max_context_tokens: Option<u64>,
    /// If set, the final output must be JSON that matches this schema.
    pub output_schema: Option<Schema>,
    /// The maximum number of retries after the output fails validation. Defaults to 3.
    pub max_output_retries: u32,
    /// Streams text before the output guardrails have validated it.
    pub stream_unchecked: bool,
    /// The token and cost limits of a run.
    pub budget: Budget,
    /// Additional argument names whose values are redacted.
    pub redact: Vec<String>,
}

impl AgentConfig {
    /// Returns the default configuration with the given `name` and `model`.
    pub fn new(name: &str, model: impl Model + 'static) -> Self {
        Self { name: name.into(), models: vec![Arc::new(model)], ..Self::default() }
    }
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            name: "Agent".into(),
            description: None,
            models: Vec::new(),
            instructions: Instructions::Text(String::new()),
            agents_md: None,
            tools: Vec::new(),
            tool_source: None,
            handoffs: Vec::new(),
            checks: Checks::default(),
            workspace: None,
            parallel_tools: false,
            max_iterations: None,
            timeout: None,
            max_tool_output_chars: 50_000,
            max_history_messages: None,
            max_context_tokens: None,
            output_schema: None,
            max_output_retries: 3,
            stream_unchecked: false,
            budget: Budget::default(),
            redact: Vec::new(),
        }
    }
}

impl AgentConfig {
    /// Returns an error if a limit is 0, or if a price or `budget.usd` is negative or not finite.
    fn check_ranges(&self) -> Result<(), Error> {
        let zero_limits = [
            ("max_iterations", self.max_iterations == Some(0)),
            ("max_tool_output_chars", self.max_tool_output_chars == 0),
            ("max_history_messages", self.max_history_messages == Some(0)),
            ("max_context_tokens", self.max_context_tokens == Some(0)),
            ("max_tokens", self.models.iter().any(|model| model.max_tokens() == Some(0))),
        ];
        if let Some((name, _)) = zero_limits.iter().find(|(_, is_zero)| *is_zero) {
            return Err(Error::invalid_option(name, format!("`{name}` must be at least 1; received 0.")));
        }
        let pricings = self.models.iter().filter_map(|model| model.pricing());
        let prices = pricings
            .flat_map(|pricing| [Some(pricing.input), Some(pricing.output), pricing.cached, pricing.cache_write]);
        for (name, amount) in prices.map(|price| ("pricing", price)).chain([("budget.usd", self.budget.usd)]) {
            if let Some(amount) = amount.filter(|amount| !amount.is_finite() || *amount < 0.0) {
                return Err(Error::invalid_option(
                    name,
                    format!("`{name}` must be finite and at least 0; received {amount}."),
                ));
            }
        }
        Ok(())
    }
}

/// An agent's system prompt.
#[derive(Debug, Clone)]
pub enum Instructions {
    /// A static prompt.
    Text(String),
    /// A callback that builds the prompt before each request.
    Dynamic(Hook<RunContext, String>),
}

impl From<&str> for Instructions {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Instructions {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// A handoff target.
#[derive(Debug, Clone)]
pub enum Handoff {
    /// A direct reference to the target.
    To(Agent),
    /// The name of the run's first agent, or of an agent reachable from it. This allows handoff cycles.
    Named(Arc<str>),
}

/// A model with its tools and checks. It is immutable and cheap to clone, and supports concurrent runs.
#[derive(derive_more::Debug, Clone)]
#[debug("Agent({:?})", _0.config.name)]
pub struct Agent(Arc<Inner>);

struct Inner {
    config: AgentConfig,
    /// `config.tools`, followed by the handoff tools.
    static_tools: Tools,
    /// The `static_tools` of the agent that this one was reconfigured from, or empty.
    base_tools: Tools,
    usage: Arc<Mutex<Usage>>,
}

impl Agent {
    /// Validates `config` and creates the agent.
    ///
    /// # Errors
    ///
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if a limit or price is out of range, a tool's name or schema
    /// is invalid, two tools have the same name, or `budget.usd` is set and a model has no pricing.
    pub fn new(config: AgentConfig) -> Result<Self, Error> {
        Self::from_parts(config, Tools::default(), Arc::default())
    }

    /// Returns this agent with `config` as its configuration. Both share one usage total.
    ///
    /// # Errors
    ///
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) in the cases that [`Agent::new`] lists.
    pub fn with_config(&self, config: AgentConfig) -> Result<Self, Error> {
        Self::from_parts(config, self.0.static_tools.clone(), self.0.usage.clone())
    }

    fn from_parts(config: AgentConfig, base_tools: Tools, usage: Arc<Mutex<Usage>>) -> Result<Self, Error> {
        config.check_ranges()?;
        let handoffs = config.handoffs.iter().map(|handoff| match handoff {
            Handoff::To(agent) => Tool::from_handoff_target(agent.name(), agent.config().description.as_deref()),
            Handoff::Named(name) => Tool::from_handoff_target(name, None),
        });
        let static_tools: Tools = config.tools.iter().cloned().chain(handoffs.map(Arc::new)).collect();
        let mut names = HashSet::with_capacity(static_tools.len());
        for tool in static_tools.iter() {
            tool.validate()?;
            if !names.insert(&tool.name) {
                let (agent, tool) = (&config.name, &tool.name);
                return Err(Error::config(format!("The agent `{agent}` has two tools named `{tool}`. Rename one.")));
            }
        }
        if config.budget.usd.is_some() && config.models.iter().any(|model| model.pricing().is_none()) {
            return Err(Error::config("`budget.usd` needs `pricing`, for the model and for each fallback."));
        }
        Ok(Self(Arc::new(Inner { config, static_tools, base_tools, usage })))
    }

    /// Returns `config.name`.
    pub fn name(&self) -> &Arc<str> {
        &self.0.config.name
    }

    /// Returns the agent's configuration.
    pub fn config(&self) -> &AgentConfig {
        &self.0.config
    }

    /// Returns the total usage of all runs of this agent, including their subagents.
    pub fn usage(&self) -> Usage {
        *self.0.usage.lock()
    }

    /// Resets the usage total to zero.
    pub fn reset_usage(&self) {
        *self.0.usage.lock() = Usage::default();
    }

    pub(crate) fn add_usage(&self, usage: Usage) {
        *self.0.usage.lock() += usage;
    }

    /// Returns true if `other` is a clone or a reconfiguration of this agent.
    pub(crate) fn is_same_agent(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.usage, &other.0.usage)
    }

    /// Returns the tools before reconfiguration. `needs_approval` may name them even if this run excludes them.
    pub(crate) fn base_tools(&self) -> &[Arc<Tool>] {
        &self.0.base_tools
    }

    /// Returns the tools currently available to `run`. If `run` is `None`, returns those known outside any run.
    pub(crate) async fn list_tools(&self, run: Option<&RunContext>) -> Result<Tools, Error> {
        let static_tools = &self.0.static_tools;
        let Some(source) = &self.0.config.tool_source else { return Ok(static_tools.clone()) };
        let dynamic_tools = source.list_tools(run, static_tools).await?;
        Ok(if dynamic_tools.is_empty() {
            static_tools.clone()
        } else {
            static_tools.iter().chain(dynamic_tools.iter()).cloned().collect()
        })
    }

    /// Returns this agent, followed by every agent that is reachable through handoffs.
    pub(crate) fn list_reachable_by_handoff(&self) -> Vec<Agent> {
        self.traverse_graph(|agent| agent.list_handoff_targets().cloned().collect())
    }

    pub(crate) fn list_handoff_targets(&self) -> impl Iterator<Item = &Agent> {
        let handoffs = self.config().handoffs.iter();
        handoffs.filter_map(|handoff| if let Handoff::To(agent) = handoff { Some(agent) } else { None })
    }

    pub(crate) fn list_subagents(&self) -> impl Iterator<Item = &Agent> {
        let tools = self.config().tools.iter();
        tools.filter_map(|tool| if let Action::Delegate(agent) = &tool.action { Some(agent) } else { None })
    }

    /// Returns this agent and, transitively, its subagents and handoff targets.
    pub(crate) fn list_reachable_agents(&self) -> Vec<Agent> {
        self.traverse_graph(|agent| agent.list_subagents().chain(agent.list_handoff_targets()).cloned().collect())
    }

    /// Returns true if this agent, or any agent in `handoff_chain[1..]`, has output guardrails.
    pub(crate) fn has_output_guardrails_in(&self, handoff_chain: &[Arc<str>]) -> bool {
        let is_guarded = |agent: &Agent| !agent.config().checks.output_guardrails.is_empty();
        let targets = handoff_chain.get(1..).unwrap_or_default();
        // An agent that is no longer configured may have had guardrails.
        let is_target_guarded =
            |name| self.list_reachable_by_handoff().iter().find(|member| member.name() == name).is_none_or(is_guarded);
        is_guarded(self) || targets.iter().any(is_target_guarded)
    }

    /// Creates a redactor for the `redact` names and model credentials of every reachable agent.
    pub(crate) fn create_redactor(&self) -> Redactor {
        let agents = self.list_reachable_agents();
        let configs = || agents.iter().map(Agent::config);
        let secrets = configs().flat_map(|config| &config.models).flat_map(|model| model.secrets());
        Redactor::new(configs().flat_map(|config| &config.redact), secrets)
    }

    /// Returns each agent that is reachable through `get_neighbors` once, in breadth-first order from this agent.
    pub(crate) fn traverse_graph(&self, get_neighbors: impl Fn(&Agent) -> Vec<Agent>) -> Vec<Agent> {
        let mut agents = vec![self.clone()];
        let mut index = 0;
        while let Some(neighbors) = agents.get(index).map(&get_neighbors) {
            for neighbor in neighbors {
                if !agents.iter().any(|visited| visited.is_same_agent(&neighbor)) {
                    agents.push(neighbor);
                }
            }
            index += 1;
        }
        agents
    }
}

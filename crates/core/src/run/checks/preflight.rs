//! Validates the configuration of every reachable agent before the first request.

use std::collections::HashSet;

use crate::{
    Agent, Error, Handoff, NeedsApproval, Tool, Tools,
    journal::reducer::Step,
    run::{backend::RunBackend, driver::Driver},
};

/// The maximum subagent nesting depth. Each level is polled inside its parent's future, so it uses stack space.
const MAX_DEPTH: usize = 16;

pub(crate) async fn validate_configuration(driver: &Driver<'_>) -> Result<(), Error> {
    if driver.state.lock().messages.is_empty() && driver.state.lock().get_next_step() == Step::RequestModel {
        return Err(Error::config("The run has no input. Give it a prompt, or a history."));
    }
    let mut validator = AgentGraphValidator {
        agents: Vec::new(),
        backend: driver.run.backend,
        missing_model_hint: driver.run.host.as_ref().map_or("", |host| host.missing_model_hint),
        visited: HashSet::new(),
    };
    for agent in driver.initial_agent.list_reachable_agents() {
        validator.agents.push((agent.list_tools(None).await?, agent));
    }
    // A tool source may list more tools when it has a run context.
    if validator.check_approval_tool_names().is_err() {
        let context = driver.build_context();
        for (tools, agent) in &mut validator.agents {
            *tools = [tools.clone(), agent.list_tools(Some(&context)).await?].concat().into();
        }
    }
    validator.check_approval_tool_names()?;
    validator.check_handoff_graph(driver.initial_agent, InheritedSettings::default())
}

struct AgentGraphValidator<'a> {
    agents: Vec<(Tools, Agent)>,
    backend: &'a dyn RunBackend,
    missing_model_hint: &'static str,
    visited: HashSet<(usize, bool, bool, usize)>,
}

/// The settings that an agent inherits from its ancestors.
#[derive(Clone, Default)]
struct InheritedSettings {
    has_handler: bool,
    has_usd_budget: bool,
    depth: usize,
    /// The `needs_approval` rules of the agent and its ancestors. They are checked only if there is no approver.
    approval_rules: Vec<NeedsApproval>,
}

impl AgentGraphValidator<'_> {
    /// Fails if `needs_approval` names an unknown tool, since a misspelling would let the intended tool run without
    /// approval.
    fn check_approval_tool_names(&self) -> Result<(), Error> {
        let iter_tools = || self.agents.iter().flat_map(|(tools, _)| tools.iter());
        for (_, agent) in &self.agents {
            let NeedsApproval::Named(names) = &agent.config().checks.needs_approval else { continue };
            if let Some(name) =
                names.iter().find(|name| !iter_tools().chain(agent.base_tools()).any(|tool| tool.matches_name(name)))
            {
                let mut seen_names = HashSet::new();
                let tool_names = iter_tools()
                    .map(|tool| &*tool.name)
                    .filter(|name| seen_names.insert(*name))
                    .collect::<Vec<_>>()
                    .join(", ");
                return Err(Error::config(format!(
                    "`needsApproval` contains the unknown tool `{name}`. The tools are: {tool_names}."
                )));
            }
        }
        Ok(())
    }

    fn check_handoff_graph(&mut self, initial_agent: &Agent, inherited: InheritedSettings) -> Result<(), Error> {
        if inherited.depth > MAX_DEPTH {
            return Err(Error::config(format!("Subagents are nested more than {MAX_DEPTH} deep.")));
        }
        let handoff_agents = initial_agent.list_reachable_by_handoff();
        let mut names = HashSet::new();
        if let Some(duplicate) = handoff_agents.iter().find(|agent| !names.insert(agent.name())) {
            return Err(Error::config(format!(
                "Two agents among the handoffs are named `{}`. Rename one.",
                duplicate.name()
            )));
        }
        for handoff in handoff_agents.iter().flat_map(|agent| &agent.config().handoffs) {
            if let Handoff::Named(name) = handoff
                && !names.contains(name)
            {
                return Err(Error::config(format!(
                    "`handoffs` contains `{name}`, which is not an agent of this run. \
                     Check the name, or start the run from an agent that can reach it."
                )));
            }
        }

        self.check_agent(initial_agent, inherited)
    }

    fn check_agent(&mut self, agent: &Agent, mut inherited: InheritedSettings) -> Result<(), Error> {
        let name = agent.name();
        let config = agent.config();
        inherited.has_handler |= config.checks.permission_handler.is_some();
        inherited.has_usd_budget |= config.budget.usd.is_some();
        inherited.approval_rules.push(config.checks.needs_approval.clone());
        let Some(index) = self.agents.iter().position(|(_, candidate)| candidate.is_same_agent(agent)) else {
            return Ok(());
        };
        let requires_approval =
            |tool: &Tool| tool.needs_approval || inherited.approval_rules.iter().any(|rule| rule.includes_tool(tool));
        if let Err(hint) = self.backend.check_approver(name, inherited.has_handler)
            && let Some(tool) = self.agents[index].0.iter().find(|tool| requires_approval(tool))
        {
            return Err(Error::config(format!(
                "The tool `{}` needs approval, but no approver is configured. {hint}.",
                tool.name
            )));
        }
        if !self.visited.insert((index, inherited.has_handler, inherited.has_usd_budget, inherited.depth)) {
            return Ok(());
        }
        if config.models.is_empty() && self.backend.uses_models() {
            return Err(Error::config(format!(
                "The agent `{name}` lacks a provider or a model.{}",
                self.missing_model_hint
            )));
        }
        if inherited.has_usd_budget && config.models.iter().any(|model| model.pricing().is_none()) {
            return Err(Error::config(format!("`budget.usd` covers the agent `{name}`, so it needs `pricing`.")));
        }
        agent.list_handoff_targets().try_for_each(|target| self.check_agent(target, inherited.clone()))?;
        inherited.depth += 1;
        agent.list_subagents().try_for_each(|subagent| self.check_handoff_graph(subagent, inherited.clone()))
    }
}

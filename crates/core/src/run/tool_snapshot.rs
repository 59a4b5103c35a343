//! The agent and the tools of one request. The response's calls are resolved against this snapshot only.

use std::sync::{Arc, OnceLock};

use super::driver::Driver;
use crate::{
    Agent, Error, RunContext, Tool, ToolDeclaration, Tools, conversation::token_estimate::estimate_text_tokens,
    util::hashing::compute_sha256,
};

#[derive(Clone)]
pub(crate) struct ToolSnapshot {
    pub agent: Agent,
    pub tools: Tools,
    pub declarations: Vec<Arc<dyn ToolDeclaration>>,
    token_estimate: Arc<OnceLock<u64>>,
}

impl ToolSnapshot {
    fn new(agent: &Agent, tools: Tools) -> Self {
        let declarations = tools.iter().map(|tool| tool.clone() as _).collect();
        Self { agent: agent.clone(), tools, declarations, token_estimate: Arc::default() }
    }

    /// Updates `cached` to the current tools of `agent`. An unchanged snapshot is reused, so that it is encoded only
    /// once.
    pub async fn refresh_cached_snapshot<'a>(
        cached: &'a mut Option<Self>,
        agent: &Agent,
        run: &RunContext,
    ) -> Result<&'a Self, Error> {
        let tools = agent.list_tools(Some(run)).await?;
        let is_current = |snapshot: &Self| {
            snapshot.agent.is_same_agent(agent)
                && snapshot.tools.iter().map(Arc::as_ptr).eq(tools.iter().map(Arc::as_ptr))
        };
        let reusable = cached.take().filter(is_current);
        Ok(cached.insert(reusable.unwrap_or_else(|| Self::new(agent, tools))))
    }

    pub async fn get_or_create<'a>(cached: &'a mut Option<Self>, driver: &Driver<'_>) -> Result<&'a Self, Error> {
        match cached {
            Some(snapshot) => Ok(snapshot),
            None => Self::refresh_cached_snapshot(cached, driver.get_active_agent(), &driver.build_context()).await,
        }
    }

    pub fn find_tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.iter().find(|tool| *tool.name == *name)
    }

    pub fn is_handoff(&self, name: &str) -> bool {
        !self.agent.config().handoffs.is_empty() && self.find_tool(name).is_some_and(|tool| tool.is_handoff())
    }

    pub fn estimate_tokens(&self) -> u64 {
        *self.token_estimate.get_or_init(|| {
            self.tools.iter().map(|tool| estimate_text_tokens(&tool.to_declaration_json().to_string())).sum()
        })
    }

    pub fn hash_tools(&self) -> Vec<(Arc<str>, String)> {
        self.tools
            .iter()
            .map(|tool| (tool.name.clone(), compute_sha256(tool.to_declaration_json().to_string().as_bytes())))
            .collect()
    }
}

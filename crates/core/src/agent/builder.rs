//! Builder for [`AgentConfig`].

use std::{path::PathBuf, sync::Arc, time::Duration};

use crate::{
    Agent, AgentConfig, BoxFuture, Budget, Decision, Error, Guardrail, Handoff, Hook, Instructions, Model,
    NeedsApproval, PolicyDecision, Proposal, RunContext, Schema, TextCheck, Tool, ToolCall, ToolSource, Tools, Verdict,
};

/// Builder returned by [`Agent::builder`]. Use [`with`](Self::with) for fields that have no setter.
#[derive(Debug)]
#[must_use]
pub struct AgentBuilder(AgentConfig);

impl Agent {
    /// Returns a builder for an agent with the given `name` and `model`.
    pub fn builder(name: &str, model: impl Model + 'static) -> AgentBuilder {
        AgentBuilder(AgentConfig::new(name, model))
    }
}

fn create_infallible_hook<I, O: 'static, F>(function: impl Fn(I) -> F + Send + Sync + 'static) -> Hook<I, O>
where
    F: Future<Output = O> + Send + 'static,
{
    Hook::new(move |input| futures_util::FutureExt::map(function(input), Ok))
}

/// Returns a hook that calls `earlier`, then calls `later` unless `is_final` accepts the first output. `combine` merges
/// the two outputs.
fn chain_hooks<I: Clone + Send + 'static, O: Send + 'static>(
    earlier: Option<Hook<I, O>>,
    later: Hook<I, O>,
    is_final: fn(&O) -> bool,
    combine: fn(O, O) -> O,
) -> Hook<I, O> {
    let Some(earlier) = earlier else { return later };
    Hook::new(move |input: I| {
        let (earlier, later) = (earlier.clone(), later.clone());
        async move {
            let output = earlier.call(input.clone()).await?;
            if is_final(&output) { Ok(output) } else { Ok(combine(output, later.call(input).await?)) }
        }
    })
}

struct ChainedSources<Later>(Arc<dyn ToolSource>, Later);

impl<Later: ToolSource> ToolSource for ChainedSources<Later> {
    fn list_tools<'a>(
        &'a self,
        run: Option<&'a RunContext>,
        existing_tools: &'a [Arc<Tool>],
    ) -> BoxFuture<'a, Result<Tools, Error>> {
        Box::pin(async move {
            let earlier = self.0.list_tools(run, existing_tools).await?;
            let later = self.1.list_tools(run, &[existing_tools, &earlier].concat()).await?;
            Ok([earlier, later].concat().into())
        })
    }
}

impl AgentBuilder {
    /// Calls `update` with mutable access to the [`AgentConfig`].
    pub fn with(mut self, update: impl FnOnce(&mut AgentConfig)) -> Self {
        update(&mut self.0);
        self
    }

    /// Sets the system prompt.
    pub fn instructions(self, instructions: impl Into<Instructions>) -> Self {
        self.with(|config| config.instructions = instructions.into())
    }

    /// Adds a fallback `model`, used when all earlier models have failed.
    pub fn fallback(self, model: impl Model + 'static) -> Self {
        self.with(|config| config.models.push(Arc::new(model)))
    }

    /// Adds a tool.
    pub fn tool(self, tool: impl Into<Arc<Tool>>) -> Self {
        self.tools([tool.into()])
    }

    /// Adds several tools.
    pub fn tools(self, tools: impl IntoIterator<Item = Arc<Tool>>) -> Self {
        self.with(|config| config.tools.extend(tools))
    }

    /// Adds a dynamic tool `source`, such as MCP servers. It is queried on every turn.
    pub fn tool_source(self, source: impl ToolSource + 'static) -> Self {
        self.with(|config| {
            config.tool_source = Some(match config.tool_source.take() {
                Some(earlier) => Arc::new(ChainedSources(earlier, source)),
                None => Arc::new(source),
            });
        })
    }

    /// Adds `agent` as a subagent, exposed as a delegation tool.
    pub fn subagent(self, agent: &Agent) -> Self {
        self.tool(Tool::from_subagent(agent))
    }

    /// Adds `agent` as a handoff target.
    pub fn handoff(self, agent: &Agent) -> Self {
        self.with(|config| config.handoffs.push(Handoff::To(agent.clone())))
    }

    /// Adds the names in `tools` to the set of tools that require approval.
    pub fn needs_approval(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = tools.into_iter().map(Into::into);
        self.with(|config| match &mut config.checks.needs_approval {
            NeedsApproval::All => {}
            NeedsApproval::Named(existing) => existing.extend(names),
            none @ NeedsApproval::None => *none = NeedsApproval::Named(names.collect()),
        })
    }

    /// Adds an approver. A call runs only if every approver approves it.
    pub fn approver<F: Future<Output = bool> + Send + 'static>(
        self,
        approve: impl Fn(ToolCall) -> F + Send + Sync + 'static,
    ) -> Self {
        self.with(|config| {
            let earlier = config.checks.permission_handler.take();
            config.checks.permission_handler =
                Some(chain_hooks(earlier, create_infallible_hook(approve), |approved| !approved, |_, later| later));
        })
    }

    /// Adds a policy that is evaluated for each tool call and handoff. With several, the strictest decision applies.
    pub fn policy<F: Future<Output = PolicyDecision> + Send + 'static>(
        self,
        decide: impl Fn(Proposal) -> F + Send + Sync + 'static,
    ) -> Self {
        let policy = create_infallible_hook(decide);
        let is_denial = |decision: &PolicyDecision| decision.decision == Decision::Deny;
        let choose_stricter = |earlier: PolicyDecision, later: PolicyDecision| match (earlier.decision, later.decision)
        {
            (Decision::RequireApproval, Decision::Allow) => earlier,
            _ => later,
        };
        self.with(|config| {
            let policies = config.checks.policies.get_or_insert_default();
            for slot in [&mut policies.tool, &mut policies.handoff] {
                *slot = Some(chain_hooks(slot.take(), policy.clone(), is_denial, choose_stricter));
            }
        })
    }

    /// Adds a guardrail that validates the prompt.
    pub fn input_guardrail<F: Future<Output = Verdict> + Send + 'static>(
        self,
        name: &str,
        check: impl Fn(TextCheck) -> F + Send + Sync + 'static,
    ) -> Self {
        self.with(|config| {
            config.checks.input_guardrails.push(Guardrail { name: name.into(), check: create_infallible_hook(check) })
        })
    }

    /// Adds a guardrail that validates each tool call.
    pub fn tool_guardrail<F: Future<Output = Verdict> + Send + 'static>(
        self,
        name: &str,
        check: impl Fn(ToolCall) -> F + Send + Sync + 'static,
    ) -> Self {
        self.with(|config| {
            config.checks.tool_guardrails.push(Guardrail { name: name.into(), check: create_infallible_hook(check) })
        })
    }

    /// Adds a guardrail that validates the final output.
    pub fn output_guardrail<F: Future<Output = Verdict> + Send + 'static>(
        self,
        name: &str,
        check: impl Fn(TextCheck) -> F + Send + Sync + 'static,
    ) -> Self {
        self.with(|config| {
            config.checks.output_guardrails.push(Guardrail { name: name.into(), check: create_infallible_hook(check) })
        })
    }

    /// Requires the output to match `schema`. Read it with [`RunResult::output`](crate::RunResult::output).
    pub fn output_schema(self, schema: Schema) -> Self {
        self.with(|config| config.output_schema = Some(schema))
    }

    /// Sets the working `directory` of the tools.
    pub fn workspace(self, directory: impl Into<PathBuf>) -> Self {
        self.with(|config| config.workspace = Some(directory.into().into()))
    }

    /// Sets the maximum duration of a run.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.timeout = Some(timeout))
    }

    /// Sets the token and cost limits of a run.
    pub fn budget(self, budget: Budget) -> Self {
        self.with(|config| config.budget = budget)
    }

    /// Validates the configuration and creates the agent.
    ///
    /// # Errors
    ///
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) in the cases that [`Agent::new`] lists.
    pub fn build(self) -> Result<Agent, Error> {
        Agent::new(self.0)
    }
}

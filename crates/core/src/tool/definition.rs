//! `Tool`, and `ToolSource` for tools that change between turns.

use std::{future::Future, path::Path, sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::{
    Agent, BoxFuture, Error, Hook, RunContext, Schema, ToolCall, ToolDeclaration, ToolOutput, Validation,
    event::listener::Emitter,
    util::{
        ids::{derive_short_id, generate_unique_id},
        text::{MAX_NAME_LEN, to_portable_name},
    },
};

/// The error type of a tool function. `?` converts any error, `String` or `&str`. The message is sent to the model.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// The tools available in one model request.
pub type Tools = Arc<[Arc<Tool>]>;

/// A function, subagent or handoff that a model can call.
#[derive(derive_more::Debug, Clone)]
pub struct Tool {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: Arc<str>,
    /// Describes to the model when to call the tool.
    pub description: String,
    /// The argument schema. Validation errors are sent to the model, and the tool is not executed.
    pub parameters: Schema,
    /// Whether each call requires approval.
    pub needs_approval: bool,
    /// Whether the tool has no side effects.
    pub read_only: bool,
    /// Whether repeated executions with one idempotency key have the same effect as one execution.
    pub idempotent: bool,
    /// The maximum duration of a call. On expiry its future is dropped and the model receives an error.
    pub timeout: Option<Duration>,
    /// Alternative names that match this tool in `needs_approval` lists.
    pub aliases: Vec<String>,
    /// Whether the tool affects only the run's own state: a plan, a playbook, delegation or a handoff.
    pub(crate) internal: bool,
    /// Whether the tool accesses the workspace, so that parallel calls must stay ordered relative to writes.
    pub(crate) is_ordered: bool,
    #[debug(skip)]
    pub(crate) action: Action,
}

#[derive(Clone)]
pub(crate) enum Action {
    Execute(Hook<ToolCall, ToolOutput>),
    Delegate(Agent),
    /// Holds the name of the target agent.
    Handoff(Arc<str>),
    /// A durable run suspends, and its caller supplies the output.
    Client,
}

impl ToolDeclaration for Tool {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn parameters(&self) -> &Value {
        self.parameters.json()
    }
}

/// Joins the messages of `error` and its sources, except those that the message already includes.
fn convert_tool_error(error: ToolError) -> Error {
    let mut message = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()).map(ToString::to_string) {
        if !message.contains(&source) {
            message = format!("{message}: {source}");
        }
    }
    Error::tool(message)
}

impl Tool {
    /// Creates a tool whose `execute` function receives the [`ToolCall`]. `read_only` defaults to false.
    pub fn new<F>(
        name: &str,
        description: &str,
        parameters: Schema,
        execute: impl Fn(ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<ToolOutput, ToolError>> + Send + 'static,
    {
        let convert_error = |error: ToolError| error.downcast().map_or_else(convert_tool_error, |error| *error);
        let hook = Hook::new(move |call| futures_util::TryFutureExt::map_err(execute(call), convert_error));
        Self::from_hook(name, description, parameters, hook)
    }

    /// Like [`new`](Self::new), for a function that is already a [`Hook`].
    pub fn from_hook(name: &str, description: &str, parameters: Schema, execute: Hook<ToolCall, ToolOutput>) -> Self {
        Self::with_action(name, description.into(), parameters, Action::Execute(execute))
    }

    /// Sets [`needs_approval`](Self::needs_approval).
    #[must_use]
    pub fn with_approval(self) -> Self {
        Self { needs_approval: true, ..self }
    }

    /// Sets [`read_only`](Self::read_only).
    #[must_use]
    pub fn mark_read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Sets [`idempotent`](Self::idempotent).
    #[must_use]
    pub fn mark_idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Sets [`timeout`](Self::timeout).
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Creates the tool `delegate_to_<snake_name>`, which runs `agent` as a subagent.
    pub fn from_subagent(agent: &Agent) -> Self {
        let parameters = Schema::new_closed(json!({
            "type": "object",
            "properties": {
                "task": { "type": "string", "description": "What to do. The agent sees nothing else of this conversation." },
                "context": { "type": "string", "description": "Facts that the task needs." },
            },
            "required": ["task"],
        }));
        let agent_description = agent.config().description.as_deref().unwrap_or_default();
        let description =
            format!("Gives a task to the agent {}, and returns its answer. {agent_description}", agent.name());
        let name = derive_tool_name("delegate_to_", agent.name());
        Self::with_action(&name, description.trim_end().into(), parameters, Action::Delegate(agent.clone()))
    }

    pub(crate) fn from_handoff_target(target_name: &Arc<str>, target_description: Option<&str>) -> Self {
        let reason = json!({ "type": "string", "description": "Why that agent should take over." });
        let parameters = Schema::new_lazy(json!({ "type": "object", "properties": { "reason": reason } }));
        let description = format!(
            "Hands the conversation over to the agent {target_name}. {}",
            target_description.unwrap_or_default()
        );
        let name = derive_tool_name("handoff_to_", target_name);
        Self::with_action(&name, description.trim_end().into(), parameters, Action::Handoff(target_name.clone()))
    }

    pub(crate) fn with_action(name: &str, description: String, parameters: Schema, action: Action) -> Self {
        Self {
            name: name.into(),
            description,
            parameters,
            needs_approval: false,
            read_only: false,
            idempotent: false,
            timeout: None,
            aliases: Vec::new(),
            internal: matches!(action, Action::Delegate(_) | Action::Handoff(_)),
            is_ordered: false,
            action,
        }
    }

    /// Checks that every provider accepts the tool's `name` and `parameters`.
    ///
    /// # Errors
    ///
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `name` is invalid or `parameters` is not an object
    /// schema.
    pub fn validate(&self) -> Result<(), Error> {
        let name = &self.name;
        if to_portable_name(name) != **name {
            return Err(Error::config(format!(
                "The tool name `{name}` is invalid. Use up to {MAX_NAME_LEN} letters, digits, \
                 `_` and `-`, starting with a letter or `_`."
            )));
        }
        let schema = self.parameters.json();
        if !schema.is_object() || schema.get("type").is_some_and(|kind| kind != "object") {
            return Err(Error::config(format!("The `parameters` of the tool `{name}` must describe an object.")));
        }
        Ok(())
    }

    /// Validates `args` and runs the tool outside any run, so no guardrail, policy or approval applies.
    pub async fn call(&self, args: Value, workspace: &Path) -> ToolOutput {
        let Action::Execute(execute) = &self.action else {
            return ToolOutput::failure("Only a run can call an agent.");
        };
        let id: Arc<str> = generate_unique_id("call").into();
        let run = RunContext::new_detached(id.clone(), workspace, None);
        let args = match self
            .parameters
            .validate_value(Validation { run: run.clone(), key: id.clone(), value: Arc::new(args) })
            .await
        {
            Ok(args) => args,
            Err(validation_error) => {
                return ToolOutput::failure(format!("Invalid arguments for `{}`: {validation_error}.", self.name));
            }
        };
        let call = ToolCall {
            run,
            tool: self.name.clone(),
            id: id.clone(),
            args,
            idempotency_key: id,
            events: Emitter::default(),
            versions: None,
        };
        self.run_with_timeout(execute.call(call)).await.unwrap_or_else(|error| ToolOutput::failure(error.message))
    }

    pub(crate) async fn run_with_timeout<E>(
        &self,
        execution: impl Future<Output = Result<ToolOutput, E>>,
    ) -> Result<ToolOutput, E> {
        let Some(timeout) = self.timeout else { return execution.await };
        tokio::time::timeout(timeout, execution).await.unwrap_or_else(|_| {
            let millis = timeout.as_millis();
            Ok(ToolOutput::failure(format!(
                "The tool timed out after {millis} ms. It may or may not have taken effect."
            )))
        })
    }

    pub(crate) fn matches_name(&self, name: &str) -> bool {
        *self.name == *name || self.aliases.iter().any(|alias| alias == name)
    }

    pub(crate) fn is_handoff(&self) -> bool {
        matches!(self.action, Action::Handoff(_))
    }
}

fn derive_tool_name(prefix: &str, agent_name: &str) -> String {
    let snake_name = heck::ToSnakeCase::to_snake_case(agent_name);
    // Without a hash suffix, non-ASCII names of equal length would map to the same underscores.
    let suffix = if snake_name.is_ascii() { String::new() } else { derive_short_id(agent_name) };
    to_portable_name(&format!("{prefix}{snake_name}{suffix}")).into_owned()
}

/// A source of tools that can change during an agent's lifetime, such as an MCP server.
pub trait ToolSource: Send + Sync {
    /// Returns the current tools, whose names must not occur in `existing_tools`. Return the same `Arc` while the list
    /// is unchanged.
    ///
    /// `run` is the run that will use the tools, or `None` when only their names are validated.
    ///
    /// # Errors
    ///
    /// Any error ends the run, with the [`Code`](crate::Code) that the implementation chose.
    fn list_tools<'a>(
        &'a self,
        run: Option<&'a RunContext>,
        existing_tools: &'a [Arc<Tool>],
    ) -> BoxFuture<'a, Result<Tools, Error>>;
}

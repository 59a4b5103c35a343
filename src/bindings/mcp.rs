//! Bindings for MCP servers. Each connection has a task that serves its callbacks for the server's lifetime.

use std::{path::PathBuf, sync::Arc, time::Duration};

use coderun_core::{
    Error, Hook, RunContext,
    mcp::{Endpoint, ServerConfig, Transport},
    runner::{Command, Environment},
};
use napi::bindgen_prelude::External;
use napi_derive::napi;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::agents::AgentHandle;
use crate::bridge::{
    callback::{FunctionId, Invocation},
    conversion::{StringMap, parse_json},
    port::Port,
    queue::WakePriority,
    task::Task,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ServerSpec {
    name: String,
    argv: Vec<String>,
    cwd: PathBuf,
    host_env: StringMap,
    env: StringMap,
    url: Option<String>,
    headers: StringMap,
    token: Option<FunctionId>,
    include: Option<Vec<String>>,
    exclude: Vec<String>,
    trusted: bool,
    needs_approval: bool,
    timeout_ms: Option<u64>,
    on_elicit: Option<FunctionId>,
}

impl ServerSpec {
    fn into_server_config(self, task: &Arc<Task>) -> Result<ServerConfig, Error> {
        let transport = match &self.url {
            Some(url) => {
                let mut endpoint =
                    Endpoint::new(url, &|name| self.host_env.get(name).filter(|value| !value.is_empty()).cloned())?;
                endpoint.headers = self.headers;
                endpoint.token = self.token.map(|function_id| create_token_hook(task, function_id));
                Transport::StreamableHttp(Box::new(endpoint))
            }
            None => Transport::Stdio(Box::new(Command {
                argv: self.argv.into_iter().map(Into::into).collect(),
                workspace: self.cwd,
                environment: Environment::default().with_variables(self.host_env).to_minimal().with_variables(self.env),
                sandbox: None,
            })),
        };
        let defaults = ServerConfig::new(&self.name, transport);
        Ok(ServerConfig {
            include: self.include,
            exclude: self.exclude,
            trusted: self.trusted,
            needs_approval: self.needs_approval,
            timeout: self.timeout_ms.map_or(defaults.timeout, Duration::from_millis),
            on_elicit: self.on_elicit.map(|function_id| create_task_hook(task, function_id)),
            ..defaults
        })
    }
}

fn create_task_hook<I: Serialize, O: DeserializeOwned>(task: &Arc<Task>, function_id: FunctionId) -> Hook<I, O> {
    let task = task.clone();
    Hook::new(move |input| {
        let mut invocation = Invocation::start(&task, function_id, &input);
        async move { invocation.receive_result().await?.parse_value() }
    })
}

/// During a run, the callback is invoked in that run's task, which has the run's `context`.
fn create_token_hook(task: &Arc<Task>, function_id: FunctionId) -> Hook<Option<RunContext>, Option<String>> {
    let task = task.clone();
    Hook::new(move |run: Option<RunContext>| {
        let run_task = run.as_ref().and_then(RunContext::get_host_data::<Arc<Task>>);
        let mut invocation = Invocation::start(run_task.unwrap_or(&task), function_id, &run);
        async move { invocation.receive_result().await?.parse_value() }
    })
}

#[napi]
impl Port {
    /// Connects an MCP server. The task emits a single event when the connection is established.
    #[napi(catch_unwind)]
    pub fn connect_mcp(&self, task_id: u32, agent: &External<AgentHandle>, spec: String) -> napi::Result<()> {
        let servers = agent.servers.clone();
        let agent = agent.core.clone();
        self.spawn_task(task_id, async move |task| {
            let config = parse_json::<ServerSpec>(&spec)?.into_server_config(&task)?;
            let connected = tokio::select! {
                connected = servers.connect(config) => connected?,
                error = task.control.wait_until_stopped() => return Err(error),
            };
            let mut event = json!(connected);
            event["tools"] = json!(servers.list_tool_names(&connected.name, &agent.config().tools).await);
            task.shared.queue.push(task_id, &event, WakePriority::Now);
            // After this drop only the agent keeps the server alive, so garbage-collecting the agent closes it.
            drop((agent, servers));
            connected.wait_until_closed().await;
            Ok(())
        })
    }

    #[napi(catch_unwind)]
    pub fn close_mcp(&self, task_id: u32, agent: &External<AgentHandle>, name: Option<String>) -> napi::Result<()> {
        let servers = agent.servers.clone();
        self.spawn_task(task_id, async move |_| {
            servers.close(name.as_deref()).await;
            Ok(())
        })
    }
}

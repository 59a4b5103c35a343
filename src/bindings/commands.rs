//! Bindings for the command runner and the workspace tools.

use std::{path::PathBuf, sync::Arc, time::Duration};

use coderun_core::{
    Error, Tool,
    runner::{Cancelled, Command, Environment, Job, Sandbox, Store, Stream},
    workspace,
};
use napi::bindgen_prelude::External;
use napi_derive::napi;
use serde::Deserialize;
use serde_json::json;

use crate::bridge::{
    conversion::{StringMap, TextOr, parse_json, to_napi_error},
    port::Port,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CommandSpec {
    argv: Vec<TextOr<Vec<u8>>>,
    workspace: PathBuf,
    timeout_ms: Option<u64>,
    host_env: StringMap,
    env: Option<StringMap>,
    sandbox: Option<Sandbox>,
    aborted: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WorkspaceSpec {
    workspace: Option<PathBuf>,
    #[serde(default)]
    allow_git_writes: bool,
    #[serde(default)]
    allow_env_files: bool,
    sandbox: Option<Sandbox>,
    command_needs_approval: Option<bool>,
    command_timeout_ms: Option<u64>,
    host_env: StringMap,
    #[serde(default)]
    env: StringMap,
}

#[napi]
impl Port {
    #[napi(catch_unwind)]
    pub fn run_command(&self, task_id: u32, spec: String) -> napi::Result<()> {
        self.spawn_task(task_id, async move |task| {
            let spec: CommandSpec = parse_json(&spec)?;
            let to_config_error = |error: std::io::Error| Error::config(format!("The command cannot run: {error}."));
            let host_environment = Environment::default().with_variables(spec.host_env);
            let store = Store::from_environment(&host_environment).map_err(to_config_error)?;
            let to_os_string = |argument: TextOr<Vec<u8>>| match argument {
                TextOr::Text(text) => text.into(),
                #[cfg(unix)]
                TextOr::Other(bytes) => std::os::unix::ffi::OsStringExt::from_vec(bytes),
                #[cfg(not(unix))]
                TextOr::Other(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
            };
            let sandbox =
                spec.sandbox.map(|sandbox| Sandbox { host_environment: Some(host_environment.clone()), ..sandbox });
            let environment = match spec.env {
                Some(env) => Environment::default().with_variables(env),
                None => host_environment,
            };
            let command = Command {
                argv: spec.argv.into_iter().map(to_os_string).collect(),
                workspace: spec.workspace,
                environment,
                sandbox,
            };
            let mut job = Job::new(command, spec.timeout_ms.map(Duration::from_millis), store.clone())
                .map_err(to_config_error)?;
            if spec.aborted {
                task.control.cancel();
            }
            let cancellation = async {
                task.control.wait_until_stopped().await;
                Cancelled(None)
            };
            let record = job.run(cancellation).await;
            let read_log = |stream| {
                json!(String::from_utf8_lossy(
                    &std::fs::read(store.get_log_path(&record.job_id, stream)).unwrap_or_default()
                ))
            };
            let mut result = json!(record);
            result["stdout"] = read_log(Stream::Stdout);
            result["stderr"] = read_log(Stream::Stderr);
            result["job_dir"] = json!(store.get_job_directory(&record.job_id).to_string_lossy());
            Ok(result)
        })
    }

    #[napi(catch_unwind)]
    pub fn call_tool(
        &self,
        task_id: u32,
        tool: &External<Arc<Tool>>,
        args: String,
        workspace: String,
    ) -> napi::Result<()> {
        let tool = Arc::clone(tool);
        self.spawn_task(task_id, async move |task| {
            tokio::select! {
                biased;
                error = task.control.wait_until_stopped() => Err(error),
                output = tool.call(parse_json(&args)?, workspace.as_ref()) => Ok(output),
            }
        })
    }
}

#[napi(catch_unwind)]
pub fn create_workspace_tools(spec: String) -> napi::Result<Vec<External<Arc<Tool>>>> {
    let spec: WorkspaceSpec = parse_json(&spec).map_err(to_napi_error)?;
    let host_environment = Environment::default().with_variables(spec.host_env);
    let defaults = workspace::Options::from_environment(&host_environment);
    let options = workspace::Options {
        workspace: spec.workspace,
        allow_git_writes: spec.allow_git_writes,
        allow_env_files: spec.allow_env_files,
        sandbox: spec.sandbox.map(|sandbox| Sandbox { host_environment: Some(host_environment), ..sandbox }),
        command_needs_approval: spec.command_needs_approval,
        command_timeout: spec.command_timeout_ms.map_or(defaults.command_timeout, Duration::from_millis),
        environment: defaults.environment.with_variables(spec.env),
    };
    Ok(workspace::tools(options).map_err(to_napi_error)?.into_iter().map(External::new).collect())
}

#[napi(catch_unwind)]
pub fn describe_tool(tool: &External<Arc<Tool>>) -> String {
    let Tool { name, description, parameters, needs_approval, read_only, idempotent, .. } = &***tool;
    let tool_json = json!({
        "name": name,
        "description": description,
        "parameters": parameters.json(),
        "needsApproval": needs_approval,
        "isReadOnly": read_only,
        "idempotent": idempotent,
    });
    tool_json.to_string()
}

//! Bindings for the durable runtime. Each method call runs as one task.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use coderun_core::{
    Code, Error, History, Image, Listener, Logger,
    runtime::{
        ApprovalResult, ExecutionOptions, PlaybookDirectory, Playbooks, Principal, Request, RetryLimits, Runtime,
        RuntimeConfig, Spec, ToolCallResolution, Watch,
    },
};
use napi::bindgen_prelude::External;
use napi_derive::napi;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::agents::AgentHandle;
use crate::bridge::{
    callback::{FunctionId, create_hook},
    conversion::parse_json,
    executor,
    port::Port,
    queue::WakePriority,
    task::{EventForwarder, Task},
};

/// A handle to a `Runtime`. The cell is set once the database is open.
pub struct RuntimeHandle(Arc<OnceLock<Runtime>>);

/// Closes the runtime, because its callbacks no longer exist. This releases its runs for another process to resume.
impl Drop for RuntimeHandle {
    fn drop(&mut self) {
        if let Some((runtime, executor_handle)) = self.0.get().cloned().zip(executor::get_handle().ok()) {
            executor_handle.spawn(async move { runtime.close().await });
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct OpenSpec {
    database: String,
    principal: Principal,
    execute_dynamic_tool: Option<FunctionId>,
    playbooks: Option<[FunctionId; 2]>,
    approval_timeout_ms: Option<u64>,
    outage_timeout_ms: Option<u64>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct OperationRequest {
    principal: Principal,
    /// Set only for an untrusted client. If true, error messages are client-visible.
    client_exposes_errors: Option<bool>,
    has_context: bool,
    logging: bool,
    operation: Operation,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct StartSpec {
    prompt: Option<String>,
    #[serde(default)]
    images: Vec<String>,
    #[serde(default)]
    history: History,
    run_id: Option<String>,
    session_id: Option<String>,
    spec: Spec,
}

impl TryFrom<Box<StartSpec>> for Request {
    type Error = Error;

    fn try_from(start: Box<StartSpec>) -> Result<Self, Error> {
        let StartSpec { prompt, images, history, run_id, session_id, spec } = *start;
        let images = images.into_iter().map(Image::try_from).collect::<Result<_, _>>()?;
        Ok(Self { prompt, images, history, run_id, session_id, spec })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Operation {
    /// The second field is true if updates are streamed.
    Start(Box<StartSpec>, bool),
    Create(Box<StartSpec>),
    Resume(String, Vec<ToolCallResolution>),
    Submit(String, Vec<ToolCallResolution>),
    Retry(String, RetryLimits),
    Reopen(String, RetryLimits),
    Get(String),
    Watch(String, u64),
    Timeline(String),
    Steer(String, String),
    Cancel(String),
    Recover(bool),
    Pending,
    Approve(String, Option<Value>),
    Deny(String, Option<String>),
    Sessions(u64, Option<String>),
    Session(String),
    SessionStatus(String),
    DeleteSession(String),
    Close,
}

#[napi]
impl Port {
    /// Opens a runtime. `agents[0]` is the default agent.
    #[napi(catch_unwind)]
    pub fn open_runtime(
        &self,
        task_id: u32,
        spec: String,
        agents: Vec<&External<AgentHandle>>,
    ) -> napi::Result<External<RuntimeHandle>> {
        let mut agents: Vec<_> = agents.iter().map(|agent| agent.core.clone()).collect();
        let default_agent = agents.remove(0);
        let runtime_cell = Arc::<OnceLock<Runtime>>::default();
        let task_cell = runtime_cell.clone();
        self.spawn_task(task_id, async move |_| {
            let spec: OpenSpec = parse_json(&spec)?;
            let defaults = RuntimeConfig::new(&spec.database, default_agent);
            let config = RuntimeConfig {
                agents,
                namespace: spec.namespace,
                execute_dynamic_tool: spec.execute_dynamic_tool.map(create_hook),
                playbooks: spec
                    .playbooks
                    .map(|[search, get]| Playbooks { search: create_hook(search), get: create_hook(get) }),
                approval_timeout: spec.approval_timeout_ms.map_or(defaults.approval_timeout, Duration::from_millis),
                outage_timeout: spec.outage_timeout_ms.map_or(defaults.outage_timeout, Duration::from_millis),
                ..defaults
            };
            let _ = task_cell.set(Runtime::open(config, spec.principal).await?);
            Ok(())
        })?;
        Ok(External::new(RuntimeHandle(runtime_cell)))
    }

    #[napi(catch_unwind)]
    pub fn call_runtime(&self, task_id: u32, handle: &External<RuntimeHandle>, spec: String) -> napi::Result<()> {
        let runtime = handle.0.get().cloned();
        self.spawn_task(task_id, async move |task| {
            let OperationRequest { principal, client_exposes_errors, has_context, logging, operation } =
                parse_json(&spec)?;
            let runtime = runtime.ok_or_else(|| Error::config("The runtime is not open."))?.as_principal(principal)?;
            let mut runtime = runtime.with_host(task.to_host());
            if let Some(exposes_errors) = client_exposes_errors {
                runtime = runtime.into_client(exposes_errors);
            }
            execute_operation(&runtime, operation, build_execution_options(&task, has_context, logging), &task).await
        })
    }

    /// If `by_id` is true, `text` is a playbook id. Otherwise it is a search query.
    #[napi(catch_unwind)]
    pub fn read_playbooks(&self, task_id: u32, directory: String, text: String, by_id: bool) -> napi::Result<()> {
        let directory = PlaybookDirectory(directory.into());
        let read_playbooks =
            move || Ok(if by_id { json!(directory.get(&text)?) } else { json!(directory.search(&text)?) });
        self.spawn_task(task_id, async |_| tokio::task::spawn_blocking(read_playbooks).await.map_err(Error::tool)?)
    }
}

/// Returns the effective `Visibility` of `principal` as JSON.
#[napi(catch_unwind)]
pub fn get_visibility(principal: String) -> napi::Result<String> {
    Ok(json!(parse_json::<Principal>(&principal).map_err(crate::bridge::conversion::to_napi_error)?.get_visibility())
        .to_string())
}

#[napi(catch_unwind)]
pub fn create_run_id() -> String {
    coderun_core::runtime::create_run_id()
}

fn build_execution_options(task: &Arc<Task>, has_context: bool, logging: bool) -> ExecutionOptions {
    let notice_task = task.clone();
    let lifecycle_task = task.clone();
    let forwarder = EventForwarder { task: task.clone(), has_listener: true };
    ExecutionOptions {
        // A placeholder: the `context` value remains in JavaScript.
        context: has_context.then(|| Arc::new(()) as _),
        host: Some(task.to_host()),
        on_recovery_notice: Some(Arc::new(move |notice| {
            notice_task.shared.queue.push(notice_task.id, &json!({ "notice": notice }), WakePriority::Now);
        })),
        logger: logging.then(|| Arc::new(forwarder) as Arc<dyn Logger>),
        lifecycle: Some(Arc::new(move |event| {
            _ = lifecycle_task.shared.queue.push(lifecycle_task.id, &event, WakePriority::NextTick)
        })),
        ..ExecutionOptions::default()
    }
}

async fn execute_operation(
    runtime: &Runtime,
    operation: Operation,
    options: ExecutionOptions,
    task: &Arc<Task>,
) -> Result<Box<RawValue>, Error> {
    match operation {
        Operation::Start(start, is_streaming) => {
            let running =
                runtime.start(start.try_into()?, ExecutionOptions { waits_for_approvals: is_streaming, ..options })?;
            let forward_stream = async {
                let forward_result = if is_streaming { forward_updates(running.watch(), task).await } else { Ok(()) };
                running.stop_waiting();
                forward_result
            };
            // The task serves the run's callbacks, so it must outlive the run even if forwarding fails.
            let cancel_on_abort = async {
                task.aborted.notified().await;
                // If the store fails, the run's outcome reports it.
                let _ = running.cancel().await;
                std::future::pending().await
            };
            let (forward_result, outcome) = tokio::select! {
                biased;
                never = cancel_on_abort => never,
                results = async { tokio::join!(forward_stream, running.wait_for_outcome()) } => results,
            };
            encode_json(outcome.and_then(|outcome| forward_result.map(|()| outcome))?)
        }
        Operation::Create(start) => encode_json(runtime.create(start.try_into()?).await?),
        Operation::Resume(run_id, resolutions) => encode_json(runtime.resume(&run_id, &resolutions, options).await?),
        Operation::Submit(run_id, resolutions) => encode_json(runtime.submit(&run_id, &resolutions).await?),
        Operation::Retry(run_id, limits) => encode_json(runtime.retry(&run_id, limits, options).await?),
        Operation::Reopen(run_id, limits) => encode_json(runtime.reopen(&run_id, limits).await?),
        Operation::Get(run_id) => encode_json(runtime.get_outcome(&run_id).await?),
        Operation::Watch(run_id, after) => encode_json(forward_updates(runtime.watch(&run_id, after), task).await?),
        Operation::Timeline(run_id) => encode_json(runtime.get_timeline(&run_id).await?),
        Operation::Steer(run_id, text) => encode_json(runtime.steer(&run_id, text).await?),
        Operation::Cancel(run_id) => encode_json(runtime.cancel(&run_id, options).await?),
        Operation::Recover(all_tenants) => encode_json(runtime.recover(all_tenants, options).await?),
        Operation::Pending => encode_json(runtime.list_pending_approvals().await?),
        Operation::Approve(approval_id, args) => {
            encode_json(serialize_approval_result(runtime.approve(&approval_id, args).await?))
        }
        Operation::Deny(approval_id, reason) => {
            encode_json(serialize_approval_result(runtime.deny(&approval_id, reason).await?))
        }
        Operation::Sessions(limit, after) => encode_json(runtime.list_sessions(limit, after.as_deref()).await?),
        Operation::Session(session_id) => encode_json(runtime.get_session(&session_id).await?),
        Operation::SessionStatus(session_id) => encode_json(runtime.get_session_status(&session_id).await?),
        Operation::DeleteSession(session_id) => encode_json(runtime.delete_session(&session_id).await?.then_some(true)),
        Operation::Close => {
            runtime.close().await;
            encode_json(())
        }
    }
}

fn encode_json(value: impl Serialize) -> Result<Box<RawValue>, Error> {
    to_raw_value(&value).map_err(|error| Error::new(Code::Internal, error.to_string()))
}

fn serialize_approval_result(result: ApprovalResult) -> Value {
    match (&result, result.describe_refusal()) {
        (ApprovalResult::Delivered { run_id }, _) => json!({ "ok": true, "runId": run_id }),
        (_, refusal) => {
            let (code, reason) = refusal.unzip();
            json!({ "ok": false, "code": code, "reason": reason })
        }
    }
}

/// Forwards updates from `watch` until the run ends or suspends, or JavaScript stops reading.
async fn forward_updates(mut watch: Watch, task: &Arc<Task>) -> Result<(), Error> {
    let forwarder = EventForwarder { task: task.clone(), has_listener: true };
    let forward = async {
        while let updates @ [_, ..] = watch.next().await?.as_slice() {
            for update in updates {
                task.shared.queue.push(task.id, update, WakePriority::NextTick);
            }
            if let Some(backlog) = forwarder.get_backpressure() {
                backlog.await;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        _ = task.control.wait_until_stopped() => Ok(()),
        outcome = forward => outcome,
    }
}

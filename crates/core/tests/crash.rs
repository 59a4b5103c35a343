//! Simulates a crash after every journal entry of a run with parallel tools, a subagent and an approval.
//!
//! The journal of a completed run is truncated after each entry, which reproduces the state after a crash there.
#![cfg(feature = "runtime")]
#![allow(clippy::unwrap_used)]

use std::{path::Path, sync::Arc};

use coderun_core::{
    Agent, BoxFuture, Call, Error, Finish, Message, Model, ReplyBuilder, Request, Schema, Tool, ToolOutput, Usage,
    runtime::{self, ExecutionOptions, Outcome, Principal, RunState, Runtime, RuntimeConfig, ToolCallResolution},
};
use parking_lot::Mutex;
use rusqlite::Connection;
use serde_json::{Value, json};

/// The idempotency key and tool name of each side effect.
type EffectLog = Arc<Mutex<Vec<(Arc<str>, &'static str)>>>;

/// A stateless model that calls the listed tools, then returns their concatenated results.
struct StatelessModel(&'static [&'static str]);

impl Model for StatelessModel {
    fn name(&self) -> &str {
        "stateless"
    }

    fn generate_reply<'a>(
        &'a self,
        request: Request<'a>,
        builder: &'a mut ReplyBuilder,
    ) -> BoxFuture<'a, Result<Finish, Error>> {
        Box::pin(async move {
            let results = request.messages.iter().filter(|message| matches!(***message, Message::Tool(_)));
            match results.map(|message| message.to_text()).collect::<Vec<_>>().join(" ") {
                text if text.is_empty() => {
                    self.0.iter().try_for_each(|name| builder.add_call(Call::new(*name, *name, r#"{"task":"Go."}"#)))?
                }
                text => builder.append_text(&text)?,
            }
            builder.usage = Some(Usage::new(10, 1));
            Ok(Finish::Stop)
        })
    }
}

async fn open_runtime(database: &Path, effect_log: &EffectLog) -> Runtime {
    let create_tool = |name: &'static str| {
        let effect_log = effect_log.clone();
        let mut tool = Tool::new(name, "", Schema::any_object(), move |call| {
            effect_log.lock().extend((name != "look").then_some((call.idempotency_key, name)));
            async move {
                tokio::task::yield_now().await;
                Ok(ToolOutput::text(name))
            }
        });
        tool.read_only = name == "look";
        tool.needs_approval = name == "pay";
        tool
    };
    let subagent = Agent::builder("Subagent", StatelessModel(&["pay", "file"]))
        .tool(create_tool("pay"))
        .tool(create_tool("file"))
        .build()
        .unwrap();
    let parent = Agent::builder("Parent", StatelessModel(&["mail", "delegate_to_subagent", "look"]))
        .tool(create_tool("mail"))
        .tool(create_tool("look"))
        .subagent(&subagent);
    let parent = parent.with(|config| config.parallel_tools = true).build().unwrap();
    Runtime::open(RuntimeConfig::new(database.to_str().unwrap(), parent), Principal::user("acme", "operator"))
        .await
        .unwrap()
}

/// Resumes the run until it ends. Approves each request, and resolves each interrupted call from `effect_log`.
async fn resume_until_ended(runtime: &Runtime, effect_log: &EffectLog) -> Outcome {
    let mut resolutions = Vec::new();
    loop {
        let outcome = runtime.resume("job", &resolutions, ExecutionOptions::default()).await.unwrap();
        if outcome.state != RunState::RequiresAction {
            return outcome;
        }
        for request in &outcome.pending_approvals {
            assert_eq!(runtime.approve(&request.approval_id, None).await.unwrap().describe_refusal(), None);
        }
        let find_logged_output = |key: &Arc<str>| {
            effect_log.lock().iter().find(|(logged_key, _)| logged_key == key).map(|(_, name)| ToolOutput::text(*name))
        };
        let resolve_call = |call: &runtime::PendingCall| ToolCallResolution {
            call_id: call.call_id.clone(),
            output: find_logged_output(&call.idempotency_key),
        };
        resolutions = outcome.interrupted_tool_calls.iter().map(resolve_call).collect();
    }
}

/// Resets `database` to its state after a crash that followed the write of `lines`.
fn truncate_journal(database: &Path, lines: &[Value], request: Option<&(String, String)>) {
    let connection = Connection::open(database).unwrap();
    let reset = "DELETE FROM coderun_batches WHERE seq > 0; UPDATE coderun_runs SET state = 'running', status = NULL, batches = 1, last_cursor = 0";
    connection.execute_batch(reset).unwrap();
    connection.execute("UPDATE coderun_batches SET lines = ?1", [json!(lines).to_string()]).unwrap();
    if let Some((id, item)) = request {
        connection
            .execute("INSERT INTO coderun_approvals VALUES ('acme', ?1, 'job', 'operator', 1 << 50, ?2)", [id, item])
            .unwrap();
    }
}

#[tokio::test]
async fn resume_after_crash_at_any_entry_produces_the_same_result_without_duplicate_effects() {
    let directory = tempfile::tempdir().unwrap();
    let expected_effects = EffectLog::default();
    let original = directory.path().join("complete.db");
    let runtime = open_runtime(&original, &expected_effects).await;
    let request = runtime::Request { run_id: Some("job".into()), .."Go.".into() };
    let approval = runtime
        .start(request, ExecutionOptions::default())
        .unwrap()
        .wait_for_outcome()
        .await
        .unwrap()
        .pending_approvals
        .remove(0);
    let reader = Connection::open(&original).unwrap();
    let stored_request =
        reader.query_row("SELECT id, item FROM coderun_approvals", (), |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    assert_eq!(runtime.approve(&approval.approval_id, None).await.unwrap().describe_refusal(), None);
    let expected = resume_until_ended(&runtime, &expected_effects).await.result;
    assert_eq!(expected.content, "mail pay file look");
    let batches: Vec<String> = reader
        .prepare("SELECT lines FROM coderun_batches ORDER BY seq")
        .unwrap()
        .query_map((), |row| row.get(0))
        .unwrap()
        .flatten()
        .collect();
    let lines: Vec<_> = batches.iter().flat_map(|batch| serde_json::from_str::<Vec<Value>>(batch).unwrap()).collect();
    drop(reader);
    runtime.close().await;
    assert!(lines.len() > 30);

    // The first two entries are written together with the run itself.
    for (length, is_effect_applied) in (2..=lines.len()).flat_map(|length| [(length, false), (length, true)]) {
        let retained_lines = &lines[..length];
        let database = directory.path().join(format!("{length}-{is_effect_applied}.db"));
        let has_entry = |kind: &str| retained_lines.iter().any(|line| line["entry"].get(kind).is_some());
        std::fs::copy(&original, &database).unwrap();
        truncate_journal(
            &database,
            retained_lines,
            (has_entry("approval_requested") && !has_entry("approval_resolved")).then_some(&stored_request),
        );
        // A tool that started but did not finish may or may not have applied its side effect.
        let effect_entry_kind = if is_effect_applied { "tool_started" } else { "tool_finished" };
        let format_call_key = |key: &Value| format!("-{}.{}", key["turn"], key["index"]);
        let get_call_path = |line: &Value| {
            Some(
                line["scope"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .chain([line["entry"].get(effect_entry_kind)?.get("call")?])
                    .map(format_call_key)
                    .collect::<String>(),
            )
        };
        let paths: Vec<_> = retained_lines.iter().filter_map(get_call_path).collect();
        let applied_effects = expected_effects
            .lock()
            .iter()
            .filter(|(key, _)| paths.iter().any(|path| key.find('-').map(|index| &key[index..]) == Some(path)))
            .cloned()
            .collect();
        let effect_log = EffectLog::new(Mutex::new(applied_effects));

        let runtime = open_runtime(&database, &effect_log).await;
        let result = resume_until_ended(&runtime, &effect_log).await.result;
        runtime.close().await;
        let get_sorted_effects = |effect_log: &EffectLog| {
            let mut effects = effect_log.lock().clone();
            effects.sort();
            effects
        };
        assert_eq!(
            (&result.history, get_sorted_effects(&effect_log)),
            (&expected.history, get_sorted_effects(&expected_effects)),
            "after {}",
            lines[length - 1]
        );
        assert!(result.success() && result.usage.total_tokens >= expected.usage.total_tokens);
    }
}

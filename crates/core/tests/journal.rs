//! Property tests for the journal, on generated runs that complete, are cancelled or reach the turn limit.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use coderun_core::{
    Agent, AgentConfig, Checks, Control, Error, History, Hook, Message, NeedsApproval, Record, RecordOptions,
    RunRequest, Schema, Tool, ToolCall, ToolOutput, testing::ScriptedModel,
};
use parking_lot::Mutex;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

/// Tool names that the model may call. Each produces a different call outcome.
const TOOL_NAMES: [&str; 7] = ["succeeds", "fails", "approved", "denied", "unknown", "cancels", "delegate_to_subagent"];

/// Returns an agent whose model makes the calls in `turns`, and a log of the idempotency key of each execution.
fn create_agent(turns: &[Vec<&str>], parallel_tools: bool, control: &Control) -> (Agent, Arc<Mutex<Vec<Arc<str>>>>) {
    let executed_keys = Arc::new(Mutex::new(Vec::new()));
    let create_tool = |name: &'static str| {
        let (executed_keys, control) = (executed_keys.clone(), control.clone());
        Arc::new(Tool::new(name, "", Schema::any_object(), move |call| {
            executed_keys.lock().push(call.idempotency_key);
            if name == "cancels" {
                control.cancel();
            }
            async move {
                tokio::task::yield_now().await;
                if name == "fails" { Err(Error::tool("It broke.").into()) } else { Ok(ToolOutput::text(name)) }
            }
        }))
    };
    let subagent = (0..20).fold(ScriptedModel::new(), |model, _| model.says("Helped."));
    let subagent = Tool::from_subagent(&Agent::new(AgentConfig::new("Subagent", subagent)).unwrap());
    let append_calls = |model: ScriptedModel, names: &Vec<&str>| {
        model.with_tool_calls(names.iter().map(|name| (*name, json!({ "task": "Help." }))))
    };
    let config = AgentConfig {
        tools: ["succeeds", "fails", "approved", "denied", "cancels"]
            .map(create_tool)
            .into_iter()
            .chain([subagent.into()])
            .collect(),
        checks: Checks {
            needs_approval: NeedsApproval::Named(vec!["approved".into(), "denied".into()]),
            permission_handler: Some(Hook::new(async |call: ToolCall| Ok(&*call.tool == "approved"))),
            ..Checks::default()
        },
        parallel_tools,
        max_iterations: Some(4),
        ..AgentConfig::new("Parent", turns.iter().fold(ScriptedModel::new(), append_calls).says("Done."))
    };
    (Agent::new(config).unwrap(), executed_keys)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_run_produces_a_valid_history_and_a_replayable_record(
        turns in prop::collection::vec(prop::collection::vec(select(&TOOL_NAMES[..]), 1..4), 0..6),
        parallel in any::<bool>(),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let control = Control::default();
        let (agent, executed_keys) = create_agent(&turns, parallel, &control);
        let record = Some(RecordOptions { replayable: true, ..RecordOptions::default() });
        let result = runtime.block_on(agent.run(RunRequest { control, record, .."Go.".into() }));

        let messages = result.history.messages();
        let replies = messages.iter().filter_map(|message| message.as_reply());
        let call_ids = replies.flat_map(|reply| reply.iter_calls()).map(|call| &call.id);
        let result_ids = messages.iter().filter_map(|message| {
            if let Message::Tool(result) = &**message { Some(&result.call_id) } else { None }
        });
        prop_assert!(call_ids.eq(result_ids));
        prop_assert_eq!(&serde_json::from_value::<History>(json!(result.history)).unwrap(), &result.history);
        let mut keys = executed_keys.lock().clone();
        keys.sort();
        prop_assert!(keys.windows(2).all(|pair| pair[0] != pair[1]));
        prop_assert!(result.tool_calls.iter().all(|call| &*call.name != "denied" || !call.output.success));

        let saved: Record = serde_json::from_str(&json!(result.record).to_string()).unwrap();
        let (replay_agent, replay_executions) = create_agent(&[], parallel, &Control::default());
        let replayed = runtime.block_on(replay_agent.replay(saved.replay.unwrap(), RunRequest::default()));
        let execution_count = replay_executions.lock().len();
        prop_assert_eq!((replayed.divergence, replayed.status, execution_count), (None, result.status, 0));
        if result.status != coderun_core::Status::Aborted {
            prop_assert_eq!(replayed.history, result.history);
        }
    }
}

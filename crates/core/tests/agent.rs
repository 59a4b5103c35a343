//! Tests the run loop through the public Rust API.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::sync::Arc;

use coderun_core::{
    Agent, AgentConfig, BoxFuture, Budget, Checks, Code, Control, Decision, Error, Event, Finish, Handoff, Hook,
    LogEvent, Model, Policies, PolicyDecision, Preset, Proposal, RecordOptions, ReplyBuilder, Request, RunRequest,
    Schema, Status, Tool, ToolOutput, Usage, testing::ScriptedModel,
};
use parking_lot::Mutex;
use serde_json::json;

fn create_echo_tool() -> Arc<Tool> {
    Tool::new("echo", "Repeats.", Schema::any_object(), async |call| Ok(ToolOutput::text(call.args.to_string()))).into()
}

fn create_config(name: &str, model: &ScriptedModel) -> AgentConfig {
    AgentConfig { tools: vec![create_echo_tool()], ..AgentConfig::new(name, model.clone()) }
}

fn create_agent_with_policy(config: AgentConfig, policy: fn(&Proposal) -> PolicyDecision) -> Agent {
    let hook = Some(Hook::new(move |proposal| async move { Ok(policy(&proposal)) }));
    let checks = Checks { policies: Some(Policies { tool: hook.clone(), handoff: hook }), ..Checks::default() };
    Agent::new(AgentConfig { checks, ..config }).unwrap()
}

fn create_governed_request(prompt: &str) -> RunRequest {
    RunRequest { preset: Preset::GOVERNED, ..prompt.into() }
}

struct PanickingModel;

impl Model for PanickingModel {
    fn name(&self) -> &str {
        "broken"
    }

    fn generate_reply<'a>(&'a self, _: Request<'a>, _: &'a mut ReplyBuilder) -> BoxFuture<'a, Result<Finish, Error>> {
        panic!("a bug in the model")
    }
}

#[tokio::test]
async fn model_panic_fails_the_run() {
    let error = Agent::new(AgentConfig::new("A", PanickingModel)).unwrap().run("Go.").await.error.unwrap();
    assert_eq!((error.code, &*error.message), (Code::Internal, "Rust code panicked: a bug in the model"));
}

#[tokio::test]
async fn tool_or_listener_panic_does_not_end_the_run() {
    let tools = vec![Tool::new("act", "", Schema::any_object(), async |_| panic!("a bug in the tool")).into()];
    let agent = Agent::new(AgentConfig {
        tools,
        ..AgentConfig::new("A", ScriptedModel::new().calls("act", json!({})).says("Done."))
    });
    let listener = Arc::new(|event| assert!(!matches!(event, Event::Done { .. })));
    let result = agent.unwrap().run(RunRequest { listener: Some(listener), .."Go.".into() }).await;
    assert_eq!(result.content, "Done.");
    assert_eq!(result.tool_calls[0].output, ToolOutput::failure("Rust code panicked: a bug in the tool"));
}

#[tokio::test]
async fn fallback_model_is_used_after_a_quota_error() {
    let primary_model = ScriptedModel::new().with_error(Error::new(Code::QuotaExhausted, "No credit."));
    let models: Vec<Arc<dyn Model>> = vec![Arc::new(primary_model), Arc::new(ScriptedModel::new().says("Saved."))];
    assert_eq!(
        Agent::new(AgentConfig { models, ..AgentConfig::default() }).unwrap().run("Go.").await.content,
        "Saved."
    );
}

#[tokio::test]
async fn governed_run_denies_calls_without_policies() {
    let agent = Agent::new(create_config("A", &ScriptedModel::new().calls("echo", json!({})))).unwrap();
    assert_eq!(agent.run(create_governed_request("Go.")).await.status, Status::PolicyDenied);
}

#[tokio::test]
async fn policy_receives_the_context_and_model_receives_only_the_public_reason() {
    let model = ScriptedModel::new().calls("echo", json!({})).says("Sorry.");
    let agent =
        create_agent_with_policy(create_config("A", &model), |proposal| match proposal.call.run.context::<&str>() {
            Some(&"guest") => PolicyDecision::deny("guests may not").as_tool_result("Not for you."),
            _ => PolicyDecision::allow("staff"),
        });
    let result = agent.run(RunRequest { context: Some(Arc::new("guest")), ..create_governed_request("Go.") }).await;
    assert_eq!((&*result.content, model.requests()[1][2].to_text()), ("Sorry.", "Not for you.".into()));
}

#[tokio::test]
async fn policy_panic_denies_the_call() {
    let agent = create_agent_with_policy(create_config("A", &ScriptedModel::new().calls("echo", json!({}))), |_| {
        panic!("a bug")
    });
    assert_eq!(agent.run("Go.").await.status, Status::PolicyDenied);
}

#[tokio::test]
async fn tools_execute_before_handoffs_and_only_the_first_handoff_applies() {
    let (billing, sales) = (ScriptedModel::new().says("Refunded."), ScriptedModel::new());
    let handoffs = [("Billing", &billing), ("Sales", &sales)]
        .map(|(name, model)| Handoff::To(Agent::new(create_config(name, model)).unwrap()));
    let triage = ScriptedModel::new()
        .with_tool_calls(["handoff_to_billing", "handoff_to_sales", "echo"].map(|name| (name, json!({}))));
    let agent =
        create_agent_with_policy(AgentConfig { handoffs: handoffs.into(), ..create_config("Triage", &triage) }, |_| {
            PolicyDecision::allow("ok")
        });
    let result =
        agent.run(RunRequest { record: Some(RecordOptions::default()), ..create_governed_request("Help.") }).await;

    assert_eq!((&*result.last_agent, &*result.content), ("Billing", "Refunded."));
    let decided_resources: Vec<_> =
        result.record.unwrap().policy_decisions.iter().map(|record| json!(record.resource)).collect();
    assert_eq!(
        decided_resources,
        [json!({ "kind": "tool", "name": "echo" }), json!({ "kind": "handoff", "name": "Billing" })]
    );
    let received_call_names =
        billing.requests()[0][1].as_reply().unwrap().iter_calls().map(|call| call.name.clone()).collect::<Vec<_>>();
    assert_eq!(received_call_names, ["handoff_to_billing", "echo"]);
}

#[tokio::test]
async fn logs_and_records_redact_secrets() {
    let agent = Agent::new(create_config(
        "A",
        &ScriptedModel::new().calls("echo", json!({ "password": "correct-horse" })).says("Done."),
    ));
    let lines = Arc::new(Mutex::new(Vec::new()));
    let captured_lines = lines.clone();
    let logger = Arc::new(move |event: LogEvent| captured_lines.lock().push(json!(event)));
    let result = agent
        .unwrap()
        .run(RunRequest { logger: Some(logger), record: Some(RecordOptions::default()), .."Go.".into() })
        .await;

    let started = lines.lock().iter().find(|line| line["type"] == "tool_started").cloned().unwrap();
    assert_eq!(started["args"], json!({ "password": "[REDACTED]" }));
    assert!(!json!([*lines.lock(), result.record]).to_string().contains("correct-horse"));
}

#[tokio::test]
async fn replay_detects_a_changed_policy() {
    let model = ScriptedModel::new().calls("echo", json!({})).says("Done.");
    let record = Some(RecordOptions { replayable: true, ..RecordOptions::default() });
    let recorded_result = create_agent_with_policy(create_config("A", &model), |_| PolicyDecision::allow("ok"))
        .run(RunRequest { record, ..create_governed_request("Go.") })
        .await;
    let changed_agent = create_agent_with_policy(create_config("A", &model), |_| PolicyDecision::deny("no"));
    let divergence = changed_agent
        .replay(recorded_result.record.unwrap().replay.unwrap(), RunRequest::default())
        .await
        .divergence
        .unwrap();
    assert_eq!(
        (divergence.kind, divergence.recorded, divergence.actual),
        ("policy_decision", json!(Decision::Allow), json!(Decision::Deny))
    );
}

#[tokio::test]
async fn run_stops_before_exceeding_the_token_budget() {
    let model =
        (0..9).fold(ScriptedModel::new().with_usage(Usage::new(300, 20)), |model, _| model.calls("echo", json!({})));
    let budget = Budget { tokens: Some(1_000), usd: None };
    let result = Agent::new(AgentConfig { budget, ..create_config("A", &model) }).unwrap().run("Go.").await;
    assert_eq!((result.status, result.usage.total_tokens), (Status::BudgetExceeded, 960));
}

#[tokio::test]
async fn steering_adds_a_message_at_the_next_turn() {
    let (model, control) = (ScriptedModel::new().says("North.").says("South."), Control::default());
    let listener_control = control.clone();
    let listener = Arc::new(move |event| {
        assert!(event != Event::IterationStart { iteration: 1 } || listener_control.steer("Turn round.".into()))
    });
    let agent = Agent::new(create_config("A", &model)).unwrap();
    let result = agent.run(RunRequest { control: control.clone(), listener: Some(listener), .."Go.".into() }).await;
    let texts: Vec<_> = result.history.messages().iter().map(|message| message.to_text()).collect();
    assert_eq!(texts, ["Go.", "North.", "Turn round.", "South."]);
    assert!(!control.steer("Too late.".into()));
}

#[tokio::test]
async fn context_overflow_triggers_compaction_and_history_retains_all_messages() {
    let overflow = Error::new(Code::ContextOverflow, "Full.");
    let model = ScriptedModel::new()
        .calls("echo", json!({ "page": "old ".repeat(60) }))
        .calls("echo", json!({}))
        .with_error(overflow)
        .says("In short.")
        .says("Done.");
    let result =
        Agent::new(create_config("A", &model.clone().with_usage(Usage::new(600, 5)))).unwrap().run("Go.").await;
    let sent_texts: Vec<_> = model.requests().last().unwrap().iter().map(|message| message.to_text()).collect();
    assert_eq!(sent_texts, ["Go.", "A summary of the earlier part of this conversation:\n\nIn short.", "", "{}"]);
    assert_eq!((&*result.content, result.history.messages().len()), ("Done.", 6));
}

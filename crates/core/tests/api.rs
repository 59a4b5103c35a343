//! The conveniences of the Rust API: results, tool errors, constructors and accumulating checks.
#![cfg(feature = "schemars")]
#![allow(clippy::unwrap_used)]

use coderun_core::{
    Agent, AgentBuilder, Code, Error, PolicyDecision, Preset, RunRequest, Schema, Status, Tool, ToolOutput,
    providers::{HttpModel, ModelSettings},
    testing::ScriptedModel,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Order {
    id: i64,
}

/// An agent whose model calls `refund` once with `args`. The tool's output is its arguments.
fn create_refund_builder(args: Value) -> AgentBuilder {
    let refund =
        Tool::new("refund", "Refunds.", Schema::any_object(), async |call| Ok(ToolOutput::text(call.args.to_string())));
    Agent::builder("Billing", ScriptedModel::new().calls("refund", args).says("Done.")).tool(refund)
}

async fn run_first_call(builder: AgentBuilder) -> ToolOutput {
    builder.build().unwrap().run(String::from("Go.")).await.tool_calls.remove(0).output
}

#[tokio::test]
async fn into_result_fails_unless_the_run_succeeded() {
    let model = ScriptedModel::new().says("Hello.").with_error(Error::new(Code::Refused, "Blocked."));
    let agent = Agent::builder("Greeter", model).build().unwrap();
    assert_eq!(agent.run("Go.").await.into_result().unwrap().content, "Hello.");
    assert_eq!(agent.run("Go.").await.into_result().unwrap_err().code, Code::Refused);
}

#[tokio::test]
async fn run_typed_retries_until_the_output_has_the_type() {
    let model =
        ScriptedModel::new().says("Order 7.").says(r#"{"id":7}"#).with_error(Error::new(Code::Refused, "Blocked."));
    let agent = Agent::builder("Clerk", model).build().unwrap();
    assert_eq!(agent.run_typed("Go.").await, Ok(Order { id: 7 }));
    assert_eq!(agent.run_typed::<Order>("Go.").await.unwrap_err().code, Code::Refused);
}

#[tokio::test]
async fn an_ordinary_error_in_a_tool_fails_only_its_call() {
    let parse = Tool::typed("parse", "Parses.", async |_: Order, _| Ok("x".parse::<u8>()?));
    let model = ScriptedModel::new().calls("parse", json!({ "id": 1 })).says("Done.");
    let result = Agent::builder("Clerk", model).tool(parse).build().unwrap().run("Go.").await.into_result().unwrap();
    assert_eq!(result.tool_calls[0].output.error.as_deref(), Some("invalid digit found in string"));
}

#[tokio::test]
async fn a_tool_gets_a_64_bit_integer_exactly() {
    let output = run_first_call(create_refund_builder(json!({ "id": i64::MAX }))).await;
    assert_eq!(output, ToolOutput::text(r#"{"id":9223372036854775807}"#));
}

#[tokio::test]
async fn a_second_needs_approval_keeps_the_first() {
    let other = Tool::new("other", "Does nothing.", Schema::any_object(), async |_| Ok(ToolOutput::text("")));
    let builder = create_refund_builder(json!({})).tool(other).needs_approval(["refund"]).needs_approval(["other"]);
    assert!(run_first_call(builder.approver(async |_| false)).await.error.is_some());
}

#[tokio::test]
async fn every_approver_must_approve() {
    for (first, second) in [(true, true), (true, false), (false, true)] {
        let builder = create_refund_builder(json!({})).needs_approval(["refund"]);
        let output =
            run_first_call(builder.approver(move |_| async move { first }).approver(move |_| async move { second }))
                .await;
        assert_eq!(output.error.is_none(), first && second);
    }
}

#[tokio::test]
async fn the_strictest_policy_wins_in_either_order() {
    for is_denial_first in [true, false] {
        let create_policy = |denies: bool| {
            move |_| async move { if denies { PolicyDecision::deny("denied") } else { PolicyDecision::allow("allowed") } }
        };
        let builder = create_refund_builder(json!({}))
            .policy(create_policy(is_denial_first))
            .policy(create_policy(!is_denial_first));
        let result = builder.build().unwrap().run(RunRequest::new("Go.").with_preset(Preset::GOVERNED)).await;
        assert_eq!(result.status, Status::PolicyDenied);
    }
}

#[test]
fn a_model_constructor_rejects_invalid_settings() {
    assert_eq!(HttpModel::openai_compatible("ftp://127.0.0.1", "model").unwrap_err().code, Code::InvalidConfig);
    assert_eq!(HttpModel::openai_compatible("http://127.0.0.1:1", "").unwrap_err().code, Code::InvalidConfig);
}

#[test]
fn an_agent_rejects_a_limit_of_zero() {
    let settings = ModelSettings::new("openai-compatible", "model").with_base_url("http://127.0.0.1:1");
    let model = HttpModel::new(ModelSettings { max_tokens: Some(0), ..settings }).unwrap();
    let error = Agent::builder("Clerk", model).build().unwrap_err();
    assert_eq!(error.message, "`max_tokens` must be at least 1; received 0.");
}

#[test]
fn debug_output_has_no_credentials() {
    let settings = ModelSettings::new("openai-compatible", "model")
        .with_base_url("http://user:secret-password@127.0.0.1:1")
        .with_api_key("secret-key");
    let model = HttpModel::new(settings.clone());
    let debug_output = format!("{settings:?} {model:?}");
    assert!(!debug_output.contains("secret-"), "{debug_output}");
}

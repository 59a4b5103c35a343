//! Tests the `tracing` spans that a subscriber receives.
#![allow(clippy::unwrap_used)]

use coderun_core::{Agent, AgentConfig, Code, Error, Schema, Tool, ToolOutput, testing::ScriptedModel};
use serde_json::json;
use tracing_subscriber::fmt::format::FmtSpan;

/// Runs an agent with `model`. Returns one line per closed span, with the fields of its ancestors and of the span.
async fn collect_spans(model: ScriptedModel) -> Vec<String> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE).with_writer(log.reopen().unwrap());
    let _subscriber_guard = tracing::subscriber::set_default(subscriber.finish());
    let tool = Tool::new("lookup", "", Schema::any_object(), async |_| Ok(ToolOutput::text("private output")));
    let agent = Agent::new(AgentConfig { tools: vec![tool.into()], ..AgentConfig::new("Clerk", model) }).unwrap();
    let _ = agent.run("private prompt").await;
    std::fs::read_to_string(log).unwrap().lines().map(String::from).collect()
}

fn parse_span_names(line: &str) -> Vec<&str> {
    line.split("otel.name=\"").skip(1).map(|rest| rest.split_once('"').unwrap().0).collect()
}

#[tokio::test]
async fn request_and_tool_spans_are_children_of_the_agent_span_and_omit_content() {
    let model = ScriptedModel::new().calls("lookup", json!({ "at": "private argument" })).says("private answer");
    let spans = collect_spans(model).await;
    assert_eq!(
        spans.iter().map(|line| parse_span_names(line).join(" > ")).collect::<Vec<_>>(),
        [
            "invoke_agent Clerk > chat scripted",
            "invoke_agent Clerk > execute_tool lookup",
            "invoke_agent Clerk > chat scripted",
            "invoke_agent Clerk",
        ]
    );
    assert!(spans.iter().all(|line| !line.contains("private") && !line.contains("error.type")), "{spans:#?}");
}

#[tokio::test]
async fn model_error_sets_error_type_on_request_and_agent_spans() {
    let spans = collect_spans(ScriptedModel::new().with_error(Error::new(Code::QuotaExhausted, "No credit."))).await;
    let has_error_type: Vec<_> = spans.iter().map(|line| line.contains(r#"error.type="quota_exhausted""#)).collect();
    assert_eq!(has_error_type, [true, true], "{spans:#?}");
}

//! Tests the builder, typed tools, typed output and the event stream.
#![cfg(feature = "schemars")]
#![allow(clippy::unwrap_used)]

use coderun_core::{Agent, Event, Schema, Status, Tool, ToolOutput, Verdict, testing::ScriptedModel};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Count {
    n: u8,
}

#[tokio::test]
async fn typed_tools_and_output_reject_values_of_other_types() {
    let model = ScriptedModel::new()
        .calls("double", json!({ "n": 300 }))
        .calls("double", json!({ "n": 4 }))
        .says("eight")
        .says(r#"{"n":8}"#);
    let double = Tool::typed("double", "Doubles.", async |count: Count, _| Ok(Count { n: count.n * 2 }));
    let result =
        Agent::builder("A", model).tool(double).output_schema(Schema::of::<Count>()).build().unwrap().run("Go.").await;
    assert!(result.tool_calls[0].output.error.as_ref().unwrap().starts_with("Invalid arguments for `double`: /n: 300"));
    assert_eq!((&result.tool_calls[1].output, result.output()), (&ToolOutput::text(r#"{"n":8}"#), Ok(Count { n: 8 })));
}

#[tokio::test]
async fn stream_yields_events_and_then_the_result() {
    let mut stream = Agent::builder("A", ScriptedModel::new().says("Hello world")).build().unwrap().stream("Go.");
    let events: Vec<_> = stream.by_ref().collect().await;
    let create_text_event = |chunk: &str| Event::Stream { chunk: chunk.into() };
    assert_eq!(
        (&events[2..4], events.last()),
        (
            &[create_text_event("Hello "), create_text_event("world")][..],
            Some(&Event::Done { status: Status::Completed })
        )
    );
    assert_eq!(stream.result().await.content, "Hello world");
}

#[tokio::test]
async fn stream_can_be_cancelled_during_a_pending_approval() {
    let tool = Tool::typed("act", "Acts.", async |_: Count, _| Ok("Done."));
    let builder =
        Agent::builder("A", ScriptedModel::new().calls("act", json!({ "n": 1 }))).tool(tool).needs_approval(["act"]);
    let mut stream = builder.approver(|_| std::future::pending()).build().unwrap().stream("Go.");
    while !matches!(stream.next().await.unwrap(), Event::PermissionRequest(_)) {}
    stream.control().cancel();
    assert_eq!(stream.result().await.status, Status::Aborted);
}

#[tokio::test]
async fn builder_input_guardrail_blocks_the_run() {
    let agent =
        Agent::builder("A", ScriptedModel::new()).input_guardrail("never", async |_| Verdict::Block("No.".into()));
    assert_eq!(agent.build().unwrap().run("Go.").await.error.unwrap().message, "No.");
}

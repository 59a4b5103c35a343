//! Generates `js/types/generated/` from the Rust types that cross the JavaScript boundary.
//!
//! The test fails if the files were outdated, and rewrites them.
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path};

use serde_json::{Value, json};
use ts_rs::{Config, TS};

use crate::{
    AgentOptions, ApprovalOutcome, Budget, CallInfo, CallResult, Code, Event, LogKind, LogLevel, Phase, PlanStep,
    Stage, Status, ToolOutput, Usage,
    conversation::image::MAX_IMAGE_BYTES,
    runtime::{
        api::{
            recovery::RECOVERY_INTERVAL,
            sessions::{RunSummary, SessionSummary},
        },
        approval::PendingApproval,
        hitl_mode::HitlMode,
        outcome::{PendingCall, RunState},
    },
};

const HEADER: &str = "// Generated from crates/core by `npm run generate`. Do not edit.\n";

fn render_declaration<T: TS>() -> String {
    format!("\n{}export {}\n", T::docs().unwrap_or_default(), T::decl(&Config::new().with_large_int("number")))
}

fn render_types() -> String {
    let declarations = [
        render_declaration::<AgentOptions>(),
        render_declaration::<ApprovalOutcome>(),
        render_declaration::<Budget>(),
        render_declaration::<CallInfo>(),
        render_declaration::<CallResult>(),
        render_declaration::<Code>(),
        render_declaration::<Event>(),
        render_declaration::<HitlMode>(),
        render_declaration::<LogKind>(),
        render_declaration::<LogLevel>(),
        render_declaration::<PendingApproval>(),
        render_declaration::<PendingCall>(),
        render_declaration::<Phase>(),
        render_declaration::<PlanStep>(),
        render_declaration::<crate::QueueReason>(),
        render_declaration::<RunSummary>(),
        render_declaration::<SessionSummary>(),
        render_declaration::<Stage>(),
        render_declaration::<RunState>(),
        render_declaration::<Status>(),
        render_declaration::<ToolOutput>(),
        render_declaration::<Usage>(),
    ];
    let one_line_comment = regex::Regex::new(r"/\*\*\n \* (.*)\n \*/").unwrap();
    let text = one_line_comment.replace_all(&declarations.concat(), "/** $1 */").into_owned();
    text.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Returns the JSON type of each field of `AgentOptions`, and the range of each integer field.
fn describe_agent_options() -> Value {
    let schema = schemars::schema_for!(AgentOptions).to_value();
    let describe_field = |field: &Value| match field["type"][0].as_str().unwrap() {
        "integer" => {
            assert_eq!(field["format"], "uint32", "An integer option must be a u32 or a NonZeroU32.");
            json!({ "type": "integer", "minimum": field["minimum"], "maximum": u32::MAX })
        }
        json_type => json!({ "type": json_type }),
    };
    schema["properties"].as_object().unwrap().iter().map(|(name, field)| (name, describe_field(field))).collect()
}

fn list_provider_error_codes() -> Value {
    let schema = schemars::schema_for!(Code).to_value();
    let names = schema["oneOf"].as_array().unwrap().iter().map(|variant| variant["const"].clone());
    names.filter(|name| serde_json::from_value::<Code>(name.clone()).unwrap().is_provider_error()).collect()
}

fn list_event_types() -> Value {
    // Serde's error for an unknown tag lists every variant.
    let message = serde_json::from_value::<Event>(json!({ "type": "" })).unwrap_err().to_string();
    message.split('`').skip(3).step_by(2).collect()
}

fn render_constants() -> String {
    let constants = [
        ("AGENT_OPTION_TYPES", describe_agent_options()),
        ("EVENT_TYPES", list_event_types()),
        ("MAX_IMAGE_BYTES", json!(MAX_IMAGE_BYTES)),
        ("PROVIDER_ERROR_CODES", list_provider_error_codes()),
        ("RECOVERY_INTERVAL_MS", json!(RECOVERY_INTERVAL.as_millis())),
    ];
    let render_constant = |(name, value): &(&str, Value)| {
        format!("\nexport const {name} = {value:#}{};\n", if value.is_number() { "" } else { " as const" })
    };
    constants.iter().map(render_constant).collect()
}

#[test]
fn generated_typescript_is_up_to_date() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../js/types/generated");
    let mut outdated_files = Vec::new();
    for (file_name, content) in [("core.ts", render_types()), ("constants.ts", render_constants())] {
        let path = directory.join(file_name);
        let expected = format!("{HEADER}{content}");
        if fs::read_to_string(&path).ok().as_ref() != Some(&expected) {
            fs::write(&path, expected).unwrap();
            outdated_files.push(file_name);
        }
    }
    let is_generating = std::env::args().any(|argument| argument == "generated_typescript");
    assert!(is_generating || outdated_files.is_empty(), "Rewrote {outdated_files:?}. Build again and commit them.");
}

//! Creates `tracing` spans that follow the OpenTelemetry GenAI conventions. They contain no message content.

use serde_json::json;
use tracing::{Span, field::Empty, info_span};

use crate::{Code, Finish, Model, ToolCall, Usage};

pub(super) fn create_agent_span(agent_name: &str, run_id: &str) -> Span {
    info_span!(
        "invoke_agent",
        otel.name = format!("invoke_agent {agent_name}"),
        otel.status_code = Empty,
        error.type = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = agent_name,
        coderun.run.id = run_id,
    )
}

pub(super) fn create_chat_span(model: &dyn Model) -> Span {
    info_span!(
        "chat",
        otel.name = format!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        error.type = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.provider(),
        gen_ai.request.model = model.name(),
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        server.address = model.address().map(|(host, _)| host),
        server.port = model.address().map(|(_, port)| i64::from(port)),
    )
}

pub(super) fn create_tool_span(call: &ToolCall) -> Span {
    info_span!(
        "execute_tool",
        otel.name = format!("execute_tool {}", call.tool),
        otel.status_code = Empty,
        error.type = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.agent.name = &*call.run.agent_name,
        gen_ai.tool.name = &*call.tool,
        gen_ai.tool.type = "function",
        gen_ai.tool.call.id = &*call.id,
    )
}

pub(super) fn record_response(span: &Span, finish: Finish, usage: Option<Usage>) {
    if span.is_disabled() {
        return;
    }
    // OpenTelemetry has no unsigned integer type.
    let get_token_count =
        |select_tokens: fn(Usage) -> u64| usage.and_then(|usage| i64::try_from(select_tokens(usage)).ok());
    span.record("gen_ai.response.finish_reasons", json!(finish).as_str());
    span.record("gen_ai.usage.input_tokens", get_token_count(|usage| usage.prompt_tokens));
    span.record("gen_ai.usage.output_tokens", get_token_count(|usage| usage.completion_tokens));
}

pub(super) fn record_error(span: &Span, code: Code) {
    span.record("otel.status_code", "error").record("error.type", json!(code).as_str());
}

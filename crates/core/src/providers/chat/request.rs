//! Encodes requests for OpenAI Chat Completions and compatible servers.

use std::{borrow::Cow, sync::Arc};

use reqwest::Url;
use serde_json::{Value, json};

use super::response::{self, REASONING_IN_PARTS, REASONING_IN_TAGS};
use crate::{
    Block, Message, Part, Reply, ToolDeclaration,
    conversation::history::ChatContent,
    providers::{
        dialect,
        gemini::request::PLACEHOLDER_SIGNATURE,
        history_normalizer::{ASSISTANT_SEPARATOR, RoleOrder},
        protocol::codec::{
            MessageGroup, Parser, ProtocolCodec, RequestPlan, SchemaSupport, extend_path, merge_json, sanitize_call_id,
            set_optional_field,
        },
        settings::ToolChoice,
        vendor::Vendor,
    },
    util::text::to_portable_name,
};

pub(crate) struct Chat;

impl ProtocolCodec for Chat {
    fn append_endpoint(&self, url: &mut Url, _model: &str, _stream: bool) {
        extend_path(url, &["chat", "completions"]);
    }

    fn get_key_header(&self, vendor: Vendor) -> (&'static str, &'static str) {
        if vendor == Vendor::Azure { ("api-key", "") } else { ("authorization", "Bearer ") }
    }

    fn get_messages_field(&self) -> &'static str {
        "messages"
    }

    fn encode_leading_item(&self, plan: &RequestPlan<'_>) -> Option<Value> {
        let mut message = Some(plan.system)
            .filter(|text| !text.is_empty())
            .map(|text| json!({ "role": "system", "content": text }))?;
        if self.marks_last_group(plan) {
            add_cache_breakpoint(&mut message);
        }
        Some(message)
    }

    fn get_role_order(&self, vendor: Vendor, model: &str) -> RoleOrder {
        match vendor {
            Vendor::OpenAi | Vendor::Azure => RoleOrder::Any,
            _ if is_mistral(vendor, model) || model.to_ascii_lowercase().contains("gemma") => RoleOrder::Alternating,
            _ => RoleOrder::Merged,
        }
    }

    fn encode_group(&self, group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value> {
        let mut messages = match group.get_first_message() {
            Some(Message::System(text)) => vec![json!({ "role": "system", "content": text })],
            Some(Message::User(parts)) => vec![encode_user_message(parts)],
            Some(Message::Assistant(reply)) => encode_assistant_message(reply, plan).into_iter().collect(),
            Some(Message::Tool(_)) | None => encode_tool_results(group, plan),
        };
        if let Some(last) = messages.last_mut().filter(|_| group.is_last && self.marks_last_group(plan)) {
            add_cache_breakpoint(last);
        }
        messages
    }

    /// Claude caches a prompt only up to a `cache_control` breakpoint, including through OpenRouter.
    fn marks_last_group(&self, plan: &RequestPlan<'_>) -> bool {
        plan.vendor == Vendor::OpenRouter && plan.settings.model.contains("claude")
    }

    fn encode_tools(&self, tools: &[Arc<dyn ToolDeclaration>]) -> Vec<Value> {
        let encode_tool = |tool: &Arc<dyn ToolDeclaration>| {
            let mut declaration =
                json!({ "type": "function", "function": { "name": tool.name(), "description": tool.description() } });
            declaration["function"]["parameters"] = dialect::flatten_parameters(tool.parameters());
            declaration
        };
        tools.iter().map(encode_tool).collect()
    }

    fn get_schema_support(&self, vendor: Vendor, _model: &str, schema: &Value) -> SchemaSupport {
        match vendor {
            _ if !dialect::is_object_schema(schema) => SchemaSupport::None,
            Vendor::OpenAi | Vendor::Azure => SchemaSupport::WithTools,
            _ => SchemaSupport::WithoutTools,
        }
    }

    fn encode_options(&self, plan: &RequestPlan<'_>) -> Value {
        let settings = plan.settings;
        let mut options = json!({ "model": settings.model, "stream": plan.stream });
        // Mistral rejects `stream_options`, and reports usage by default.
        let default_stream_options = || (plan.vendor != Vendor::Mistral).then(|| json!({ "include_usage": true }));
        set_optional_field(
            &mut options,
            "stream_options",
            settings
                .stream_options
                .clone()
                .or_else(default_stream_options)
                .filter(|value| plan.stream && value.is_object()),
        );
        set_optional_field(&mut options, "temperature", settings.temperature);
        let is_openai = matches!(plan.vendor, Vendor::OpenAi | Vendor::Azure);
        set_optional_field(
            &mut options,
            if is_openai { "max_completion_tokens" } else { "max_tokens" },
            plan.max_tokens,
        );
        let uses_reasoning =
            plan.reasoning.map_or(settings.model.contains("reasoner"), |reasoning| !reasoning.is_disabled());
        let is_supported =
            |choice: &&ToolChoice| !(choice.is_forced() && uses_reasoning && plan.vendor == Vendor::DeepSeek);
        set_optional_field(&mut options, "tool_choice", plan.tool_choice.filter(is_supported).map(encode_tool_choice));
        let schema_format = plan.schema.map(|schema| match plan.vendor {
            Vendor::DeepSeek => json!({ "type": "json_object" }),
            _ => json!({ "type": "json_schema", "json_schema": dialect::to_openai_format(schema) }),
        });
        set_optional_field(&mut options, "response_format", plan.response_format.cloned().or(schema_format));
        match (plan.reasoning, plan.vendor) {
            (Some(reasoning), Vendor::OpenRouter) => {
                let budget_config = reasoning.budget_tokens.map(|tokens| json!({ "max_tokens": tokens }));
                options["reasoning"] = budget_config.unwrap_or_else(|| json!({ "effort": reasoning.resolve_effort() }));
            }
            (Some(reasoning), _) => options["reasoning_effort"] = reasoning.resolve_effort().into(),
            (None, _) => {}
        }
        options
    }

    fn create_parser(&self) -> Box<dyn Parser> {
        Box::<response::ChatParser>::default()
    }
}

pub(crate) fn encode_tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Auto => "auto".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        ToolChoice::Name(name) => json!({ "type": "function", "function": { "name": name } }),
    }
}

fn is_mistral(vendor: Vendor, model: &str) -> bool {
    vendor == Vendor::Mistral || ["stral", "xtral"].iter().any(|suffix| model.to_ascii_lowercase().contains(suffix))
}

fn encode_call_id<'a>(id: &'a str, plan: &RequestPlan<'_>) -> Cow<'a, str> {
    let is_mistral = is_mistral(plan.vendor, &plan.settings.model);
    sanitize_call_id(
        id,
        if is_mistral { id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) } else { id.len() <= 40 },
    )
}

fn encode_user_message(parts: &[Part]) -> Value {
    let mut message = json!({ "role": "user" });
    message["content"] = if parts.is_empty() { "".into() } else { json!(ChatContent(parts)) };
    message
}

fn encode_assistant_message(reply: &Reply, plan: &RequestPlan<'_>) -> Option<Value> {
    let is_same_model = plan.is_origin_of(reply);
    let mut calls = Vec::new();
    for call in reply.iter_calls() {
        let function = json!({ "name": to_portable_name(&call.name), "arguments": call.arguments });
        let mut item = json!({ "id": encode_call_id(&call.id, plan), "type": "function" });
        item["function"] = function;
        match call.data.as_object() {
            Some(extra) if is_same_model => merge_json(&mut item, extra),
            _ if !is_same_model && calls.is_empty() && plan.vendor == Vendor::Gemini => {
                item["extra_content"] = json!({ "google": { "thought_signature": PLACEHOLDER_SIGNATURE } });
            }
            _ => {}
        }
        calls.push(item);
    }
    let text = reply.to_text();
    if text.is_empty() && calls.is_empty() {
        return None;
    }
    let mut message = json!({ "role": "assistant", "content": text });
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
        set_optional_field(&mut message, "reasoning_content", (plan.vendor == Vendor::DeepSeek).then_some(""));
    }
    if is_same_model {
        add_reasoning(&mut message, reply, text);
    }
    Some(message)
}

/// Adds the reply's reasoning to `message`, in the field or format in which the provider sent it.
fn add_reasoning(message: &mut Value, reply: &Reply, text: String) {
    let field = reply.blocks.iter().find_map(|block| block.data()["field"].as_str());
    match field {
        Some(REASONING_IN_TAGS) => {
            message["content"] = format!("<think>{}</think>\n\n{text}", reply.to_thinking_text()).into()
        }
        Some(REASONING_IN_PARTS) => {
            let thinking =
                json!({ "type": "thinking", "thinking": [{ "type": "text", "text": reply.to_thinking_text() }] });
            let text = (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
            message["content"] = [thinking].into_iter().chain(text).collect();
        }
        Some(field @ ("reasoning" | "reasoning_content" | "reasoning_text")) => {
            message[field] = reply.to_thinking_text().into()
        }
        _ => {}
    }
    for block in &reply.blocks {
        if let Block::Opaque { data } = block {
            for field in ["reasoning_details", "reasoning_opaque", "extra_content"] {
                set_optional_field(message, field, data.get(field).cloned());
            }
        }
    }
}

/// Tool messages can contain only text, so the results' images follow in a user message.
fn encode_tool_results(group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value> {
    let mut messages = Vec::new();
    let mut images = Vec::new();
    for result in group.iter_tool_results() {
        messages.push(
            json!({ "role": "tool", "tool_call_id": encode_call_id(&result.call_id, plan), "content": result.text }),
        );
        images.extend(result.to_captioned_image_parts());
    }
    if !images.is_empty() {
        if Chat.get_role_order(plan.vendor, &plan.settings.model) == RoleOrder::Alternating {
            messages.push(json!({ "role": "assistant", "content": ASSISTANT_SEPARATOR }));
        }
        messages.push(encode_user_message(&images));
    }
    messages
}

fn add_cache_breakpoint(message: &mut Value) {
    if let Some(text) = message["content"].as_str().filter(|text| !text.is_empty()) {
        message["content"] = json!([{ "type": "text", "text": text }]);
    }
    if let Some(part) = message["content"].as_array_mut().and_then(|parts| parts.last_mut()) {
        part["cache_control"] = json!({ "type": "ephemeral" });
    }
}

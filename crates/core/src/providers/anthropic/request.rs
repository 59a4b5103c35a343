//! Encodes Anthropic Messages requests.

use std::{borrow::Cow, sync::Arc};

use reqwest::Url;
use serde_json::{Value, json};

use super::response;
use crate::{
    Block, Image, Message, Part, Reply, ToolDeclaration, ToolResult,
    providers::{
        dialect,
        protocol::codec::{
            MessageGroup, Parser, ProtocolCodec, RequestPlan, SchemaSupport, extend_path, merge_json,
            parse_model_version, sanitize_call_id, set_optional_field,
        },
        settings::ToolChoice,
        vendor::Vendor,
    },
    util::text::to_portable_name,
};

const MIN_THINKING_TOKENS: u64 = 1_024;

/// The output limit of the models with adaptive thinking.
const MAX_OUTPUT_TOKENS: u64 = 128_000;

pub(crate) struct Anthropic;

/// Parses the Claude version from `model`. If there is none, no version-specific restriction applies to the options.
fn parse_claude_version(model: &str) -> Option<(u8, u8)> {
    parse_model_version(model, "claude")
}

impl ProtocolCodec for Anthropic {
    fn append_endpoint(&self, url: &mut Url, _model: &str, _stream: bool) {
        extend_path(url, &["messages"]);
    }

    fn get_key_header(&self, _vendor: Vendor) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    fn get_static_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn get_messages_field(&self) -> &'static str {
        "messages"
    }

    fn encode_group(&self, group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value> {
        let (role, content): (_, Vec<_>) = match group.get_first_message() {
            Some(Message::System(_)) | None => return Vec::new(),
            Some(Message::User(parts)) => ("user", parts.iter().filter_map(encode_part).collect()),
            Some(Message::Assistant(reply)) => ("assistant", encode_assistant_message(reply, group, plan)),
            Some(Message::Tool(_)) => {
                let failed_results = group.iter_tool_results().filter(|result| result.is_error);
                let separate_images = failed_results
                    .flat_map(ToolResult::to_captioned_image_parts)
                    .filter_map(|image| encode_part(&image));
                ("user", group.iter_tool_results().map(encode_tool_result).chain(separate_images).collect())
            }
        };
        if content.is_empty() {
            return Vec::new();
        }
        let mut message = json!({ "role": role });
        message["content"] = content.into();
        vec![message]
    }

    fn binds_signatures_to_prefix(&self, model: &str) -> bool {
        parse_claude_version(model) >= Some((5, 1))
    }

    fn encode_tools(&self, tools: &[Arc<dyn ToolDeclaration>]) -> Vec<Value> {
        let encode_tool = |tool: &Arc<dyn ToolDeclaration>| {
            let schema = dialect::to_anthropic_parameters(tool.parameters());
            json!({ "name": tool.name(), "description": tool.description(), "input_schema": schema })
        };
        tools.iter().map(encode_tool).collect()
    }

    fn get_schema_support(&self, _vendor: Vendor, model: &str, schema: &Value) -> SchemaSupport {
        let predates_structured_output = parse_claude_version(model).is_some_and(|version| version < (4, 5));
        match dialect::to_anthropic_schema(schema) {
            Some(_) if !model.contains("claude") => SchemaSupport::WithoutTools,
            Some(_) if !predates_structured_output => SchemaSupport::WithTools,
            _ => SchemaSupport::None,
        }
    }

    fn encode_options(&self, plan: &RequestPlan<'_>) -> Value {
        let settings = plan.settings;
        let version = parse_claude_version(&settings.model);
        // The top-level `cache_control` breakpoint advances with the conversation. The breakpoint on the system prompt
        // lets other conversations reuse that prefix.
        let cache_control = json!({ "type": "ephemeral" });
        let mut options = json!({ "model": settings.model, "stream": plan.stream, "cache_control": cache_control });
        let system = Some(plan.join_system_messages()).filter(|text| !text.is_empty());
        let caches_system_prompt = settings.extra_body.get("cache_control").is_none();
        set_optional_field(
            &mut options,
            "system",
            system.map(|text| match caches_system_prompt {
                true => json!([{ "type": "text", "text": text, "cache_control": cache_control }]),
                false => text.into(),
            }),
        );
        set_optional_field(&mut options, "container", find_container_id(plan));
        set_token_limits(&mut options, plan, version);
        let thinking = options["thinking"]["type"].as_str().filter(|kind| *kind != "disabled");
        let supports_temperature = thinking.is_none() && version <= Some((4, 6));
        let supports_forced_choice =
            thinking != Some("enabled") && version < Some((5, 5)) && !settings.model.contains("fable");
        set_optional_field(&mut options, "temperature", settings.temperature.filter(|_| supports_temperature));
        let choice = plan.tool_choice.filter(|choice| supports_forced_choice || !choice.is_forced());
        set_optional_field(
            &mut options,
            "tool_choice",
            choice.map(|choice| match choice {
                ToolChoice::Auto => json!({ "type": "auto" }),
                ToolChoice::None => json!({ "type": "none" }),
                ToolChoice::Required => json!({ "type": "any" }),
                ToolChoice::Name(name) => json!({ "type": "tool", "name": name }),
            }),
        );
        if let Some(schema) = plan.schema.or(plan.get_response_format_schema()).and_then(dialect::to_anthropic_schema) {
            options["output_config"]["format"] = json!({ "type": "json_schema", "schema": schema });
        }
        options
    }

    fn create_parser(&self) -> Box<dyn Parser> {
        Box::<response::AnthropicParser>::default()
    }
}

/// Returns the container of the last response, if its code may be waiting for this request. An older one may have expired.
fn find_container_id<'a>(plan: &RequestPlan<'a>) -> Option<&'a str> {
    let last_message = plan.messages.iter().rfind(|message| !matches!(***message, Message::Tool(_)))?;
    let reply = last_message.as_reply().filter(|reply| plan.is_origin_of(reply))?;
    reply.blocks.iter().map(Block::data).rfind(|data| data["type"] == response::CONTAINER_TYPE)?["id"].as_str()
}

/// Sets the required `max_tokens` field, and `thinking`, whose budget must be less than `max_tokens`.
fn set_token_limits(options: &mut Value, plan: &RequestPlan<'_>, version: Option<(u8, u8)>) {
    let default_output_tokens: u64 = match version {
        Some(version) if version < (3, 5) => 4_096,
        Some(version) if version >= (3, 7) => 15_000,
        _ => 8_192,
    };
    let mut max_tokens = plan.max_tokens.unwrap_or(default_output_tokens);
    match plan.reasoning {
        None => {}
        Some(reasoning) if reasoning.is_disabled() => options["thinking"] = json!({ "type": "disabled" }),
        Some(reasoning) if version.map_or(reasoning.budget_tokens.is_none(), |version| version > (4, 6)) => {
            max_tokens = plan.max_tokens.unwrap_or(
                default_output_tokens.saturating_add(reasoning.resolve_budget_tokens()).min(MAX_OUTPUT_TOKENS),
            );
            options["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
            options["output_config"]["effort"] =
                if reasoning.resolve_effort() == "minimal" { "low" } else { reasoning.resolve_effort() }.into();
        }
        Some(reasoning) => {
            let requested_budget = reasoning.resolve_budget_tokens().max(MIN_THINKING_TOKENS);
            max_tokens = plan.max_tokens.unwrap_or(default_output_tokens.saturating_add(requested_budget));
            let budget = if requested_budget < max_tokens {
                requested_budget
            } else {
                (max_tokens / 2).max(MIN_THINKING_TOKENS)
            };
            set_optional_field(
                options,
                "thinking",
                (budget < max_tokens).then(|| json!({ "type": "enabled", "budget_tokens": budget })),
            );
        }
    }
    options["max_tokens"] = max_tokens.into();
}

fn encode_call_id(id: &str) -> Cow<'_, str> {
    sanitize_call_id(
        id,
        id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')),
    )
}

/// Returns `None` if `text` is blank, because the API rejects blank text blocks.
fn encode_text(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }))
}

fn encode_image(image: &Image) -> Value {
    let mut block = json!({ "type": "image" });
    block["source"] = match image.as_inline_data() {
        Some((media_type, data)) => json!({ "type": "base64", "media_type": media_type, "data": data }),
        None => json!({ "type": "url", "url": image.url() }),
    };
    block
}

fn encode_part(part: &Part) -> Option<Value> {
    match part {
        Part::Text(content) => encode_text(content),
        Part::Image(source) => Some(encode_image(source)),
    }
}

fn encode_assistant_message(reply: &Reply, group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value> {
    let are_signatures_valid =
        plan.is_origin_of(reply) && reply.origin.as_ref().is_some_and(|origin| origin.prefix == group.prefix_hash);
    let encode_block = |block: &Block| match block {
        Block::Text { text: content, .. } | Block::Commentary { text: content, .. } => encode_text(content),
        Block::Thinking { text, data } => {
            let signature =
                data["signature"].as_str().filter(|signature| are_signatures_valid && !signature.is_empty())?;
            Some(json!({ "type": "thinking", "thinking": text, "signature": signature }))
        }
        Block::Call(call) => {
            let mut block =
                json!({ "type": "tool_use", "id": encode_call_id(&call.id), "name": to_portable_name(&call.name) });
            block["input"] = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
            Some(block)
        }
        Block::Opaque { data } if data["type"] == response::CONTAINER_TYPE => None,
        Block::Opaque { data } if data["type"] == "redacted_thinking" => are_signatures_valid.then(|| data.clone()),
        Block::Opaque { data } => plan.is_origin_of(reply).then(|| data.clone()),
    };
    let encode_with_extra_fields = |block: &Block| {
        let mut encoded = encode_block(block)?;
        if !matches!(block, Block::Thinking { .. } | Block::Opaque { .. })
            && let Some(fields) = block.data().as_object().filter(|_| plan.is_origin_of(reply))
        {
            merge_json(&mut encoded, fields);
        }
        Some(encoded)
    };
    let blocks: Vec<_> = reply.blocks.iter().filter_map(encode_with_extra_fields).collect();
    let has_only_thinking =
        blocks.iter().all(|block| block["type"] == "thinking" || block["type"] == "redacted_thinking");
    if has_only_thinking { Vec::new() } else { blocks }
}

fn encode_tool_result(result: &ToolResult) -> Value {
    let mut block = json!({ "type": "tool_result", "tool_use_id": encode_call_id(&result.call_id) });
    block["content"] = match result.images.as_slice() {
        images @ [_, ..] if !result.is_error => {
            encode_text(&result.text).into_iter().chain(images.iter().map(encode_image)).collect()
        }
        _ => Value::from(&*result.text),
    };
    set_optional_field(&mut block, "is_error", result.is_error.then_some(true));
    block
}

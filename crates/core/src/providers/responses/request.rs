//! Encodes OpenAI Responses requests. They set `store: false`, so each one includes the complete conversation.

use std::{borrow::Cow, sync::Arc};

use reqwest::Url;
use serde_json::{Value, json};

use super::response;
use crate::{
    Block, Image, Message, Part, Reply, ToolDeclaration, ToolResult,
    providers::{
        chat::request::encode_tool_choice,
        dialect,
        protocol::{
            codec::{
                MessageGroup, Parser, ProtocolCodec, RequestPlan, SchemaSupport, extend_path, merge_json,
                parse_model_version, sanitize_call_id, set_optional_field,
            },
            lenient_json::{as_array_or_empty, as_str_or_empty},
        },
        settings::ToolChoice,
        vendor::Vendor,
    },
    util::text::to_portable_name,
};

const MIN_OUTPUT_TOKENS: u64 = 16;

pub(crate) struct Responses;

impl ProtocolCodec for Responses {
    fn append_endpoint(&self, url: &mut Url, _model: &str, _stream: bool) {
        extend_path(url, &["responses"]);
    }

    fn get_messages_field(&self) -> &'static str {
        "input"
    }

    fn encode_group(&self, group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value> {
        match group.get_first_message() {
            Some(Message::System(text)) => vec![encode_message("system", vec![encode_input_text(text)])],
            Some(Message::User(parts)) => vec![encode_message("user", parts.iter().map(encode_part).collect())],
            Some(Message::Assistant(reply)) => encode_assistant_message(reply, plan.is_origin_of(reply)),
            Some(Message::Tool(_)) | None => group.iter_tool_results().map(encode_tool_result).collect(),
        }
    }

    fn encode_tools(&self, tools: &[Arc<dyn ToolDeclaration>]) -> Vec<Value> {
        // `strict` defaults to true, which makes the model generate values for optional parameters.
        let encode_tool = |tool: &Arc<dyn ToolDeclaration>| {
            let parameters = dialect::flatten_parameters(tool.parameters());
            json!({ "type": "function", "name": tool.name(), "description": tool.description(), "parameters": parameters, "strict": false })
        };
        tools.iter().map(encode_tool).collect()
    }

    fn get_schema_support(&self, vendor: Vendor, model: &str, schema: &Value) -> SchemaSupport {
        match vendor {
            _ if !dialect::is_object_schema(schema) => SchemaSupport::None,
            Vendor::OpenAi | Vendor::Azure => SchemaSupport::WithTools,
            _ if model.starts_with("gpt-") && !model.contains("oss") => SchemaSupport::WithTools,
            // Local servers enforce a schema with a grammar, which prevents tool calls.
            _ => SchemaSupport::WithoutTools,
        }
    }

    fn encode_options(&self, plan: &RequestPlan<'_>) -> Value {
        let settings = plan.settings;
        let mut options = json!({ "model": settings.model, "stream": plan.stream, "store": false });
        // The models from before reasoning reject this value.
        let is_before_reasoning = parse_model_version(&settings.model, "gpt").is_some_and(|(major, _)| major < 5)
            || settings.model.contains("gpt-4");
        set_optional_field(
            &mut options,
            "include",
            (!is_before_reasoning).then(|| json!(["reasoning.encrypted_content"])),
        );
        set_optional_field(&mut options, "instructions", Some(plan.system).filter(|text| !text.is_empty()));
        set_optional_field(&mut options, "temperature", settings.temperature);
        set_optional_field(
            &mut options,
            "max_output_tokens",
            plan.max_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
        );
        set_optional_field(
            &mut options,
            "tool_choice",
            plan.tool_choice.map(|choice| match choice {
                ToolChoice::Name(name) => json!({ "type": "function", "name": name }),
                mode => encode_tool_choice(mode),
            }),
        );
        if let Some(reasoning) = plan.reasoning {
            options["reasoning"]["effort"] = reasoning.resolve_effort().into();
            set_optional_field(&mut options["reasoning"], "summary", (!reasoning.is_disabled()).then_some("auto"));
        }
        let build_schema_format =
            || Some(json!({ "type": "json_schema", "json_schema": dialect::to_openai_format(plan.schema?) }));
        if let Some(chat_format) = plan.response_format.cloned().or_else(build_schema_format) {
            let mut format = json!({ "type": chat_format["type"] });
            if let Some(fields) = chat_format["json_schema"].as_object() {
                merge_json(&mut format, fields);
            }
            options["text"]["format"] = format;
        }
        options
    }

    fn create_parser(&self) -> Box<dyn Parser> {
        Box::<response::ResponsesParser>::default()
    }
}

fn encode_call_id(id: &str) -> Cow<'_, str> {
    sanitize_call_id(id, id.len() <= 64)
}

fn encode_message(role: &str, content: Vec<Value>) -> Value {
    let mut message = json!({ "type": "message", "role": role });
    message["content"] = content.into();
    message
}

fn encode_input_text(text: &str) -> Value {
    json!({ "type": "input_text", "text": text })
}

fn encode_image(image: &Image) -> Value {
    json!({ "type": "input_image", "image_url": image.url(), "detail": "auto" })
}

fn encode_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => encode_input_text(text),
        Part::Image(source) => encode_image(source),
    }
}

fn encode_assistant_message(reply: &Reply, is_same_model: bool) -> Vec<Value> {
    let is_reasoning = |block: &Block| matches!(block, Block::Thinking { .. });
    let mut blocks: Vec<&Block> = Vec::new();
    for block in &reply.blocks {
        let is_included = match block {
            Block::Text { text, .. } | Block::Commentary { text, .. } => {
                !text.is_empty() || (is_same_model && blocks.last().is_some_and(|last| is_reasoning(last)))
            }
            Block::Opaque { data } => !data.is_null(),
            Block::Thinking { .. } | Block::Call(_) => true,
        };
        if is_included {
            blocks.push(block);
        }
    }
    // The API rejects a reasoning item without the item that followed it.
    while blocks.pop_if(|last| is_reasoning(last)).is_some() {}
    // A reasoning item with only an `id` needs a server-side lookup, which fails with `store: false`. If the reasoning
    // items are omitted, the other items must omit their `id` too.
    let is_self_contained = |item: &Value| {
        !as_str_or_empty(&item["encrypted_content"]).is_empty() || !as_array_or_empty(&item["content"]).is_empty()
    };
    let includes_reasoning =
        is_same_model && blocks.iter().filter(|block| is_reasoning(block)).all(|block| is_self_contained(block.data()));
    let encode_block = |block: &Block| {
        let mut item = match block {
            Block::Thinking { data, .. } | Block::Opaque { data } => return includes_reasoning.then(|| data.clone()),
            Block::Text { text, .. } | Block::Commentary { text, .. } => {
                encode_message("assistant", vec![json!({ "type": "output_text", "text": text, "annotations": [] })])
            }
            Block::Call(call) => {
                json!({ "type": "function_call", "call_id": encode_call_id(&call.id), "name": to_portable_name(&call.name), "arguments": call.arguments })
            }
        };
        for (field, value) in block.data().as_object().filter(|_| is_same_model).into_iter().flatten() {
            set_optional_field(&mut item, field, (includes_reasoning || field != "id").then(|| value.clone()));
        }
        Some(item)
    };
    blocks.into_iter().filter_map(encode_block).collect()
}

fn encode_tool_result(result: &ToolResult) -> Value {
    let mut item = json!({ "type": "function_call_output", "call_id": encode_call_id(&result.call_id) });
    item["output"] = match result.images.as_slice() {
        [] => Value::from(&*result.text),
        images => [encode_input_text(&result.text)].into_iter().chain(images.iter().map(encode_image)).collect(),
    };
    item
}

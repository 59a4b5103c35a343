//! Encodes Gemini `generateContent` requests.

use std::sync::Arc;

use reqwest::Url;
use serde_json::{Value, json};

use super::response;
use crate::{
    Block, Image, Message, Part, Reply, ToolDeclaration, ToolResult,
    providers::{
        dialect,
        history_normalizer::RoleOrder,
        protocol::codec::{
            MessageGroup, Parser, ProtocolCodec, RequestPlan, SchemaSupport, extend_path, parse_model_version,
            set_optional_field,
        },
        settings::ToolChoice,
        vendor::Vendor,
    },
    util::text::to_portable_name,
};

/// The placeholder `thoughtSignature` for a call that another model generated.
pub(crate) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub(crate) struct Gemini;

/// Returns false for a name without a version, such as `gemini-flash-latest`, which is an alias of a recent model.
fn is_before_gemini_3(model: &str) -> bool {
    parse_model_version(model, "gemini").is_some_and(|(major, _)| major < 3)
}

impl ProtocolCodec for Gemini {
    fn append_endpoint(&self, url: &mut Url, model: &str, stream: bool) {
        let method = if stream { "streamGenerateContent" } else { "generateContent" };
        let (collection, model) = model
            .split_once('/')
            .filter(|(kind, _)| ["models", "tunedModels"].contains(kind))
            .unwrap_or(("models", model));
        extend_path(url, &[collection, &format!("{model}:{method}")]);
        if stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
    }

    fn get_key_header(&self, _vendor: Vendor) -> (&'static str, &'static str) {
        ("x-goog-api-key", "")
    }

    fn get_messages_field(&self) -> &'static str {
        "contents"
    }

    fn get_role_order(&self, _vendor: Vendor, _model: &str) -> RoleOrder {
        RoleOrder::CallsAfterInput
    }

    fn encode_group(&self, group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value> {
        let contents = match group.get_first_message() {
            Some(Message::System(_)) | None => Vec::new(),
            Some(Message::User(parts)) => vec![("user", parts.iter().map(encode_part).collect())],
            Some(Message::Assistant(reply)) => vec![("model", encode_assistant_message(reply, plan))],
            Some(Message::Tool(_)) => encode_tool_results(group, plan).map(|parts| ("user", parts)).into(),
        };
        let encode_content = |(role, parts): (&str, Vec<Value>)| {
            let mut content = json!({ "role": role });
            content["parts"] = Some(parts).filter(|parts| !parts.is_empty())?.into();
            Some(content)
        };
        contents.into_iter().filter_map(encode_content).collect()
    }

    fn encode_tools(&self, tools: &[Arc<dyn ToolDeclaration>]) -> Vec<Value> {
        let encode_tool = |tool: &Arc<dyn ToolDeclaration>| {
            let parameters = dialect::to_gemini_schema(&dialect::normalize_parameters(tool.parameters()));
            json!({ "name": tool.name(), "description": tool.description(), "parametersJsonSchema": parameters })
        };
        vec![json!({ "functionDeclarations": tools.iter().map(encode_tool).collect::<Vec<_>>() })]
    }

    fn get_schema_support(&self, _vendor: Vendor, model: &str, _schema: &Value) -> SchemaSupport {
        if is_before_gemini_3(model) { SchemaSupport::WithoutTools } else { SchemaSupport::WithTools }
    }

    fn encode_options(&self, plan: &RequestPlan<'_>) -> Value {
        let settings = plan.settings;
        let mut options = json!({});
        let mut config = Value::Null;
        let system = Some(plan.join_system_messages()).filter(|text| !text.is_empty());
        set_optional_field(
            &mut options,
            "systemInstruction",
            system.map(|text| json!({ "parts": [{ "text": text }] })),
        );
        let calling_config = plan.tool_choice.map(|choice| match choice {
            ToolChoice::Auto => json!({ "mode": "AUTO" }),
            ToolChoice::None => json!({ "mode": "NONE" }),
            ToolChoice::Required => json!({ "mode": "ANY" }),
            ToolChoice::Name(name) => json!({ "mode": "ANY", "allowedFunctionNames": [name] }),
        });
        set_optional_field(
            &mut options,
            "toolConfig",
            calling_config.map(|value| json!({ "functionCallingConfig": value })),
        );
        if plan.has_hosted_tools && plan.has_function_tools && !is_before_gemini_3(&settings.model) {
            options["toolConfig"]["includeServerSideToolInvocations"] = true.into();
        }
        set_optional_field(&mut config, "temperature", settings.temperature);
        set_optional_field(&mut config, "maxOutputTokens", plan.max_tokens);
        let requires_json =
            plan.schema.is_some() || plan.response_format.is_some_and(|format| format["type"] != "text");
        set_optional_field(&mut config, "responseMimeType", requires_json.then_some("application/json"));
        set_optional_field(
            &mut config,
            "responseJsonSchema",
            plan.schema.or(plan.get_response_format_schema()).map(dialect::to_gemini_schema),
        );
        if let Some(reasoning) = plan.reasoning {
            let level = match reasoning.resolve_effort() {
                "none" => "minimal",
                level @ ("minimal" | "low" | "medium") => level,
                _ => "high",
            };
            let (field, setting) = if is_before_gemini_3(&settings.model) {
                ("thinkingBudget", json!(reasoning.resolve_budget_tokens()))
            } else {
                ("thinkingLevel", json!(level))
            };
            config["thinkingConfig"] = json!({ field: setting, "includeThoughts": !reasoning.is_disabled() });
        }
        set_optional_field(&mut options, "generationConfig", Some(config).filter(Value::is_object));
        options
    }

    fn create_parser(&self) -> Box<dyn Parser> {
        Box::<response::GeminiParser>::default()
    }
}

fn encode_image(image: &Image) -> Value {
    if let Some((media_type, data)) = image.as_inline_data() {
        return json!({ "inlineData": { "mimeType": media_type, "data": data } });
    }
    let path = image.url().split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    let subtype = ["png", "gif", "webp"].into_iter().find(|subtype| path.ends_with(subtype)).unwrap_or("jpeg");
    json!({ "fileData": { "mimeType": format!("image/{subtype}"), "fileUri": image.url() } })
}

fn encode_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({ "text": text }),
        Part::Image(source) => encode_image(source),
    }
}

/// Encodes `reply` as parts. Each `thoughtSignature` is set on the part with which it was received.
fn encode_assistant_message(reply: &Reply, plan: &RequestPlan<'_>) -> Vec<Value> {
    let is_same_model = plan.is_origin_of(reply);
    let mut needs_signature = !is_before_gemini_3(&plan.settings.model);
    let encode_block = |block: &Block| {
        let mut signature = block.data()["thoughtSignature"].as_str().filter(|_| is_same_model);
        let mut part = match block {
            Block::Text { text, .. } | Block::Commentary { text, .. } if !text.is_empty() || signature.is_some() => {
                json!({ "text": text })
            }
            Block::Thinking { text, .. } if signature.is_some() => json!({ "text": text, "thought": true }),
            Block::Opaque { data } if is_same_model => return Some(data.clone()),
            Block::Call(call) => {
                signature = signature.or(std::mem::take(&mut needs_signature).then_some(PLACEHOLDER_SIGNATURE));
                let mut part = json!({ "functionCall": { "name": to_portable_name(&call.name) } });
                part["functionCall"]["args"] = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
                set_optional_field(&mut part["functionCall"], "id", call.data["id"].as_str().filter(|_| is_same_model));
                part
            }
            _ => return None,
        };
        set_optional_field(&mut part, "thoughtSignature", signature);
        Some(part)
    };
    reply.blocks.iter().filter_map(encode_block).collect()
}

/// Returns the parts of two contents: all `functionResponse` parts, then the images that cannot be nested in them.
fn encode_tool_results(group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> [Vec<Value>; 2] {
    let reply = group.previous.and_then(Message::as_reply);
    let mut ids = reply
        .filter(|reply| plan.is_origin_of(reply))
        .into_iter()
        .flat_map(Reply::iter_calls)
        .map(|call| call.data["id"].as_str());
    let mut separate_images = Vec::new();
    let encode_result = |result: &ToolResult| {
        let mut response = json!({ "name": to_portable_name(&result.name) });
        response["response"][if result.is_error { "error" } else { "output" }] = Value::from(&*result.text);
        set_optional_field(&mut response, "id", ids.next().flatten());
        if is_before_gemini_3(&plan.settings.model)
            || result.images.iter().any(|image| image.as_inline_data().is_none())
        {
            separate_images.extend(result.to_captioned_image_parts().map(|image| encode_part(&image)));
        } else if !result.images.is_empty() {
            response["parts"] = result.images.iter().map(encode_image).collect();
        }
        Value::from_iter([("functionResponse", response)])
    };
    [group.iter_tool_results().map(encode_result).collect(), separate_images]
}

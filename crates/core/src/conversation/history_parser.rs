//! Parses a history so that any provider accepts it: call ids are unique, and each call has exactly one result.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::history::{HashedSummary, VERSION};
use crate::{Block, Call, Error, History, Image, Message, Observation, Origin, Part, Reply, ToolResult};

const MISSING_RESULT_TEXT: &str = "No result was recorded for this call.";

/// Content fields of other message formats, which this parser does not support.
const UNSUPPORTED_FIELDS: [&str; 12] = [
    "attachments",
    "audio",
    "contents",
    "experimental_attachments",
    "files",
    "function_call",
    "image",
    "images",
    "message",
    "text",
    "toolCalls",
    "toolInvocations",
];

#[derive(Deserialize)]
struct RawMessage {
    role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<RawToolCall>>,
    tool_call_id: Option<String>,
    provider_data: Option<Value>,
    /// The content field of the AI SDK's UI messages and of Gemini.
    parts: Option<Vec<Value>>,
    refusal: Option<String>,
    #[serde(default)]
    reasoning_content: Value,
    #[serde(flatten)]
    other_fields: serde_json::Map<String, Value>,
}

impl RawMessage {
    /// Returns an error if the message has content in an unsupported field, or `tool_calls` with the wrong `role`.
    fn check_fields(&self) -> Result<(), Error> {
        let has_calls = self.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty());
        if has_calls && self.role != "assistant" {
            return Err(Error::config("only an assistant message can have `tool_calls`"));
        }
        let has_content = !self.content.is_null() || self.parts.is_some() || self.refusal.is_some() || has_calls;
        let is_unknown_text =
            |(name, value): &(&String, &Value)| !matches!(name.as_str(), "id" | "name") && value.is_string();
        if let Some((name, _)) = self.other_fields.iter().find(is_unknown_text).filter(|_| !has_content) {
            return Err(Error::config(format!("it has no `content`, and its field `{name}` is not supported")));
        }
        let is_non_empty = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        let unsupported_field = self
            .other_fields
            .iter()
            .find(|(name, value)| UNSUPPORTED_FIELDS.contains(&&***name) && is_non_empty(value));
        unsupported_field.map_or(Ok(()), |(name, _)| {
            Err(Error::config(format!("its field `{name}` is not supported. Use `content` and `tool_calls`")))
        })
    }

    /// Moves the content out of `content`, `parts`, `refusal` and `reasoning_content`.
    fn take_content(&mut self) -> Result<Content, Error> {
        let mut content = parse_content(self.content.take())?;
        if let Some(parts) = self.parts.take().filter(|parts| !parts.is_empty()) {
            let parts_content = parse_content(parts.into())?;
            // Some message formats repeat the text of `parts` in `content`.
            let is_missing_from_parts = |part: &Part| part.as_text() != Some("") && !parts_content.parts.contains(part);
            if content.parts.iter().any(is_missing_from_parts) {
                return Err(Error::config("its `content` and its `parts` differ. Give only one"));
            }
            content = parts_content;
        }
        content.parts.extend(self.refusal.take().filter(|text| !text.is_empty()).map(Part::Text));
        content.reasoning.extend(self.reasoning_content.as_str().filter(|text| !text.is_empty()).map(str::to_owned));
        let has_image = content.parts.iter().any(|part| matches!(part, Part::Image(_)));
        match self.role.as_str() {
            "assistant" | "system" | "developer" if has_image => {
                Err(Error::config("only a user or tool message can have an image"))
            }
            role if role != "assistant" && !content.reasoning.is_empty() => {
                Err(Error::config("only an assistant message can have reasoning"))
            }
            _ => Ok(content),
        }
    }
}

#[derive(Default)]
struct Content {
    parts: Vec<Part>,
    reasoning: Vec<String>,
}

#[derive(Deserialize)]
struct RawToolCall {
    id: Option<String>,
    function: RawFunction,
}

#[derive(Deserialize)]
struct RawFunction {
    name: String,
    #[serde(default)]
    arguments: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderData {
    origin: Option<Origin>,
    blocks: Vec<Block>,
    is_error: bool,
    observation: Option<Observation>,
    summary: Option<HashedSummary>,
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut parser = HistoryParser::default();
        for (index, raw_message) in Vec::<RawMessage>::deserialize(deserializer)?.into_iter().enumerate() {
            parser
                .parse_message(raw_message)
                .map_err(|error| serde::de::Error::custom(format!("message {index}: {error}")))?;
        }
        parser.flush_tool_results();
        let is_hash_valid = |hashed: &HashedSummary| {
            hashed.summary.hash_messages(&parser.messages).as_ref() == Some(&hashed.messages_hash)
        };
        let summary = parser.summary.filter(is_hash_valid).map(|hashed| hashed.summary);
        Ok(Self { messages: parser.messages, summary })
    }
}

#[derive(Default)]
struct HistoryParser {
    messages: Vec<Arc<Message>>,
    summary: Option<HashedSummary>,
    used_ids: HashSet<String>,
    /// For each call of the last reply: the id expected on its result (`None` once received), and the result.
    pending_results: Vec<(Option<String>, ToolResult)>,
}

impl HistoryParser {
    fn parse_message(&mut self, mut raw_message: RawMessage) -> Result<(), Error> {
        raw_message.check_fields()?;
        let Content { parts, reasoning } = raw_message.take_content()?;
        if raw_message.provider_data.as_ref().and_then(|data| data["version"].as_u64()) > Some(VERSION.into()) {
            return Err(Error::config("its provider_data is from a newer release. Upgrade coderun-agent"));
        }
        let mut data: ProviderData = raw_message
            .provider_data
            .map_or(Ok(ProviderData::default()), serde_json::from_value)
            .map_err(|error| Error::config(format!("its provider_data is invalid ({error})")))?;
        self.summary = data.summary.take().or(self.summary.take());

        if raw_message.role == "tool" {
            return self.set_tool_result(raw_message.tool_call_id.unwrap_or_default(), parts, data);
        }
        self.flush_tool_results();
        let message = match raw_message.role.as_str() {
            "system" | "developer" => Message::System(split_text_and_images(parts).0),
            "user" => Message::User(parts),
            "assistant" => Message::Assistant(self.parse_reply(
                split_text_and_images(parts).0,
                reasoning,
                raw_message.tool_calls.unwrap_or_default(),
                data,
            )),
            other => return Err(Error::config(format!("the role `{other}` is not system, user, assistant or tool"))),
        };
        self.messages.push(Arc::new(message));
        Ok(())
    }

    fn parse_reply(
        &mut self,
        text: String,
        reasoning: Vec<String>,
        calls: Vec<RawToolCall>,
        data: ProviderData,
    ) -> Reply {
        let calls = calls.into_iter().map(|RawToolCall { id, function }| {
            let arguments =
                if let Value::String(text) = function.arguments { text } else { function.arguments.to_string() };
            Block::Call(Call::new(id.unwrap_or_default(), function.name, arguments))
        });
        let text = (!text.is_empty()).then_some(Block::Text { text, data: Value::Null });
        let reasoning = reasoning.into_iter().map(|text| Block::Thinking { text, data: Value::Null });
        let visible = Reply { blocks: reasoning.chain(text).chain(calls).collect(), origin: None };
        let full = Reply { blocks: data.blocks, origin: data.origin };
        // If the visible fields were edited, they take precedence and the stale signatures are discarded.
        let is_unedited = full.to_text() == visible.to_text()
            && full.iter_calls().map(to_comparison_key).eq(visible.iter_calls().map(to_comparison_key));
        let mut reply = if is_unedited && !full.blocks.is_empty() { full } else { visible };
        for call in reply.iter_calls_mut() {
            let original_id = call.id.clone();
            let _ = call.normalize_call(&mut self.used_ids);
            let (call_id, name) = (call.id.clone(), call.name.clone());
            let result = ToolResult {
                call_id,
                name,
                text: MISSING_RESULT_TEXT.into(),
                images: Vec::new(),
                is_error: true,
                observation: None,
            };
            self.pending_results.push((Some(original_id), result));
        }
        reply
    }

    fn set_tool_result(&mut self, id: String, parts: Vec<Part>, data: ProviderData) -> Result<(), Error> {
        let Some((expected_id, result)) =
            self.pending_results.iter_mut().find(|(expected_id, _)| expected_id.as_ref() == Some(&id))
        else {
            return Err(Error::config(format!(
                "the tool result `{id}` matches no tool call in the preceding assistant message"
            )));
        };
        let (text, images) = split_text_and_images(parts);
        *expected_id = None;
        result.text = text.into();
        result.images = images;
        result.is_error = data.is_error;
        result.observation = data.observation;
        Ok(())
    }

    fn flush_tool_results(&mut self) {
        self.messages.extend(self.pending_results.drain(..).map(|(_, result)| Arc::new(Message::Tool(result))));
    }
}

fn to_comparison_key(call: &Call) -> [&str; 3] {
    [&call.id, &call.name, &call.arguments]
}

fn parse_content(value: Value) -> Result<Content, Error> {
    let mut content = Content::default();
    match value {
        Value::Null => {}
        Value::String(text) => content.parts.push(Part::Text(text)),
        Value::Array(parts) => parts.iter().try_for_each(|part| parse_part(part, &mut content))?,
        _ => return Err(Error::config("its content is neither text nor a list of parts")),
    }
    Ok(content)
}

fn parse_part(part: &Value, content: &mut Content) -> Result<(), Error> {
    let text = ["text", "thinking", "refusal"].into_iter().find_map(|field| part[field].as_str());
    match (part["type"].as_str(), text, part["image_url"]["url"].as_str()) {
        (Some("reasoning" | "thinking"), Some(text), _) => content.reasoning.push(text.into()),
        (None, Some(text), _) if part["thought"] == true => content.reasoning.push(text.into()),
        (None | Some("text" | "input_text" | "output_text" | "refusal"), Some(text), _) => {
            content.parts.push(Part::Text(text.into()));
        }
        (_, _, Some(url)) => content.parts.push(Part::Image(Image::try_from(url.to_owned())?)),
        // The AI SDK's boundary between steps, which has no content.
        (Some("step-start"), ..) => {}
        _ => return Err(Error::config(format!("a part of type {} is neither text nor image_url", part["type"]))),
    }
    Ok(())
}

fn split_text_and_images(parts: Vec<Part>) -> (String, Vec<Image>) {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => texts.push(text),
            Part::Image(image) => images.push(image),
        }
    }
    (texts.join("\n"), images)
}

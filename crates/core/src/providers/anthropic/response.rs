//! Parses Anthropic Messages responses.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    Block, Call, Code, Error, Finish, ReplyBuilder, Usage,
    conversation::token_estimate::estimate_text_tokens,
    providers::{
        errors,
        protocol::{
            codec::Parser,
            lenient_json::{LenientField, as_array_or_empty, as_str_or_empty, parse_json, read_arguments},
        },
    },
};

/// The `type` of the opaque block that stores the id of a response's code execution container.
pub(super) const CONTAINER_TYPE: &str = "container";

const USAGE_POINTERS: [&str; 5] = [
    "/input_tokens",
    "/cache_read_input_tokens",
    "/cache_creation_input_tokens",
    "/output_tokens",
    "/output_tokens_details/thinking_tokens",
];

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: LenientField<'a>,
    index: Option<u64>,
    delta: Option<Delta<'a>>,
    content_block: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    usage: LenientField<'a>,
    error: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    text: LenientField<'a>,
    thinking: LenientField<'a>,
    signature: LenientField<'a>,
    partial_json: LenientField<'a>,
    content: LenientField<'a>,
    citation: LenientField<'a>,
    container: LenientField<'a>,
    stop_reason: LenientField<'a>,
}

/// The fields of a message or content block that are needed as raw JSON text.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct RawFields<'a> {
    content: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
}

/// A content block between its `content_block_start` and `content_block_stop` events.
struct OpenBlock {
    index: Option<u64>,
    block_index: usize,
    input: String,
}

#[derive(Default)]
pub(super) struct AnthropicParser {
    open_blocks: Vec<OpenBlock>,
    /// The last reported token counts, in the order of `USAGE_POINTERS`: uncached input, cache reads, cache writes,
    /// output and thinking.
    token_counts: [Option<u64>; 5],
    stop_reason: String,
    container_id: Option<String>,
    is_complete: bool,
}

impl Parser for AnthropicParser {
    fn parse_event(&mut self, data: &str, builder: &mut ReplyBuilder) -> Result<bool, Error> {
        if data == "[DONE]" {
            return Ok(true);
        }
        let event: Event<'_> = parse_json(data)?;
        let delta = event.delta.unwrap_or_default();
        match event.r#type.as_str() {
            "content_block_delta" => self.append_delta(event.index, &delta, builder)?,
            "content_block_start" => {
                builder.count_bytes(data.len())?;
                let block_index = start_block(event.content_block.unwrap_or(RawValue::NULL), builder)?;
                self.open_blocks.push(OpenBlock { index: event.index, block_index, input: String::new() });
            }
            "content_block_stop" => self.stop_block(event.index, builder),
            "message_start" => {
                let json = event.message.unwrap_or(RawValue::NULL).get();
                self.read_message(json, &parse_json(json)?, builder)?;
            }
            "message_delta" => {
                self.read_container(delta.container.as_value());
                self.update_usage(event.usage.as_value(), builder);
                if !delta.stop_reason.as_str().is_empty() {
                    self.stop_reason = delta.stop_reason.as_str().into();
                }
            }
            "message_stop" => self.is_complete = true,
            kind if kind == "error" || !matches!(event.error, LenientField::Absent) => {
                return Err(errors::classify_body_error(&parse_json(data)?));
            }
            _ => {}
        }
        Ok(self.is_complete)
    }

    fn parse_document(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let message: Value = parse_json(json)?;
        if !message["content"].is_array() {
            return Err(errors::make_unexpected_body_error(&message));
        }
        self.is_complete = true;
        self.read_message(json, &message, builder)
    }

    fn get_refusal(&self) -> Option<Error> {
        errors::is_safety_block(&self.stop_reason)
            .then(|| errors::make_finish_reason_error(Code::Refused, &self.stop_reason))
    }

    fn finish_response(&mut self, builder: &mut ReplyBuilder) -> Result<Finish, Error> {
        if let Some(id) = self.container_id.take() {
            builder.push_block(Block::Opaque { data: serde_json::json!({ "type": CONTAINER_TYPE, "id": id }) })?;
        }
        let is_call =
            |open_block: &OpenBlock| matches!(builder.reply.blocks.get(open_block.block_index), Some(Block::Call(_)));
        let code = match self.stop_reason.as_str() {
            _ if !self.is_complete => return Err(errors::make_truncation_error()),
            "max_tokens" => return Ok(Finish::Length),

            "model_context_window_exceeded" => Code::ContextOverflow,
            _ if self.open_blocks.iter().any(is_call) => return Err(errors::make_truncation_error()),
            "pause_turn" => return Ok(Finish::Paused),
            "end_turn" | "tool_use" | "stop_sequence" => return Ok(Finish::Stop),
            "" if self.open_blocks.is_empty() => return Ok(Finish::Stop),
            "schema_enforcement_failed" => Code::MalformedReply,
            _ => Code::IncompleteReply,
        };
        Err(errors::make_finish_reason_error(code, &self.stop_reason))
    }
}

impl AnthropicParser {
    /// Reads a complete message, or the one in `message_start`, which can already have content. `json` is its text.
    fn read_message(&mut self, json: &str, message: &Value, builder: &mut ReplyBuilder) -> Result<(), Error> {
        self.update_usage(message.get("usage"), builder);
        self.read_container(message.get("container"));
        self.stop_reason = as_str_or_empty(&message["stop_reason"]).into();
        if as_array_or_empty(&message["content"]).is_empty() {
            return Ok(());
        }
        let blocks: Vec<&RawValue> =
            parse_json(parse_json::<RawFields<'_>>(json)?.content.map_or("[]", RawValue::get))?;
        blocks.into_iter().try_for_each(|block| start_block(block, builder).map(drop))
    }

    fn read_container(&mut self, container: Option<&Value>) {
        if let Some(id) = container.and_then(|container| container["id"].as_str()) {
            self.container_id = Some(id.into());
        }
    }
    fn append_delta(&mut self, index: Option<u64>, delta: &Delta<'_>, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let Some(open_block) = self.open_blocks.iter_mut().rfind(|open_block| open_block.index == index) else {
            builder.append_thinking(delta.thinking.as_str())?;
            return builder.append_text(delta.text.as_str());
        };
        builder.append_to_block(open_block.block_index, delta.text.as_str())?;
        builder.append_to_block(open_block.block_index, delta.thinking.as_str())?;
        let (signature, input) = (delta.signature.as_str(), delta.partial_json.as_str());
        builder.count_bytes(signature.len() + input.len())?;
        open_block.input.push_str(input);
        builder.buffered_tokens += estimate_text_tokens(input);
        let citation = delta.citation.as_value();
        builder
            .count_bytes(delta.content.as_str().len() + citation.map_or(0, |citation| citation.to_string().len()))?;
        match (builder.get_block_mut(open_block.block_index), citation) {
            (Some(Block::Thinking { data, .. }), _) => append_to_field(data, "signature", signature),
            (Some(Block::Opaque { data }), _) => append_to_field(data, "content", delta.content.as_str()),
            (Some(Block::Text { data, .. }), Some(citation)) => match &mut data["citations"] {
                Value::Array(citations) => citations.push(citation.clone()),
                slot => *slot = vec![citation.clone()].into(),
            },
            _ => {}
        }
        Ok(())
    }

    /// Closes the block at `index`. Its streamed input replaces the placeholder from `content_block_start`.
    fn stop_block(&mut self, index: Option<u64>, builder: &mut ReplyBuilder) {
        let Some(position) = self.open_blocks.iter().rposition(|open_block| open_block.index == index) else { return };
        let OpenBlock { block_index, input, .. } = self.open_blocks.remove(position);
        if self.open_blocks.is_empty() {
            builder.buffered_tokens = 0;
        }
        match builder.get_block_mut(block_index).filter(|_| !input.is_empty()) {
            Some(Block::Call(call)) => call.arguments = input,
            Some(Block::Opaque { data: Value::Object(fields) }) => {
                drop(fields.insert("input".into(), parse_json(&input).unwrap_or_default()))
            }
            _ => {}
        }
    }

    fn update_usage(&mut self, usage: Option<&Value>, builder: &mut ReplyBuilder) {
        let Some(usage) = usage.filter(|usage| usage.is_object()) else { return };
        // The top-level counts exclude server-side compaction and advisor iterations, which are also billed.
        let iterations = as_array_or_empty(&usage["iterations"]);
        if let Some(last_step) = iterations.iter().rfind(|iteration| iteration["type"] == "message") {
            let prompt_counts = USAGE_POINTERS[..3].iter().filter_map(|pointer| last_step.pointer(pointer)?.as_u64());
            builder.context_tokens = prompt_counts.reduce(u64::saturating_add);
        }
        for (count, pointer) in self.token_counts.iter_mut().zip(USAGE_POINTERS) {
            let read_count = |counts: &Value| counts.pointer(pointer)?.as_u64();
            let iteration_sum = iterations.iter().filter_map(read_count).reduce(u64::saturating_add);
            *count = read_count(usage).max(iteration_sum).or(*count);
        }
        let [input, cached_tokens, cache_write_tokens, output, reasoning_tokens] = self.token_counts;
        let prompt = [input, cached_tokens, cache_write_tokens].into_iter().flatten().fold(0, u64::saturating_add);
        builder.usage = Some(Usage {
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens,
            ..Usage::new(prompt, output.unwrap_or(0))
        });
    }
}

fn append_to_field(data: &mut Value, field: &str, delta: &str) {
    let Some(fields) = data.as_object_mut().filter(|_| !delta.is_empty()) else { return };
    match fields.entry(field).or_insert(Value::Null) {
        Value::String(text) => text.push_str(delta),
        slot => *slot = delta.into(),
    }
}

/// Returns the fields of `content` that no `Block` models, such as `caller` and `citations`, or `null`.
fn collect_extra_fields(content: &Value) -> Value {
    let is_extra = |(name, value): &(&String, &Value)| {
        !["type", "text", "id", "name", "input"].contains(&name.as_str())
            && !value.is_null()
            && **value != Value::Array(Vec::new())
    };
    let fields = content.as_object().into_iter().flatten().filter(is_extra);
    let fields: serde_json::Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    if fields.is_empty() { Value::Null } else { fields.into() }
}

fn start_block(raw: &RawValue, builder: &mut ReplyBuilder) -> Result<usize, Error> {
    let content: Value = parse_json(raw.get())?;
    let (mut block, text) = match as_str_or_empty(&content["type"]) {
        "text" => (Block::new_text(), as_str_or_empty(&content["text"])),
        "thinking" => {
            let data = serde_json::json!({ "signature": as_str_or_empty(&content["signature"]) });
            (Block::Thinking { text: String::new(), data }, as_str_or_empty(&content["thinking"]))
        }
        "tool_use" => {
            let arguments = read_arguments(parse_json::<RawFields<'_>>(raw.get())?.input)?;
            (Block::Call(Call::new(as_str_or_empty(&content["id"]), as_str_or_empty(&content["name"]), arguments)), "")
        }
        _ => (Block::Opaque { data: content.clone() }, ""),
    };
    if matches!(block, Block::Text { .. } | Block::Call(_)) {
        *block.data_mut() = collect_extra_fields(&content);
    }
    builder.is_from_program |= content["caller"]["type"].as_str().is_some_and(|caller| caller != "direct");
    let block_index = builder.push_block(block)?;
    builder.append_to_block(block_index, text)?;
    Ok(block_index)
}

//! Parses Chat Completions responses. A non-streamed message is parsed as a single delta.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    calls::{CallAssembler, CallDelta, FunctionDelta},
    think_tags::ThinkTagParser,
};
use crate::{
    Block, Code, Error, Finish, ReplyBuilder, Usage,
    providers::{
        errors,
        protocol::{
            codec::{Parser, merge_json, set_optional_field},
            lenient_json::{FirstItem, LenientField, as_array_or_empty, as_str_or_empty, parse_json},
        },
    },
};

/// The `field` value of a thinking block whose reasoning was sent in content parts.
pub(super) const REASONING_IN_PARTS: &str = "content";

/// The `field` value of a thinking block whose reasoning was sent in `<think>` tags.
pub(super) const REASONING_IN_TAGS: &str = "<think>";

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    choices: Option<FirstItem<Choice<'a>>>,
    usage: LenientField<'a>,
    x_groq: LenientField<'a>,
    error: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    index: Option<u64>,
    delta: Option<Delta<'a>>,
    message: Option<Box<Delta<'a>>>,
    finish_reason: LenientField<'a>,
    native_finish_reason: LenientField<'a>,
    usage: LenientField<'a>,
    error: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: LenientField<'a>,
    reasoning_content: LenientField<'a>,
    reasoning: LenientField<'a>,
    reasoning_text: LenientField<'a>,
    reasoning_opaque: LenientField<'a>,
    reasoning_details: LenientField<'a>,
    refusal: LenientField<'a>,
    tool_calls: Option<Vec<CallDelta<'a>>>,
    function_call: Option<FunctionDelta<'a>>,
    extra_content: LenientField<'a>,
}

#[derive(Default)]
pub(super) struct ChatParser {
    calls: CallAssembler,
    think_tags: ThinkTagParser,
    /// The first field that contained reasoning. Some servers duplicate the reasoning in other fields.
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<Value>,
    /// GitHub Copilot's signature of the reasoning.
    reasoning_opaque: Option<String>,
    extra_content: Value,
    refusal: String,
    /// `finish_reason` and `native_finish_reason`, in lowercase.
    finish_reasons: [String; 2],
    has_choice: bool,
    is_complete: bool,
}

impl Parser for ChatParser {
    fn parse_event(&mut self, data: &str, builder: &mut ReplyBuilder) -> Result<bool, Error> {
        self.is_complete = data == "[DONE]";
        if !self.is_complete {
            self.read_chunk(data, builder)?;
        }
        Ok(self.is_complete)
    }

    fn parse_document(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        self.is_complete = true;
        self.read_chunk(json, builder)?;
        if self.has_choice { Ok(()) } else { Err(errors::make_unexpected_body_error(&parse_json(json)?)) }
    }

    fn get_refusal(&self) -> Option<Error> {
        let safety_reason = self.finish_reasons.iter().rfind(|reason| errors::is_safety_block(reason));
        let reason = Some(&self.refusal).filter(|text| !text.is_empty()).or(safety_reason)?;
        Some(errors::make_finish_reason_error(Code::Refused, reason))
    }

    fn finish_response(&mut self, builder: &mut ReplyBuilder) -> Result<Finish, Error> {
        if !self.has_choice || (!self.is_complete && self.finish_reasons[0].is_empty()) {
            return Err(errors::make_truncation_error());
        }

        let finish = parse_finish_reason(&self.finish_reasons)?;
        self.think_tags.flush_buffer(builder)?;
        if self.reasoning_field.is_none() {
            self.think_tags.extract_unopened_reasoning(builder);
        }
        let field = self.reasoning_field.or(self.think_tags.has_tag().then_some(REASONING_IN_TAGS));
        for block in builder.reply.blocks.iter_mut().filter(|block| matches!(block, Block::Thinking { .. })) {
            *block.data_mut() = json!({ "field": field });
        }
        let mut data = Value::Null;
        set_optional_field(
            &mut data,
            "reasoning_details",
            Some(std::mem::take(&mut self.reasoning_details)).filter(|details| !details.is_empty()),
        );
        set_optional_field(&mut data, "extra_content", Some(self.extra_content.take()).filter(Value::is_object));
        set_optional_field(&mut data, "reasoning_opaque", self.reasoning_opaque.take());
        if !data.is_null() {
            builder.push_block(Block::Opaque { data })?;
        }
        Ok(finish)
    }
}

impl ChatParser {
    fn read_chunk(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let chunk: Chunk<'_> = if json.starts_with('[') { Chunk::default() } else { parse_json(json)? };
        if chunk.choices.is_none() || !matches!(chunk.error, LenientField::Absent) {
            let body: Value = parse_json(json)?;
            if errors::is_error_body(&body) {
                return Err(errors::classify_body_error(&body));
            }
        }
        let choice =
            chunk.choices.as_ref().and_then(|first| first.0.as_ref()).filter(|choice| choice.index.unwrap_or(0) == 0);
        let get_groq_usage = || chunk.x_groq.as_value()?.get("usage");
        if let Some(usage) =
            chunk.usage.as_value().or_else(get_groq_usage).or_else(|| choice?.usage.as_value()).and_then(read_usage)
        {
            builder.usage = Some(usage);
        }
        let Some(choice) = choice else { return Ok(()) };
        self.has_choice = true;
        if let Some(error) = choice.error.as_value() {
            return Err(errors::classify_body_error(error));
        }
        for (stored_reason, reason) in
            self.finish_reasons.iter_mut().zip([&choice.finish_reason, &choice.native_finish_reason])
        {
            // A later normal finish reason must not overwrite an earlier truncation.
            if !reason.as_str().is_empty()
                && (is_normal_finish_reason(stored_reason) || errors::is_safety_block(reason.as_str()))
            {
                *stored_reason = reason.as_str().to_ascii_lowercase();
            }
        }
        // Perplexity sends both. In a stream, its `message` repeats all earlier deltas.
        let (delta, message) = (choice.delta.as_ref(), choice.message.as_deref());
        let delta = if self.is_complete { message.or(delta) } else { delta.or(message) };
        delta.map_or(Ok(()), |delta| self.read_delta(delta, builder))
    }

    fn read_delta(&mut self, delta: &Delta<'_>, builder: &mut ReplyBuilder) -> Result<(), Error> {
        self.append_reasoning("reasoning_content", delta.reasoning_content.as_str(), builder)?;
        self.append_reasoning("reasoning", delta.reasoning.as_str(), builder)?;
        self.append_reasoning("reasoning_text", delta.reasoning_text.as_str(), builder)?;
        if !delta.reasoning_opaque.as_str().is_empty() {
            self.reasoning_opaque = Some(delta.reasoning_opaque.as_str().into());
        }
        for detail in delta.reasoning_details.as_value().map(as_array_or_empty).unwrap_or_default() {
            self.read_reasoning_detail(detail, builder)?;
        }
        self.think_tags.push_delta(delta.content.as_str(), builder)?;
        for part in delta.content.as_value().map(as_array_or_empty).unwrap_or_default() {
            self.append_reasoning(REASONING_IN_PARTS, as_str_or_empty(&part["thinking"]), builder)?;
            as_array_or_empty(&part["thinking"]).iter().try_for_each(|fragment| {
                self.append_reasoning(REASONING_IN_PARTS, as_str_or_empty(&fragment["text"]), builder)
            })?;
            self.think_tags.push_delta(as_str_or_empty(&part["text"]), builder)?;
        }
        builder.count_bytes(delta.refusal.as_str().len())?;
        self.refusal.push_str(delta.refusal.as_str());
        if let Some(Value::Object(extra)) = delta.extra_content.as_value() {
            merge_json(&mut self.extra_content, extra);
        }
        delta.tool_calls.iter().flatten().try_for_each(|call| self.calls.read_delta(call, builder))?;
        delta.function_call.as_ref().map_or(Ok(()), |function| self.calls.read_legacy_function_call(function, builder))
    }

    fn append_reasoning(&mut self, field: &'static str, text: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        if text.is_empty() || *self.reasoning_field.get_or_insert(field) != field {
            Ok(())
        } else {
            builder.append_thinking(text)
        }
    }

    /// Concatenates the fragments of one text or summary in `reasoning_details`. Encrypted entries stay separate.
    fn read_reasoning_detail(&mut self, detail: &Value, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let Some(fields) = detail.as_object() else { return Ok(()) };
        builder.count_bytes(detail.to_string().len())?;
        let field = if detail["type"] == "reasoning.summary" { "summary" } else { "text" };
        self.append_reasoning("reasoning_details", as_str_or_empty(&detail[field]), builder)?;
        let is_continuation = |last: &&mut Value| {
            detail["type"] != "reasoning.encrypted"
                && last["type"] == detail["type"]
                && last["index"] == detail["index"]
        };
        let Some(last) = self.reasoning_details.last_mut().filter(is_continuation) else {
            self.reasoning_details.push(detail.clone());
            return Ok(());
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            match &mut last[name] {
                Value::String(text) if name == field => text.push_str(as_str_or_empty(value)),
                slot => *slot = value.clone(),
            }
        }
        Ok(())
    }
}

fn is_normal_finish_reason(reason: &str) -> bool {
    const NORMAL_FINISH_REASONS: [&str; 15] = [
        "",
        "stop",
        "tool_calls",
        "function_call",
        "tool_call",
        "tool_use",
        "end_turn",
        "stop_sequence",
        "eos",
        "eos_token",
        "end",
        "complete",
        "completed",
        "finished",
        "normal",
    ];
    NORMAL_FINISH_REASONS.contains(&reason)
}

/// Maps the finish reasons to a [`Finish`]. `native_reason` is checked too, because a gateway may replace the upstream
/// provider's reason. An unknown `reason` is an error.
fn parse_finish_reason([reason, native_reason]: &[String; 2]) -> Result<Finish, Error> {
    for candidate in [native_reason, reason] {
        match candidate.as_str() {
            "length" | "model_length" | "max_tokens" | "max_output_tokens" => return Ok(Finish::Length),

            _ if errors::describes_context_overflow(candidate) => {
                return Err(errors::make_finish_reason_error(Code::ContextOverflow, candidate));
            }
            _ if candidate.contains("malformed") => {
                return Err(errors::make_finish_reason_error(Code::MalformedReply, candidate));
            }
            _ => {}
        }
    }
    if is_normal_finish_reason(reason) {
        Ok(Finish::Stop)
    } else {
        Err(errors::make_finish_reason_error(Code::IncompleteReply, reason))
    }
}

fn read_usage(usage: &Value) -> Option<Usage> {
    let (prompt, completion) = (usage["prompt_tokens"].as_u64()?, usage["completion_tokens"].as_u64().unwrap_or(0));
    let details = &usage["prompt_tokens_details"];
    // Some providers include reasoning tokens only in `total_tokens`. Mistral does the same for audio input.
    let unattributed_tokens =
        usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(prompt).saturating_sub(completion);
    let has_audio =
        !usage["prompt_audio_seconds"].is_null() || details["audio_tokens"].as_u64() >= Some(unattributed_tokens);
    let (prompt, completion) =
        if has_audio { (prompt + unattributed_tokens, completion) } else { (prompt, completion + unattributed_tokens) };
    let cached_token_fields = [&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
    Some(Usage {
        cached_tokens: cached_token_fields.into_iter().find_map(Value::as_u64),
        cache_write_tokens: details["cache_write_tokens"].as_u64(),
        reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].as_u64(),
        ..Usage::new(prompt, completion)
    })
}

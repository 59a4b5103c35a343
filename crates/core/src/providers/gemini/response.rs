//! Parses Gemini responses. Each event is a complete response object with the new parts. There is no terminal event.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::partial_args::PartialCall;
use crate::{
    Block, Call, Code, Error, Finish, ReplyBuilder, Usage,
    conversation::token_estimate::estimate_text_tokens,
    providers::{
        errors,
        protocol::{
            codec::{Parser, set_optional_field},
            lenient_json::{FirstItem, LenientField, parse_json, read_arguments, to_json_text},
        },
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    candidates: Option<FirstItem<Candidate<'a>>>,
    usage_metadata: Option<UsageMetadata>,
    prompt_feedback: LenientField<'a>,
    error: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Candidate<'a> {
    content: Option<Content<'a>>,
    finish_reason: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Content<'a> {
    parts: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    text: LenientField<'a>,
    thought: Option<bool>,
    thought_signature: LenientField<'a>,
    function_call: Option<FunctionCall<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct FunctionCall<'a> {
    id: LenientField<'a>,
    name: LenientField<'a>,
    args: Option<&'a RawValue>,
    partial_args: Option<Vec<Value>>,
    will_continue: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageMetadata {
    prompt_token_count: Option<u64>,
    tool_use_prompt_token_count: Option<u64>,
    cached_content_token_count: Option<u64>,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
}

#[derive(Default)]
pub(super) struct GeminiParser {
    finish_reason: String,
    /// The call whose arguments are still streaming.
    partial_call: Option<PartialCall>,
}

impl Parser for GeminiParser {
    fn parse_event(&mut self, data: &str, builder: &mut ReplyBuilder) -> Result<bool, Error> {
        if data == "[DONE]" {
            return Ok(true);
        }
        let response: Response<'_> = parse_json(data)?;
        if !matches!(response.error, LenientField::Absent) {
            return Err(errors::classify_body_error(&parse_json(data)?));
        }
        builder.usage = response.usage_metadata.and_then(UsageMetadata::into_usage).or(builder.usage);
        if let Some(reason) = response.prompt_feedback.as_value().and_then(|feedback| feedback["blockReason"].as_str())
        {
            return Err(errors::make_finish_reason_error(Code::Refused, reason));
        }
        let Some(candidate) = response.candidates.and_then(|first| first.0) else { return Ok(false) };
        let mut has_content = false;
        for part in candidate.content.and_then(|content| content.parts).into_iter().flatten() {
            has_content |= self.read_part(part.get(), builder)?;
        }
        // With built-in tools, `STOP` can occur before the end of the stream, so later content resets it.
        let reason = candidate.finish_reason.as_str();
        let is_provisional = matches!(self.finish_reason.as_str(), "" | "STOP");
        if (is_provisional && (!reason.is_empty() || has_content)) || errors::is_safety_block(reason) {
            reason.clone_into(&mut self.finish_reason);
        }
        Ok(false)
    }

    fn parse_document(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let responses: Vec<&RawValue> = if json.starts_with('[') { parse_json(json)? } else { vec![parse_json(json)?] };
        responses.iter().try_for_each(|response| self.parse_event(response.get(), builder).map(drop))
    }

    fn get_refusal(&self) -> Option<Error> {
        let reason = &self.finish_reason;
        (reason == "LANGUAGE" || errors::is_safety_block(reason))
            .then(|| errors::make_finish_reason_error(Code::Refused, reason))
    }

    fn finish_response(&mut self, _builder: &mut ReplyBuilder) -> Result<Finish, Error> {
        let make_error = |code| errors::make_finish_reason_error(code, &self.finish_reason);
        match self.finish_reason.as_str() {
            "" => Err(errors::make_truncation_error()),
            "STOP" if self.partial_call.is_some() => Err(errors::make_truncation_error()),
            "STOP" => Ok(Finish::Stop),
            "MAX_TOKENS" | "CONTINUATION" => Ok(Finish::Length),
            "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" => Err(make_error(Code::MalformedReply)),

            _ => Err(Error { retryable: false, ..make_error(Code::IncompleteReply) }),
        }
    }
}

impl UsageMetadata {
    fn into_usage(self) -> Option<Usage> {
        let sum = |a: Option<u64>, b: Option<u64>| a.unwrap_or(0).saturating_add(b.unwrap_or(0));
        let prompt = sum(self.prompt_token_count, self.tool_use_prompt_token_count);
        let usage = Usage::new(prompt, sum(self.candidates_token_count, self.thoughts_token_count));
        let cached_tokens = self.cached_content_token_count;
        let reasoning_tokens = self.thoughts_token_count;
        (usage.total_tokens > 0).then_some(Usage { cached_tokens, reasoning_tokens, ..usage })
    }
}

impl GeminiParser {
    /// Parses one part, and returns true if it contains text or a call. A part with a `thoughtSignature` gets its own
    /// block, so it is never merged with adjacent parts.
    fn read_part(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<bool, Error> {
        let part: Part<'_> = parse_json(json)?;
        let text = part.text.as_str();
        let signature = part.thought_signature.as_str();
        let is_thought = part.thought == Some(true);
        let data = if signature.is_empty() { Value::Null } else { json!({ "thoughtSignature": signature }) };
        let block = match (&part.function_call, &part.text) {
            (Some(call), _) => {
                builder.count_bytes(json.len())?;
                return self.read_call(call, data, builder).map(|()| true);
            }
            (None, LenientField::Text(_)) if data.is_null() => {
                return if is_thought { builder.append_thinking(text) } else { builder.append_text(text) }
                    .map(|()| !text.is_empty());
            }
            (None, LenientField::Text(_)) if is_thought => Block::Thinking { text: String::new(), data },
            (None, LenientField::Text(_)) => Block::Text { text: String::new(), data },
            (None, _) => Block::Opaque { data: parse_json(json)? },
        };
        builder.count_bytes(json.len())?;
        let index = builder.push_block(block)?;
        builder.append_to_block(index, text).map(|()| !text.is_empty())
    }

    /// Reads a complete call, or a fragment of a streamed one. The last fragment lacks `willContinue`.
    fn read_call(&mut self, call: &FunctionCall<'_>, mut data: Value, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let (id, name) = (call.id.as_str(), call.name.as_str());
        let items = call.partial_args.as_deref().unwrap_or_default();
        let will_continue = call.will_continue == Some(true) || items.iter().any(|item| item["willContinue"] == true);
        let mut partial = match self.partial_call.take() {
            Some(partial) if name.is_empty() => partial,
            Some(_) => return Err(errors::make_truncation_error()),
            None => {
                set_optional_field(&mut data, "id", matches!(call.id, LenientField::Text(_)).then_some(id));
                let stored_call = Call { data: data.take(), ..Call::new(id, name, read_arguments(call.args)?) };
                let block_index = builder.push_block(Block::Call(stored_call))?;
                if !will_continue && items.is_empty() {
                    return Ok(());
                }
                PartialCall { block_index, arguments: parse_json(call.args.unwrap_or(RawValue::NULL).get())? }
            }
        };
        items.iter().try_for_each(|item| partial.apply_partial_arg(item))?;
        if let Some(Block::Call(stored_call)) = builder.get_block_mut(partial.block_index) {
            set_optional_field(&mut stored_call.data, "thoughtSignature", data["thoughtSignature"].as_str());
            if !will_continue {
                stored_call.arguments = to_json_text(&partial.arguments);
            }
        }
        let item_tokens: u64 =
            items.iter().map(|item| estimate_text_tokens(&to_json_text(&item["stringValue"])) + 1).sum();
        builder.buffered_tokens = if will_continue { builder.buffered_tokens + item_tokens } else { 0 };
        self.partial_call = will_continue.then_some(partial);
        Ok(())
    }
}

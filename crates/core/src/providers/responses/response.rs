//! Parses OpenAI Responses responses. Deltas are emitted on arrival, but each item's `done` event is authoritative.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    Block, Call, Code, Error, Finish, ReplyBuilder, Usage,
    providers::{
        errors,
        protocol::{
            codec::Parser,
            lenient_json::{LenientField, as_array_or_empty, as_str_or_empty, parse_json, to_json_text},
        },
    },
};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: LenientField<'a>,
    delta: LenientField<'a>,
    output_index: Option<u64>,
    item: LenientField<'a>,
    /// Left unparsed until a terminal event, because the initial events repeat the entire request in this field.
    response: Option<&'a serde_json::value::RawValue>,
    error: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    status: Value,
    output: Value,
    usage: Value,
    error: Value,
    incomplete_details: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum ItemKind {
    Message,
    Reasoning,
    Call,
    Other,
}

impl ItemKind {
    fn from_item(item: &Value) -> Self {
        match as_str_or_empty(&item["type"]) {
            "message" => Self::Message,
            "reasoning" => Self::Reasoning,
            "function_call" => Self::Call,
            _ => Self::Other,
        }
    }
}

/// The state of an output item, stored at the same index as its block. Items are not keyed by id, because some servers
/// change the id in each event.
struct ItemState {
    index: Option<u64>,
    kind: ItemKind,
    is_done: bool,
    /// True if the item was already `completed` when it was added.
    was_added_complete: bool,
}

#[derive(Default)]
pub(super) struct ResponsesParser {
    items: Vec<ItemState>,
    refusal: String,
    /// The final status, and the reason for an incomplete one.
    final_status: Option<(String, String)>,
}

impl Parser for ResponsesParser {
    fn parse_event(&mut self, data: &str, builder: &mut ReplyBuilder) -> Result<bool, Error> {
        if data == "[DONE]" {
            return Ok(true);
        }
        let event: Event<'_> = parse_json(data)?;
        let index = event.output_index;
        let delta = event.delta.as_str();
        let item = event.item.as_value().unwrap_or(&Value::Null);
        match event.r#type.as_str().trim_start_matches("response.") {
            "output_text.delta" => self.append_delta(ItemKind::Message, index, delta, builder)?,
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.append_delta(ItemKind::Reasoning, index, delta, builder)?
            }
            "function_call_arguments.delta" => self.append_delta(ItemKind::Call, index, delta, builder)?,
            "refusal.delta" => {
                builder.count_bytes(delta.len())?;
                self.refusal.push_str(delta);
            }
            "output_item.added" => drop(self.open_item(ItemKind::from_item(item), index, item, builder)?),
            "output_item.done" => {
                builder.count_bytes(data.len())?;
                let kind = ItemKind::from_item(item);
                let item_index = self.items.iter().position(|state| {
                    state.kind == kind && state.index == index && (index.is_some() || !state.is_done)
                });
                self.close_item(item_index, index, item, builder)?;
            }
            status @ ("completed" | "incomplete" | "failed") => {
                self.read_final_response(
                    event.response.map_or(Ok(Response::default()), |response| parse_json(response.get()))?,
                    status,
                    builder,
                )?;
            }
            kind if kind == "error" || !matches!(event.error, LenientField::Absent) => {
                return Err(errors::classify_body_error(&parse_json(data)?));
            }
            _ => {}
        }
        Ok(self.final_status.is_some())
    }

    fn parse_document(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let body: Value = parse_json(json)?;
        if !body["output"].is_array() && (errors::is_error_body(&body) || body["object"] != "response") {
            return Err(errors::make_unexpected_body_error(&body));
        }
        self.read_final_response(serde_json::from_value(body).map_err(errors::make_parse_error)?, "completed", builder)
    }

    fn get_refusal(&self) -> Option<Error> {
        let safety_reason =
            self.final_status.as_ref().map(|(_, reason)| reason).filter(|reason| errors::is_safety_block(reason));
        let reason = Some(&self.refusal).filter(|text| !text.is_empty()).or(safety_reason)?;
        Some(errors::make_finish_reason_error(Code::Refused, reason))
    }

    fn finish_response(&mut self, builder: &mut ReplyBuilder) -> Result<Finish, Error> {
        let (status, reason) = self.final_status.as_ref().ok_or_else(errors::make_truncation_error)?;

        let has_block = |predicate: fn(&Block) -> bool| builder.reply.blocks.iter().any(predicate);
        let has_only_commentary = has_block(|block| matches!(block, Block::Commentary { .. }))
            && !has_block(|block| matches!(block, Block::Text { .. } | Block::Call(_)));
        if has_block(|block| block.data()["type"] == "mcp_approval_request") {
            let message = "A hosted MCP call awaits approval, which cannot be given. Use `connectMcp`, whose calls pass \
                           the gate, or set the tool's `require_approval` to \"never\".";
            return Err(Error::new(Code::BadRequest, message));
        }
        match (status.as_str(), reason.as_str()) {
            ("incomplete", "max_output_tokens" | "max_tokens" | "max_messages" | "") => Ok(Finish::Length),

            ("completed", _) if self.items.iter().any(|state| state.kind == ItemKind::Call && !state.is_done) => {
                Err(errors::make_truncation_error())
            }
            ("completed", _) => Ok(if has_only_commentary { Finish::Paused } else { Finish::Stop }),
            _ => Err(errors::make_finish_reason_error(Code::IncompleteReply, format!("{status} {reason}").trim())),
        }
    }
}

impl ResponsesParser {
    fn open_item(
        &mut self,
        kind: ItemKind,
        index: Option<u64>,
        item: &Value,
        builder: &mut ReplyBuilder,
    ) -> Result<usize, Error> {
        let block_index = builder.push_block(match kind {
            ItemKind::Message => Block::new_text(),
            ItemKind::Reasoning => Block::new_thinking(),
            ItemKind::Call => {
                Block::Call(Call::new(as_str_or_empty(&item["call_id"]), as_str_or_empty(&item["name"]), ""))
            }
            ItemKind::Other => Block::Opaque { data: Value::Null },
        })?;
        self.items.push(ItemState { index, kind, is_done: false, was_added_complete: item["status"] == "completed" });
        Ok(block_index)
    }

    fn append_delta(
        &mut self,
        kind: ItemKind,
        index: Option<u64>,
        delta: &str,
        builder: &mut ReplyBuilder,
    ) -> Result<(), Error> {
        let block_index = match self
            .items
            .iter()
            .rposition(|state| state.kind == kind && (index.is_none() || state.index == index))
        {
            Some(block_index) => block_index,
            None => self.open_item(kind, index, &Value::Null, builder)?,
        };
        builder.append_to_block(block_index, delta)
    }

    fn close_item(
        &mut self,
        item_index: Option<usize>,
        index: Option<u64>,
        item: &Value,
        builder: &mut ReplyBuilder,
    ) -> Result<(), Error> {
        let kind = ItemKind::from_item(item);
        let block_index = item_index.map_or_else(|| self.open_item(kind, index, item, builder), Ok)?;
        // A hosted program's call stays `in_progress` until it has its output.
        let is_from_program = item["caller"]["type"] == "program";
        builder.is_from_program |= is_from_program;
        self.items[block_index].is_done =
            item["status"] != "incomplete" && (item["status"] != "in_progress" || is_from_program);
        let join_parts = |list: &str, field: &str| {
            as_array_or_empty(&item[list]).iter().map(|part| as_str_or_empty(&part[field])).collect::<String>()
        };
        if self.refusal.is_empty() {
            self.refusal = join_parts("content", "refusal");
        }
        let complete_text = Some(join_parts("content", "text"))
            .filter(|text| !text.is_empty())
            .unwrap_or_else(|| join_parts("summary", "text"));
        let remaining_text =
            complete_text.strip_prefix(builder.reply.blocks[block_index].as_text()).filter(|_| kind != ItemKind::Call);
        builder.append_to_block(block_index, remaining_text.unwrap_or_default())?;

        let mut data = item.clone();
        if let Some(fields) = data.as_object_mut().filter(|_| matches!(kind, ItemKind::Message | ItemKind::Call)) {
            fields.retain(|field, _| {
                !["type", "role", "content", "call_id", "name", "arguments"].contains(&field.as_str())
            });
        }
        let block = &mut builder.reply.blocks[block_index];
        let select_latest = |final_value: String, streamed_value: &str| {
            if final_value.is_empty() { streamed_value.to_owned() } else { final_value }
        };
        *block = match &*block {
            Block::Call(call) => Block::Call(Call {
                id: select_latest(as_str_or_empty(&item["call_id"]).into(), &call.id),
                name: select_latest(as_str_or_empty(&item["name"]).into(), &call.name),
                arguments: select_latest(to_json_text(&item["arguments"]), &call.arguments),
                data,
            }),
            Block::Thinking { text, .. } => Block::Thinking { text: text.clone(), data },
            Block::Opaque { .. } => Block::Opaque { data },
            other if item["phase"] == "commentary" => {
                Block::Commentary { text: select_latest(complete_text, other.as_text()), data }
            }
            other => Block::Text { text: select_latest(complete_text, other.as_text()), data },
        };
        Ok(())
    }

    /// Handles the terminal event, whose `output` may be empty or may contain data that no earlier event included.
    fn read_final_response(
        &mut self,
        response: Response,
        event: &str,
        builder: &mut ReplyBuilder,
    ) -> Result<(), Error> {
        builder.usage = read_usage(&response.usage);
        let status = response.status.as_str().filter(|_| event == "completed").unwrap_or(event);
        if !response.error.is_null() {
            return Err(errors::classify_body_error(&response.error));
        }
        let mut next_index_by_kind = [0; 4];
        for item in as_array_or_empty(&response.output) {
            let kind = ItemKind::from_item(item);
            let next_index = &mut next_index_by_kind[kind as usize];
            let item_index = (*next_index..self.items.len()).find(|index| self.items[*index].kind == kind);
            *next_index = item_index.unwrap_or(self.items.len()) + 1;
            let lacks_encrypted_content = |index: usize| {
                item["encrypted_content"].is_string()
                    && !builder.reply.blocks[index].data()["encrypted_content"].is_string()
            };
            if item_index.is_none_or(|index| !self.items[index].is_done || lacks_encrypted_content(index)) {
                self.close_item(item_index, None, item, builder)?;
            }
        }
        // Perplexity announces the calls that it executes itself, and then omits them from `output`.
        let has_output = !as_array_or_empty(&response.output).is_empty();
        for (state, block) in self.items.iter_mut().zip(&mut builder.reply.blocks) {
            if has_output && state.kind == ItemKind::Call && state.was_added_complete && !state.is_done {
                state.kind = ItemKind::Other;
                *block = Block::Opaque { data: Value::Null };
            }
        }
        self.final_status = Some((status.into(), as_str_or_empty(&response.incomplete_details["reason"]).into()));
        Ok(())
    }
}

fn read_usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        cached_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64(),
        cache_write_tokens: usage["input_tokens_details"]["cache_write_tokens"].as_u64(),
        reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
        ..Usage::new(usage["input_tokens"].as_u64()?, usage["output_tokens"].as_u64().unwrap_or(0))
    })
}

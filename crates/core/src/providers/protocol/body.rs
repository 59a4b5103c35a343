//! Encodes request bodies incrementally. The conversation is the first field, so the next request in a run reuses those
//! bytes and encodes only the new messages and the remaining fields.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::codec::{MessageGroup, ProtocolCodec, RequestPlan, merge_json};
use crate::{Message, util::hashing::encode_hex};

const OUTPUT_LIMIT_POINTERS: [&str; 4] =
    ["/max_tokens", "/max_completion_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];

/// The previous request body, and the inputs from which its reusable prefix was encoded.
#[derive(Default)]
pub(crate) struct BodyEncoder {
    bytes: Bytes,
    cached_byte_count: usize,
    cached_messages: Vec<Arc<Message>>,
    system: String,
    tools: Bytes,
    prefix_hasher: Option<Sha256>,
}

pub(crate) struct EncodedBody {
    pub bytes: Bytes,
    /// Present if the model binds signatures to the conversation's prefix.
    pub prefix_hash: Option<String>,
    /// The output limit in the body, after protocol defaults and `extraBody`.
    pub output_limit: Option<u64>,
}

impl BodyEncoder {
    /// Encodes the request body for `plan`. `tools` is the encoded JSON array of tool declarations.
    pub fn encode_request(&mut self, codec: &dyn ProtocolCodec, plan: &RequestPlan<'_>, tools: &Bytes) -> EncodedBody {
        let mut buffer = self.prepare_buffer(codec, plan, tools);
        let mut encoded_count = self.cached_messages.len();
        let are_tool_results = |left: &Arc<Message>, right: &Arc<Message>| {
            matches!((&**left, &**right), (Message::Tool(_), Message::Tool(_)))
        };
        for messages in plan.messages[encoded_count..].chunk_by(are_tool_results) {
            let previous = encoded_count.checked_sub(1).map(|index| &*plan.messages[index]);
            encoded_count += messages.len();
            let group = MessageGroup {
                messages,
                previous,
                is_last: encoded_count == plan.messages.len(),
                prefix_hash: self.compute_prefix_hash(),
            };
            let group_offset = buffer.len();
            codec.encode_group(&group, plan).iter().for_each(|item| push_item(&mut buffer, item));
            if group.is_last && codec.marks_last_group(plan) {
                break;
            }
            if let Some(hash) = &mut self.prefix_hasher {
                hash.update(&buffer[group_offset..]);
            }
            self.cached_messages.extend_from_slice(messages);
            self.cached_byte_count = buffer.len();
        }
        buffer.put_u8(b']');
        if !tools.is_empty() {
            buffer.put_slice(b",\"tools\":");
            buffer.put_slice(tools);
        }
        let mut options = codec.encode_options(plan);
        merge_json(&mut options, &plan.settings.extra_body);
        // A limit that differs from `settings.max_tokens` comes from the budget, so `extraBody` must not raise it.
        if let Some(limit) = plan.max_tokens.filter(|limit| plan.settings.max_tokens != Some(*limit)) {
            for pointer in OUTPUT_LIMIT_POINTERS {
                if let Some(value) = options.pointer_mut(pointer).filter(|value| value.as_u64() > Some(limit)) {
                    *value = limit.into();
                }
            }
        }
        for (name, value) in options.as_object().into_iter().flatten() {
            buffer.put_u8(b',');
            write_json(&mut buffer, name);
            buffer.put_u8(b':');
            write_json(&mut buffer, value);
        }
        buffer.put_u8(b'}');
        self.bytes = buffer.freeze();
        let output_limit = OUTPUT_LIMIT_POINTERS.iter().find_map(|pointer| options.pointer(pointer)?.as_u64());
        EncodedBody { bytes: self.bytes.clone(), prefix_hash: self.compute_prefix_hash(), output_limit }
    }

    /// Returns the buffer, truncated to the cached prefix if that is still valid for `plan` and `tools`. Otherwise
    /// resets the cache and starts a new body.
    fn prepare_buffer(&mut self, codec: &dyn ProtocolCodec, plan: &RequestPlan<'_>, tools: &Bytes) -> BytesMut {
        let has_cached_prefix = plan.messages.len() >= self.cached_messages.len()
            && self
                .cached_messages
                .iter()
                .zip(plan.messages)
                .all(|(cached, current)| Arc::ptr_eq(cached, current) || cached == current);
        // Reuses the allocation if the previous request has dropped its reference, and copies otherwise.
        let mut buffer = BytesMut::from(std::mem::take(&mut self.bytes));
        if self.cached_byte_count > 0 && has_cached_prefix && self.system == plan.system && self.tools == tools {
            buffer.truncate(self.cached_byte_count);
            return buffer;
        }
        buffer.clear();
        buffer.reserve(tools.len() + plan.system.len() + 1024);
        buffer.put_slice(format!("{{\"{}\":[", codec.get_messages_field()).as_bytes());
        if let Some(item) = codec.encode_leading_item(plan) {
            push_item(&mut buffer, &item);
        }
        let create_hasher = || Sha256::new().chain_update(plan.join_system_messages()).chain_update(tools);
        let hash = codec.binds_signatures_to_prefix(&plan.settings.model).then(create_hasher);
        *self = Self {
            cached_byte_count: buffer.len(),
            system: plan.system.into(),
            tools: tools.clone(),
            prefix_hasher: hash,
            ..Self::default()
        };
        buffer
    }

    fn compute_prefix_hash(&self) -> Option<String> {
        self.prefix_hasher.clone().map(|hash| encode_hex(&hash.finalize()[..12]))
    }
}

fn push_item(buffer: &mut BytesMut, item: &Value) {
    if !buffer.ends_with(b"[") {
        buffer.put_u8(b',');
    }
    write_json(buffer, item);
}

fn write_json(buffer: &mut BytesMut, value: &impl serde::Serialize) {
    // Serializing a string or a `Value` cannot fail, and neither can writing to the buffer.
    let _ = serde_json::to_writer(BufferWriter(buffer), value);
}

/// A writer that appends to a `BytesMut`. It is faster than `BytesMut::writer` for small writes.
struct BufferWriter<'a>(&'a mut BytesMut);

impl std::io::Write for BufferWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

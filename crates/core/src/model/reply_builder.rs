//! Accumulates a streamed response, and enforces its size limits.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::Value;

use super::traffic::limiter::SendPermit;

use crate::{Block, BoxFuture, Call, Code, Error, Origin, Reply, Usage};

/// About 60 times the size of the longest response that current models produce.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// Limits the tool calls in one turn, and the cost of the parsers' linear block lookups.
const MAX_BLOCKS: usize = 4_096;

/// Emits response deltas to the caller.
pub(crate) trait DeltaSink: Send {
    /// Returns true if `delta` was emitted to the caller.
    fn emit_text(&mut self, delta: &str) -> bool;
    fn emit_thinking(&mut self, delta: &str) -> bool;
    /// Signals that the response is complete.
    fn end_stream(&mut self);
    /// Returns a future to await if the consumer is applying backpressure.
    fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>>;
}

/// Accumulates a [`Reply`] from deltas, and enforces its size limits.
#[derive(derive_more::Debug, Default)]
pub struct ReplyBuilder {
    pub(crate) reply: Reply,
    /// The latest token usage that the provider reported. It is cumulative, so assign it and do not add to it.
    pub usage: Option<Usage>,
    byte_count: usize,
    /// The value of `byte_count` when the stream last reported `usage`. That report excludes later content.
    pub(crate) bytes_at_last_usage: Option<usize>,
    /// The estimated token count of call arguments that a parser has buffered and not yet stored in a block.
    pub(crate) buffered_tokens: u64,
    /// The conversation's token count in the context window. Set if `usage` is a sum over several server-side steps.
    pub(crate) context_tokens: Option<u64>,
    /// The output limit that was sent to the provider.
    pub(crate) output_limit: Option<u64>,
    #[debug(skip)]
    pub(crate) delta_sink: Option<Box<dyn DeltaSink>>,
    /// True once a delta has been emitted to the caller, after which a retry is client-visible.
    pub(crate) has_emitted: bool,
    /// True if a hosted program made a call. It can resume without the model, and then uses no tokens.
    pub(crate) is_from_program: bool,
    /// True if the provider certainly did not process the request.
    pub(crate) is_rejected: bool,
    #[debug(skip)]
    pub(crate) permit: Option<SendPermit>,
    /// Set when the first content arrives.
    pub(crate) content_flag: Option<Arc<AtomicBool>>,
    /// An upper bound on the response size in bytes. It rises to the next power of two when `byte_count` exceeds it.
    #[debug(skip)]
    pub(crate) size_bound: Option<tokio::sync::watch::Sender<usize>>,
}

impl ReplyBuilder {
    pub(crate) fn with_delta_sink(sink: Option<Box<dyn DeltaSink>>) -> Self {
        Self { delta_sink: sink, ..Self::default() }
    }

    /// Appends `delta` to the text, and emits it to the caller.
    ///
    /// # Errors
    /// [`Code::ReplyTooLarge`] if the response exceeds 32 MiB or 4,096 blocks.
    pub fn append_text(&mut self, delta: &str) -> Result<(), Error> {
        if !delta.is_empty() && !matches!(self.reply.blocks.last(), Some(Block::Text { data: Value::Null, .. })) {
            self.push_block(Block::new_text())?;
        }
        self.append_to_block(self.reply.blocks.len().wrapping_sub(1), delta)
    }

    /// Appends `delta` to the reasoning, and emits it to the caller.
    ///
    /// # Errors
    /// [`Code::ReplyTooLarge`] if the response exceeds 32 MiB or 4,096 blocks.
    pub fn append_thinking(&mut self, delta: &str) -> Result<(), Error> {
        if !delta.is_empty() && !matches!(self.reply.blocks.last(), Some(Block::Thinking { data: Value::Null, .. })) {
            self.push_block(Block::new_thinking())?;
        }
        self.append_to_block(self.reply.blocks.len().wrapping_sub(1), delta)
    }

    /// Adds a complete tool call.
    ///
    /// # Errors
    /// [`Code::ReplyTooLarge`] if the response exceeds 32 MiB or 4,096 blocks.
    pub fn add_call(&mut self, call: Call) -> Result<(), Error> {
        self.push_block(Block::Call(call)).map(drop)
    }

    /// Records the model that generated the response, so that its reasoning is sent back only to that model.
    pub fn set_origin(&mut self, origin: Origin) {
        self.reply.origin = Some(origin);
    }

    /// If the consumer is applying backpressure, returns a future to await before reading more of the response.
    pub fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>> {
        self.delta_sink.as_ref()?.get_backpressure()
    }

    /// Adds `block` without emitting it, and returns its index.
    pub(crate) fn push_block(&mut self, block: Block) -> Result<usize, Error> {
        if self.reply.blocks.len() == MAX_BLOCKS {
            return Err(Error::new(
                Code::ReplyTooLarge,
                format!("The response has more than {MAX_BLOCKS} content blocks."),
            ));
        }
        self.count_bytes(block.as_text().len() + 1)?;
        self.reply.blocks.push(block);
        Ok(self.reply.blocks.len() - 1)
    }

    /// Appends `delta` to the text or the arguments of the block at `index`.
    pub(crate) fn append_to_block(&mut self, index: usize, delta: &str) -> Result<(), Error> {
        if delta.is_empty() {
            return Ok(());
        }
        self.count_bytes(delta.len())?;
        let (text, emit): (_, fn(&mut dyn DeltaSink, &str) -> bool) = match self.reply.blocks.get_mut(index) {
            Some(Block::Text { text, .. } | Block::Commentary { text, .. }) => {
                (text, |sink, delta| sink.emit_text(delta))
            }
            Some(Block::Thinking { text, .. }) => (text, |sink, delta| sink.emit_thinking(delta)),
            Some(Block::Call(call)) => {
                call.arguments.push_str(delta);
                return Ok(());
            }
            Some(Block::Opaque { .. }) | None => return Ok(()),
        };
        text.push_str(delta);
        if let Some(sink) = &mut self.delta_sink {
            self.has_emitted |= emit(sink.as_mut(), delta);
        }
        Ok(())
    }

    /// Adds `bytes` to `byte_count` and enforces `MAX_REPLY_BYTES`. Parsers call it for data that is stored outside the
    /// blocks' text, such as signatures.
    pub(crate) fn count_bytes(&mut self, bytes: usize) -> Result<(), Error> {
        if self.byte_count == 0 && bytes > 0 {
            self.record_first_content();
        }
        self.byte_count += bytes;
        if let Some(bound) = self.size_bound.as_ref().filter(|bound| self.byte_count > *bound.borrow()) {
            bound.send_replace(self.byte_count.next_power_of_two());
        }
        if self.byte_count > MAX_REPLY_BYTES {
            return Err(Error::new(Code::ReplyTooLarge, "The reply is larger than 32 MiB. Set `maxTokens`."));
        }
        Ok(())
    }

    fn record_first_content(&mut self) {
        if let Some(permit) = &mut self.permit {
            permit.record_success();
        }
        if let Some(content_flag) = &self.content_flag {
            content_flag.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_at_output_limit(&self) -> bool {
        self.usage.is_some_and(|usage| Some(usage.completion_tokens) == self.output_limit)
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.byte_count
    }

    pub(crate) fn get_block_mut(&mut self, index: usize) -> Option<&mut Block> {
        self.reply.blocks.get_mut(index)
    }
}

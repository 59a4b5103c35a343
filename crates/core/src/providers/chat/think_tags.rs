//! Extracts the reasoning that some servers send in `<think>` tags at the start of the content.

use crate::{Block, Error, ReplyBuilder, util::text::CODE_FENCE};

const OPENING_TAG: &str = "<think>";

const CLOSING_TAG: &str = "</think>";

/// The maximum bytes to buffer before an opening tag is complete. Longer content is treated as plain text.
const MAX_LEADING_BYTES: usize = 16;

#[derive(Clone, Copy, Default, PartialEq)]
enum TagState {
    #[default]
    Initial,
    Thinking,
    /// Skipping the blank lines after the closing tag.
    Closed,
    Text,
}

#[derive(Default)]
pub(super) struct ThinkTagParser {
    state: TagState,
    has_tag: bool,
    /// Buffered text that may be the prefix of a tag.
    buffer: String,
}

impl ThinkTagParser {
    pub fn has_tag(&self) -> bool {
        self.has_tag
    }

    pub fn push_delta(&mut self, delta: &str, builder: &mut ReplyBuilder) -> Result<(), Error> {
        if self.state == TagState::Text || delta.is_empty() {
            return builder.append_text(delta);
        }
        let text = std::mem::take(&mut self.buffer) + delta;
        let trimmed = text.trim_start();
        let (next_state, rest) = match self.state {
            TagState::Initial if trimmed.starts_with(OPENING_TAG) => {
                (TagState::Thinking, &trimmed[OPENING_TAG.len()..])
            }
            TagState::Initial if OPENING_TAG.starts_with(trimmed) && text.len() <= MAX_LEADING_BYTES => {
                self.buffer = text;
                return Ok(());
            }
            TagState::Thinking => match text.split_once(CLOSING_TAG) {
                Some((reasoning, rest)) => builder.append_thinking(reasoning).map(|()| (TagState::Closed, rest))?,
                None => {
                    let tag_offset = text
                        .rfind('<')
                        .filter(|offset| CLOSING_TAG.starts_with(&text[*offset..]))
                        .unwrap_or(text.len());
                    self.buffer = text[tag_offset..].into();
                    return builder.append_thinking(&text[..tag_offset]);
                }
            },
            TagState::Closed if trimmed.is_empty() => return Ok(()),
            TagState::Closed => (TagState::Text, trimmed),
            TagState::Initial | TagState::Text => (TagState::Text, &*text),
        };
        self.has_tag |= next_state == TagState::Thinking;
        self.state = next_state;
        self.push_delta(rest, builder)
    }

    /// Handles templates that put the opening tag in the prompt. The text before a closing tag that is alone on its line,
    /// and outside a code block, becomes reasoning. It has already been emitted as text.
    pub fn extract_unopened_reasoning(&mut self, builder: &mut ReplyBuilder) {
        let Some(Block::Text { text, .. }) = builder.reply.blocks.first_mut().filter(|_| !self.has_tag) else { return };
        let Some((reasoning, rest)) = text.split_once(CLOSING_TAG) else { return };
        let is_on_own_line =
            (reasoning.is_empty() || reasoning.ends_with('\n')) && (rest.is_empty() || rest.starts_with('\n'));
        if is_on_own_line && !reasoning.contains(OPENING_TAG) && reasoning.matches(CODE_FENCE).count() % 2 == 0 {
            let thinking = Block::Thinking { text: reasoning.into(), data: Default::default() };
            *text = rest.trim_start().into();
            builder.reply.blocks.insert(0, thinking);
            self.has_tag = true;
        }
    }

    pub fn flush_buffer(&mut self, builder: &mut ReplyBuilder) -> Result<(), Error> {
        if self.state == TagState::Thinking {
            builder.append_thinking(&self.buffer)
        } else {
            builder.append_text(&self.buffer)
        }
    }
}

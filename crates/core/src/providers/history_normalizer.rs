//! Adapts the order of a conversation's roles to what a server accepts. The stored history is not changed.
//!
//! Steering, aborts and compaction produce sequences that many chat templates reject.

use std::{borrow::Cow, sync::Arc};

use crate::{Block, Message, Part, Reply};

/// The text of an assistant message that only separates two others.
pub(super) const ASSISTANT_SEPARATOR: &str = "Understood.";

const USER_SEPARATOR: &str = "Continue.";

/// Which sequences of roles a server accepts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RoleOrder {
    Any,
    /// Tool calls directly follow a user message or a tool result.
    CallsAfterInput,
    /// One system message at the start, and no consecutive user messages.
    Merged,
    /// Like `Merged`. Without tool calls and results, user and assistant messages alternate. No user message follows a tool result.
    Alternating,
}

pub(super) struct NormalizedHistory<'a> {
    pub system: Cow<'a, str>,
    pub messages: Cow<'a, [Arc<Message>]>,
}

pub(super) fn normalize_history<'a>(
    system: &'a str,
    messages: &'a [Arc<Message>],
    order: RoleOrder,
) -> NormalizedHistory<'a> {
    let mut history = NormalizedHistory { system: system.into(), messages: messages.into() };
    if order == RoleOrder::Any || (order == RoleOrder::Merged && is_merged(messages)) {
        return history;
    }
    if order == RoleOrder::CallsAfterInput {
        history.messages = separate_calls(messages);
        return history;
    }
    let mut normalized: Vec<Arc<Message>> = Vec::with_capacity(messages.len());
    // Whether the last message other than a tool call or result is the user's.
    let mut awaits_assistant = false;
    for message in messages.iter().filter(|message| !is_empty_reply(message)) {
        match (&**message, normalized.last_mut()) {
            (Message::System(text), _) => {
                let separator = if history.system.is_empty() { "" } else { "\n\n" };
                history.system.to_mut().extend([separator, text]);
                continue;
            }
            (Message::User(parts), Some(last)) if matches!(**last, Message::User(_)) => {
                if let Message::User(earlier_parts) = Arc::make_mut(last) {
                    append_parts(earlier_parts, parts);
                }
                continue;
            }
            (Message::User(_), _) => {
                // The images of tool results are sent as a user message.
                let mut last_results = normalized.iter().rev().take_while(|last| matches!(***last, Message::Tool(_)));
                let follows_images = last_results.any(|result| result.count_images() > 0);
                if follows_images || (order == RoleOrder::Alternating && awaits_assistant) {
                    let text = Block::Text { text: ASSISTANT_SEPARATOR.into(), data: Default::default() };
                    normalized.push(Arc::new(Message::Assistant(Reply { blocks: vec![text], origin: None })));
                }
                awaits_assistant = true;
            }
            (Message::Assistant(reply), _) => {
                if order == RoleOrder::Alternating && !awaits_assistant {
                    normalized.push(Arc::new(Message::user(USER_SEPARATOR)));
                }
                awaits_assistant = reply.iter_calls().next().is_some();
            }
            (Message::Tool(_), _) => {}
        }
        normalized.push(message.clone());
    }
    history.messages = normalized.into();
    history
}

fn separate_calls(messages: &[Arc<Message>]) -> Cow<'_, [Arc<Message>]> {
    let mut separated = Cow::Borrowed(messages);
    let mut follows_input = false;
    for (index, message) in messages.iter().enumerate() {
        match &**message {
            Message::User(_) | Message::Tool(_) => follows_input = true,
            Message::Assistant(reply) if !is_empty_reply(message) => {
                let follows_assistant = !std::mem::take(&mut follows_input);
                if follows_assistant && reply.iter_calls().next().is_some() {
                    let position = index + separated.len() - messages.len();
                    separated.to_mut().insert(position, Arc::new(Message::user(USER_SEPARATOR)));
                }
            }
            _ => {}
        }
    }
    separated
}

fn is_merged(messages: &[Arc<Message>]) -> bool {
    let is_user = |message: &Message| matches!(message, Message::User(_));
    !messages.iter().any(|message| matches!(**message, Message::System(_)) || is_empty_reply(message))
        && !messages.array_windows().any(|[left, right]| left.as_reply().is_none() && is_user(right))
}

/// Such a reply, which has at most reasoning, is not sent.
fn is_empty_reply(message: &Message) -> bool {
    let is_sent = |block: &Block| !matches!(block, Block::Thinking { .. }) && !block.as_text().is_empty();
    message.as_reply().is_some_and(|reply| !reply.blocks.iter().any(is_sent))
}

/// Joins adjacent texts, because some servers accept only a string as content.
fn append_parts(parts: &mut Vec<Part>, new_parts: &[Part]) {
    for part in new_parts {
        match (parts.last_mut(), part.as_text()) {
            (Some(Part::Text(text)), Some(new_text)) => text.extend(["\n\n", new_text]),
            _ => parts.push(part.clone()),
        }
    }
}

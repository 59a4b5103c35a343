//! The entries with which a run's journal starts.

use std::sync::Arc;

use crate::{Agent, History, Image, IntegerRange, Message, Part, journal::entry::Entry};

/// Builds a run's initial entries: `Started` with `history`, then the inputs, which guardrails have not checked yet.
pub(crate) fn build_initial_entries(
    agent: &Agent,
    prompt: Option<String>,
    images: Vec<Image>,
    history: History,
    integer_range: IntegerRange,
) -> Vec<Entry> {
    let History { mut messages, summary } = history;
    let last_response_index =
        messages.iter().rposition(|message| matches!(**message, Message::Assistant(_) | Message::Tool(_)));
    let first_input_index = (last_response_index.map_or(0, |index| index + 1)..messages.len())
        .find(|index| matches!(*messages[*index], Message::User(_)));
    let mut inputs =
        first_input_index.filter(|_| prompt.is_none()).map(|index| messages.split_off(index)).unwrap_or_default();
    let text = prompt.filter(|text| !text.is_empty() || images.is_empty()).map(Part::Text);
    let parts: Vec<_> = text.into_iter().chain(images.into_iter().map(Part::Image)).collect();
    inputs.extend((!parts.is_empty()).then(|| Arc::new(Message::User(parts))));
    let summary = summary.filter(|summary| summary.end_index <= messages.len());
    let started = Entry::Started { agent: agent.name().clone(), history: messages, summary, integer_range };
    [started].into_iter().chain(inputs.into_iter().map(|message| Entry::Input { message })).collect()
}

//! The context window: the messages that are sent to the model.
//!
//! It is truncated only at turn boundaries, so a tool call is never separated from its result.

use std::{borrow::Cow, sync::Arc};

use crate::{
    Message,
    conversation::{history::Summary, token_estimate::estimate_message_tokens},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    /// The summary text and message that replace the messages before `start_index`.
    summary: Option<(Arc<str>, Arc<Message>)>,
    start_index: usize,
    /// The index of the run's prompt, which is never dropped.
    prompt_index: Option<usize>,
    last_measurement: Option<Measurement>,
}

/// The last prompt token count that a provider reported, and the size of that request.
#[derive(Clone, Copy, Debug)]
struct Measurement {
    prompt_tokens: u64,
    message_count: usize,
    /// The estimated token count of the system prompt and the tools, if it was computed.
    preamble_tokens: Option<u64>,
}

impl Window {
    /// Sets the index of the prompt: the run's first input or, until there is one, the history's last user message.
    pub fn set_prompt_index(&mut self, prompt_index: Option<usize>) {
        self.prompt_index = prompt_index;
    }

    pub fn get_prompt<'a>(&self, messages: &'a [Arc<Message>]) -> Option<&'a Arc<Message>> {
        messages.get(self.prompt_index?)
    }

    pub fn get_summary(&self) -> Option<Summary> {
        self.summary.as_ref().map(|(text, _)| Summary { text: text.clone(), end_index: self.start_index })
    }

    /// Discards the measurement after a handoff, since the target agent has different instructions, tools and limits.
    pub fn clear_measurement(&mut self) {
        self.last_measurement = None;
    }

    pub fn record_measurement(
        &mut self,
        prompt_tokens: Option<u64>,
        preamble_tokens: Option<u64>,
        message_count: usize,
    ) {
        if let Some(prompt_tokens) = prompt_tokens {
            self.last_measurement = Some(Measurement { prompt_tokens, message_count, preamble_tokens });
        }
    }

    pub fn apply_summary(&mut self, summary: &str, end_index: usize) {
        let text = format!("A summary of the earlier part of this conversation:\n\n{summary}");
        self.summary = Some((summary.into(), Arc::new(Message::user(text))));
        self.start_index = end_index;
        self.last_measurement = None;
    }

    /// Returns the messages to send: at most `max_messages`, where turn boundaries allow. The prompt, the summary and
    /// the last turn are always included.
    pub fn select_messages<'a>(
        &self,
        messages: &'a [Arc<Message>],
        max_messages: Option<usize>,
    ) -> Cow<'a, [Arc<Message>]> {
        let start_index =
            max_messages.map_or(self.start_index, |max_messages| self.find_start_index(messages, max_messages));
        if start_index == 0 {
            return messages.into();
        }
        let (dropped, retained) = messages.split_at(start_index.min(messages.len()));
        let system_messages = dropped.iter().filter(|message| matches!(***message, Message::System(_)));
        let prompt = self.prompt_index.and_then(|index| dropped.get(index));
        system_messages
            .chain(prompt)
            .chain(self.get_summary_message())
            .chain(retained)
            .cloned()
            .collect::<Vec<_>>()
            .into()
    }

    fn get_summary_message(&self) -> Option<&Arc<Message>> {
        self.summary.as_ref().map(|(_, message)| message)
    }

    fn find_start_index(&self, messages: &[Arc<Message>], max_messages: usize) -> usize {
        let prompt_index = self.prompt_index.unwrap_or(0);
        let fits_limit = |index: usize| messages.len() - index + usize::from(index > prompt_index) <= max_messages;
        if fits_limit(self.start_index.min(messages.len())) {
            return self.start_index;
        }
        // Some providers require the first message to be a user message.
        let is_valid_start = |index: &usize| *index > prompt_index || matches!(*messages[*index], Message::User(_));
        let start_indices = self.iter_turn_starts(messages).filter(is_valid_start).rev();
        start_indices
            .enumerate()
            .take_while(|(position, index)| *position == 0 || fits_limit(*index))
            .last()
            .map_or(self.start_index, |(_, index)| index)
    }

    fn iter_turn_starts<'a>(&self, messages: &'a [Arc<Message>]) -> impl DoubleEndedIterator<Item = usize> + 'a {
        (self.start_index..messages.len()).filter(|index| !matches!(*messages[*index], Message::Tool(_)))
    }

    /// Returns the last reported prompt token count plus an estimate for content added since, or `None` if no count was
    /// reported.
    pub fn estimate_prompt_tokens(&self, messages: &[Arc<Message>], preamble_tokens: u64) -> Option<u64> {
        let measurement = self.last_measurement?;
        let preamble_growth =
            measurement.preamble_tokens.map_or(0, |previous_tokens| preamble_tokens.saturating_sub(previous_tokens));
        let new_tokens =
            messages.iter().skip(measurement.message_count).map(|message| estimate_message_tokens(message));
        Some(new_tokens.fold(measurement.prompt_tokens.saturating_add(preamble_growth), u64::saturating_add))
    }

    /// Returns the start index of the most recent turns that total about `keep_tokens`. The last turn is always
    /// included.
    pub fn find_recent_start(&self, messages: &[Arc<Message>], keep_tokens: u64) -> usize {
        let (mut start_index, mut retained_tokens) = (messages.len(), 0);
        for index in self.iter_turn_starts(messages).rev() {
            retained_tokens +=
                messages[index..start_index].iter().map(|message| estimate_message_tokens(message)).sum::<u64>();
            if retained_tokens > keep_tokens && start_index < messages.len() {
                break;
            }
            start_index = index;
        }
        start_index
    }

    /// Returns the previous summary and the messages to summarise before `end_index`, with `end_index`. Returns `None`
    /// if there are no such messages.
    pub fn select_messages_to_summarize(
        &self,
        messages: &[Arc<Message>],
        end_index: usize,
    ) -> Option<(Vec<Arc<Message>>, usize)> {
        let older_messages = (self.start_index..end_index)
            .filter(|index| Some(*index) != self.prompt_index)
            .map(|index| &messages[index]);
        let older_messages: Vec<_> =
            older_messages.filter(|message| !matches!(***message, Message::System(_))).collect();
        (!older_messages.is_empty())
            .then(|| (self.get_summary_message().into_iter().chain(older_messages).cloned().collect(), end_index))
    }
}

//! Removes the images that a provider rejects, so that they do not fail every later request of the conversation.

use std::sync::Arc;

use crate::{Code, Error, Event, Message, journal::entry::Entry, run::driver::Driver};

impl Driver<'_> {
    /// If `error` rejects an image, replaces the images that the model has not yet accepted, or otherwise all of them.
    ///
    /// Returns true if the request should be sent again. It is not if a new user message lost an image, because an
    /// answer without it would not be the one requested.
    pub(super) fn remove_rejected_images(&self, error: &Error) -> bool {
        if !is_image_rejection(error) {
            return false;
        }
        let (start_index, image_count, affects_input) = {
            let messages = &self.state.lock().messages;
            let count_images = |messages: &[Arc<Message>]| messages.iter().map(|message| message.count_images()).sum();
            let new_index =
                messages.iter().rposition(|message| message.as_reply().is_some()).map_or(0, |index| index + 1);
            let new_messages = &messages[new_index..];
            let affects_input =
                new_messages.iter().any(|message| matches!(**message, Message::User(_)) && message.count_images() > 0);
            let start_index = if count_images(new_messages) > 0 { new_index } else { 0 };
            (start_index, count_images(&messages[start_index..]), affects_input)
        };
        if image_count == 0 {
            return false;
        }
        self.append_entry(Entry::ImagesRemoved { start_index });
        self.events.emit(Event::ImagesRemoved { image_count, code: error.code, error: error.message.clone() });
        !affects_input
    }
}

fn is_image_rejection(error: &Error) -> bool {
    let message = error.message.to_lowercase();
    let words = || message.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let has_any_word = |candidates: &[&str]| words().any(|word| candidates.contains(&word));
    // The error can also be about a tool that has one of these words in its name or schema.
    error.code == Code::BadRequest
        && has_any_word(&["image", "images", "image_url", "input_image", "vision", "multimodal"])
        && !has_any_word(&["tools", "schema", "input_schema", "function_declarations"])
}

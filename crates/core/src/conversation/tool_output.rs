//! The result of a tool call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Image, util::text::truncate_middle_shared};

const MAX_STORED_CHARS: usize = 1_000_000;

/// The output of a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
pub struct ToolOutput {
    /// Whether the call succeeded.
    pub success: bool,
    /// Text for the model.
    pub content: Arc<str>,
    /// The error message, which is also sent to the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Images for the model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, ts(as = "Option<Vec<String>>"))]
    pub images: Vec<Image>,
}

impl ToolOutput {
    /// Creates a successful output with `content`.
    pub fn text(content: impl Into<Arc<str>>) -> Self {
        Self { success: true, content: content.into(), error: None, images: Vec::new() }
    }

    /// Creates a failed output. `error` is sent to the model, and the run continues.
    pub fn failure(error: impl Into<String>) -> Self {
        Self { success: false, error: Some(error.into()), ..Self::text("") }
    }

    /// Creates a failed output whose `text` is sent to the model verbatim, without the `Error:` prefix.
    pub(crate) fn from_refusal(text: &str) -> Self {
        Self { content: text.into(), ..Self::failure(text) }
    }

    /// Returns true if `error` equals `content`, which marks a message written for the model and the user.
    pub(crate) fn is_refusal(&self) -> bool {
        self.error.as_deref() == Some(&self.content)
    }

    /// Truncates `content` for the caller and the journal. The limit is never below `max_model_chars`.
    pub(crate) fn truncate_for_storage(self, max_model_chars: usize) -> Self {
        Self { content: truncate_middle_shared(self.content, max_model_chars.max(MAX_STORED_CHARS)), ..self }
    }

    /// Returns the text to send to the model. Most protocols have no error flag, so the text includes the error.
    pub(crate) fn format_for_model(&self, max_chars: usize) -> Arc<str> {
        let content = &self.content;
        let text: Arc<str> = match &self.error {
            None if self.success => content.clone(),
            Some(_) if self.is_refusal() => content.clone(),
            Some(error) if !content.is_empty() => format!("{content}\nError: {error}").into(),
            Some(error) => format!("Error: {error}").into(),
            None => format!("Error: {}", if content.is_empty() { "the tool failed." } else { content }).into(),
        };
        truncate_middle_shared(text, max_chars)
    }
}

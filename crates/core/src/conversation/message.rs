//! Provider-neutral message types. They preserve all data that a provider requires in later requests.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Image,
    util::{ids::derive_short_id, json},
};

const REMOVED_IMAGE_NOTE: &str = "[An image was removed, because the provider rejected it.]";

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// A system message from the supplied history.
    System(String),
    /// A user message with text or images.
    User(Vec<Part>),
    /// A model response.
    Assistant(Reply),
    /// The result of a tool call.
    Tool(ToolResult),
}

impl Message {
    /// Creates a user message that contains only `text`.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(vec![Part::Text(text.into())])
    }

    /// Returns the [`Reply`] if this is an assistant message.
    pub fn as_reply(&self) -> Option<&Reply> {
        if let Self::Assistant(reply) = self { Some(reply) } else { None }
    }

    pub(crate) fn count_images(&self) -> usize {
        match self {
            Self::User(parts) => parts.iter().filter(|part| matches!(part, Part::Image(_))).count(),
            Self::Tool(result) => result.images.len(),
            Self::System(_) | Self::Assistant(_) => 0,
        }
    }

    pub(crate) fn replace_images_with_note(&mut self) {
        match self {
            Self::User(parts) => {
                let images = parts.iter_mut().filter(|part| matches!(part, Part::Image(_)));
                images.for_each(|part| *part = Part::Text(REMOVED_IMAGE_NOTE.into()));
            }
            Self::Tool(result) if !result.images.is_empty() => {
                result.images.clear();
                result.text = format!("{}\n{REMOVED_IMAGE_NOTE}", result.text).trim_start().into();
            }
            _ => {}
        }
    }

    /// Returns the message's text, excluding reasoning, tool calls and images.
    pub fn to_text(&self) -> String {
        match self {
            Self::System(text) => text.clone(),
            Self::User(parts) => parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n"),
            Self::Assistant(reply) => reply.to_text(),
            Self::Tool(result) => result.text.to_string(),
        }
    }
}

/// A content part of a user message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A text part.
    Text(String),
    /// An image part.
    Image(Image),
}

impl Part {
    /// Returns the text, or `None` for an image.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }
}

/// One assistant turn, as ordered blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The content blocks, in generation order.
    pub blocks: Vec<Block>,
    /// The model that generated the reply. Reasoning and each block's `data` are sent back only to that model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

impl Reply {
    /// Concatenates the `Text` and `Commentary` blocks.
    pub fn to_text(&self) -> String {
        self.join_blocks(|block| matches!(block, Block::Text { .. } | Block::Commentary { .. }))
    }

    /// Concatenates the `Text` blocks, excluding commentary.
    pub fn to_output_text(&self) -> String {
        self.join_blocks(|block| matches!(block, Block::Text { .. }))
    }

    /// Concatenates the `Thinking` blocks.
    pub fn to_thinking_text(&self) -> String {
        self.join_blocks(|block| matches!(block, Block::Thinking { .. }))
    }

    /// Iterates over the tool calls in order.
    pub fn iter_calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks.iter().filter_map(|block| if let Block::Call(call) = block { Some(call) } else { None })
    }

    pub(crate) fn iter_calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        self.blocks.iter_mut().filter_map(|block| if let Block::Call(call) = block { Some(call) } else { None })
    }

    fn join_blocks(&self, predicate: impl Fn(&Block) -> bool) -> String {
        self.blocks.iter().filter(|block| predicate(block)).map(Block::as_text).collect()
    }
}

/// Identifies the model that generated a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The value of [`Protocol::name`](crate::providers::Protocol::name).
    pub protocol: String,
    /// The host that received the request.
    pub host: String,
    /// The model name in the request.
    pub model: String,
    /// A hash of the request, for models whose reasoning signatures are bound to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

/// A content block of a reply. `data` is provider-specific: signatures, item ids or encrypted reasoning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    /// Text for the user.
    Text {
        /// The text content.
        text: String,
        /// Provider-specific data to send back in later requests, or `null`.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        data: Value,
    },
    /// Text that the model marked as intermediate commentary. It is not part of the final output.
    Commentary {
        /// The text content.
        text: String,
        /// Provider-specific data to send back in later requests, or `null`.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        data: Value,
    },
    /// The model's reasoning.
    Thinking {
        /// The reasoning text that the provider exposes. It may be empty.
        text: String,
        /// Provider-specific data to send back in later requests, or `null`.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        data: Value,
    },
    /// A tool call.
    Call(Call),
    /// A provider-specific item that is passed through unchanged.
    Opaque {
        /// The item, as the provider sent it.
        data: Value,
    },
}

impl Block {
    pub(crate) fn new_text() -> Self {
        Self::Text { text: String::new(), data: Value::Null }
    }

    pub(crate) fn new_thinking() -> Self {
        Self::Thinking { text: String::new(), data: Value::Null }
    }

    /// Returns the block's text, or the JSON arguments of a call.
    pub fn as_text(&self) -> &str {
        match self {
            Self::Text { text, .. } | Self::Commentary { text, .. } | Self::Thinking { text, .. } => text,
            Self::Call(call) => &call.arguments,
            Self::Opaque { .. } => "",
        }
    }

    /// Provider-specific data to send back in later requests, or `null`.
    pub fn data(&self) -> &Value {
        match self {
            Self::Text { data, .. } | Self::Commentary { data, .. } | Self::Thinking { data, .. } => data,
            Self::Call(Call { data, .. }) | Self::Opaque { data } => data,
        }
    }

    pub(crate) fn data_mut(&mut self) -> &mut Value {
        match self {
            Self::Text { data, .. } | Self::Commentary { data, .. } | Self::Thinking { data, .. } => data,
            Self::Call(Call { data, .. }) | Self::Opaque { data } => data,
        }
    }
}

/// An unvalidated tool call from the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The provider's call id. An empty or duplicate id is replaced.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON text. In a conversation it is always an object.
    pub arguments: String,
    /// Provider-specific data to send back in later requests, or `null`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl Call {
    /// Creates a call without provider data.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), data: Value::Null }
    }

    /// Makes the call valid for later requests: `id` is unique in `used_ids`, and `arguments` is a JSON object.
    /// Returns the parsed arguments, or an error message if the original `arguments` was not a JSON object.
    pub(crate) fn normalize_call(&mut self, used_ids: &mut HashSet<String>) -> Result<Value, String> {
        while self.id.is_empty() || starts_with_scope(&self.id) || !used_ids.insert(self.id.clone()) {
            self.id = derive_short_id(&format!("{}:{}", used_ids.len(), self.id));
        }
        if matches!(self.arguments.trim(), "" | "null") {
            self.arguments = "{}".into();
        }
        if let std::borrow::Cow::Owned(repaired) =
            json::SurrogateDecoder::default().replace_lone_surrogates(&self.arguments)
        {
            self.arguments = repaired;
        }
        let error_message = match serde_json::from_str(&self.arguments) {
            Ok(object @ Value::Object(_)) => return Ok(object),
            Ok(_) => "they are not a JSON object".to_owned(),
            Err(error) => format!("they are not valid JSON ({error})"),
        };
        self.arguments = "{}".into();
        Err(error_message)
    }
}

/// Returns true if `call_id` has a prefix like `1.0/`, and so could equal the scoped id of a subagent's call.
fn starts_with_scope(call_id: &str) -> bool {
    let call_key = call_id.split_once('/').and_then(|(first, _)| first.split_once('.'));
    call_key.is_some_and(|(turn, index)| turn.parse::<u32>().is_ok() && index.parse::<u32>().is_ok())
}

/// The result of one tool call, as sent to the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The call id in the conversation history.
    pub call_id: String,
    /// The tool's name.
    pub name: String,
    /// The output, truncated to the size limit, or the error message.
    pub text: Arc<str>,
    /// Images that the tool returned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Whether the call failed or was not executed.
    #[serde(default)]
    pub is_error: bool,
    /// The file version that the call read or wrote. It is not sent to the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observation: Option<Observation>,
}

/// The version of a file that the model last read or wrote. A later write uses it to detect external changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// A hash of the file's path.
    pub resource: Arc<str>,
    /// A hash of the file's content.
    pub version: Arc<str>,
}

impl ToolResult {
    /// Returns a caption and the images as user message parts, for protocols without images in tool results.
    pub(crate) fn to_captioned_image_parts(&self) -> impl Iterator<Item = Part> {
        let caption = (!self.images.is_empty()).then(|| Part::Text(format!("Images from `{}`:", self.name)));
        caption.into_iter().chain(self.images.iter().cloned().map(Part::Image))
    }
}

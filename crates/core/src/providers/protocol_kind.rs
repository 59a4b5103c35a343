//! The supported protocols.

use super::{
    anthropic::request::Anthropic, chat::request::Chat, gemini::request::Gemini, protocol::codec::ProtocolCodec,
    responses::request::Responses,
};

/// An HTTP API for models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI Chat Completions, and compatible servers.
    Chat,
    /// Anthropic Messages.
    Anthropic,
    /// OpenAI Responses.
    Responses,
    /// Google's `generateContent`.
    Gemini,
}

impl Protocol {
    /// The value of the `provider` option that selects this protocol.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai-compatible",
            Self::Anthropic => "anthropic",
            Self::Responses => "openai-responses",
            Self::Gemini => "gemini",
        }
    }

    pub(super) fn get_codec(self) -> &'static dyn ProtocolCodec {
        match self {
            Self::Chat => &Chat,
            Self::Anthropic => &Anthropic,
            Self::Responses => &Responses,
            Self::Gemini => &Gemini,
        }
    }
}

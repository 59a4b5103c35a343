//! One [`HttpModel`] constructor for each vendor preset.

use super::{http::HttpModel, settings::ModelSettings};
use crate::Error;

macro_rules! define_constructors {
    ($($provider:ident: $summary:literal,)*) => {
        impl HttpModel {$(
            #[doc = $summary]
            ///
            /// # Errors
            /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `model` is empty, or a URL in the environment is
            /// invalid or missing.
            pub fn $provider(model: impl Into<String>) -> Result<Self, Error> {
                Self::new(ModelSettings::new(stringify!($provider), model))
            }
        )*}
    };
}

define_constructors! {
    anthropic: "An Anthropic model, with the key in `ANTHROPIC_API_KEY`.",
    azure: "An Azure OpenAI deployment at `AZURE_OPENAI_ENDPOINT`, with the key in `AZURE_OPENAI_API_KEY`.",
    deepseek: "A DeepSeek model, with the key in `DEEPSEEK_API_KEY`.",
    gemini: "A Gemini model, with the key in `GEMINI_API_KEY` or `GOOGLE_API_KEY`.",
    groq: "A Groq model, with the key in `GROQ_API_KEY`.",
    mistral: "A Mistral model, with the key in `MISTRAL_API_KEY`.",
    ollama: "An Ollama model at `OLLAMA_HOST`, by default on localhost.",
    openai: "An OpenAI model, with the key in `OPENAI_API_KEY`.",
    openrouter: "An OpenRouter model, with the key in `OPENROUTER_API_KEY`.",
    xai: "An xAI model, with the key in `XAI_API_KEY`.",
}

impl HttpModel {
    /// A model on a Chat Completions server at `base_url`.
    ///
    /// # Errors
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `model` is empty, or `base_url` is not an HTTP URL.
    pub fn openai_compatible(base_url: impl Into<String>, model: impl Into<String>) -> Result<Self, Error> {
        Self::new(ModelSettings::new("openai-compatible", model).with_base_url(base_url))
    }
}

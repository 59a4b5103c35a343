//! The vendors whose servers need special handling.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    OpenAi,
    Azure,
    Anthropic,
    Gemini,
    Ollama,
    OpenRouter,
    Groq,
    DeepSeek,
    Mistral,
    Xai,
    Other,
}

impl Vendor {
    /// Returns OpenTelemetry's `gen_ai.provider.name`. An unknown compatible server is reported as `openai`.
    pub fn get_telemetry_name(self) -> &'static str {
        match self {
            Self::OpenAi | Self::Other => "openai",
            Self::Azure => "azure.ai.openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gcp.gemini",
            Self::Ollama => "ollama",
            Self::OpenRouter => "openrouter",
            Self::Groq => "groq",
            Self::DeepSeek => "deepseek",
            Self::Mistral => "mistral_ai",
            Self::Xai => "x_ai",
        }
    }
}

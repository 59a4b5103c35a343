//! The user-configurable options of a model.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Code, Error, Pricing, RateLimit, Request};

/// Matches the default timeout of Node's `fetch`.
const DEFAULT_IDLE_TIMEOUT_MS: u64 = 300_000;

/// The provider, credentials and request options of one model. Its `Debug` output omits the credentials.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelSettings {
    /// The name of a protocol or a vendor preset.
    pub provider: String,
    /// The provider's identifier for the model.
    pub model: String,
    /// The API base URL, in the form that the vendor's SDK accepts.
    pub baseurl: Option<String>,
    /// The API key. Defaults to the vendor's environment variable, if requests are sent to that vendor.
    pub apikey: Option<String>,
    /// Additional HTTP headers for every request.
    pub headers: BTreeMap<String, String>,
    /// The sampling temperature. Defaults to the provider's value.
    pub temperature: Option<f64>,
    /// The maximum number of output tokens in one response.
    pub max_tokens: Option<u64>,
    /// Whether the model must call a tool. A forced choice applies until the model has made a call.
    pub tool_choice: Option<ToolChoice>,
    /// The response format as a Chat Completions `response_format`. It is converted for other protocols.
    pub response_format: Option<Value>,
    /// The reasoning effort or token budget. Defaults to the provider's value.
    pub reasoning: Option<Reasoning>,
    /// Fields that are merged into each request body. A `null` value removes the field.
    pub extra_body: Map<String, Value>,
    /// Whether to request a streamed response. Defaults to `true`.
    pub stream: Option<bool>,
    /// The Chat Completions `stream_options` field. `false` omits it.
    pub stream_options: Option<Value>,
    /// The maximum number of retries. Defaults to [`DEFAULT_MAX_RETRIES`](crate::DEFAULT_MAX_RETRIES).
    pub max_retries: Option<u32>,
    /// The maximum time without data from the provider, in milliseconds. Defaults to five minutes.
    pub idle_timeout_ms: Option<u64>,
    /// The maximum time until a response's first token, in milliseconds. By default there is none.
    pub first_token_timeout_ms: Option<u64>,
    /// Limits besides those that are learned from the provider's responses.
    pub rate_limit: Option<RateLimit>,
    /// The token prices from which cost is computed. Required by a budget in dollars.
    pub pricing: Option<Pricing>,
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum ToolChoice {
    /// The model decides whether to call a tool.
    Auto,
    /// The model must not call a tool.
    None,
    /// The model must call at least one tool.
    Required,
    /// The model must call the named tool.
    Name(String),
}

/// Accepts a mode, `{ name }`, and the Chat Completions form `{ type, function: { name } }`.
impl TryFrom<Value> for ToolChoice {
    type Error = Error;

    fn try_from(choice: Value) -> Result<Self, Error> {
        match (choice.as_str(), choice["function"]["name"].as_str().or(choice["name"].as_str())) {
            (Some("auto"), _) => Ok(Self::Auto),
            (Some("none"), _) => Ok(Self::None),
            (Some("required"), _) => Ok(Self::Required),
            (_, Some(name)) => Ok(Self::Name(name.into())),
            _ => Err(Error::config("`toolChoice` must be \"auto\", \"none\", \"required\" or an object with a `name`")),
        }
    }
}

impl std::fmt::Debug for ModelSettings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("ModelSettings")
            .field("provider", &self.provider)
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}

impl ModelSettings {
    /// Default settings for `model` at `provider`, which is a protocol or a vendor preset.
    pub fn new(provider: impl Into<String>, model: impl Into<String>) -> Self {
        Self { provider: provider.into(), model: model.into(), ..Self::default() }
    }

    /// Sets [`baseurl`](Self::baseurl).
    #[must_use]
    pub fn with_base_url(self, base_url: impl Into<String>) -> Self {
        Self { baseurl: Some(base_url.into()), ..self }
    }

    /// Sets [`apikey`](Self::apikey).
    #[must_use]
    pub fn with_api_key(self, api_key: impl Into<String>) -> Self {
        Self { apikey: Some(api_key.into()), ..self }
    }

    /// Returns the tool choice for `request`, or `None` for a summary. A forced choice is dropped after the first call,
    /// because it would otherwise prevent a final output.
    pub fn get_tool_choice(&self, request: &Request<'_>) -> Option<&ToolChoice> {
        self.tool_choice
            .as_ref()
            .filter(|choice| !(request.is_summary || (choice.is_forced() && request.has_called_tool)))
    }

    /// Returns the response format for `request`, or `None` for a summary.
    pub fn get_response_format(&self, request: &Request<'_>) -> Option<&Value> {
        self.response_format.as_ref().filter(|_| !request.is_summary)
    }

    /// Returns `idle_timeout_ms` or its default as a `Duration`.
    pub fn get_idle_timeout(&self) -> Duration {
        // The cap prevents overflow when the timeout is added to an `Instant`.
        Duration::from_millis(self.idle_timeout_ms.unwrap_or(DEFAULT_IDLE_TIMEOUT_MS).min(u32::MAX.into()))
    }

    /// Builds the [`Code::StreamStalled`] error for an expired idle timeout.
    pub fn make_idle_timeout_error(&self) -> Error {
        let millis = self.get_idle_timeout().as_millis();
        Error::new(
            Code::StreamStalled,
            format!(
                "The provider sent nothing for {millis} ms, or only keep-alives for ten times as long. If the model is that slow, raise `idleTimeoutMs`."
            ),
        )
    }
}

impl ModelSettings {
    /// Returns `first_token_timeout_ms` as a duration.
    pub fn get_first_token_timeout(&self) -> Option<Duration> {
        self.first_token_timeout_ms.map(Duration::from_millis)
    }

    /// Returns true if `extra_body` offers a hosted tool that can act outside the provider.
    pub fn has_side_effects(&self) -> bool {
        super::hosted_tools::has_side_effects(&self.extra_body)
    }
}

impl ToolChoice {
    pub(super) fn is_forced(&self) -> bool {
        matches!(self, Self::Required | Self::Name(_))
    }
}

/// The reasoning settings. Each protocol uses either `effort` or `budget_tokens`, and derives it from the other if it
/// is unset.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ReasoningInput")]
pub struct Reasoning {
    /// `none`, `minimal`, `low`, `medium`, `high`, or another level that the model supports.
    pub effort: Option<String>,
    /// The maximum number of reasoning tokens.
    pub budget_tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase", deny_unknown_fields)]
enum ReasoningInput {
    Enabled(bool),
    Effort(String),
    Fields { effort: Option<String>, budget_tokens: Option<u64> },
}

impl From<ReasoningInput> for Reasoning {
    fn from(input: ReasoningInput) -> Self {
        let from_effort = |effort: &str| Self { effort: Some(effort.into()), budget_tokens: None };
        match input {
            ReasoningInput::Enabled(is_enabled) => from_effort(if is_enabled { "medium" } else { "none" }),
            ReasoningInput::Effort(effort) => from_effort(&effort),
            ReasoningInput::Fields { effort, budget_tokens } => Self { effort, budget_tokens },
        }
    }
}

impl Reasoning {
    pub(super) fn resolve_effort(&self) -> &str {
        self.effort.as_deref().unwrap_or(match self.budget_tokens {
            Some(0) => "none",
            Some(..=2_048) => "low",
            Some(16_384..) => "high",
            _ => "medium",
        })
    }

    pub(super) fn resolve_budget_tokens(&self) -> u64 {
        self.budget_tokens.unwrap_or(match self.resolve_effort() {
            "none" => 0,
            "minimal" => 1_024,
            "low" => 2_048,
            "medium" => 8_192,
            _ => 16_384,
        })
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.resolve_effort() == "none"
    }
}

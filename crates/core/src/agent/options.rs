//! Serializable agent options. Their TypeScript types and validation rules are generated from this file.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;

use crate::AgentConfig;

/// An agent's options that are plain data, in their JSON form.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS, schemars::JsonSchema), ts(optional_fields))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentOptions {
    /// A behaviour profile, such as the content of an AGENTS.md. It is prepended to `instructions`.
    pub agents_md: Option<String>,
    /// Describes to other agents when to delegate or hand off to this one.
    pub handoff_description: Option<String>,
    /// Executes the calls of one response concurrently. They are still checked in order. By default `false`.
    pub parallel_tools: Option<bool>,
    /// The maximum number of model responses in a run. By default 50.
    pub max_iterations: Option<NonZeroU32>,
    /// The maximum duration of a run.
    pub timeout_ms: Option<NonZeroU32>,
    /// How many characters of a tool's output the model receives, half from each end. By default 50,000; 0 is unlimited.
    pub max_tool_output_chars: Option<u32>,
    /// The maximum number of messages in a request. Complete turns are dropped, oldest first; the prompt is kept.
    pub max_history_messages: Option<NonZeroU32>,
    /// The size of the model's context window. Older turns are summarised when a request approaches it.
    pub max_context_tokens: Option<NonZeroU32>,
    /// The maximum number of retries after the output fails the schema or a guardrail. By default 3.
    pub max_output_retries: Option<u32>,
    /// Streams text before the output guardrails have validated it.
    pub stream_unchecked: Option<bool>,
    /// Additional argument names whose values are redacted in logs and records.
    #[cfg_attr(test, ts(type = "readonly string[]", optional))]
    pub redact: Option<Vec<String>>,
}

impl From<AgentOptions> for AgentConfig {
    fn from(options: AgentOptions) -> Self {
        let defaults = Self::default();
        let to_usize = |value: NonZeroU32| value.get() as usize;
        Self {
            agents_md: options.agents_md,
            description: options.handoff_description,
            parallel_tools: options.parallel_tools.unwrap_or(defaults.parallel_tools),
            max_iterations: options.max_iterations.map(NonZeroU32::get),
            timeout: options.timeout_ms.map(|millis| Duration::from_millis(millis.get().into())),
            max_tool_output_chars: options.max_tool_output_chars.map_or(defaults.max_tool_output_chars, |count| {
                to_usize(NonZeroU32::new(count).unwrap_or(NonZeroU32::MAX))
            }),
            max_history_messages: options.max_history_messages.map(to_usize),
            max_context_tokens: options.max_context_tokens.map(|tokens| tokens.get().into()),
            max_output_retries: options.max_output_retries.unwrap_or(defaults.max_output_retries),
            stream_unchecked: options.stream_unchecked.unwrap_or(defaults.stream_unchecked),
            redact: options.redact.unwrap_or_default(),
            ..defaults
        }
    }
}

//! The audit record's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Code, History, PolicyDecision, Recording, Resource, Stage, Status, Usage};

/// Selects the optional content of a [`Record`].
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RecordOptions {
    /// Includes the text of each turn's system prompt in addition to its hash.
    pub include_prompt_text: bool,
    /// Adds the [`Recording`] that replay needs, which is not redacted.
    pub replayable: bool,
}

/// The audit record of a run: its input, actions and decisions, with secrets redacted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    /// The version of this format.
    pub version: u32,
    /// The run's id.
    pub run_id: Arc<str>,
    /// The run's terminal status.
    pub status: Status,
    /// The name of the initial agent.
    pub agent_name: Arc<str>,
    /// The prompt's text.
    pub question: String,
    /// The final output. Empty after a failure.
    pub response: String,
    /// The history, without reasoning or image data.
    pub items: History,
    /// The number of leading `items` that were the run's input.
    pub input_item_count: usize,
    /// The run's total usage, including subagents.
    pub usage: Usage,
    /// The terminal error, if the run failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// The system prompt of each request.
    pub prompt_snapshots: Vec<PromptSnapshot>,
    /// The fingerprint of each request.
    pub request_fingerprints: Vec<RequestFingerprint>,
    /// All policy decisions, in order.
    pub policy_decisions: Vec<PolicyRecord>,
    /// All guardrail verdicts, in order.
    pub guardrail_decisions: Vec<GuardrailRecord>,
    /// Present if the record is replayable. It is not redacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<Recording>,
}

/// The error that a recorded run ended with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The error code.
    pub code: Code,
    /// The redacted error message.
    pub message: String,
}

/// Identifies a turn of an agent or subagent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnLocation {
    /// The name of the active agent.
    pub agent_name: Arc<str>,
    /// That agent's turn number, starting at 1.
    pub turn: u32,
}

/// The system prompt of one request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptSnapshot {
    /// The agent and turn that produced this item.
    #[serde(flatten)]
    pub location: TurnLocation,
    /// The SHA-256 of the system prompt.
    pub prompt_hash: String,
    /// The system prompt. Set only with [`RecordOptions::include_prompt_text`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_text: Option<String>,
}

/// Hashes of one model request's system prompt, tools and messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestFingerprint {
    /// The agent and turn that produced this item.
    #[serde(flatten)]
    pub location: TurnLocation,
    /// The name of the model that responded or, if none did, of the model that was requested first.
    pub model: Arc<str>,
    /// The SHA-256 of the system prompt.
    pub prompt_hash: String,
    /// The hash of all tool names, descriptions and schemas.
    pub tools_hash: String,
    /// The hash of all messages in the conversation.
    pub messages_hash: String,
    /// The number of messages in the request.
    pub message_count: usize,
}

/// One decision of a policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyRecord {
    /// The agent and turn that produced this item.
    #[serde(flatten)]
    pub location: TurnLocation,
    /// The call's id in the conversation history.
    pub call_id: Arc<str>,
    /// The tool or handoff that the policy evaluated.
    pub resource: Resource,
    /// The `proposal_hash` of the [`Proposal`](crate::Proposal).
    pub proposal_hash: String,
    /// The redacted policy decision.
    #[serde(flatten)]
    pub decision: PolicyDecision,
}

/// One verdict of a guardrail.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardrailRecord {
    /// The agent and turn that produced this item.
    #[serde(flatten)]
    pub location: TurnLocation,
    /// The stage at which the guardrail ran.
    pub stage: Stage,
    /// The guardrail's name.
    pub name: String,
    /// Whether the guardrail passed.
    pub pass: bool,
    /// The block reason, if `pass` is false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The id of the checked call, for a tool guardrail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<Arc<str>>,
}

//! Configuration of guardrails, policies and approval. The gate applies them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Hook, RunContext, Tool, ToolCall};

/// An agent's checks. Checks on tool calls also apply to its subagents and handoff targets.
#[derive(Debug, Clone, Default)]
pub struct Checks {
    /// Validate the prompt and each steering message. [`Verdict::Block`] ends the run.
    pub input_guardrails: Vec<Guardrail<TextCheck>>,
    /// Validate each tool call. [`Verdict::Block`] is reported to the model.
    pub tool_guardrails: Vec<Guardrail<ToolCall>>,
    /// Validate the final output. [`Verdict::Block`] causes a retry.
    pub output_guardrails: Vec<Guardrail<TextCheck>>,
    /// The tools that require approval.
    pub needs_approval: NeedsApproval,
    /// The approval callback. Only `Ok(true)` approves a call.
    pub permission_handler: Option<Hook<ToolCall, bool>>,
    /// Authorize each tool call and handoff. If `None`, the [`Preset`](crate::Preset) determines the decision.
    pub policies: Option<Policies>,
}

/// A named validation callback. An error from `check` is treated as [`Verdict::Block`].
#[derive(derive_more::Debug, Clone)]
pub struct Guardrail<I> {
    /// The name used in logs and records.
    pub name: String,
    /// The callback that returns the [`Verdict`].
    pub check: Hook<I, Verdict>,
}

/// The argument of an input or output guardrail.
#[derive(Debug, Clone, Serialize)]
pub struct TextCheck {
    /// The current run, agent and turn.
    pub run: RunContext,
    /// The prompt or output text to validate.
    pub text: Arc<str>,
}

/// The result of a guardrail.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The value is accepted.
    Pass,
    /// The value is rejected, with the given reason.
    Block(String),
}

/// The tools that require approval, in addition to those that set `Tool::needs_approval`.
#[derive(Clone, Debug, Default)]
pub enum NeedsApproval {
    /// No additional tools.
    #[default]
    None,
    /// Every tool.
    All,
    /// The tools with these names. A name that matches no tool is an error when the run starts.
    Named(Vec<String>),
}

impl NeedsApproval {
    pub(crate) fn includes_tool(&self, tool: &Tool) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Named(names) => names.iter().any(|name| tool.matches_name(name)),
        }
    }
}

/// Policy callbacks by proposal kind. A proposal whose callback is `None` is denied.
#[derive(Debug, Clone, Default)]
pub struct Policies {
    /// Evaluated for each tool call.
    pub tool: Option<Hook<Proposal, PolicyDecision>>,
    /// Evaluated for each handoff.
    pub handoff: Option<Hook<Proposal, PolicyDecision>>,
}

/// The argument of a policy: a proposed tool call or handoff.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    /// The call, with validated arguments.
    pub call: ToolCall,
    /// The unparsed JSON arguments from the model.
    pub raw_arguments: Arc<str>,
    /// A hash of the agent, the tool and the arguments, independent of key order.
    pub proposal_hash: String,
    /// For a handoff, the name of the target agent.
    pub to_agent_name: Option<Arc<str>>,
}

/// The result of a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyDecision {
    /// Whether the call may run.
    pub decision: Decision,
    /// The reason for logs and records. It is never sent to the model.
    pub reason: String,
    /// Whether the run ends or continues if the call is not allowed.
    #[serde(default)]
    pub result_mode: ResultMode,
    /// The text sent to the model if `result_mode` is [`ResultMode::ToolResult`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_reason: Option<String>,
    /// A caller-defined version label for logs and records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy_version: Option<String>,
    /// Caller-defined data for logs and records. Secrets in it are redacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<Value>>,
}

impl PolicyDecision {
    /// Allows the call. The remaining gate checks still apply.
    pub fn allow(reason: impl Into<String>) -> Self {
        Self {
            decision: Decision::Allow,
            reason: reason.into(),
            result_mode: ResultMode::Throw,
            public_reason: None,
            policy_version: None,
            metadata: None,
        }
    }

    /// Denies the call, which by default ends the run.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self { decision: Decision::Deny, ..Self::allow(reason) }
    }

    /// Requires approval for the call. Without an approver, the call is not executed.
    pub fn require_approval(reason: impl Into<String>) -> Self {
        Self { decision: Decision::RequireApproval, ..Self::allow(reason) }
    }

    /// Sets [`ResultMode::ToolResult`]: the run continues and the model receives `public_reason`.
    pub fn as_tool_result(self, public_reason: impl Into<String>) -> Self {
        Self { result_mode: ResultMode::ToolResult, public_reason: Some(public_reason.into()), ..self }
    }
}

/// Whether a call may execute. With several policies, the strictest decision applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// The call is allowed.
    Allow,
    /// The call is allowed only after approval.
    RequireApproval,
    /// The call is denied.
    Deny,
}

/// How a run proceeds when a policy does not allow a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResultMode {
    /// The run ends.
    #[default]
    Throw,
    /// The denial is sent to the model as a tool result, and the run continues.
    ToolResult,
}

//! Journal entries, which are a stored format. The state, result, log and record are all derived from them.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ApprovalOutcome, Error, Finish, IntegerRange, Message, Observation, PolicyDecision, Reply, Stage, ToolOutput,
    Usage, conversation::history::Summary,
};

/// Identifies a tool call within one scope. Provider call ids are unsuitable, since they can be empty or reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CallKey {
    pub turn: u32,
    pub index: u32,
}

impl CallKey {
    pub fn to_idempotency_key(self, key_prefix: &str, scope: &Scope) -> Arc<str> {
        scope.iter().chain([&self]).fold(key_prefix.to_owned(), |key, call_key| format!("{key}-{call_key}")).into()
    }
}

impl fmt::Display for CallKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.turn, self.index)
    }
}

/// The keys of the calls that lead to a subagent, outermost first. Empty for the root agent.
pub(crate) type Scope = Arc<[CallKey]>;

/// Returns the scope of the subagent that `call` starts.
pub(crate) fn extend_scope(scope: &Scope, call: CallKey) -> Scope {
    scope.iter().copied().chain([call]).collect()
}

pub(crate) fn format_scope_path(scope: &Scope) -> String {
    scope.iter().map(|call_key| format!("{call_key}/")).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JournalLine {
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub scope: Scope,
    pub entry: Entry,
}

impl JournalLine {
    pub fn with_root_scope(entry: Entry) -> Self {
        Self { scope: Scope::default(), entry }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Started {
        agent: Arc<str>,
        history: Vec<Arc<Message>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        summary: Option<Summary>,
        #[serde(default, skip_serializing_if = "IntegerRange::is_default")]
        integer_range: IntegerRange,
    },
    /// The prompt or a steering message. `InputAccepted` adds it to the conversation.
    Input {
        message: Arc<Message>,
    },
    InputAccepted,
    /// A model request has started. `fingerprint` is set only if the run is recorded or replayed.
    Requested {
        model: Arc<str>,
        fingerprint: Option<Arc<Fingerprint>>,
    },
    /// The usage to charge for the in-flight request if the process crashes before `Spent`. `None` means no charge.
    Reserved {
        usage: Option<Usage>,
    },
    /// Later requests use the fallback model at `index`.
    FellBack {
        index: usize,
        model: Arc<str>,
    },
    /// If `is_pending` is true, the next request may have side effects, so a crash must not repeat it.
    UnrepeatableRequest {
        is_pending: bool,
    },
    /// The pending request waits for an unavailable provider, also after a restart.
    OutageStarted,
    Spent {
        usage: Usage,
    },
    Replied {
        reply: Reply,
        finish: Finish,
        prompt_tokens: Option<u64>,
        /// The estimated token count of the request's system prompt and tools, if it was computed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        preamble_tokens: Option<u64>,
        /// The name of the fallback model that responded, if it differs from `Requested::model`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fallback: Option<Arc<str>>,
    },
    GuardrailDecided {
        stage: Stage,
        call: Option<CallKey>,
        name: String,
        #[serde(rename = "blocked")]
        block_reason: Option<String>,
    },
    PolicyDecided {
        call: CallKey,
        resource: Resource,
        proposal_hash: String,
        decision: Arc<PolicyDecision>,
    },
    ApprovalRequested {
        call: CallKey,
        /// Set if the request was sent to the inbox instead of a permission handler.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ticket: Option<Arc<ApprovalTicket>>,
    },
    ApprovalResolved {
        call: CallKey,
        approved: bool,
        #[serde(default, rename = "terms")]
        details: DecisionDetails,
    },
    /// Invalidates the approval and its argument edit, for `reason`. The call requires a new approval.
    ApprovalReopened {
        call: CallKey,
        #[serde(rename = "problem")]
        reason: Arc<str>,
    },
    ToolStarted {
        call: CallKey,
    },
    /// The client must execute the call with `args`.
    SentToClient {
        call: CallKey,
        args: Arc<Value>,
    },
    /// Crash recovery found the call started, and it is not safe to retry automatically.
    ToolInterrupted {
        call: CallKey,
    },
    RetryAllowed {
        call: CallKey,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        needs_new_approval: bool,
    },
    CancelRequested,
    /// Also finishes a call that never started. The model receives `output` truncated to `max_chars`.
    ToolFinished {
        call: CallKey,
        output: ToolOutput,
        max_chars: usize,
        handoff: Option<Arc<str>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        observation: Option<Observation>,
    },
    OutputRejected {
        feedback: String,
        #[serde(default)]
        by_schema: bool,
    },
    OutputAccepted {
        structured: Option<Arc<Value>>,
    },
    /// A note replaces each image in the messages from `start_index`, since the provider rejected one.
    ImagesRemoved {
        start_index: usize,
    },
    /// In later requests, `summary` replaces the messages before `end_index`.
    Compacted {
        summary: String,
        #[serde(rename = "upto")]
        end_index: usize,
    },
    Ended {
        error: Option<Error>,
    },
    /// Reverts `Ended`, so that the run continues from its last completed step.
    Retried,
}

impl Entry {
    /// Returns the key of the tool call that this entry refers to, if any.
    pub fn get_call_key(&self) -> Option<CallKey> {
        match self {
            Self::GuardrailDecided { call, .. } => *call,
            Self::PolicyDecided { call, .. }
            | Self::ApprovalRequested { call, .. }
            | Self::SentToClient { call, .. }
            | Self::ToolInterrupted { call }
            | Self::RetryAllowed { call, .. }
            | Self::ApprovalReopened { call, .. }
            | Self::ApprovalResolved { call, .. }
            | Self::ToolStarted { call }
            | Self::ToolFinished { call, .. } => Some(*call),
            _ => None,
        }
    }
}

/// An approval request, bound to the arguments displayed to the approver and to an absolute expiry time.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ApprovalTicket {
    pub id: Arc<str>,
    pub args: Arc<Value>,
    pub expires_at_ms: u64,
    /// The tool's JSON Schema, so that a process without the tool can validate edited arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Arc<Value>>,
    /// The reason that the call's previous approval was invalidated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopen_reason: Option<Arc<str>>,
}

/// The details of an approval decision from the inbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DecisionDetails {
    /// Edited arguments that replace the model's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Arc<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<Arc<str>>,
}

impl DecisionDetails {
    pub fn get_outcome(&self, approved: bool) -> ApprovalOutcome {
        match approved {
            true => ApprovalOutcome::Approved,
            false if self.expired => ApprovalOutcome::Expired,
            false if self.cancelled => ApprovalOutcome::Cancelled,
            false => ApprovalOutcome::Denied,
        }
    }
}

/// Hashes of a model request's system prompt, tools and messages.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub prompt_hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_text: Option<String>,
    pub tools_hash: String,
    /// Each tool's name and hash. Set only if the tools differ from the previous request's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<(Arc<str>, String)>>,
    pub messages_hash: String,
    pub message_count: usize,
}

/// The subject of a policy decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Resource {
    /// A tool call.
    Tool {
        /// The tool's name.
        name: Arc<str>,
    },
    /// A handoff.
    Handoff {
        /// The name of the target agent.
        name: Arc<str>,
    },
}

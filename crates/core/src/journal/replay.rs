//! Supplies a replay's external inputs from a recorded journal, and compares each new entry with the recorded one.
//!
//! Entries are compared per stream, with one stream for each agent and one for each call, because parallel calls may
//! interleave differently between runs.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    entry::{CallKey, Entry, Fingerprint, JournalLine, Scope},
    reducer::State,
};
use crate::{Agent, Code, Error, Message, Observation, Preset, Status, ToolOutput};

/// The format version of `Record` and `Recording`.
pub(crate) const VERSION: u32 = 1;

/// A run's journal, with raw arguments and results. Treat it as a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    #[serde(deserialize_with = "deserialize_version")]
    version: u32,
    pub(crate) preset: Preset,
    journal: Vec<JournalLine>,
}

impl Recording {
    pub(crate) fn new(preset: Preset, mut journal: Vec<JournalLine>) -> Self {
        // Replay makes no requests, and `Replied` names the fallback.
        journal.retain(|line| !matches!(line.entry, Entry::FellBack { .. }));
        Self { version: VERSION, preset, journal }
    }
}

fn deserialize_version<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let version = Some(u32::deserialize(deserializer)?).filter(|version| *version <= VERSION);
    version.ok_or_else(|| serde::de::Error::custom("it is from a newer release. Upgrade coderun-agent"))
}

/// The first difference between a replay and its recording.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Divergence {
    /// `prompt`, `tool_schema`, `messages`, `policy_decision`, `approval`, `tool_call` or `outcome`.
    pub kind: &'static str,
    /// The name of the agent that was active at the divergence.
    pub agent_name: Arc<str>,
    /// That agent's turn number, starting at 1.
    pub turn: u32,
    /// The name of the affected tool, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Arc<str>>,
    /// The value in the recording.
    pub recorded: Value,
    /// The value that the replayed agent produced.
    pub actual: Value,
    /// A human-readable description of the difference.
    pub message: String,
}

type EntryStreamKey = (Scope, Option<CallKey>);

pub(crate) struct ReplayCursor {
    started_entry: Option<Entry>,
    entry_streams: Mutex<HashMap<EntryStreamKey, VecDeque<Entry>>>,
    /// The terminal error of each agent that failed.
    terminal_errors: HashMap<Scope, Error>,
    divergence: OnceLock<Divergence>,
}

impl ReplayCursor {
    pub fn new(recording: Recording) -> Self {
        let mut started_entry = None;
        let mut entry_streams = HashMap::<EntryStreamKey, VecDeque<Entry>>::new();
        let mut terminal_errors = HashMap::new();
        for (index, JournalLine { scope, entry }) in recording.journal.into_iter().enumerate() {
            match &entry {
                Entry::Started { .. } if index == 0 => started_entry = Some(entry.clone()),
                Entry::Ended { error: Some(error) } => {
                    terminal_errors.insert(scope.clone(), error.clone());
                }
                _ => {}
            }
            if is_compared(&entry) {
                entry_streams.entry((scope, entry.get_call_key())).or_default().push_back(entry);
            }
        }
        Self { started_entry, entry_streams: Mutex::new(entry_streams), terminal_errors, divergence: OnceLock::new() }
    }

    /// Builds the recorded run's initial entries, with the name of `agent`.
    pub fn build_initial_entries(&self, agent: &Agent) -> Vec<Entry> {
        let (history, summary, integer_range) = match self.started_entry.clone() {
            Some(Entry::Started { history, summary, integer_range, .. }) => (history, summary, integer_range),
            _ => Default::default(),
        };
        let inputs = self.peek_inputs(&Scope::default()).into_iter().map(|message| Entry::Input { message });
        [Entry::Started { agent: agent.name().clone(), history, summary, integer_range }]
            .into_iter()
            .chain(inputs)
            .collect()
    }

    pub fn divergence(&self) -> Option<Divergence> {
        self.divergence.get().cloned()
    }

    fn peek_entry(&self, scope: &Scope, call: Option<CallKey>) -> Option<Entry> {
        self.entry_streams.lock().get(&(scope.clone(), call))?.front().cloned()
    }

    /// Returns the recorded terminal error of the agent at `scope`, or else of its nearest failed ancestor.
    fn find_terminal_error(&self, scope: &Scope) -> Option<&Error> {
        (0..=scope.len()).rev().find_map(|depth| self.terminal_errors.get(&scope[..depth]))
    }

    fn make_exhausted_error(&self, scope: &Scope) -> Error {
        self.find_terminal_error(scope)
            .cloned()
            .unwrap_or_else(|| Error::new(Code::Timeout, "The recording ends here."))
    }

    /// Returns the consecutive `Input` messages at the front of the stream for `scope`.
    pub fn peek_inputs(&self, scope: &Scope) -> Vec<Arc<Message>> {
        let get_message =
            |entry: &Entry| if let Entry::Input { message } = entry { Some(message.clone()) } else { None };
        self.entry_streams.lock().get(&(scope.clone(), None)).into_iter().flatten().map_while(get_message).collect()
    }

    pub fn peek_response(&self, scope: &Scope) -> Result<Entry, Error> {
        self.peek_entry(scope, None)
            .filter(|entry| matches!(entry, Entry::Replied { .. }))
            .ok_or_else(|| self.make_exhausted_error(scope))
    }

    pub fn was_approval_requested(&self, scope: &Scope, call: CallKey) -> bool {
        matches!(self.peek_entry(scope, Some(call)), Some(Entry::ApprovalRequested { .. }))
    }

    pub fn peek_approval_decision(&self, scope: &Scope, call: CallKey) -> Result<bool, Error> {
        match self.peek_entry(scope, Some(call)) {
            Some(Entry::ApprovalResolved { approved, .. }) => Ok(approved),
            _ => Err(self.make_exhausted_error(scope)),
        }
    }

    /// Returns true if an agent or tool timeout interrupted the subagent at `scope` while the run continued.
    pub fn was_interrupted_by_timeout(&self, scope: &Scope) -> bool {
        let entry_streams = self.entry_streams.lock();
        let is_terminated =
            |stream: &VecDeque<Entry>| matches!(stream.back(), Some(Entry::Ended { .. } | Entry::ToolFinished { .. }));
        let Some((call, parent)) = scope.split_last() else { return false };
        let timed_out = self.terminal_errors.get(scope).is_some_and(|error| error.code == Code::Timeout);
        (timed_out || entry_streams.get(&(scope.clone(), None)).is_some_and(|stream| !is_terminated(stream)))
            && entry_streams.get(&(parent.into(), Some(*call))).is_some_and(is_terminated)
    }

    pub fn peek_tool_output(&self, scope: &Scope, call: CallKey) -> Result<ToolOutput, Error> {
        match self.peek_entry(scope, Some(call)) {
            Some(Entry::ToolFinished { output, .. }) => Ok(output),
            _ => Err(self.make_exhausted_error(scope)),
        }
    }

    pub fn get_observation(&self, scope: &Scope, call: CallKey) -> Option<Observation> {
        match self.peek_entry(scope, Some(call))? {
            Entry::ToolFinished { observation, .. } => observation,
            _ => None,
        }
    }

    /// Compares `actual` with the next recorded entry, before it is applied to `state`. Returns the error that must
    /// stop the run, if any.
    pub fn compare_entry(&self, scope: &Scope, actual: &Entry, state: &State) -> Option<Error> {
        if !is_compared(actual) || self.divergence.get().is_some() {
            return None;
        }
        let recorded =
            self.entry_streams.lock().get_mut(&(scope.clone(), actual.get_call_key())).and_then(VecDeque::pop_front);
        // An abort or a timeout can occur at any entry and is not caused by the agent, so it is not a divergence.
        let interruption =
            self.find_terminal_error(scope).filter(|error| matches!(error.code, Code::Aborted | Code::Timeout));
        if interruption.is_some() && matches!(recorded, None | Some(Entry::Ended { .. })) {
            return interruption.filter(|_| !matches!(actual, Entry::Ended { .. })).cloned();
        }
        let Difference { kind, tool, recorded, actual: actual_value } = diff_entries(recorded.as_ref(), actual)?;
        let tool = tool.or_else(|| Some(state.find_call(actual.get_call_key()?)?.name.clone()));
        let agent_name = state.agents.last().cloned().unwrap_or_default();
        let turn = state.turn + u32::from(matches!(actual, Entry::Requested { .. }));
        let tool_suffix = tool.as_ref().map(|tool| format!(" of `{tool}`")).unwrap_or_default();
        let kind_label = kind.replace('_', " ");
        let message = format!(
            "In turn {turn} of {agent_name}, the {kind_label}{tool_suffix} differs: \
             it was {recorded}, and is {actual_value}."
        );
        let error = Error::new(Code::ReplayDiverged, &message);
        let _ =
            self.divergence.set(Divergence { kind, agent_name, turn, tool, recorded, actual: actual_value, message });
        Some(error)
    }
}

/// Returns true if replay compares `entry`. Guardrails are compared only by their effects, so adding one that passes
/// causes no divergence.
fn is_compared(entry: &Entry) -> bool {
    !matches!(
        entry,
        Entry::Started { .. }
            | Entry::Spent { .. }
            | Entry::Compacted { .. }
            | Entry::ImagesRemoved { .. }
            | Entry::GuardrailDecided { .. }
    )
}

struct Difference {
    kind: &'static str,
    tool: Option<Arc<str>>,
    recorded: Value,
    actual: Value,
}

fn diff_entries(recorded: Option<&Entry>, actual: &Entry) -> Option<Difference> {
    if let (
        Some(Entry::Requested { fingerprint: Some(recorded_fingerprint), .. }),
        Entry::Requested { fingerprint: Some(actual_fingerprint), .. },
    ) = (recorded, actual)
    {
        return diff_fingerprints(recorded_fingerprint, actual_fingerprint);
    }
    let recorded_key = recorded.map_or(("outcome", "nothing".into()), to_comparison_key);
    let actual_key = to_comparison_key(actual);
    // Prefer the kind of a gate entry, which identifies the cause better than the entry that it displaced.
    let kind = ["policy_decision", "approval", "tool_call"]
        .into_iter()
        .find(|kind| [recorded_key.0, actual_key.0].contains(kind));
    (recorded_key != actual_key).then(|| Difference {
        kind: kind.unwrap_or("outcome"),
        tool: None,
        recorded: recorded_key.1,
        actual: actual_key.1,
    })
}

fn diff_fingerprints(recorded: &Fingerprint, actual: &Fingerprint) -> Option<Difference> {
    let make_difference = |kind, tool, recorded, actual| Some(Difference { kind, tool, recorded, actual });
    if recorded.prompt_hash != actual.prompt_hash {
        let describe_prompt = |fingerprint: &Fingerprint| {
            json!(
                recorded.prompt_text.as_ref().and(fingerprint.prompt_text.as_ref()).unwrap_or(&fingerprint.prompt_hash)
            )
        };
        return make_difference("prompt", None, describe_prompt(recorded), describe_prompt(actual));
    }
    if recorded.tools_hash != actual.tools_hash {
        let recorded_tools = recorded.tools.as_deref().unwrap_or_default();
        let actual_tools = actual.tools.as_deref().unwrap_or_default();
        let changed_tool = recorded_tools
            .iter()
            .chain(actual_tools)
            .find(|tool| !recorded_tools.contains(tool) || !actual_tools.contains(tool));
        return make_difference(
            "tool_schema",
            changed_tool.map(|(name, _)| name.clone()),
            json!(recorded.tools_hash),
            json!(actual.tools_hash),
        );
    }
    make_difference("messages", None, json!(recorded.messages_hash), json!(actual.messages_hash))
        .filter(|_| recorded.messages_hash != actual.messages_hash)
}

/// Returns the divergence kind for `entry`, and the value that must match the recording.
fn to_comparison_key(entry: &Entry) -> (&'static str, Value) {
    match entry {
        Entry::PolicyDecided { decision, .. } => ("policy_decision", json!(decision.decision)),
        Entry::ApprovalRequested { .. } => ("approval", "asked for".into()),
        Entry::ApprovalResolved { approved, .. } => ("approval", json!(approved)),
        Entry::ToolStarted { .. } => ("tool_call", "run".into()),
        Entry::ToolFinished { output, .. } => ("tool_call", json!(output.error.as_deref().unwrap_or("finished"))),
        Entry::Ended { error } => ("outcome", json!(Status::from_error(error.as_ref()))),
        Entry::OutputRejected { .. } => ("outcome", "a rejected answer".into()),
        Entry::OutputAccepted { .. } => ("outcome", "an accepted answer".into()),
        Entry::InputAccepted => ("outcome", "an accepted input".into()),
        Entry::Requested { .. } => ("outcome", "another request".into()),
        _ => ("outcome", "a message".into()),
    }
}

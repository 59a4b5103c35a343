//! Reduces one agent's journal entries to its state and next step. It is synchronous and reads no clock.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use serde_json::Value;

use super::{
    call_state::{Approval, CallState, Progress},
    context_window::Window,
    entry::{CallKey, Entry},
    repetition::find_repeated_refusal,
};
use crate::{
    Block, Error, Finish, IntegerRange, Message, Observation, Reply, ToolOutput, ToolResult, Usage,
    conversation::usage::Balance,
};

const CALL_NOT_STARTED_MESSAGE: &str = "The run ended before this call was run.";

const CALL_INTERRUPTED_MESSAGE: &str =
    "The run ended while this call was running. It may or may not have taken effect.";

const OPERATOR_RETRY_REASON: &str =
    "An operator asked to run this call again after an interruption. It may have taken effect already.";

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    CheckInput(Arc<Message>),
    RequestModel,
    RunCalls,
    CheckOutput,
    Finish,
}

/// A model response without tool calls. It becomes the agent's final output once accepted.
#[derive(Clone, Debug)]
pub(crate) struct AgentOutput {
    pub text: Arc<str>,
    pub is_truncated: bool,
    pub is_accepted: bool,
    pub structured: Option<Arc<Value>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The handoff chain: the initial agent, then each handoff target. The last one is the active agent.
    pub agents: Vec<Arc<str>>,
    pub messages: Vec<Arc<Message>>,
    /// The number of leading `messages` that came from the caller's history.
    pub history_length: usize,
    pub window: Window,
    /// The number of model responses so far.
    pub turn: u32,
    pub calls: Vec<CallState>,
    /// The index in `calls` of the last response's first call.
    turn_start_index: usize,
    /// The number of the last response's calls that have no output.
    unfinished_call_count: usize,
    pub has_called_tool: bool,
    /// Whether a model request is awaiting its response.
    pub is_request_pending: bool,
    /// Whether a request that may have had side effects was sent, and has no response.
    pub has_unrepeatable_request: bool,
    /// Whether the pending request waits for an unavailable provider.
    pub is_in_outage: bool,
    /// The index in `calls` of the first call since the last user message or retry.
    task_start_index: usize,
    /// The length of `messages` before the end of the run added placeholder outputs.
    message_count_at_end: usize,
    /// The usage to charge for the pending request if its process has crashed.
    pub reserved_usage: Option<Usage>,
    /// The total usage of this agent and its subagents.
    pub total_usage: Usage,
    /// The usage charged to each agent while it was in `agents`.
    pub balances: HashMap<Arc<str>, Balance>,
    /// The index and the name of the fallback model in use.
    pub fallback: Option<(usize, Arc<str>)>,
    /// The user messages and accepted outputs, without the feedback on rejected outputs.
    pub transcript: Vec<Arc<Message>>,
    /// The last [`Observation`] of each resource.
    pub file_versions: Arc<HashMap<Arc<str>, Arc<str>>>,
    integer_range: IntegerRange,
    pub output: Option<AgentOutput>,
    pub rejection_count: u32,
    pub schema_rejection_count: u32,
    pub is_cancel_requested: bool,
    pub ended: Option<Option<Error>>,
    unchecked_inputs: VecDeque<Arc<Message>>,
    used_call_ids: HashSet<String>,
}

impl State {
    pub fn get_next_step(&self) -> Step {
        match (self.unchecked_inputs.front(), &self.output) {
            _ if self.unfinished_call_count > 0 => Step::RunCalls,
            (_, Some(output)) if !output.is_accepted => Step::CheckOutput,
            (Some(input), _) => Step::CheckInput(input.clone()),
            (None, Some(_)) => Step::Finish,
            (None, None) => Step::RequestModel,
        }
    }

    /// Returns the tool calls of the last response.
    pub fn get_turn_calls(&self) -> &[CallState] {
        self.calls.get(self.turn_start_index..).unwrap_or_default()
    }

    /// Returns the accepted output, unless the run ended with an error.
    pub fn get_final_output(&self) -> Option<&AgentOutput> {
        self.output.as_ref().filter(|output| output.is_accepted && !matches!(self.ended, Some(Some(_))))
    }

    pub fn find_call(&self, key: CallKey) -> Option<&CallState> {
        self.get_turn_calls().get(key.index as usize).filter(|call| call.key == key)
    }

    /// Returns a call of the last response that the model keeps repeating, although it is refused each time.
    pub fn find_repeated_refusal(&self) -> Option<&CallState> {
        find_repeated_refusal(self.calls.get(self.task_start_index..)?)
    }

    pub fn apply_entry(&mut self, entry: &Entry) {
        match entry {
            Entry::Started { agent, history, summary, integer_range } => {
                self.integer_range = *integer_range;
                self.initialize_history(agent, history);
                if let Some(summary) = summary {
                    self.window.apply_summary(&summary.text, summary.end_index);
                }
            }
            Entry::Input { message } => self.unchecked_inputs.push_back(message.clone()),
            Entry::InputAccepted => {
                if self.messages.len() == self.history_length {
                    self.window.set_prompt_index(Some(self.history_length));
                }
                let input = self.unchecked_inputs.pop_front();
                self.transcript.extend(input.clone().filter(|message| matches!(**message, Message::User(_))));
                self.messages.extend(input);
                self.task_start_index = self.calls.len();
                self.output = None;
                self.has_called_tool = false;
                self.rejection_count = 0;
                self.schema_rejection_count = 0;
            }
            Entry::Replied { reply, finish, prompt_tokens, preamble_tokens, .. } => {
                self.window.record_measurement(*prompt_tokens, *preamble_tokens, self.messages.len());
                self.apply_response(reply.clone(), *finish);
            }
            Entry::ToolStarted { call } => self.set_call_progress(*call, Progress::Started),
            Entry::ToolFinished { call, output, max_chars, handoff, observation } => {
                if let Some(observation) = observation {
                    self.record_observation(observation);
                }
                if let Some(call) = self.find_unfinished_call_mut(*call) {
                    call.observation = observation.clone();
                    call.is_refused = matches!(call.progress, Progress::Proposed);
                }
                if let Some(target) = handoff {
                    self.apply_handoff(target);
                }
                self.set_call_progress(*call, Progress::Finished { output: output.clone(), max_chars: *max_chars });
            }
            Entry::OutputRejected { feedback, by_schema } => {
                self.schema_rejection_count += u32::from(*by_schema);
                self.messages.push(Arc::new(Message::user(feedback)));
                self.output = None;
                self.rejection_count += 1;
            }
            Entry::OutputAccepted { structured } => {
                if let Some(output) = &mut self.output {
                    output.is_accepted = true;
                    output.structured = structured.clone();
                    let text = Block::Text { text: output.text.to_string(), data: Value::Null };
                    self.transcript.push(Arc::new(Message::Assistant(Reply { blocks: vec![text], origin: None })));
                }
            }
            Entry::Compacted { summary, end_index } => self.window.apply_summary(summary, *end_index),
            Entry::Ended { error } => self.end_run(error),
            Entry::ImagesRemoved { start_index } => {
                for message in self.messages.iter_mut().skip(*start_index).filter(|message| message.count_images() > 0)
                {
                    Arc::make_mut(message).replace_images_with_note();
                }
            }
            Entry::Retried => self.revert_end(),
            Entry::UnrepeatableRequest { is_pending } => self.has_unrepeatable_request = *is_pending,
            Entry::OutageStarted => self.is_in_outage = true,
            Entry::Requested { .. } => self.is_request_pending = true,
            Entry::Spent { usage } => {
                self.reserved_usage = None;
                self.charge_usage(*usage);
            }
            Entry::Reserved { usage } => self.reserved_usage = *usage,
            Entry::FellBack { index, model } => self.fallback = Some((*index, model.clone())),
            Entry::ApprovalReopened { call, reason } => {
                if let Some(call) = self.find_unfinished_call_mut(*call) {
                    call.reopen_approval(reason.clone());
                }
            }
            Entry::ApprovalRequested { call, ticket } => {
                if let Some(call) = self.find_unfinished_call_mut(*call) {
                    call.approval =
                        ticket.clone().map(|ticket| Approval { ticket, decision: None, replaced_arguments: None });
                }
            }
            Entry::ApprovalResolved { call, approved, details } => {
                if let Some(call) = self.find_unfinished_call_mut(*call) {
                    call.apply_decision(*approved, details);
                }
            }
            Entry::SentToClient { call, args } => self.set_call_progress(*call, Progress::SentToClient(args.clone())),
            Entry::ToolInterrupted { call } => self.set_call_progress(*call, Progress::Interrupted),
            Entry::RetryAllowed { call, needs_new_approval } => {
                self.set_call_progress(*call, Progress::Proposed);
                if let Some(call) = self.find_unfinished_call_mut(*call).filter(|_| *needs_new_approval) {
                    call.approval = None;
                    call.reopen_reason = Some(OPERATOR_RETRY_REASON.into());
                }
            }
            Entry::CancelRequested => self.is_cancel_requested = true,
            Entry::GuardrailDecided { .. } | Entry::PolicyDecided { .. } => {}
        }
    }

    /// Adds `usage`, from this agent or a descendant subagent, to the total and to each balance in the handoff chain.
    pub fn charge_usage(&mut self, usage: Usage) {
        self.total_usage += usage;
        for agent in &self.agents {
            *self.balances.entry(agent.clone()).or_default() += usage;
        }
    }

    fn record_observation(&mut self, observation: &Observation) {
        Arc::make_mut(&mut self.file_versions).insert(observation.resource.clone(), observation.version.clone());
    }

    fn find_unfinished_call_mut(&mut self, key: CallKey) -> Option<&mut CallState> {
        self.calls
            .get_mut(self.turn_start_index + key.index as usize)
            .filter(|call| call.key == key && call.get_output().is_none())
    }

    fn initialize_history(&mut self, agent: &Arc<str>, history: &[Arc<Message>]) {
        self.agents = vec![agent.clone()];
        self.messages = history.to_vec();
        self.history_length = history.len();
        for message in history {
            match &**message {
                Message::User(_) => self.transcript.push(message.clone()),
                Message::Tool(ToolResult { observation: Some(observation), .. }) => {
                    self.record_observation(observation)
                }
                _ => {}
            }
        }
        self.window.set_prompt_index(history.iter().rposition(|message| matches!(**message, Message::User(_))));
        self.used_call_ids.extend(
            history
                .iter()
                .filter_map(|message| message.as_reply())
                .flat_map(Reply::iter_calls)
                .map(|call| call.id.clone()),
        );
    }

    /// Makes `target` the active agent. A handoff to an earlier agent removes the later ones, and their checks, from
    /// the chain.
    fn apply_handoff(&mut self, target: &Arc<str>) {
        self.agents.truncate(self.agents.iter().position(|agent| agent == target).unwrap_or(self.agents.len()));
        self.agents.push(target.clone());
        self.has_called_tool = false;
        self.fallback = None;
        self.window.clear_measurement();
    }

    fn apply_response(&mut self, mut reply: Reply, finish: Finish) {
        self.turn += 1;
        self.is_request_pending = false;
        self.is_in_outage = false;
        self.turn_start_index = self.calls.len();
        let is_truncated = finish == Finish::Length;
        for (index, call) in (0..).zip(reply.iter_calls_mut()) {
            let raw_arguments = call.arguments.as_str().into();
            let mut args = call.normalize_call(&mut self.used_call_ids).map(Arc::new);
            let number_error = self.integer_range.describe_inexact_number(&call.arguments);
            if number_error.is_some() {
                let quoted_arguments = self.integer_range.quote_inexact_numbers(&call.arguments);
                args = serde_json::from_str(&quoted_arguments).map_err(|error| error.to_string());
            }
            self.calls.push(CallState {
                key: CallKey { turn: self.turn, index },
                id: call.id.as_str().into(),
                name: call.name.as_str().into(),
                raw_arguments,
                args,
                is_truncated,
                progress: Progress::Proposed,
                progress_at_end: None,
                is_refused: false,
                attempt_count: 0,
                approval: None,
                number_error,
                is_edited: false,
                reopen_reason: None,
                observation: None,
            });
        }
        self.unfinished_call_count = self.calls.len() - self.turn_start_index;
        self.has_called_tool |= self.unfinished_call_count > 0;
        if self.unfinished_call_count == 0 && finish != Finish::Paused {
            self.output = Some(AgentOutput {
                text: reply.to_output_text().into(),
                is_truncated,
                is_accepted: false,
                structured: None,
            });
        }
        if !reply.blocks.is_empty() {
            self.messages.push(Arc::new(Message::Assistant(reply)));
        }
    }

    /// Sets the progress of call `key`, unless it has finished. Once all of the turn's calls have finished, appends
    /// their results to `messages` in call order.
    fn set_call_progress(&mut self, key: CallKey, progress: Progress) {
        let Some(call) = self.find_unfinished_call_mut(key) else { return };
        call.attempt_count += u32::from(matches!(progress, Progress::Started));
        call.progress = progress;
        let is_finished = call.get_output().is_some();
        self.unfinished_call_count -= usize::from(is_finished);
        if self.unfinished_call_count > 0 {
            return;
        }
        for call in self.calls.iter().skip(self.turn_start_index) {
            let Progress::Finished { output, max_chars } = &call.progress else { continue };
            self.messages.push(Arc::new(Message::Tool(ToolResult {
                call_id: call.id.to_string(),
                name: call.name.to_string(),
                text: call.format_output_for_model(output, *max_chars),
                images: output.images.clone(),
                is_error: !output.success,
                observation: call.observation.clone(),
            })));
        }
    }

    /// Ends the run. Unfinished calls get a placeholder output, so that the history is valid for any outcome.
    fn end_run(&mut self, error: &Option<Error>) {
        self.message_count_at_end = self.messages.len();
        let unfinished_calls = self.get_turn_calls().iter().filter(|call| call.get_output().is_none());
        let get_placeholder = |call: &CallState| {
            if call.attempt_count > 0 || call.is_awaiting_output() {
                CALL_INTERRUPTED_MESSAGE
            } else {
                CALL_NOT_STARTED_MESSAGE
            }
        };
        for (key, text) in unfinished_calls.map(|call| (call.key, get_placeholder(call))).collect::<Vec<_>>() {
            if let Some(call) = self.find_unfinished_call_mut(key) {
                call.progress_at_end = Some(call.progress.clone());
            }
            self.set_call_progress(
                key,
                Progress::Finished { output: ToolOutput::from_refusal(text), max_chars: usize::MAX },
            );
        }
        self.ended = Some(error.clone());
    }

    /// Restores the state before `end_run`, and resets whatever would end the run again at once.
    fn revert_end(&mut self) {
        if self.ended.take().is_some() {
            self.messages.truncate(self.message_count_at_end);
        }
        self.calls.iter_mut().skip(self.turn_start_index).for_each(CallState::revert_end);
        self.unfinished_call_count = self.get_turn_calls().iter().filter(|call| call.get_output().is_none()).count();
        if self.output.take_if(|output| output.is_truncated).is_some() {
            self.messages.pop_if(|message| message.as_reply().is_some());
            // The response is requested again, so listeners must discard its text.
            self.is_request_pending = true;
        }
        self.task_start_index = self.calls.len();
        self.rejection_count = 0;
        self.fallback = None;
        self.has_unrepeatable_request = false;
        self.is_in_outage = false;
    }
}

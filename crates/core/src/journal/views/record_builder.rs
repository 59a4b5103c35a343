//! Builds the redacted audit record from a journal.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use crate::{
    Failure, GuardrailRecord, History, Message, Part, PolicyDecision, PolicyRecord, Preset, PromptSnapshot, Record,
    Recording, RequestFingerprint, RunResult, TurnLocation,
    journal::{
        entry::{Entry, JournalLine, Scope},
        reducer::State,
        replay::VERSION,
    },
    redaction::redactor::Redactor,
};

impl Record {
    /// Builds the record from `lines`. If `replay_preset` is set, the record includes a recording with that preset.
    pub(crate) fn from_journal(
        run_id: &Arc<str>,
        result: &RunResult,
        lines: Vec<JournalLine>,
        replay_preset: Option<Preset>,
        mut redactor: Redactor,
    ) -> Self {
        let mut record = Self {
            version: VERSION,
            run_id: run_id.clone(),
            status: result.status,
            agent_name: Arc::default(),
            question: String::new(),
            response: result.content.clone(),
            items: History::from_messages(result.history.messages()),
            input_item_count: 0,
            usage: result.usage,
            error: result.error.as_ref().map(|error| Failure { code: error.code, message: error.message.clone() }),
            prompt_snapshots: Vec::new(),
            request_fingerprints: Vec::new(),
            policy_decisions: Vec::new(),
            guardrail_decisions: Vec::new(),
            replay: None,
        };
        let mut states: HashMap<Scope, State> = HashMap::new();
        for JournalLine { scope, entry } in &lines {
            let state = states.entry(scope.clone()).or_default();
            state.apply_entry(entry);
            redactor.collect_entry_secrets(entry, state);
            record.add_entry(entry, state, scope.is_empty());
        }
        record.redact_secrets(&redactor);
        record.replay = replay_preset.map(|preset| Recording::new(preset, lines));
        record
    }

    fn add_entry(&mut self, entry: &Entry, state: &State, is_root: bool) {
        let get_location = |turn| TurnLocation { agent_name: state.agents.last().cloned().unwrap_or_default(), turn };
        let call_id = entry.get_call_key().and_then(|key| state.find_call(key)).map(|call| call.id.clone());
        let is_before_first_request = is_root && self.request_fingerprints.is_empty();
        match entry {
            Entry::Started { agent, history, .. } if is_root => {
                self.agent_name = agent.clone();
                self.input_item_count = history.len();
            }
            Entry::Input { message } if is_before_first_request && matches!(**message, Message::User(_)) => {
                self.question = message.to_text()
            }
            Entry::InputAccepted if is_before_first_request => self.input_item_count = state.messages.len(),
            Entry::Requested { model, fingerprint: Some(fingerprint) } => {
                let location = get_location(state.turn + 1);
                let prompt_hash = fingerprint.prompt_hash.clone();
                self.request_fingerprints.push(RequestFingerprint {
                    location: location.clone(),
                    model: model.clone(),
                    prompt_hash: prompt_hash.clone(),
                    tools_hash: fingerprint.tools_hash.clone(),
                    messages_hash: fingerprint.messages_hash.clone(),
                    message_count: fingerprint.message_count,
                });
                self.prompt_snapshots.push(PromptSnapshot {
                    location,
                    prompt_hash,
                    prompt_text: fingerprint.prompt_text.clone(),
                });
            }
            Entry::Replied { fallback: Some(model), .. } => {
                let is_matching_request = |request: &&mut RequestFingerprint| {
                    request.location.turn == state.turn && state.agents.last() == Some(&request.location.agent_name)
                };
                if let Some(request) = self.request_fingerprints.iter_mut().rfind(is_matching_request) {
                    request.model = model.clone();
                }
            }
            Entry::PolicyDecided { resource, proposal_hash, decision, .. } => {
                self.policy_decisions.push(PolicyRecord {
                    location: get_location(state.turn),
                    call_id: call_id.unwrap_or_default(),
                    resource: resource.clone(),
                    proposal_hash: proposal_hash.clone(),
                    decision: PolicyDecision::clone(decision),
                })
            }
            Entry::GuardrailDecided { stage, name, block_reason, .. } => {
                self.guardrail_decisions.push(GuardrailRecord {
                    location: get_location(state.turn),
                    stage: *stage,
                    name: name.clone(),
                    pass: block_reason.is_none(),
                    reason: block_reason.clone(),
                    call_id,
                })
            }
            _ => {}
        }
    }

    fn redact_secrets(&mut self, redactor: &Redactor) {
        let texts = [&mut self.question, &mut self.response]
            .into_iter()
            .chain(self.error.iter_mut().map(|error| &mut error.message))
            .chain(self.prompt_snapshots.iter_mut().filter_map(|snapshot| snapshot.prompt_text.as_mut()))
            .chain(self.guardrail_decisions.iter_mut().filter_map(|decision| decision.reason.as_mut()));
        texts.for_each(|text| redactor.redact_in_place(text));
        for PolicyRecord { decision, .. } in &mut self.policy_decisions {
            decision
                .public_reason
                .iter_mut()
                .chain([&mut decision.reason])
                .for_each(|text| redactor.redact_in_place(text));
            if let Some(metadata) = &mut decision.metadata {
                redactor.redact_value(metadata);
            }
        }
        for message in &mut self.items.messages {
            *message = Arc::new(redact_message(message, redactor));
        }
    }
}

fn redact_message(message: &Message, redactor: &Redactor) -> Message {
    use crate::{Block, Call, Reply, ToolResult};
    let redact_text = |text: &str| redactor.redact_text(text).into_owned();
    match message {
        Message::System(text) => Message::System(redact_text(text)),
        Message::User(parts) => Message::User(
            parts.iter().map(|part| Part::Text(part.as_text().map_or("[image]".into(), redact_text))).collect(),
        ),
        Message::Assistant(reply) => {
            let text = Block::Text { text: redact_text(&reply.to_text()), data: Value::Null };
            let calls = reply
                .iter_calls()
                .map(|call| Block::Call(Call::new(&call.id, &call.name, redact_text(&call.arguments))));
            Message::Assistant(Reply { blocks: [text].into_iter().chain(calls).collect(), origin: None })
        }
        Message::Tool(result) => {
            let text = redact_text(&result.text) + &"\n[image]".repeat(result.images.len());
            Message::Tool(ToolResult { text: text.into(), images: Vec::new(), observation: None, ..result.clone() })
        }
    }
}

//! Executes one turn: builds a request that fits the context window, and journals the response.

use std::sync::OnceLock;

use super::{
    call_repair::decode_stringified_arguments,
    fingerprint::RequestHashState,
    model_request::{ModelRequest, ModelResponse},
};
use crate::{
    Block, Code, Error, Event, Instructions, ModelCache, Phase, RunContext, Schema,
    conversation::token_estimate::{estimate_message_tokens, estimate_text_tokens},
    journal::{entry::Entry, repetition::MAX_REFUSALS},
    run::{driver::Driver, tool_snapshot::ToolSnapshot},
    util::text::truncate_middle,
};

/// The percentage of `maxContextTokens` at which older turns are summarised.
const COMPACT_AT_PERCENT: u64 = 80;

/// A model can call a tool that does not exist, with a name of any length.
const MAX_QUOTED_NAME_CHARS: usize = 200;

/// Values that a driver caches between turns. Discarding them does not affect the outcome.
#[derive(Default)]
pub(crate) struct TurnCache {
    pub tool_snapshot: Option<ToolSnapshot>,
    model_cache: ModelCache,
    hash_state: RequestHashState,
}

impl Driver<'_> {
    pub(crate) async fn execute_turn(&self, cache: &mut TurnCache) -> Result<(), Error> {
        let mut context = self.build_context();
        context.turn += 1;
        let preset = self.run.preset;
        let run_turn_limit = preset.max_turns.filter(|_| self.parent.is_none());
        let turn_limit = run_turn_limit.or(self.initial_agent.config().max_iterations).unwrap_or(preset.default_turns);
        if context.turn > turn_limit {
            let message = format!("The run reached its limit of {turn_limit} turns without an answer.");
            return Err(Error::new(Code::MaxIterationsReached, message));
        }
        self.events.emit(Event::IterationStart { iteration: context.turn });
        self.enter_phase(Phase::Thinking);

        if cache.tool_snapshot.as_ref().is_some_and(|snapshot| !snapshot.agent.is_same_agent(self.get_active_agent())) {
            cache.model_cache = ModelCache::default();
        }
        let snapshot =
            ToolSnapshot::refresh_cached_snapshot(&mut cache.tool_snapshot, self.get_active_agent(), &context).await?;
        let system_prompt = self.build_system_prompt(&context).await?;
        let get_model_name =
            |index: usize| snapshot.agent.config().models.get(index).map_or("", |model| model.name()).into();
        let initial_model_index = self.get_model_index();
        let fingerprint = self.build_fingerprint(&system_prompt, snapshot, &mut cache.hash_state);
        // A durable run commits this entry together with the request's reservation.
        self.check_running()?;
        self.append_entry(Entry::Requested { model: get_model_name(initial_model_index), fingerprint });
        self.run.control.check_not_stopped()?;
        if let Some(recorded) = self.run.backend.get_next_response(&self.scope) {
            self.append_entry(recorded?);
            return Ok(());
        }

        // This follows `Requested`, so that a replay ends where its recording did.
        self.check_repeated_refusal()?;

        let preamble_tokens = OnceLock::new();
        let ModelResponse { mut reply, finish, prompt_tokens } = self
            .request_with_compaction(&context, &system_prompt, snapshot, &mut cache.model_cache, &preamble_tokens)
            .await?;
        for call in reply.iter_calls_mut() {
            if let Some(tool) = snapshot.find_tool(&call.name) {
                decode_stringified_arguments(&mut call.arguments, tool.parameters.json());
            }
        }
        let mut handoff_count = 0;
        reply.blocks.retain(|block| match block {
            Block::Call(call) if snapshot.is_handoff(&call.name) => std::mem::replace(&mut handoff_count, 1) == 0,
            _ => true,
        });
        let fallback = Some(self.get_model_index()).filter(|index| *index != initial_model_index).map(get_model_name);
        let preamble_tokens = preamble_tokens.into_inner();
        self.append_entry(Entry::Replied { reply, finish, prompt_tokens, preamble_tokens, fallback });
        Ok(())
    }

    fn check_repeated_refusal(&self) -> Result<(), Error> {
        let state = self.state.lock();
        let Some(call) = state.find_repeated_refusal() else { return Ok(()) };
        let name = truncate_middle(&call.name, MAX_QUOTED_NAME_CHARS);
        let message = format!("The model repeated the same call to `{name}`, which was refused {MAX_REFUSALS} times.");
        Err(Error::new(Code::RepeatedCall, message))
    }

    async fn build_system_prompt(&self, context: &RunContext) -> Result<String, Error> {
        let config = self.get_active_agent().config();
        let instructions = match &config.instructions {
            Instructions::Text(text) => text.clone(),
            Instructions::Dynamic(hook) => hook.call(context.clone()).await?,
        };
        let format_instruction = self.get_output_schema().map(|schema| {
            format!("Your final answer must be only JSON that matches this JSON Schema:\n{}", schema.json())
        });
        let parts = [
            Some(self.run.settings.system_prefix),
            config.agents_md.as_deref().map(|text| text.trim_start_matches('\u{FEFF}')),
            Some(&instructions),
            format_instruction.as_deref(),
        ];
        Ok(parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n"))
    }

    /// Returns the output schema. The initial agent's schema defines the caller's type, so it still applies after a
    /// handoff.
    pub(crate) fn get_output_schema(&self) -> Option<&Schema> {
        self.initial_agent.config().output_schema.as_ref().or(self.get_active_agent().config().output_schema.as_ref())
    }

    /// Requests the next response. Summarises older turns if the context window is nearly full or overflows.
    async fn request_with_compaction(
        &self,
        run: &RunContext,
        system: &str,
        snapshot: &ToolSnapshot,
        model_cache: &mut ModelCache,
        preamble_tokens: &OnceLock<u64>,
    ) -> Result<ModelResponse, Error> {
        let config = snapshot.agent.config();

        let mut may_compact_early = true;
        loop {
            let messages = {
                let state = self.state.lock();
                state.window.select_messages(&state.messages, config.max_history_messages).into_owned()
            };
            let estimate_prompt_tokens = || {
                let fixed_tokens =
                    *preamble_tokens.get_or_init(|| estimate_text_tokens(system) + snapshot.estimate_tokens());
                let state = self.state.lock();
                let measured_tokens = state.window.estimate_prompt_tokens(&state.messages, fixed_tokens);
                measured_tokens.unwrap_or_else(|| {
                    fixed_tokens + messages.iter().map(|message| estimate_message_tokens(message)).sum::<u64>()
                })
            };
            let nearly_reached_limit = config
                .max_context_tokens
                .filter(|max_tokens| estimate_prompt_tokens() > max_tokens.saturating_mul(COMPACT_AT_PERCENT) / 100);
            // If compaction fails, the request may still fit.
            if let Some(max_tokens) = nearly_reached_limit.filter(|_| std::mem::take(&mut may_compact_early))
                && Box::pin(self.compact_history(run, max_tokens, false, model_cache)).await == Ok(true)
            {
                continue;
            }
            let schema = self.get_output_schema();
            let request = ModelRequest {
                run,
                system,
                messages: &messages,
                tools: &snapshot.declarations,
                schema,
                is_summary: false,
                estimate_prompt_tokens: &estimate_prompt_tokens,
            };
            let mut failure = match self.request_response(&request, model_cache).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            // Each compaction advances the window, so the same request is never sent twice.
            let has_changed = match failure.error.code {
                _ if !failure.is_repeatable => false,
                Code::ContextOverflow => {
                    Box::pin(self.compact_history(run, estimate_prompt_tokens(), true, model_cache)).await?
                }
                _ => self.remove_rejected_images(&failure.error),
            };
            if !has_changed {
                return Err(failure.error);
            }
            self.discard_emitted_output(&mut failure);
        }
    }
}

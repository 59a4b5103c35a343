//! Makes one attempt at a model request: reserves its budget, sends it, and validates the response.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde_json::json;
use tokio::sync::watch;
use tracing::{Instrument, Span};

use super::{
    attempt::{Attempt, AttemptOutcome, may_be_billed},
    delta_emitter::DeltaEmitter,
};
use crate::{
    Block, Code, Error, Finish, LogKind, LogLevel, Message, Model, ModelCache, Reply, ReplyBuilder, Request,
    RunContext, Schema, ToolDeclaration, Usage,
    journal::entry::Entry,
    model::traffic::limiter::SendPermit,
    run::{budget::BudgetReservation, driver::Driver, spans},
    util::hook::catch_panic,
};

/// The response size that a durable request initially reserves. Most responses are smaller and need no further journal
/// writes.
const INITIAL_SIZE_BOUND_BYTES: usize = 4 << 10;

const BYTES_PER_OUTPUT_TOKEN: usize = 3;

/// A request, before a model is chosen for it.
pub(super) struct ModelRequest<'a> {
    pub run: &'a RunContext,
    pub system: &'a str,
    pub messages: &'a [Arc<Message>],
    pub tools: &'a [Arc<dyn ToolDeclaration>],
    pub schema: Option<&'a Schema>,
    /// Whether this is a compaction request, whose response is not emitted to the caller.
    pub is_summary: bool,
    /// Estimates the prompt's token count. Called lazily.
    pub estimate_prompt_tokens: &'a (dyn Fn() -> u64 + Sync),
}

pub(super) struct ModelResponse {
    pub reply: Reply,
    pub finish: Finish,
    pub prompt_tokens: Option<u64>,
}

/// A failed attempt, or the reason why none was made.
pub(super) struct AttemptFailure {
    pub error: Error,
    pub was_sent: bool,
    /// Whether the provider produced part of a response.
    pub has_content: bool,
    /// Whether listeners have text of that response that they were not yet told to discard.
    pub has_emitted: bool,
    /// False if a hosted tool may have had side effects, which sending the request again would repeat.
    pub is_repeatable: bool,
    pub permit: Option<Box<SendPermit>>,
}

impl From<Error> for AttemptFailure {
    fn from(error: Error) -> Self {
        Self { error, was_sent: false, has_content: false, has_emitted: false, is_repeatable: true, permit: None }
    }
}

impl AttemptFailure {
    pub fn allows_fallback(&self) -> bool {
        self.is_repeatable && self.error.code.allows_fallback()
    }

    fn into_unrepeatable(mut self) -> Self {
        self.is_repeatable = false;
        self.error.retryable = false;
        self.error.message += " It is not sent again, because a hosted tool in `extraBody` may have had side effects.";
        self
    }
}

impl Driver<'_> {
    /// Fails if the run's previous process stopped during a request that must not be repeated.
    pub(super) fn check_interrupted_request(&self) -> Result<(), AttemptFailure> {
        if !self.state.lock().has_unrepeatable_request {
            return Ok(());
        }
        let error = Error::new(Code::IncompleteReply, "The process stopped before the model response was complete.");
        Err(AttemptFailure::from(error).into_unrepeatable())
    }

    pub(super) async fn run_logged_attempt(
        &self,
        model: &dyn Model,
        model_request: &ModelRequest<'_>,
        model_cache: &ModelCache,
        permit: Option<SendPermit>,
        retry_count: u32,
    ) -> Result<ModelResponse, AttemptFailure> {
        let reservation =
            self.reserve_budget(model, model_request.is_summary, model_request.estimate_prompt_tokens).await?;
        let mut reply_builder = ReplyBuilder::with_delta_sink(
            DeltaEmitter::create_sink(self, model_request.schema.is_some()).filter(|_| !model_request.is_summary),
        );
        reply_builder.permit = permit;
        let mut attempt = Attempt {
            driver: self,
            model,
            estimate_prompt_tokens: model_request.estimate_prompt_tokens,
            reply_builder,
            outcome: AttemptOutcome::NotSent,
        };
        if self.run.backend.should_journal_reservations() {
            self.check_running()?;
            if model.has_side_effects() {
                self.append_entry(Entry::UnrepeatableRequest { is_pending: true });
            }
            self.commit_entry(build_reservation(model, model_request, &reservation, INITIAL_SIZE_BOUND_BYTES)).await?;
        }
        self.log_event(|| {
            let mut fields = json!({ "provider": model.provider(), "model": model.name() });
            fields["retries"] = json!(retry_count);
            fields["summary"] = json!(model_request.is_summary);
            if let Some((host, port)) = model.address() {
                fields["host"] = json!(host);
                fields["port"] = json!(port);
            }
            (LogKind::RequestStarted, LogLevel::Info, fields)
        });
        let span = spans::create_chat_span(model);
        let result = self.run_attempt(&mut attempt, model_request, model_cache, &reservation, &span).await;
        let result = result.map_err(|error| build_failure(attempt, error));
        let is_settled = result.as_ref().err().is_none_or(|failure| failure.is_repeatable);
        if is_settled && self.state.lock().has_unrepeatable_request {
            self.append_entry(Entry::UnrepeatableRequest { is_pending: false });
        }
        result.inspect_err(|AttemptFailure { error, .. }| {
            spans::record_error(&span, error.code);
            self.log_event(|| (LogKind::RequestFailed, LogLevel::Warn, json!({ "code": error.code })));
        })
    }

    async fn run_attempt(
        &self,
        attempt: &mut Attempt<'_>,
        model_request: &ModelRequest<'_>,
        model_cache: &ModelCache,
        reservation: &BudgetReservation<'_>,
        span: &Span,
    ) -> Result<ModelResponse, Error> {
        let (has_called_tool, prioritizes_schema) = {
            let state = self.state.lock();
            (state.has_called_tool, state.schema_rejection_count > 1)
        };
        let request = Request {
            run: model_request.run,
            system: model_request.system,
            messages: model_request.messages,
            tools: model_request.tools,
            output_schema: model_request.schema.map(Schema::json),
            prioritizes_schema,
            is_summary: model_request.is_summary,
            has_called_tool,
            max_tokens: reservation.max_tokens,
            cache: model_cache,
        };
        let model = attempt.model;
        attempt.reply_builder.output_limit = reservation.max_tokens;
        attempt.reply_builder.size_bound =
            self.run.backend.should_journal_reservations().then(|| watch::Sender::new(INITIAL_SIZE_BOUND_BYTES));
        let size_bound = attempt.reply_builder.size_bound.as_ref().map(watch::Sender::subscribe);
        let content_flag = model.first_token_timeout().map(|_| Arc::default());
        attempt.reply_builder.content_flag.clone_from(&content_flag);
        attempt.outcome = AttemptOutcome::Interrupted;

        let outcome = tokio::select! {
            biased;
            outcome = catch_panic(async { model.generate_reply(request, &mut attempt.reply_builder).await })
                .instrument(span.clone()) => outcome,
            error = wait_for_first_token_timeout(model.first_token_timeout().zip(content_flag)) => Err(error),
            never = self.extend_reservation(size_bound, model, model_request, reservation) => never,
        };
        attempt.outcome = match &outcome {
            Ok(_) => AttemptOutcome::Complete,
            Err(error) if may_be_billed(error) => AttemptOutcome::Failed,
            Err(_) => AttemptOutcome::Rejected,
        };
        let mut finish = outcome?;
        // Some servers complete a truncated call's arguments, even to `{}`, and report a normal stop.
        if attempt.reply_builder.is_at_output_limit() && attempt.reply_builder.reply.iter_calls().next().is_some() {
            finish = Finish::Length;
        }
        spans::record_response(span, finish, attempt.reply_builder.usage);
        if finish == Finish::Stop && is_empty_response(&attempt.reply_builder.reply, model_request.messages) {
            return Err(Error::new(Code::MalformedReply, "The model's reply is empty."));
        }
        if finish == Finish::Length && reservation.is_limited_by_budget {
            let max_tokens = reservation.max_tokens.unwrap_or_default();
            let message = format!(
                "The response was truncated at {max_tokens} tokens, the remainder of `budget`. Increase `budget`."
            );
            return Err(Error::new(Code::BudgetExceeded, message));
        }
        if let Some(deltas) = &mut attempt.reply_builder.delta_sink {
            deltas.end_stream();
        }
        let reported_tokens = attempt.reply_builder.usage.map(|usage| usage.prompt_tokens);
        let prompt_tokens = attempt.reply_builder.context_tokens.or(reported_tokens).filter(|tokens| *tokens > 0);
        attempt.reply_builder.usage = attempt.compute_usage();
        Ok(ModelResponse { reply: std::mem::take(&mut attempt.reply_builder.reply), finish, prompt_tokens })
    }

    /// Increases the journaled reservation each time the response exceeds `size_bound`.
    async fn extend_reservation(
        &self,
        size_bound: Option<watch::Receiver<usize>>,
        model: &dyn Model,
        model_request: &ModelRequest<'_>,
        reservation: &BudgetReservation<'_>,
    ) -> ! {
        if let Some(mut size_bound) = size_bound {
            while size_bound.changed().await.is_ok() {
                let bytes = *size_bound.borrow_and_update();
                self.append_entry(build_reservation(model, model_request, reservation, bytes));
            }
        }
        std::future::pending().await
    }

    pub(super) fn release_reservation(&self) {
        if self.state.lock().reserved_usage.is_some() {
            self.append_entry(Entry::Reserved { usage: None });
        }
    }
}

/// Ends `attempt`, which charges it.
fn build_failure(mut attempt: Attempt<'_>, error: Error) -> AttemptFailure {
    let ReplyBuilder { has_emitted, is_rejected, .. } = attempt.reply_builder;
    let has_content = attempt.reply_builder.byte_count() > 0;
    // The other statuses can come from a gateway, or after the model has run.
    let has_rejection_status = matches!(error.status, Some(..=407 | 409..=499 | 503 | 529)) && !has_content;
    let is_repeatable = is_rejected || has_rejection_status || !attempt.model.has_side_effects();
    let permit = attempt.take_permit().map(Box::new);
    let failure = AttemptFailure { error, was_sent: true, has_content, has_emitted, is_repeatable: true, permit };
    if is_repeatable || !failure.allows_fallback() { failure } else { failure.into_unrepeatable() }
}

/// Resolves if the flag in `timeout` is not set within its duration.
async fn wait_for_first_token_timeout(timeout: Option<(Duration, Arc<AtomicBool>)>) -> Error {
    if let Some((duration, content_flag)) = timeout {
        tokio::time::sleep(duration).await;
        if !content_flag.load(Ordering::Relaxed) {
            let millis = duration.as_millis();
            let message = format!("The provider sent no token within `firstTokenTimeoutMs`, which is {millis}.");
            return Error::new(Code::StreamStalled, message);
        }
    }
    std::future::pending().await
}

/// Builds the `Reserved` entry with the estimated usage of a request whose response has at most `reply_bytes`.
fn build_reservation(
    model: &dyn Model,
    model_request: &ModelRequest<'_>,
    reservation: &BudgetReservation<'_>,
    reply_bytes: usize,
) -> Entry {
    let prompt_tokens = (model_request.estimate_prompt_tokens)();
    let output_tokens = ((reply_bytes / BYTES_PER_OUTPUT_TOKEN) as u64).min(reservation.max_tokens.unwrap_or(u64::MAX));
    let cost_usd = model.pricing().map(|pricing| pricing.get_max_cost(prompt_tokens, output_tokens));
    Entry::Reserved { usage: Some(Usage { cost_usd, estimated: true, ..Usage::new(prompt_tokens, output_tokens) }) }
}

fn is_empty_response(reply: &Reply, request_messages: &[Arc<Message>]) -> bool {
    let has_content = |block: &Block| match block {
        Block::Text { text, .. } => !text.trim().is_empty(),
        other => matches!(other, Block::Call(_)),
    };
    // An empty response is valid after a tool result.
    !request_messages.last().is_some_and(|last| matches!(**last, Message::Tool(_)))
        && !reply.blocks.iter().any(has_content)
}

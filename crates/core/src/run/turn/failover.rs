//! Chooses the model for a request: each fallback in order, and in a durable run the first to recover from an outage.

use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, future::select_all};
use tokio::time::{Instant, timeout};

use super::model_request::{AttemptFailure, ModelRequest, ModelResponse};
use crate::{
    Code, Error, Event, Model, ModelCache, QueueReason, RateLimiter, journal::entry::Entry, run::driver::Driver,
};

/// How often a request's retries start again although other requests to its model succeed.
const MAX_ISOLATED_FAILURES: u32 = 2;

/// After this long without an outcome, a probe no longer holds back the next one.
const MAX_PROBE_DURATION: Duration = Duration::from_secs(10);

fn is_unavailable(failure: &AttemptFailure) -> bool {
    use Code::{ConnectionFailed, IncompleteReply, ServerError, StreamStalled};
    failure.error.retryable
        && !failure.has_content
        && matches!(failure.error.code, ServerError | ConnectionFailed | StreamStalled | IncompleteReply)
}

/// A model whose requests fail as they would in an outage.
struct UnavailableModel<'a> {
    index: usize,
    limiter: &'a RateLimiter,
}

impl Driver<'_> {
    /// Requests a complete response. This executes no tools, and a failed attempt adds nothing to the conversation.
    pub(super) async fn request_response(
        &self,
        request: &ModelRequest<'_>,
        model_cache: &mut ModelCache,
    ) -> Result<ModelResponse, AttemptFailure> {
        self.check_interrupted_request()?;
        let models = &self.get_active_agent().config().models;
        if let Some(model) = models.get(self.get_model_index()) {
            self.restore_outage(model.as_ref());
        }
        let mut unavailable_models = Vec::new();
        loop {
            let index = self.get_model_index();
            let model = models.get(index).ok_or_else(|| Error::config("The agent has no model."))?.as_ref();

            let mut failure = match self.request_with_retries(model, request, model_cache, false).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            if !failure.allows_fallback() {
                return Err(failure);
            }
            if let Some(limiter) = model.rate_limiter().filter(|_| is_unavailable(&failure)) {
                unavailable_models.push(UnavailableModel { index, limiter });
            }
            if index + 1 < models.len() {
                self.switch_model(index + 1, &mut failure, model_cache);
            } else {
                return Box::pin(self.wait_out_outage(unavailable_models, failure, request, model_cache)).await;
            }
        }
    }

    /// Returns the index of the active model. A fallback model stays active unless it is no longer configured.
    pub(super) fn get_model_index(&self) -> usize {
        let Some((index, name)) = self.state.lock().fallback.clone() else { return 0 };
        let models = &self.get_active_agent().config().models;
        let has_name = |index: &usize| models.get(*index).is_some_and(|model| model.name() == &*name);
        std::iter::once(index).chain(0..models.len()).find(has_name).unwrap_or(0)
    }

    fn switch_model(&self, index: usize, failure: &mut AttemptFailure, model_cache: &mut ModelCache) {
        let models = &self.get_active_agent().config().models;
        let get_name = |index: usize| models.get(index).map_or("", |model| model.name());
        let Error { code, message, .. } = failure.error.clone();
        let from = get_name(self.get_model_index()).into();
        self.events.emit(Event::Fallback { from, to: get_name(index).into(), code, error: message });
        self.append_entry(Entry::FellBack { index, model: get_name(index).into() });
        failure.has_emitted = false;
        *model_cache = ModelCache::default();
    }

    /// Repeats `request` on the first of `unavailable_models` to allow it, until it succeeds or the outage times out.
    async fn wait_out_outage(
        &self,
        mut unavailable_models: Vec<UnavailableModel<'_>>,
        mut failure: AttemptFailure,
        request: &ModelRequest<'_>,
        model_cache: &mut ModelCache,
    ) -> Result<ModelResponse, AttemptFailure> {
        let models = &self.get_active_agent().config().models;
        if !unavailable_models.iter().any(|model| self.waits_for_model(models[model.index].as_ref())) {
            return Err(failure);
        }
        let mut is_untried = !failure.was_sent;
        let started_at = Instant::now();
        for UnavailableModel { limiter, .. } in &unavailable_models {
            limiter.outage_monitor().record_failure(&failure.error, false);
        }
        self.mark_outage_started();
        self.report_queued(QueueReason::Outage);
        let mut isolated_failure_count = 0;
        while !unavailable_models.is_empty() && isolated_failure_count < MAX_ISOLATED_FAILURES {
            let remaining_time = self.run.settings.outage_timeout.saturating_sub(started_at.elapsed());
            let waits = unavailable_models
                .iter()
                .map(|model| model.limiter.outage_monitor().wait_for_probe(is_untried).boxed());
            let first_wait = select_all(waits).map(|(probe, position, _)| (probe, position));
            let Ok((probe, position)) = self.wait_unless_closing(timeout(remaining_time, first_wait)).await? else {
                break;
            };
            let UnavailableModel { index, limiter } = unavailable_models[position];
            if index != self.get_model_index() {
                self.switch_model(index, &mut failure, model_cache);
            }
            let model = models[index].as_ref();
            let success_count = limiter.get_success_count();
            let is_probe = probe.is_some();
            is_untried = false;
            let mut attempts = pin!(self.request_with_retries(model, request, model_cache, is_probe));

            let result = match timeout(MAX_PROBE_DURATION, &mut attempts).await {
                Ok(result) => result,
                Err(_) => {
                    drop(probe);
                    attempts.await
                }
            };
            failure = match result {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            // A provider that is recovering often limits its rate.
            let is_recovering = failure.error.code == Code::RateLimited && failure.error.retryable;
            if !failure.allows_fallback() {
                return Err(failure);
            } else if !is_unavailable(&failure) && !is_recovering {
                unavailable_models.remove(position);
                self.discard_emitted_output(&mut failure);
            } else if limiter.get_success_count() > success_count && self.get_outage_error(model).is_none() {
                isolated_failure_count += 1;
            } else {
                limiter.outage_monitor().record_failure(&failure.error, is_probe);
            }
        }
        Err(failure)
    }

    /// Tells listeners to discard the text of the failed response, if they received any.
    pub(super) fn discard_emitted_output(&self, failure: &mut AttemptFailure) {
        if std::mem::take(&mut failure.has_emitted) {
            self.events.emit(Event::new_retry(1, 0, &failure.error));
        }
    }

    /// Returns the last error of `model` if it has an outage that this run waits for.
    pub(super) fn get_outage_error(&self, model: &dyn Model) -> Option<Error> {
        model.rate_limiter().filter(|_| !self.run.settings.outage_timeout.is_zero())?.outage_monitor().get_error()
    }

    /// Continues the outage during which the run's previous process stopped, unless `model` has responded since.
    fn restore_outage(&self, model: &dyn Model) {
        let is_in_outage = self.state.lock().is_in_outage;
        if let Some(limiter) = model.rate_limiter().filter(|limiter| is_in_outage && limiter.get_success_count() == 0) {
            let error = Error::new(Code::ServerError, "The provider was unavailable when the run's process stopped.");
            limiter.outage_monitor().record_failure(&error, false);
        }
    }

    /// Journals a failure that may start an outage. Another process would not know that `model` has responded.
    pub(super) fn journal_outage(&self, model: &dyn Model, failure: &AttemptFailure) {
        if is_unavailable(failure) && self.waits_for_model(model) {
            self.mark_outage_started();
        }
    }

    fn mark_outage_started(&self) {
        if !self.state.lock().is_in_outage {
            self.append_entry(Entry::OutageStarted);
        }
    }

    /// Returns true if this run waits for outages, and `model` is known to be configured correctly: it has succeeded in
    /// this process or in this conversation.
    fn waits_for_model(&self, model: &dyn Model) -> bool {
        if self.run.settings.outage_timeout.is_zero() {
            return false;
        }
        if model.rate_limiter().is_some_and(|limiter| limiter.get_success_count() > 0) {
            return true;
        }
        let is_in_conversation = |driver: &Driver| {
            let state = driver.state.lock();
            let Some((host, _)) = model.address() else { return state.turn > 0 };
            let mut origins = state.messages.iter().rev().filter_map(|message| message.as_reply()?.origin.as_ref());
            origins.any(|origin| origin.host == host && origin.model == model.name())
        };
        self.get_outage_error(model).is_some() || self.iter_self_and_ancestors().any(is_in_conversation)
    }
}

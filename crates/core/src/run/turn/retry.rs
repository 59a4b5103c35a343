//! Retries a request on one model, within that model's rate limit.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::model_request::{AttemptFailure, ModelRequest, ModelResponse};
use crate::{
    Code, Error, Event, LogKind, LogLevel, Model, ModelCache, QueueReason,
    model::traffic::limiter::{RequestSize, Requester, SendPermit},
    run::driver::Driver,
};

const FIRST_BACKOFF_MS: u64 = 500;

const MAX_BACKOFF_MS: u64 = 8_000;

/// A longer `Retry-After` fails the attempt immediately, so that a fallback model or the caller can handle it.
const MAX_RETRY_AFTER_MS: u64 = 60_000;

/// After this many, a 429 counts toward `max_retries` even if other requests succeed: the request itself is the cause.
const MAX_UNCOUNTED_RETRIES: u32 = 50;

impl Driver<'_> {
    /// Sends `request` to `model` until it succeeds or its retries are exhausted. In a durable run, an outage of the
    /// model ends the attempts, and only a probe (`is_probe`) is sent during one.
    pub(super) async fn request_with_retries(
        &self,
        model: &dyn Model,
        request: &ModelRequest<'_>,
        model_cache: &ModelCache,
        is_probe: bool,
    ) -> Result<ModelResponse, AttemptFailure> {
        let limiter = model.rate_limiter();
        let requester = Requester {
            tenant_id: self.run.settings.identity.as_ref().map(|identity| identity.tenant_id.clone()),
            is_new_run: self.parent.is_none() && self.state.lock().turn == 0,
            requested_at: Instant::now(),
        };
        let mut own_success_count = limiter.map_or(0, |limiter| limiter.get_success_count());
        let mut retry_count = 0;
        let mut counted_retry_count = 0;
        loop {
            if let Some(error) = self.get_outage_error(model).filter(|_| !is_probe) {
                return Err(error.into());
            }
            let result = match self.acquire_send_permit(model, request, &requester).await {
                Ok(permit) => self.run_logged_attempt(model, request, model_cache, permit, retry_count).await,
                Err(error) => Err(error.into()),
            };
            let mut failure = match result {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            own_success_count += u64::from(failure.has_content);
            self.journal_outage(model, &failure);
            let pause_count = limiter.map_or(0, |limiter| limiter.get_repeated_pause_count()).min(retry_count);
            let delay_ms = compute_retry_delay_ms(&failure.error, counted_retry_count.max(pause_count));
            let mut is_counted = true;
            if failure.error.code == Code::RateLimited && failure.error.retryable {
                let permit = failure.permit.take();
                let exceeds_quota = permit.as_ref().is_some_and(|permit| permit.exceeds_quota);
                if let Some(permit) = permit.filter(|_| !exceeds_quota) {
                    permit.record_rejection(&failure.error, delay_ms.map(Duration::from_millis));
                }
                is_counted = exceeds_quota
                    || retry_count >= MAX_UNCOUNTED_RETRIES
                    || !limiter.is_some_and(|limiter| limiter.is_admitting_others(own_success_count));
            }
            failure.permit = None;
            let has_retry = !is_counted || counted_retry_count < model.max_retries();
            let is_failed_probe = is_probe && self.get_outage_error(model).is_some();
            let Some(delay_ms) = delay_ms.filter(|_| has_retry && !is_failed_probe) else { return Err(failure) };
            retry_count += 1;
            counted_retry_count += u32::from(is_counted);
            self.events.emit(Event::new_retry(retry_count, delay_ms, &failure.error));
            self.wait_unless_closing(tokio::time::sleep(Duration::from_millis(delay_ms))).await?;
        }
    }

    async fn acquire_send_permit(
        &self,
        model: &dyn Model,
        request: &ModelRequest<'_>,
        requester: &Requester,
    ) -> Result<Option<SendPermit>, Error> {
        let Some(limiter) = model.rate_limiter() else { return Ok(None) };
        let estimate_size = || RequestSize {
            prompt_tokens: (request.estimate_prompt_tokens)(),
            output_tokens: model.max_tokens().unwrap_or(0),
        };
        let permit = limiter.acquire_permit(requester, estimate_size, || self.report_queued(QueueReason::RateLimit));
        self.wait_unless_closing(permit).await?.map(Some)
    }

    pub(super) fn report_queued(&self, reason: QueueReason) {
        self.events.emit(Event::Queued { reason });
        self.log_event(|| (LogKind::Queued, LogLevel::Info, json!({ "reason": reason })));
    }

    /// Awaits `future`, unless the run's runtime starts to close first.
    pub(super) async fn wait_unless_closing<T>(&self, future: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            output = future => Ok(output),
            error = async { self.run.backend.wait_until_closing().await } => Err(error),
        }
    }
}

/// Returns `None` if the request that failed with `error` should not be retried.
fn compute_retry_delay_ms(error: &Error, retry_count: u32) -> Option<u64> {
    let backoff_ms = (FIRST_BACKOFF_MS << retry_count.min(8)).min(MAX_BACKOFF_MS);
    let delay_ms = error.retry_after_ms.unwrap_or_else(|| backoff_ms - fastrand::u64(..=backoff_ms / 4));
    (error.retryable && delay_ms <= MAX_RETRY_AFTER_MS).then_some(delay_ms)
}

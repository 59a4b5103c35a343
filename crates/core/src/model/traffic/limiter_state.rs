//! Decides when the next request to an endpoint may be sent. It performs no I/O, and the caller supplies the time.

use std::{
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use serde::Deserialize;
use tokio::time::Instant;

use super::{
    bucket::Bucket,
    pacer::Pacer,
    quota::{Admission, PerQuota, QuotaReport, Quotas},
};

/// After this many consecutive rejections, all requests wait for the provider's delay.
const REJECTIONS_PER_PAUSE: u32 = 5;

/// A limit that has admitted nothing for this long is treated as permanent.
const MAX_STALL: Duration = Duration::from_secs(10);

/// The same for a provider that states no delay, and so may count in windows of a minute.
const MAX_UNEXPLAINED_STALL: Duration = Duration::from_secs(65);

/// Limits on the requests to one host, key and model from this process. Limits that the provider reports still apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RateLimit {
    /// Requests are spaced evenly, with bursts of at most one second's share.
    pub requests_per_minute: Option<NonZeroU32>,
    /// Input and output tokens. A request is counted by its estimate until it reports its usage.
    pub tokens_per_minute: Option<NonZeroU64>,
    /// The maximum number of requests in flight.
    pub max_concurrent_requests: Option<NonZeroU32>,
}

/// The estimated size of a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestSize {
    pub prompt_tokens: u64,
    /// The request's output limit, or 0 if it has none.
    pub output_tokens: u64,
}

impl RequestSize {
    pub fn get_total_tokens(self) -> u64 {
        self.prompt_tokens.saturating_add(self.output_tokens)
    }
}

#[derive(Default)]
pub(super) struct LimiterState {
    pub configured_limit: RateLimit,
    configured_requests: Option<Bucket>,
    configured_tokens: Option<Bucket>,
    quotas: Quotas,
    pacer: Option<Pacer>,
    pub in_flight_count: u32,
    /// The request count with a decay of one second, which approximates the rate, and when it was updated.
    recent_requests: Option<(f64, Instant)>,
    /// The moving average of the share of prompt tokens that were read from the provider's cache.
    cached_share: f64,
    pub success_count: u64,
    last_success_at: Option<Instant>,
    last_rejected_at: Option<Instant>,
    /// Whether the last rejection stated no delay.
    pub is_delay_unknown: bool,
    consecutive_rejection_count: u32,
    paused_until: Option<Instant>,
    /// The sequence number of the last request that was sent before the last pause.
    pause_sequence: u64,
    /// The number of pauses since the last success.
    pub pause_count: u32,
}

impl LimiterState {
    pub fn set_configured_limit(&mut self, limit: RateLimit, now: Instant) {
        if limit == self.configured_limit {
            return;
        }
        self.configured_limit = limit;
        let request_rate = limit.requests_per_minute.map(|count| f64::from(count.get()) / 60.0);
        self.configured_requests = request_rate.map(|rate| Bucket::new_full(rate.max(1.0), rate, now));
        let token_count = limit.tokens_per_minute.map(|count| count.get() as f64);
        self.configured_tokens = token_count.map(|count| Bucket::new_full(count, count / 60.0, now));
    }

    pub fn counts_tokens(&self) -> bool {
        self.configured_tokens.is_some() || self.quotas.counts_tokens()
    }

    fn compute_cost(&self, size: RequestSize) -> PerQuota<f64> {
        // Providers that limit input tokens separately do not count cache reads.
        [1.0, size.get_total_tokens() as f64, size.prompt_tokens as f64 * (1.0 - self.cached_share), 1.0]
    }

    /// Returns the time until a request of `size` may be sent, or `Duration::MAX` if another must end first.
    pub fn get_delay(&self, size: RequestSize, now: Instant) -> Duration {
        if self.configured_limit.max_concurrent_requests.is_some_and(|max| self.in_flight_count >= max.get()) {
            return Duration::MAX;
        }
        let delays = [
            self.paused_until.map(|until| until - now),
            self.configured_requests.map(|bucket| bucket.get_delay(1.0, now)),
            self.configured_tokens.map(|bucket| bucket.get_delay(size.get_total_tokens() as f64, now)),
            self.pacer.as_ref().map(|pacer| pacer.get_delay(now)),
            Some(self.quotas.get_delay(&self.compute_cost(size), now)),
        ];
        delays.into_iter().flatten().max().unwrap_or_default()
    }

    pub fn admit_request(&mut self, size: RequestSize, now: Instant) -> Admission {
        self.in_flight_count += 1;
        self.recent_requests = Some((self.get_recent_rate(now) + 1.0, now));
        if let Some(bucket) = &mut self.configured_requests {
            bucket.subtract_cost(1.0, now);
        }
        self.charge_tokens(size.get_total_tokens() as f64, now);
        self.pacer.take_if(|pacer| pacer.is_expired(now));
        if let Some(pacer) = &mut self.pacer {
            pacer.record_request(now);
        }
        self.quotas.admit_request(self.compute_cost(size), now)
    }

    fn get_recent_rate(&self, now: Instant) -> f64 {
        self.recent_requests.map_or(0.0, |(count, updated_at)| count * (-(now - updated_at).as_secs_f64()).exp())
    }

    /// Charges `token_count`, which may be negative, to `tokens_per_minute`.
    pub fn charge_tokens(&mut self, token_count: f64, now: Instant) {
        if let Some(bucket) = &mut self.configured_tokens {
            bucket.subtract_cost(token_count, now);
        }
    }

    pub fn record_cached_share(&mut self, share: f64) {
        self.cached_share += (share.min(1.0) - self.cached_share) / 4.0;
    }

    pub fn record_reports(
        &mut self,
        reports: &PerQuota<Option<QuotaReport>>,
        admission: &Admission,
        is_rejected: bool,
        now: Instant,
    ) {
        self.quotas.apply_reports(reports, admission, is_rejected, now);
    }

    pub fn record_success(&mut self, now: Instant) {
        self.success_count += 1;
        self.last_success_at = Some(now);
        self.consecutive_rejection_count = 0;
        self.pause_count = 0;
    }

    pub fn has_recent_success(&self, now: Instant) -> bool {
        let max_stall = if self.is_delay_unknown { MAX_UNEXPLAINED_STALL } else { MAX_STALL };
        self.last_success_at.is_some_and(|success_at| now - success_at < max_stall)
    }

    /// Records a 429 with the retry `delay`. Returns true if it shows that the limit is not lifting.
    ///
    /// `is_explained` is true if its headers report the exhausted quota, and `is_contended` if other requests compete.
    pub fn record_rejection(
        &mut self,
        sequence: u64,
        delay: Duration,
        is_explained: bool,
        is_contended: bool,
        now: Instant,
    ) -> bool {
        let is_first = self.last_rejected_at.replace(now).is_none_or(|rejected_at| now - rejected_at > MAX_STALL);
        if !is_explained {
            if is_contended && self.pacer.is_none() {
                self.pacer = Some(Pacer::new(self.get_recent_rate(now), self.quotas.last_sequence, now));
            }
            if let Some(pacer) = &mut self.pacer {
                pacer.record_rejection(sequence, delay, now);
            }
        }
        // A request that was sent before the last pause says nothing about the time after it.
        if sequence <= self.pause_sequence {
            return false;
        }
        self.consecutive_rejection_count += 1;
        // Another request in flight may have been accepted, and not have produced output yet.
        let is_persistent = (self.pause_count > 0 && self.in_flight_count == 1)
            || self.consecutive_rejection_count >= REJECTIONS_PER_PAUSE;
        if is_persistent || (is_first && !is_explained) {
            self.paused_until = Some(now + delay);
            self.pause_sequence = self.quotas.last_sequence;
            self.pause_count += 1;
            self.consecutive_rejection_count = 0;
            if let Some(pacer) = &mut self.pacer {
                pacer.end_round(now, now + delay);
            }
        }
        self.pause_count > 1 && !self.has_recent_success(now)
    }
}

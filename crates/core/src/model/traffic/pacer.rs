//! Finds a request rate from 429 responses alone.
//!
//! The rate is adjusted once per round of requests. A small share of rejections does not lower it, because shared
//! capacity is also rejected at random.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;

const MIN_ROUND_REQUESTS: f64 = 20.0;

const MIN_ROUND_DURATION: Duration = Duration::from_millis(250);

/// A round without rejections ends after this long, so that a low rate can recover.
const MAX_CLEAN_ROUND_DURATION: Duration = Duration::from_secs(2);

/// A round with a larger share of rejections lowers the rate.
const MAX_REJECTED_SHARE: f64 = 0.3;

/// Up to this share of rejections, a round lowers the rate to the rate that was accepted.
const MAX_DECREASE: f64 = 0.75;

/// If this many decreases in a row do not end the rejections, they do not depend on the rate, and are tolerated.
const MAX_DECREASE_COUNT: u32 = 3;

/// The rate increase per round. It is multiplied by the number of consecutive rounds without a rejection.
const GROWTH_PER_ROUND: f64 = 0.05;

/// After this long without a rejection, pacing stops.
const EXPIRY: Duration = Duration::from_secs(60);

/// The burst allowance, as a duration at the current rate. It compensates for timer granularity.
const BURST_SECONDS: f64 = 0.05;

struct Round {
    started_at: Instant,
    sent_count: f64,
    rejected_count: f64,
    /// The longest retry delay of the round's rejections.
    max_delay: Duration,
}

impl Round {
    fn new(started_at: Instant) -> Self {
        Self { started_at, sent_count: 0.0, rejected_count: 0.0, max_delay: Duration::ZERO }
    }
}

pub(super) struct Pacer {
    bucket: Bucket,
    round: Round,
    clean_round_count: f64,
    tolerated_share: f64,
    /// The number of consecutive decreases, and the rate before them.
    decreases: Option<(u32, f64)>,
    /// The sequence number of the last request that was sent before pacing started.
    last_unpaced_sequence: u64,
    last_rejected_at: Instant,
}

/// The provider accepts at least one request per retry `delay`.
fn get_min_rate(delay: Duration) -> f64 {
    1.0 / delay.as_secs_f64().max(0.001)
}

impl Pacer {
    /// Starts at `recent_rate`. Each rejection of a request that was already sent lowers it by one.
    pub fn new(recent_rate: f64, last_unpaced_sequence: u64, now: Instant) -> Self {
        Self {
            bucket: Bucket::new_full(1.0, recent_rate, now),
            round: Round::new(now),
            clean_round_count: 0.0,
            tolerated_share: MAX_REJECTED_SHARE,
            decreases: None,
            last_unpaced_sequence,
            last_rejected_at: now,
        }
    }

    pub fn is_expired(&self, now: Instant) -> bool {
        now - self.last_rejected_at > EXPIRY
    }

    pub fn get_delay(&self, now: Instant) -> Duration {
        self.bucket.get_delay(1.0, now)
    }

    pub fn record_request(&mut self, now: Instant) {
        let Round { started_at, sent_count, rejected_count, .. } = self.round;
        let elapsed = now - started_at;
        let is_complete = sent_count >= MIN_ROUND_REQUESTS && elapsed >= MIN_ROUND_DURATION;
        if is_complete || (sent_count > 0.0 && rejected_count == 0.0 && elapsed >= MAX_CLEAN_ROUND_DURATION) {
            self.end_round(now, now);
        }
        self.round.sent_count += 1.0;
        self.bucket.subtract_cost(1.0, now);
    }

    pub fn record_rejection(&mut self, sequence: u64, delay: Duration, now: Instant) {
        self.last_rejected_at = now + delay;
        if sequence <= self.last_unpaced_sequence {
            self.set_rate((self.bucket.rate - 1.0).max(get_min_rate(delay)).max(1.0));
        } else {
            self.round.rejected_count += 1.0;
            self.round.max_delay = self.round.max_delay.max(delay);
        }
    }

    /// Adjusts the rate by the result of the current round, and starts the next at `next_start`.
    pub fn end_round(&mut self, now: Instant, next_start: Instant) {
        let Round { started_at, sent_count, rejected_count, max_delay } =
            std::mem::replace(&mut self.round, Round::new(next_start));
        if sent_count == 0.0 {
            return;
        }
        self.clean_round_count = if rejected_count == 0.0 { self.clean_round_count + 1.0 } else { 0.0 };
        let sent_rate = sent_count / (now - started_at).as_secs_f64();
        let rate = self.bucket.rate;
        let rejected_share = rejected_count / sent_count;
        if rejected_count == 0.0 {
            self.tolerated_share = MAX_REJECTED_SHARE;
        }
        let (decrease_count, original_rate) = self.decreases.take().unwrap_or((0, rate));
        let is_partial = rejected_share <= MAX_DECREASE;
        if rejected_share <= self.tolerated_share {
            self.set_rate(rate * (1.0 + GROWTH_PER_ROUND * self.clean_round_count.max(1.0)).min(2.0));
        } else if is_partial && decrease_count + 1 == MAX_DECREASE_COUNT {
            self.tolerated_share = (rejected_share + 0.2).min(MAX_DECREASE);
            self.set_rate(original_rate);
        } else {
            self.decreases = is_partial.then_some((decrease_count + 1, original_rate));
            // If all are rejected, a fixed window has probably run out, which says little about the rate.
            let factor = if is_partial { 1.0 - rejected_share } else { 0.5 };
            self.set_rate((rate.min(sent_rate) * factor).max(get_min_rate(max_delay)));
        }
    }

    fn set_rate(&mut self, rate: f64) {
        self.bucket.rate = rate.min(1e6);
        self.bucket.capacity = 1.0 + self.bucket.rate * BURST_SECONDS;
    }
}

//! Mirrors the quotas that a provider reports in its response headers.
//!
//! Each report resets the local bucket, so the usage of other processes is included, and errors do not accumulate.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;

/// Requests, total tokens, input tokens and output tokens, in that order.
pub(crate) type PerQuota<T> = [T; 4];

/// The assumed maximum time from sending a request until the provider counts it.
const TRANSIT_TIME: Duration = Duration::from_millis(100);

/// The maximum wait for a reported quota. For a longer one, such as a daily quota, the provider decides.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// One quota, as reported by one response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QuotaReport {
    pub limit: f64,
    pub remaining: f64,
    /// The time until the quota is fully restored.
    pub reset: Option<Duration>,
}

/// The position of one request in the sequence of admitted requests.
#[derive(Clone, Copy)]
pub(super) struct Admission {
    pub sequence: u64,
    pub admitted_at: Instant,
    pub cost: PerQuota<f64>,
    /// The total cost of all requests up to and including this one.
    pub cumulative_cost: PerQuota<f64>,
}

#[derive(Default)]
pub(super) struct Quotas {
    buckets: PerQuota<Option<Bucket>>,
    /// The highest level reported for each quota.
    peak_levels: PerQuota<f64>,
    cumulative_cost: PerQuota<f64>,
    pub last_sequence: u64,
    /// The reports of accepted requests up to this sequence number are outdated.
    synchronized_sequence: u64,
}

impl Quotas {
    pub fn counts_tokens(&self) -> bool {
        self.buckets[1..].iter().any(Option::is_some)
    }

    pub fn get_delay(&self, cost: &PerQuota<f64>, now: Instant) -> Duration {
        let delays =
            self.buckets.iter().zip(cost).filter_map(|(bucket, cost)| Some(bucket.as_ref()?.get_delay(*cost, now)));
        delays.max().filter(|delay| *delay <= MAX_DELAY).unwrap_or_default()
    }

    pub fn admit_request(&mut self, cost: PerQuota<f64>, now: Instant) -> Admission {
        for (index, cost) in cost.into_iter().enumerate() {
            self.cumulative_cost[index] += cost;
            if let Some(bucket) = &mut self.buckets[index] {
                bucket.subtract_cost(cost, now);
            }
        }
        self.last_sequence += 1;
        Admission { sequence: self.last_sequence, admitted_at: now, cost, cumulative_cost: self.cumulative_cost }
    }

    /// Applies the `reports` in the response to `admission`.
    pub fn apply_reports(
        &mut self,
        reports: &PerQuota<Option<QuotaReport>>,
        admission: &Admission,
        is_rejected: bool,
        now: Instant,
    ) {
        let is_current = is_rejected || admission.sequence > self.synchronized_sequence;
        for (index, report) in reports.iter().enumerate() {
            let Some(report) = report else { continue };
            let own_cost = if is_rejected { 0.0 } else { admission.cost[index] };
            self.peak_levels[index] = self.peak_levels[index].max(report.remaining + own_cost).clamp(1.0, report.limit);
            let known_values = self.buckets[index].map(|bucket| (bucket.capacity.min(report.limit), bucket.rate));
            let (capacity, rate) = infer_capacity_and_rate(report, self.peak_levels[index])
                .or(known_values)
                .unwrap_or((report.limit, report.limit / 60.0));
            let bucket = self.buckets[index].get_or_insert(Bucket::new_full(capacity, rate, now));
            bucket.capacity = bucket.capacity.max(capacity).min(report.limit);
            if !is_current {
                continue;
            }
            // After a rejection, the requests in flight are rejected too, and so cost nothing.
            let mut level = report.remaining;
            if !is_rejected {
                level += rate * (now - admission.admitted_at).saturating_sub(TRANSIT_TIME).as_secs_f64();
                level -= self.cumulative_cost[index] - admission.cumulative_cost[index];
            }
            *bucket = Bucket { capacity, rate, level, updated_at: now };
        }
        if is_current {
            self.synchronized_sequence = if is_rejected { self.last_sequence } else { admission.sequence };
        }
    }
}

/// Headers do not state the period of `report.limit`. It is usually a minute, and `report.reset` shows if it is not.
fn infer_capacity_and_rate(report: &QuotaReport, peak_level: f64) -> Option<(f64, f64)> {
    let minute_rate = report.limit / 60.0;
    let used = report.limit - report.remaining;
    let reset_seconds = report.reset.filter(|reset| !reset.is_zero() && used > 0.0)?.as_secs_f64();
    let implied_rate = used / reset_seconds;
    if implied_rate <= 2.0 * minute_rate || peak_level >= report.limit {
        return Some((report.limit, implied_rate));
    }
    // Only a fraction of the quota may be available at once. `remaining` is rounded down.
    let deficit = peak_level - report.remaining;
    Some((peak_level, ((deficit - 1.0).max(deficit / 2.0) / reset_seconds).max(minute_rate)))
}

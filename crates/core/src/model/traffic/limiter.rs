//! Queues the requests to one endpoint, and admits them as its limits allow.
//!
//! While no limit is known, a request takes a lock and is admitted. A dispatcher task exists only while requests wait.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

pub use super::limiter_state::RateLimit;
pub(crate) use super::limiter_state::RequestSize;
use super::{
    fair_queue::{FairQueue, TenantId},
    limiter_state::LimiterState,
    outage::OutageMonitor,
    quota::{Admission, PerQuota, QuotaReport},
};
use crate::{Code, Error, Usage, util::hashing::compute_sha256};

/// How long a shared limiter that no model uses keeps what it has learned.
const RETENTION: Duration = Duration::from_secs(600);

/// The rate limit and the availability of one provider endpoint. Clones share all state.
///
/// Return one from [`Model::rate_limiter`](crate::Model::rate_limiter) to have runs queue for it, adapt to its 429s and
/// wait out its outages.
#[derive(derive_more::Debug, Clone, Default)]
pub struct RateLimiter(#[debug(skip)] Arc<SharedLimiter>);

#[derive(Default)]
struct SharedLimiter {
    inner: Mutex<LimiterInner>,
    /// Wakes the dispatcher.
    changed: Notify,
    outage_monitor: OutageMonitor,
}

#[derive(Default)]
struct LimiterInner {
    state: LimiterState,
    queue: FairQueue<QueueKey, Waiter>,
    queued_count: u64,
    has_dispatcher: bool,
}

/// Orders one tenant's requests: `is_new_run`, `requested_at`, and a unique number.
type QueueKey = (bool, Instant, u64);

struct Waiter {
    size: RequestSize,
    sender: oneshot::Sender<Result<SendPermit, Error>>,
}

/// What determines a request's position in the queue. It is the same for all of its attempts.
#[derive(Clone)]
pub(crate) struct Requester {
    pub tenant_id: TenantId,
    pub is_new_run: bool,
    pub requested_at: Instant,
}

#[derive(Default)]
struct Registry {
    limiters: HashMap<String, (RateLimiter, Instant)>,
    /// Unused limiters are removed when there are this many.
    cleanup_threshold: usize,
}

impl RateLimiter {
    /// Returns this process's limiter for `key`, which should identify the host, the API key and the model.
    pub fn get_shared(key: &[&str]) -> Self {
        static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
        let now = Instant::now();
        let Registry { limiters, cleanup_threshold } = &mut *REGISTRY.lock();
        if limiters.len() >= *cleanup_threshold {
            limiters.retain(|_, (limiter, used_at)| Arc::strong_count(&limiter.0) > 1 || now - *used_at < RETENTION);
            *cleanup_threshold = 2 * limiters.len() + 64;
        }
        let key_hash = compute_sha256(key.join("\0").as_bytes());
        let (limiter, used_at) = limiters.entry(key_hash).or_insert_with(|| (Self::default(), now));
        *used_at = now;
        limiter.clone()
    }

    /// Sets the limit for every user of this limiter, unless `limit` is `None`.
    #[must_use]
    pub fn with_limit(self, limit: Option<RateLimit>) -> Self {
        if let Some(limit) = limit {
            self.update_state(|state, now| state.set_configured_limit(limit, now));
        }
        self
    }

    pub(crate) fn outage_monitor(&self) -> &OutageMonitor {
        &self.0.outage_monitor
    }

    /// Returns the number of requests that have produced output.
    pub(crate) fn get_success_count(&self) -> u64 {
        self.0.inner.lock().state.success_count
    }

    /// Returns how often all requests were paused again since the last success.
    pub(crate) fn get_repeated_pause_count(&self) -> u32 {
        self.0.inner.lock().state.pause_count.saturating_sub(1)
    }

    /// Returns true if other requests have succeeded since `get_success_count` returned `success_count`, or may yet.
    pub(crate) fn is_admitting_others(&self, success_count: u64) -> bool {
        let state = &self.0.inner.lock().state;
        let is_undecided = state.in_flight_count > 0 && state.pause_count <= 1;
        is_undecided || (state.success_count > success_count && state.has_recent_success(Instant::now()))
    }

    /// Waits until a request may be sent. Calls `on_queued` first, if it has to wait.
    ///
    /// Fails with `RateLimited` if the request can never fit, or if the limit rejects the requests ahead of it and is
    /// not lifting.
    pub(crate) async fn acquire_permit(
        &self,
        requester: &Requester,
        estimate_size: impl Fn() -> RequestSize,
        on_queued: impl FnOnce(),
    ) -> Result<SendPermit, Error> {
        let (counts_tokens, token_limit) = {
            let state = &self.0.inner.lock().state;
            (state.counts_tokens(), state.configured_limit.tokens_per_minute)
        };
        let size = if counts_tokens { estimate_size() } else { RequestSize::default() };
        if let Some(limit) = token_limit.filter(|limit| size.get_total_tokens() > limit.get()) {
            let message = format!(
                "The request needs about {} tokens, including `maxTokens`, and `rateLimit.tokensPerMinute` is {limit}.",
                size.get_total_tokens()
            );
            return Err(Error { retryable: false, ..Error::new(Code::RateLimited, message) });
        }
        if let Some(permit) = self.try_admit(size) {
            return Ok(permit);
        }
        on_queued();
        // A token limit may become known during the wait.
        let size = estimate_size();
        loop {
            let (_ticket, receiver) = self.enqueue_request(requester, size);
            // The channel closes if the dispatcher's tokio runtime shuts down.
            if let Ok(result) = receiver.await {
                return result;
            }
        }
    }

    fn try_admit(&self, size: RequestSize) -> Option<SendPermit> {
        let now = Instant::now();
        let LimiterInner { state, queue, .. } = &mut *self.0.inner.lock();
        (queue.is_empty() && state.get_delay(size, now).is_zero()).then(|| self.create_permit(state, size, now))
    }

    fn create_permit(&self, state: &mut LimiterState, size: RequestSize, now: Instant) -> SendPermit {
        SendPermit {
            limiter: self.clone(),
            admission: state.admit_request(size, now),
            estimated_tokens: size.get_total_tokens(),
            has_succeeded: false,
            is_quota_exhausted: false,
            exceeds_quota: false,
        }
    }

    fn enqueue_request(
        &self,
        requester: &Requester,
        size: RequestSize,
    ) -> (QueueTicket<'_>, oneshot::Receiver<Result<SendPermit, Error>>) {
        let (sender, receiver) = oneshot::channel();
        let mut inner = self.0.inner.lock();
        inner.queued_count += 1;
        let key = (requester.is_new_run, requester.requested_at, inner.queued_count);
        inner.queue.push(requester.tenant_id.clone(), key, Waiter { size, sender });
        let has_dispatcher = std::mem::replace(&mut inner.has_dispatcher, true);
        drop(inner);
        if has_dispatcher {
            self.0.changed.notify_one();
        } else {
            // A task, because a waiting run that its caller has stopped polling must not block the others.
            tokio::spawn(Dispatcher { limiter: self.clone(), is_finished: false }.dispatch_requests());
        }
        (QueueTicket { limiter: self, tenant_id: requester.tenant_id.clone(), key }, receiver)
    }

    fn update_state<T>(&self, update: impl FnOnce(&mut LimiterState, Instant) -> T) -> T {
        let mut inner = self.0.inner.lock();
        if inner.has_dispatcher {
            self.0.changed.notify_one();
        }
        update(&mut inner.state, Instant::now())
    }

    fn fail_waiters(&self, error: &Error) {
        let mut queue = std::mem::take(&mut self.0.inner.lock().queue);
        while let Some(waiter) = queue.pop() {
            let _ = waiter.sender.send(Err(error.clone()));
        }
    }
}

/// Removes its request from the queue on drop.
struct QueueTicket<'a> {
    limiter: &'a RateLimiter,
    tenant_id: TenantId,
    key: QueueKey,
}

impl Drop for QueueTicket<'_> {
    fn drop(&mut self) {
        self.limiter.0.inner.lock().queue.remove(&self.tenant_id, &self.key);
        self.limiter.0.changed.notify_one();
    }
}

struct Dispatcher {
    limiter: RateLimiter,
    is_finished: bool,
}

impl Dispatcher {
    async fn dispatch_requests(mut self) {
        while let Some(delay) = self.admit_next_request() {
            if !delay.is_zero() {
                let _ = tokio::time::timeout(delay, self.limiter.0.changed.notified()).await;
            }
        }
    }

    /// Returns zero if it admitted a request, the time until it can, or `None` if the queue is empty.
    fn admit_next_request(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let mut inner = self.limiter.0.inner.lock();
        let Some(size) = inner.queue.peek().map(|waiter| waiter.size) else {
            inner.has_dispatcher = false;
            self.is_finished = true;
            return None;
        };
        let delay = inner.state.get_delay(size, now);
        if delay.is_zero()
            && let Some(waiter) = inner.queue.pop()
        {
            let permit = self.limiter.create_permit(&mut inner.state, size, now);
            // If the waiter is gone, `send` returns the permit, whose drop takes the lock.
            drop(inner);
            let _ = waiter.sender.send(Ok(permit));
        }
        Some(delay)
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        if !self.is_finished {
            let mut inner = self.limiter.0.inner.lock();
            inner.has_dispatcher = false;
            let queue = std::mem::take(&mut inner.queue);
            drop(inner);
            drop(queue);
        }
    }
}

/// Authorization to send one request, through which its outcome is reported. It counts as in flight until dropped.
pub(crate) struct SendPermit {
    limiter: RateLimiter,
    admission: Admission,
    estimated_tokens: u64,
    has_succeeded: bool,
    /// The response's headers report a quota with less remaining than the request's cost.
    is_quota_exhausted: bool,
    /// The response's headers report a quota whose limit is below the request's cost.
    pub exceeds_quota: bool,
}

impl SendPermit {
    pub fn record_reports(&mut self, reports: &PerQuota<Option<QuotaReport>>, is_rejected: bool) {
        for (report, cost) in reports.iter().zip(self.admission.cost) {
            self.is_quota_exhausted |= report.is_some_and(|report| report.remaining < cost);
            self.exceeds_quota |= report.is_some_and(|report| report.limit < cost);
        }
        if reports.iter().any(Option::is_some) {
            self.limiter.update_state(|state, now| state.record_reports(reports, &self.admission, is_rejected, now));
        }
    }

    /// Records that the provider is producing a response.
    pub fn record_success(&mut self) {
        if !std::mem::replace(&mut self.has_succeeded, true) {
            self.limiter.update_state(LimiterState::record_success);
            self.limiter.outage_monitor().end_outage();
        }
    }

    /// Records a 429. Without a `delay`, the provider's is too long to wait for.
    pub fn record_rejection(&self, error: &Error, delay: Option<Duration>) {
        let has_waiters = !self.limiter.0.inner.lock().queue.is_empty();
        let is_permanent = self.limiter.update_state(|state, now| {
            state.is_delay_unknown = error.retry_after_ms.is_none();
            let Some(delay) = delay else { return !state.has_recent_success(now) };
            let is_contended = has_waiters || state.in_flight_count > 1;
            state.record_rejection(self.admission.sequence, delay, self.is_quota_exhausted, is_contended, now)
        });
        if is_permanent {
            self.limiter.fail_waiters(error);
        }
    }

    /// Replaces the request's estimate with `usage`, which is `None` if nothing was charged.
    pub fn record_usage(&self, usage: Option<Usage>) {
        let Usage { total_tokens, prompt_tokens, cached_tokens, .. } = usage.unwrap_or_default();
        self.limiter.update_state(|state, now| {
            state.charge_tokens(total_tokens as f64 - self.estimated_tokens as f64, now);
            if prompt_tokens > 0 {
                state.record_cached_share(cached_tokens.unwrap_or(0) as f64 / prompt_tokens as f64);
            }
        });
    }
}

impl Drop for SendPermit {
    fn drop(&mut self) {
        self.limiter.update_state(|state, _| state.in_flight_count -= 1);
    }
}

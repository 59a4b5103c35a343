//! A token bucket. The caller supplies the time.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bucket {
    pub capacity: f64,
    /// The refill rate, in units per second.
    pub rate: f64,
    /// The level at `updated_at`. It is negative after a cost that exceeded it.
    pub level: f64,
    pub updated_at: Instant,
}

impl Bucket {
    pub fn new_full(capacity: f64, rate: f64, now: Instant) -> Self {
        Self { capacity, rate, level: capacity, updated_at: now }
    }

    fn get_level(&self, now: Instant) -> f64 {
        (self.level + self.rate * (now - self.updated_at).as_secs_f64()).min(self.capacity)
    }

    /// Returns the time until the bucket holds `cost`, or is full.
    pub fn get_delay(&self, cost: f64, now: Instant) -> Duration {
        let deficit = (cost.min(self.capacity) - self.get_level(now)).max(0.0);
        Duration::try_from_secs_f64(deficit / self.rate).unwrap_or(Duration::MAX)
    }

    /// Subtracts `cost`. A negative `cost` is a refund.
    pub fn subtract_cost(&mut self, cost: f64, now: Instant) {
        self.level = self.get_level(now) - cost;
        self.updated_at = now;
    }
}

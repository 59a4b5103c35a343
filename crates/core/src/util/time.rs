//! The system clock, as time since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) fn get_unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn get_unix_time_ms() -> u64 {
    get_unix_time().as_millis() as u64
}

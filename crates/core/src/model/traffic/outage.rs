//! Coordinates the runs that wait for an unavailable provider, so that they send one probe at a time.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    time::{Instant, sleep_until},
};

use crate::Error;

const FIRST_PROBE_DELAY: Duration = Duration::from_millis(500);

/// The longest interval between probes, unless the provider requests a longer one.
const MAX_PROBE_DELAY: Duration = Duration::from_secs(4);

const MAX_REQUESTED_DELAY: Duration = Duration::from_secs(60);

/// If no probe has failed for this long, no run is waiting, and the outage is outdated.
const EXPIRY: Duration = Duration::from_secs(30);

struct Outage {
    error: Error,
    failed_at: Instant,
    probe_delay: Duration,
    /// The delay that the provider requested.
    min_delay: Duration,
}

impl Outage {
    /// The failures so far may be specific to their requests, so an untried request does not wait for the backoff.
    fn get_next_probe_time(&self, is_untried: bool) -> Instant {
        self.failed_at + self.min_delay.max(if is_untried { FIRST_PROBE_DELAY } else { self.probe_delay })
    }
}

/// The exclusive right to send a request during an outage.
pub(crate) type Probe = OwnedMutexGuard<()>;

#[derive(Default)]
pub(crate) struct OutageMonitor {
    outage: watch::Sender<Option<Outage>>,

    probe_lock: Arc<Mutex<()>>,
}

impl OutageMonitor {
    /// Returns the last error of the current outage, if there is one.
    pub fn get_error(&self) -> Option<Error> {
        let outage = self.outage.borrow();
        outage
            .as_ref()
            .filter(|outage| Instant::now() < outage.get_next_probe_time(false) + EXPIRY)
            .map(|outage| outage.error.clone())
    }

    /// Starts an outage unless there is one, or postpones the next probe if `is_probe` is true.
    pub fn record_failure(&self, error: &Error, is_probe: bool) {
        if !is_probe && self.get_error().is_some() {
            return;
        }
        self.outage.send_modify(|outage| {
            let previous_delay = outage.as_ref().filter(|_| is_probe).map(|outage| outage.probe_delay);
            let probe_delay = previous_delay.map_or(FIRST_PROBE_DELAY, |delay| (delay * 2).min(MAX_PROBE_DELAY));
            let min_delay = Duration::from_millis(error.retry_after_ms.unwrap_or(0)).min(MAX_REQUESTED_DELAY);
            *outage = Some(Outage { error: error.clone(), failed_at: Instant::now(), probe_delay, min_delay });
        });
    }

    pub fn end_outage(&self) {
        self.outage.send_if_modified(|outage| outage.take().is_some());
    }

    /// Resolves to a `Probe` when it is the caller's turn to send one, or to `None` when the outage has ended.
    pub async fn wait_for_probe(&self, is_untried: bool) -> Option<Probe> {
        let acquire_probe = async {
            loop {
                let probe = self.probe_lock.clone().lock_owned().await;
                let probe_time = self.outage.borrow().as_ref()?.get_next_probe_time(is_untried);
                if probe_time <= Instant::now() {
                    return Some(probe);
                }
                drop(probe);
                sleep_until(probe_time).await;
            }
        };
        let wait_for_end = async { drop(self.outage.subscribe().wait_for(Option::is_none).await) };
        tokio::select! {
            biased;
            () = wait_for_end => None,
            probe = acquire_probe => probe,
        }
    }
}

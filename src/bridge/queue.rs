//! The ordered message queue to one JavaScript environment. No other module uses a threadsafe function.
//!
//! A batch is a flat JSON array of pairs: a task id, then a string for a text delta, an object for any other event, or
//! an array for a control message.

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use napi::{
    Env, Status,
    bindgen_prelude::Function,
    sys,
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::Notify, time::Instant};

use super::executor::get_handle;

/// The minimum interval between wake-ups for events. The timer rounds up to the next millisecond.
const TICK_INTERVAL: Duration = Duration::from_millis(2);

/// Above this batch size, producers wait until JavaScript drains the queue.
const HIGH_WATER_BYTES: usize = 1 << 20;

/// V8's maximum string length is about 512 MiB.
const MAX_BATCH_BYTES: usize = 480 << 20;

type Waker = ThreadsafeFunction<(), (), (), Status, false, true>;

#[derive(Clone, Copy, PartialEq)]
pub enum WakePriority {
    /// Wakes JavaScript immediately, because a caller is blocked on the message.
    Now,
    NextTick,
}

pub struct Queue {
    waker: Waker,
    batch: Mutex<Batch>,
    is_above_high_water: AtomicBool,
    closed: AtomicBool,
    tick_requested: Notify,
    /// Notified when a producer blocked by backpressure may be able to continue.
    pub capacity_available: Notify,
}

struct Batch {
    json: Vec<u8>,
    wake_pending: bool,
    tick_pending: bool,
    last_wake: Option<Instant>,
}

impl Queue {
    /// Creates the queue and spawns its tick loop. `on_batch` must not throw, because the exception would be uncaught.
    pub fn open(on_batch: Function<'_, (), ()>) -> napi::Result<Arc<Self>> {
        let queue = Arc::new(Self {
            waker: on_batch.build_threadsafe_function().weak::<true>().build()?,
            batch: Mutex::new(Batch { json: Vec::new(), wake_pending: false, tick_pending: false, last_wake: None }),
            is_above_high_water: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            tick_requested: Notify::new(),
            capacity_available: Notify::new(),
        });
        get_handle()?.spawn(queue.clone().run_tick_loop());
        Ok(queue)
    }

    /// Appends `item` for `task_id`. Returns `false` if serialization fails or the batch would exceed
    /// `MAX_BATCH_BYTES`.
    pub fn push(&self, task_id: u32, item: &impl Serialize, priority: WakePriority) -> bool {
        if self.closed.load(Ordering::Relaxed) {
            return true;
        }
        let mut batch = self.batch.lock();
        let previous_length = batch.json.len();
        batch.json.push(if previous_length == 0 { b'[' } else { b',' });
        let json = &mut batch.json;
        let is_written = serde_json::to_writer(&mut *json, &task_id).is_ok()
            && json.write_all(b",").is_ok()
            && serde_json::to_writer(&mut *json, item).is_ok();
        if !is_written || batch.json.len() > MAX_BATCH_BYTES {
            batch.json.truncate(previous_length);
            return false;
        }
        if batch.json.len() > HIGH_WATER_BYTES {
            self.is_above_high_water.store(true, Ordering::Relaxed);
        }
        if priority == WakePriority::Now {
            self.wake_javascript(batch);
        } else if !batch.wake_pending && !std::mem::replace(&mut batch.tick_pending, true) {
            self.tick_requested.notify_one();
        }
        true
    }

    /// Runs as a separate task, so that even an idle queue batches all available events before it wakes JavaScript.
    async fn run_tick_loop(self: Arc<Self>) {
        while !self.closed.load(Ordering::Relaxed) {
            self.tick_requested.notified().await;
            let deadline = self
                .batch
                .lock()
                .last_wake
                .map(|last_wake| last_wake + TICK_INTERVAL)
                .filter(|deadline| *deadline > Instant::now());
            if let Some(deadline) = deadline {
                tokio::time::sleep_until(deadline).await;
            }
            let mut batch = self.batch.lock();
            batch.tick_pending = false;
            self.wake_javascript(batch);
        }
    }

    fn wake_javascript(&self, mut batch: parking_lot::MutexGuard<'_, Batch>) {
        if batch.json.is_empty() || std::mem::replace(&mut batch.wake_pending, true) {
            return;
        }
        batch.last_wake = Some(Instant::now());
        drop(batch);
        self.waker.call((), ThreadsafeFunctionCallMode::NonBlocking);
    }

    pub fn drain(&self) -> String {
        let mut batch = self.batch.lock();
        let mut json = std::mem::replace(&mut batch.json, Vec::with_capacity(1024));
        batch.wake_pending = false;
        let had_backpressure = self.is_above_high_water.swap(false, Ordering::Relaxed);
        drop(batch);
        if had_backpressure {
            self.capacity_available.notify_waiters();
        }
        json.extend_from_slice(if json.is_empty() { b"[]" } else { b"]" });
        String::from_utf8(json).unwrap_or_default()
    }

    pub fn has_backpressure(&self) -> bool {
        self.is_above_high_water.load(Ordering::Relaxed)
    }

    /// Closes the queue when its JavaScript environment is destroyed.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.tick_requested.notify_one();
    }

    pub fn set_keep_alive(&self, env: &Env, alive: bool) {
        let set_reference = if alive { sys::napi_ref_threadsafe_function } else { sys::napi_unref_threadsafe_function };
        if !self.waker.aborted() {
            // SAFETY: `env` proves that this is the threadsafe function's owning thread, so it cannot be finalised
            // during the call.
            unsafe { set_reference(env.raw(), self.waker.raw()) };
        }
    }
}

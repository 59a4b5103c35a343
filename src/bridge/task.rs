//! An async task started by JavaScript, such as a run, and the forwarding of its core events.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
};

use coderun_core::{BoxFuture, Control, Event, Host, IntegerRange, Listener, LogEvent, Logger};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{
    callback_result::CallbackResult,
    queue::{Queue, WakePriority},
};

/// The state shared by all tasks of one JavaScript environment.
pub struct PortState {
    pub queue: Arc<Queue>,
    pub tasks: Mutex<HashMap<u32, Arc<Task>>>,
    pub pending_calls: Mutex<HashMap<u32, oneshot::Sender<CallbackResult>>>,
    pub next_call_id: AtomicU32,
}

pub struct Task {
    pub id: u32,
    pub shared: Arc<PortState>,
    pub control: Control,
    /// True while the task's JavaScript consumer applies backpressure.
    pub paused: AtomicBool,
    /// Notified when the `signal` of a durable run's request is aborted.
    pub aborted: Notify,
}

impl Task {
    /// Returns a `Host` that references this task, so that hooks can retrieve it from `RunContext`.
    pub fn to_host(self: &Arc<Self>) -> Host {
        Host {
            integer_range: IntegerRange::Double,
            missing_model_hint: " Set `provider` and `model`, or call `setDefaultProvider()`.",
            missing_policies_hint: ". To allow calls, pass \
                `policies: { toolPolicy: () => allow('reason'), handoffPolicy: () => allow('reason') }`",
            data: Arc::new(self.clone()),
        }
    }

    fn has_backpressure(&self) -> bool {
        self.paused.load(Ordering::Relaxed) || self.shared.queue.has_backpressure()
    }
}

pub struct EventForwarder {
    pub task: Arc<Task>,
    /// True if JavaScript has an event listener. If false, only `StateChanged` events are forwarded.
    pub has_listener: bool,
}

impl Listener for EventForwarder {
    fn handle_event(&self, event: Event) {
        let queue = &self.task.shared.queue;
        let task_id = self.task.id;
        match event {
            Event::Stream { chunk } if self.has_listener => queue.push(task_id, &chunk, WakePriority::NextTick),
            // JavaScript derives `Done` from the run's result.
            Event::Done { .. } => true,
            event if self.has_listener || matches!(event, Event::StateChanged { .. }) => {
                queue.push(task_id, &event, WakePriority::NextTick)
            }
            _ => true,
        };
    }

    fn forwards_text(&self) -> bool {
        self.has_listener
    }

    fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>> {
        let task = self.task.has_backpressure().then(|| self.task.clone())?;
        Some(Box::pin(async move {
            loop {
                let capacity_available = task.shared.queue.capacity_available.notified();
                if !task.has_backpressure() {
                    return;
                }
                capacity_available.await;
            }
        }))
    }
}

impl Logger for EventForwarder {
    fn log(&self, event: LogEvent) {
        self.task.shared.queue.push(self.task.id, &("log", event), WakePriority::NextTick);
    }
}

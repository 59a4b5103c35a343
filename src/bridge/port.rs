//! The binding's endpoint for one JavaScript environment: spawns tasks, receives callback results and drains the queue.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use coderun_core::{Code, Control, Error};
use futures_util::FutureExt;
use napi::{Env, bindgen_prelude::Function};
use napi_derive::napi;
use serde::Serialize;

use super::{
    callback_result::CallbackResult,
    executor,
    queue::{Queue, WakePriority},
    task::{PortState, Task},
};

#[napi]
pub struct Port {
    shared: Arc<PortState>,
}

#[napi]
impl Port {
    #[napi(constructor, catch_unwind)]
    pub fn new(on_batch: Function<'_, (), ()>) -> napi::Result<Self> {
        let queue = Queue::open(on_batch)?;
        Ok(Self {
            shared: Arc::new(PortState {
                queue,
                tasks: <_>::default(),
                pending_calls: <_>::default(),
                next_call_id: <_>::default(),
            }),
        })
    }

    #[napi(catch_unwind)]
    pub fn drain(&self) -> String {
        self.shared.queue.drain()
    }

    #[napi(catch_unwind)]
    pub fn keep_alive(&self, env: &Env, alive: bool) {
        self.shared.queue.set_keep_alive(env, alive);
    }

    /// Returns `false` if the core has dropped the invocation `call_id`. JavaScript must then not start it.
    #[napi(catch_unwind)]
    pub fn is_call_pending(&self, call_id: u32) -> bool {
        self.shared.pending_calls.lock().contains_key(&call_id)
    }

    /// Delivers the result of `call_id`. `kind` is 0 for JSON, 1 for a plain string and 2 for an error.
    #[napi(catch_unwind)]
    pub fn resolve_call(&self, call_id: u32, kind: u32, text: String) {
        let sender = self.shared.pending_calls.lock().remove(&call_id);
        let result = match kind {
            0 => CallbackResult::Json(text),
            1 => CallbackResult::Text(text),
            _ => CallbackResult::Thrown(text),
        };
        if let Some(sender) = sender {
            let _ = sender.send(result);
        }
    }

    #[napi(catch_unwind)]
    pub fn cancel(&self, task_id: u32) {
        if let Some(task) = self.get_task(task_id) {
            task.control.cancel();
        }
    }

    /// Cancels the durable run that the task `task_id` started.
    #[napi(catch_unwind)]
    pub fn abort_run(&self, task_id: u32) {
        if let Some(task) = self.get_task(task_id) {
            task.aborted.notify_one();
        }
    }

    #[napi(catch_unwind)]
    pub fn steer(&self, task_id: u32, text: String) -> bool {
        self.get_task(task_id).is_some_and(|task| task.control.steer(text))
    }

    #[napi(catch_unwind)]
    pub fn pause(&self, task_id: u32, paused: bool) {
        if let Some(task) = self.get_task(task_id) {
            task.paused.store(paused, Ordering::Relaxed);
        }
        self.shared.queue.capacity_available.notify_waiters();
    }
}

#[cfg(debug_assertions)]
#[napi]
impl Port {
    /// Panics in a task, so that tests can verify that the process survives. No input causes a panic.
    #[napi(catch_unwind)]
    pub fn trigger_test_panic(&self, task_id: u32) -> napi::Result<()> {
        self.spawn_task(task_id, async |_| -> Result<(), Error> { std::panic::resume_unwind(Box::new("test panic")) })
    }
}

impl Port {
    fn get_task(&self, task_id: u32) -> Option<Arc<Task>> {
        self.shared.tasks.lock().get(&task_id).cloned()
    }

    /// Spawns `task_body` on the executor. Its last message is always exactly one `done` or `failed`, even on a panic.
    pub(crate) fn spawn_task<T, F>(
        &self,
        task_id: u32,
        task_body: impl FnOnce(Arc<Task>) -> F + Send + 'static,
    ) -> napi::Result<()>
    where
        T: Serialize,
        F: Future<Output = Result<T, Error>> + Send,
    {
        let runtime = executor::get_handle()?;
        let task = Arc::new(Task {
            id: task_id,
            shared: self.shared.clone(),
            control: Control::default(),
            paused: false.into(),
            aborted: <_>::default(),
        });
        self.shared.tasks.lock().insert(task_id, task.clone());
        runtime.spawn(async move {
            let result = AssertUnwindSafe(async { task_body(task.clone()).await }).catch_unwind().await;
            let PortState { queue, tasks, .. } = &*task.shared;
            tasks.lock().remove(&task_id);
            let error = match result.unwrap_or_else(|panic| Err(Error::from_panic(panic))) {
                Ok(value) if queue.push(task_id, &("done", &value), WakePriority::Now) => return,
                Ok(_) => {
                    Error::new(Code::ReplyTooLarge, "The result exceeds the 480 MiB limit for a JavaScript string.")
                }
                Err(error) => error,
            };
            queue.push(task_id, &("failed", error), WakePriority::Now);
        });
        Ok(())
    }
}

/// Cancels all tasks. A port lives as long as its environment, so tasks remain only if a worker exits during a run.
impl Drop for Port {
    fn drop(&mut self) {
        self.shared.queue.close();
        self.shared.tasks.lock().values().for_each(|task| task.control.cancel());
    }
}

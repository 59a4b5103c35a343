//! Delivers events to a listener, wrapped once for each subagent level.

use std::sync::Arc;

use crate::{BoxFuture, Event};

/// Receives a run's events in order. Implemented for every `Fn(Event)`.
pub trait Listener: Send + Sync {
    /// Handles `event`. It is called synchronously by the run, so it must not block.
    fn handle_event(&self, event: Event);

    /// Returns false if this listener never forwards text to the caller, so that no text events need be built.
    fn forwards_text(&self) -> bool {
        true
    }

    /// Returns a future while the listener's buffer is full. The run awaits it before producing more events.
    fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

impl<F: Fn(Event) + Send + Sync> Listener for F {
    fn handle_event(&self, event: Event) {
        self(event);
    }
}

/// Sends one agent's events to the listener, wrapped in one `SubagentEvent` per nesting level.
#[derive(Clone, Default)]
pub(crate) struct Emitter {
    listener: Option<Arc<dyn Listener>>,
    /// Each subagent's name, the id of the call that started it, and its scope, outermost first.
    path: Vec<[Arc<str>; 3]>,
}

impl Emitter {
    pub fn new(listener: Option<Arc<dyn Listener>>) -> Self {
        Self { listener, path: Vec::new() }
    }

    pub fn create_child(&self, subagent: Arc<str>, call_id: Arc<str>, scope: Arc<str>) -> Self {
        let mut child = self.clone();
        child.path.push([subagent, call_id, scope]);
        child
    }

    pub fn emit(&self, event: Event) {
        let Some(listener) = &self.listener else { return };
        let event = self.path.iter().rev().cloned().fold(event, |event, [subagent, id, scope]| Event::SubagentEvent {
            scope,
            subagent,
            id,
            event: Box::new(event),
        });
        // A listener's panic must not fail the run. The panic hook has already printed it.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| listener.handle_event(event)));
    }

    pub fn forwards_text(&self) -> bool {
        self.listener.as_ref().is_some_and(|listener| listener.forwards_text())
    }

    pub fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>> {
        self.listener.as_ref()?.get_backpressure()
    }
}

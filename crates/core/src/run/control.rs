//! Cancellation and steering handle for an active run.

use std::{
    sync::{Arc, OnceLock},
    task::Poll,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use crate::{Code, Error};

/// Cancels or steers one run, from any thread.
#[derive(derive_more::Debug, Clone, Default)]
pub struct Control(#[debug(skip)] Arc<Inner>);

#[derive(Default)]
struct Inner {
    stop_error: OnceLock<Error>,
    waker: AtomicWaker,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    messages: Vec<String>,
    is_closed: bool,
}

impl Control {
    /// Ends the run immediately with status `aborted`, interrupting any pending operation.
    pub fn cancel(&self) {
        self.stop_with_error(Error::new(Code::Aborted, "The run was aborted."));
    }

    /// Queues `text` as a user message for the next request. Returns `false` if the run has already ended.
    pub fn steer(&self, text: String) -> bool {
        let mut inbox = self.0.inbox.lock();
        let is_open = !inbox.is_closed && self.0.stop_error.get().is_none();
        inbox.messages.extend(is_open.then_some(text));
        is_open
    }

    pub(crate) fn stop_with_error(&self, error: Error) {
        let _ = self.0.stop_error.set(error);
        self.0.waker.wake();
    }

    pub(crate) fn check_not_stopped(&self) -> Result<(), Error> {
        self.0.stop_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Resolves with the stop error once the run is cancelled. Supports one waiter only: in a run, the root driver.
    pub async fn wait_until_stopped(&self) -> Error {
        std::future::poll_fn(|context| {
            self.0.waker.register(context.waker());
            self.0.stop_error.get().cloned().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Drains the steering messages. If `finishing` is true and the queue is empty, closes the queue under the same
    /// lock.
    pub(crate) fn take_messages(&self, finishing: bool) -> Vec<String> {
        let mut inbox = self.0.inbox.lock();
        inbox.is_closed |= finishing && inbox.messages.is_empty();
        std::mem::take(&mut inbox.messages)
    }

    pub(super) fn close_inbox(&self) {
        self.0.inbox.lock().is_closed = true;
    }
}

//! A run as a [`Stream`] of its events.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, Stream, future::MaybeDone};
use parking_lot::Mutex;

use crate::{Agent, BoxFuture, Control, Event, RunRequest, RunResult};

/// A stream of a run's events. The run progresses only while the stream is polled, so a slow reader applies
/// backpressure. Dropping the stream cancels the run.
#[derive(derive_more::Debug)]
#[must_use]
pub struct RunStream {
    #[debug(skip)]
    events: Arc<Mutex<VecDeque<Event>>>,
    #[debug(skip)]
    run: Pin<Box<MaybeDone<BoxFuture<'static, RunResult>>>>,
    control: Control,
}

impl Agent {
    /// Like [`run`](Self::run), but returns the events as a stream. The stream replaces `request.listener`.
    pub fn stream(&self, request: impl Into<RunRequest>) -> RunStream {
        let agent = self.clone();
        let request: RunRequest = request.into();
        let events = Arc::<Mutex<VecDeque<Event>>>::default();
        let control = request.control.clone();
        let queue = events.clone();
        let request = RunRequest { listener: Some(Arc::new(move |event| queue.lock().push_back(event))), ..request };
        let run = async move { agent.run(request).await }.boxed();
        RunStream { events, run: Box::pin(MaybeDone::Future(run)), control }
    }
}

impl RunStream {
    /// Returns the handle that cancels or steers the run.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Polls the run until it ends and returns its result. Unread events are discarded.
    pub async fn result(mut self) -> RunResult {
        loop {
            while futures_util::StreamExt::next(&mut self).await.is_some() {}
            if let Some(result) = self.run.as_mut().take_output() {
                return result;
            }
        }
    }
}

impl Stream for RunStream {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.events.lock().pop_front() {
            return Poll::Ready(Some(event));
        }
        let has_ended = self.run.as_mut().poll(context).is_ready();
        match self.events.lock().pop_front() {
            None if !has_ended => Poll::Pending,
            next_event => Poll::Ready(next_event),
        }
    }
}

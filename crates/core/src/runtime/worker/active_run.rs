//! A run that this process executes or is about to claim.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{durable_backend::Signals, event_buffer::EventBuffer};
use crate::{
    Control, Error,
    runtime::{
        config::ExecutionOptions,
        errors::make_closed_error,
        outcome::Outcome,
        store::{journal::NewRun, lease::Claim},
    },
};

/// The result of one attempt to claim and execute a run.
#[derive(Clone)]
pub(crate) enum ExecutionResult {
    Executed(Box<Outcome>),
    NotClaimed(Claim),
}

/// A run that this process is executing, or is about to claim.
pub(crate) struct ActiveRun {
    pub signals: Arc<Signals>,
    pub control: Control,
    pub event_buffer: Arc<EventBuffer>,
    pub has_inbox_messages: AtomicBool,
    /// A start request that joined during the claim. It is executed if the claim returns `Claim::Unknown`.
    pub(super) fallback_request: Mutex<Option<(NewRun, ExecutionOptions)>>,
    /// `None` until the execution finishes.
    pub execution_result: watch::Sender<Option<Result<ExecutionResult, Error>>>,
}

impl ActiveRun {
    pub async fn wait_for_result(&self) -> Result<ExecutionResult, Error> {
        let result =
            self.execution_result.subscribe().wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or_else(|| Err(make_closed_error()))
    }
}

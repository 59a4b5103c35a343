//! Invokes JavaScript callbacks. Each call is a message on the queue, and its result returns through `Port::resolve_call`.

use std::sync::{Arc, atomic::Ordering};

use coderun_core::{Code, Error, Hook, Proposal, RunContext, TextCheck, ToolCall, Validation, runtime::PlaybookQuery};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::{callback_result::CallbackResult, queue::WakePriority, task::Task};

/// The id that JavaScript assigned to a user callback.
pub type FunctionId = u64;

/// A callback invocation in progress. Dropping it while a result is pending sends an abort message to JavaScript.
pub struct Invocation {
    task: Arc<Task>,
    id: u32,
    result_receiver: Option<oneshot::Receiver<CallbackResult>>,
    /// True if JavaScript keeps state between results, which must be released on drop.
    pub is_streaming: bool,
}

impl Invocation {
    pub fn start(task: &Arc<Task>, function_id: FunctionId, input: &impl Serialize) -> Self {
        let id = task.shared.next_call_id.fetch_add(1, Ordering::Relaxed);
        let mut invocation = Self { task: task.clone(), id, result_receiver: None, is_streaming: false };
        invocation.send_message(&("call", id, function_id, input));
        invocation
    }

    pub fn start_in_run(run: &RunContext, function_id: FunctionId, input: &impl Serialize) -> Result<Self, Error> {
        let task = run
            .get_host_data::<Arc<Task>>()
            .ok_or_else(|| Error::new(Code::Internal, "Internal error: `RunContext` has no JavaScript task."))?;
        Ok(Self::start(task, function_id, input))
    }

    fn send_message(&mut self, message: &impl Serialize) {
        let (sender, receiver) = oneshot::channel();
        let shared = &self.task.shared;
        shared.pending_calls.lock().insert(self.id, sender);
        self.result_receiver = Some(receiver);
        if !shared.queue.push(self.task.id, message, WakePriority::Now) {
            shared.pending_calls.lock().remove(&self.id);
        }
    }

    /// Waits for the next result. Each call after the first requests another result from JavaScript.
    pub async fn receive_result(&mut self) -> Result<CallbackResult, Error> {
        if self.result_receiver.is_none() {
            self.send_message(&("more", self.id));
        }
        let result = match &mut self.result_receiver {
            Some(receiver) => receiver.await.ok(),
            None => None,
        };
        self.result_receiver = None;
        result.ok_or_else(|| Error::new(Code::CallbackFailed, "The callback's input is too large for JavaScript."))
    }
}

impl Drop for Invocation {
    fn drop(&mut self) {
        if self.result_receiver.is_some() || self.is_streaming {
            let shared = &self.task.shared;
            shared.pending_calls.lock().remove(&self.id);
            shared.queue.push(self.task.id, &("drop", self.id), WakePriority::Now);
        }
    }
}

/// A callback input that references its `RunContext`.
pub trait CallbackInput: Serialize + Send + 'static {
    fn get_run_context(&self) -> &RunContext;
}

macro_rules! impl_callback_input {
    ($($type:ty => |$input:ident| $run:expr),*) => {$(
        impl CallbackInput for $type {
            fn get_run_context(&self) -> &RunContext {
                let $input = self;
                $run
            }
        }
    )*};
}

impl_callback_input!(
    RunContext => |run| run,
    TextCheck => |check| &check.run,
    ToolCall => |call| &call.run,
    Validation => |validation| &validation.run,
    Proposal => |proposal| &proposal.call.run,
    PlaybookQuery => |query| &query.run
);

pub fn invoke_callback<I: CallbackInput>(
    function_id: FunctionId,
    input: I,
) -> impl Future<Output = Result<CallbackResult, Error>> + Send {
    let invocation = Invocation::start_in_run(input.get_run_context(), function_id, &input);
    async move { invocation?.receive_result().await }
}

pub fn create_hook<I: CallbackInput, O: DeserializeOwned>(function_id: FunctionId) -> Hook<I, O> {
    Hook::new(move |input| async move { invoke_callback(function_id, input).await?.parse_value() })
}

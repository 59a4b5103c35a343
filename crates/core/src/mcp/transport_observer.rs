//! Observes a session's messages in wire order. rmcp dispatches each notification to a separate task, which may run
//! after the response that follows it. That would lose progress notifications, and delay a tool list change by one
//! turn.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
};

use parking_lot::Mutex;
use rmcp::{
    RoleClient,
    model::{
        CallToolRequestParams, ClientJsonRpcMessage, ClientRequest, GetMeta, JsonRpcMessage, NumberOrString,
        ProgressNotificationParam, ProgressToken, ServerJsonRpcMessage, ServerNotification,
    },
    transport::Transport,
};
use tokio::sync::{Notify, mpsc};

use super::content::{repair_tool_listing, repair_tool_result};

/// The `_meta` key that passes a call's progress token to `ObservedTransport`, because rmcp overwrites `progressToken`.
const PROGRESS_TOKEN_KEY: &str = "coderun/progress";

/// Capacity of each call's progress channel. Notifications are dropped while the channel is full.
const PROGRESS_CHANNEL_CAPACITY: usize = 256;

#[derive(Default)]
pub(super) struct TransportObserver {
    /// True if the tools have been listed on this session and have not changed since.
    pub is_tool_list_current: AtomicBool,
    pub closed: Notify,
    progress_senders: Mutex<HashMap<i64, mpsc::Sender<ProgressNotificationParam>>>,
    token_counter: AtomicI64,
}

pub(super) struct ProgressSubscription<'a> {
    pub receiver: mpsc::Receiver<ProgressNotificationParam>,
    observer: &'a TransportObserver,
    token: i64,
}

impl Drop for ProgressSubscription<'_> {
    fn drop(&mut self) {
        self.observer.progress_senders.lock().remove(&self.token);
    }
}

/// Marks the tool list as stale on drop, unless disarmed. If a run is cancelled during a listing, the next run repeats
/// it.
pub(super) struct ListingGuard<'a>(Option<&'a TransportObserver>);

impl ListingGuard<'_> {
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for ListingGuard<'_> {
    fn drop(&mut self) {
        if let Some(observer) = self.0 {
            observer.is_tool_list_current.store(false, Ordering::Relaxed);
        }
    }
}

impl TransportObserver {
    pub fn subscribe_to_progress(&self, params: &mut CallToolRequestParams) -> ProgressSubscription<'_> {
        // rmcp's tokens start at 0. These start at 2^32 to avoid collisions.
        let token = (1 << 32) + self.token_counter.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel(PROGRESS_CHANNEL_CAPACITY);
        self.progress_senders.lock().insert(token, sender);
        params.meta.get_or_insert_default().insert(PROGRESS_TOKEN_KEY.into(), token.into());
        ProgressSubscription { receiver, observer: self, token }
    }

    pub fn create_listing_guard(&self) -> ListingGuard<'_> {
        ListingGuard(Some(self))
    }

    fn handle_notification(&self, notification: &ServerNotification) {
        match notification {
            ServerNotification::ToolListChangedNotification(_) => {
                self.is_tool_list_current.store(false, Ordering::Relaxed)
            }
            ServerNotification::ProgressNotification(progress) => {
                if let NumberOrString::Number(token) = progress.params.progress_token.0
                    && let Some(sender) = self.progress_senders.lock().get(&token)
                {
                    let _ = sender.try_send(progress.params.clone());
                }
            }
            _ => {}
        }
    }
}

pub(super) struct ObservedTransport<T>(pub T, pub Arc<TransportObserver>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for ObservedTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        mut message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(envelope) = &mut message
            && let ClientRequest::CallToolRequest(call) = &mut envelope.request
            && let Some(token) = call.params.meta.take().and_then(|meta| meta.get(PROGRESS_TOKEN_KEY)?.as_i64())
        {
            envelope.request.get_meta_mut().set_progress_token(ProgressToken(NumberOrString::Number(token)));
        }
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut message = self.0.receive().await?;
        match &mut message {
            JsonRpcMessage::Notification(envelope) => self.1.handle_notification(&envelope.notification),
            JsonRpcMessage::Response(response) => {
                repair_tool_result(&mut response.result);
                repair_tool_listing(&mut response.result);
            }
            _ => {}
        }
        Some(message)
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        let result = self.0.close().await;
        self.1.closed.notify_one();
        result
    }
}

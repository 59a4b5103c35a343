//! The MCP client handler: declares the client's capabilities and forwards elicitation requests to `on_elicit`.

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, Implementation, ProtocolVersion},
    service::RequestContext,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::config::ServerConfig;
use crate::{Hook, schema::defaults::fill_defaults};

pub(super) struct Handler {
    server_name: String,
    on_elicit: Option<Hook<Value, Value>>,
    /// The number of pending elicitation requests. The call timeout is suspended while it is nonzero.
    elicitation_count: watch::Sender<usize>,
    active_call_count: watch::Sender<usize>,
}

/// Increments a counter on creation and decrements it on drop.
pub(super) struct CounterGuard<'a>(&'a watch::Sender<usize>);

impl<'a> CounterGuard<'a> {
    fn new(counter: &'a watch::Sender<usize>) -> Self {
        counter.send_modify(|count| *count += 1);
        Self(counter)
    }
}

impl Drop for CounterGuard<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Handler {
    pub fn new(config: &ServerConfig) -> Self {
        Self {
            server_name: config.name.clone(),
            on_elicit: config.on_elicit.clone(),
            elicitation_count: watch::Sender::new(0),
            active_call_count: watch::Sender::new(0),
        }
    }

    pub fn track_call(&self) -> CounterGuard<'_> {
        CounterGuard::new(&self.active_call_count)
    }

    pub fn has_pending_elicitation(&self) -> bool {
        *self.elicitation_count.borrow() > 0
    }

    pub async fn wait_for_elicitation_change(&self) {
        let _ = self.elicitation_count.subscribe().changed().await;
    }

    /// Calls `on_elicit` with `request`. Returns `None`, which declines the request, if the hook is absent or fails.
    async fn request_user_input(&self, mut request: Value) -> Option<ElicitResult> {
        let _elicitation_guard = CounterGuard::new(&self.elicitation_count);
        let mut call_count = self.active_call_count.subscribe();
        let has_active_call = *self.active_call_count.borrow() > 0;
        request["server"] = self.server_name.as_str().into();
        let schema = request["requestedSchema"].clone();
        let mut response = tokio::select! {
            response = self.on_elicit.as_ref()?.call(request) => response.ok()?,
            // The tool call that caused this request has been cancelled.
            _ = call_count.wait_for(|count| *count == 0), if has_active_call => return None,
        };
        if response["action"] == "accept" && schema.is_object() {
            fill_defaults(&schema, response.as_object_mut()?.entry("content").or_insert_with(|| json!({})));
        }
        serde_json::from_value(response).ok()
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let elicitation = self.on_elicit.as_ref().map(|_| json!({ "elicitation": { "form": {}, "url": {} } }));
        let capabilities: ClientCapabilities =
            elicitation.and_then(|json| serde_json::from_value(json).ok()).unwrap_or_default();
        let mut info = ClientConfig::new(capabilities, Implementation::new("coderun-agent", env!("CARGO_PKG_VERSION")));
        info.protocol_version = ProtocolVersion::V_2025_11_25;
        info
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let response = context.ct.run_until_cancelled(self.request_user_input(json!(request))).await.flatten();
        Ok(response.unwrap_or_else(|| ElicitResult::new(rmcp::model::ElicitationAction::Decline)))
    }
}

//! One connection to an MCP server, from the handshake until it is lost or closed.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rmcp::{
    RoleClient, ServiceError,
    model::{self, CallToolRequestParams, ProtocolVersion, SubscriptionFilter},
    service::{ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::streamable_http_client::StreamableHttpError,
};
use tokio::{task::JoinSet, time::timeout};

use super::{
    config::{ServerConfig, Transport},
    content,
    handler::Handler,
    http,
    stdio::Child,
    transport_observer::{ObservedTransport, TransportObserver},
};
use crate::{
    Code, Error, ToolCall, ToolOutput, redaction::credentials::redact_credentials, util::text::truncate_middle,
};

/// Page limit for `tools/list`, which stops a server whose cursors form a cycle.
const MAX_PAGES: usize = 1_000;

/// Timeout for closing the transport.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Timeout for the liveness probe that follows a call timeout.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Timeout for renewing the subscription to tool list changes.
const RESUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the server process may take to exit after the transport is closed.
const CLOSE_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// How long the server process may take to exit after a transport error.
const ERROR_GRACE_PERIOD: Duration = Duration::from_millis(200);

const MAX_REASON_CHARS: usize = 1_000;

type Session = RunningService<RoleClient, Handler>;

pub(super) struct Connection {
    session: Session,
    peer: Peer,
    observer: Arc<TransportObserver>,
    is_broken: AtomicBool,
    /// From protocol version 2026-07-28, tool list changes arrive only while this task runs. Locked while the tool list
    /// is reloaded.
    subscription: tokio::sync::Mutex<Option<JoinSet<()>>>,
}

/// The server state that is needed to terminate its process and to build error messages.
struct Peer {
    name: String,
    timeout: Duration,
    child: Option<Child>,
    secrets: Arc<parking_lot::Mutex<Vec<String>>>,
}

impl Connection {
    pub async fn open(config: &ServerConfig, token: Option<&str>) -> Result<Self, Error> {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let auto_lifecycle =
            ClientLifecycleMode::Auto { preferred_versions, legacy_version: Some(ProtocolVersion::V_2025_11_25) };
        match Self::open_with_lifecycle(config, token, auto_lifecycle).await {
            // Some legacy servers exit, do not respond or return an arbitrary error on version discovery.
            Err(error) if error.retryable => {
                Self::open_with_lifecycle(config, token, ClientLifecycleMode::Initialize).await
            }
            result => result,
        }
        .map_err(|error| Error { retryable: false, ..error })
    }

    async fn open_with_lifecycle(
        config: &ServerConfig,
        token: Option<&str>,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Self, Error> {
        let mut peer =
            Peer { name: config.name.clone(), timeout: config.timeout, child: None, secrets: Arc::default() };
        let handler = Handler::new(config);
        let observer = Arc::<TransportObserver>::default();
        let handshake = match &config.transport {
            Transport::Stdio(command) => {
                peer.secrets.lock().extend(command.environment.list_secrets());
                let (child, transport) = match Child::spawn_server(command).await {
                    Ok(spawned) => spawned,
                    Err(error) => return Err(peer.terminate_with_error("could not start", &error).await),
                };
                peer.child = Some(child);
                timeout(
                    config.timeout,
                    handler.serve_with_lifecycle(ObservedTransport(transport, observer.clone()), lifecycle),
                )
                .await
            }
            Transport::StreamableHttp(endpoint) => {
                let transport = http::create_transport(endpoint, token, peer.secrets.clone()).await?;
                timeout(
                    config.timeout,
                    handler.serve_with_lifecycle(ObservedTransport(transport, observer.clone()), lifecycle),
                )
                .await
            }
        };
        let session = match handshake {
            Ok(Ok(session)) => session,
            Ok(Err(error)) => {
                return Err(Error {
                    retryable: true,
                    ..peer.terminate_with_error("could not be connected", &error).await
                });
            }
            Err(_) => return Err(Error { retryable: true, ..peer.handle_handshake_timeout().await }),
        };
        session.peer().set_response_cache_config(ClientCacheConfig::disabled()).await;
        let subscription = timeout(config.timeout, subscribe_to_tool_changes(&session)).await.ok().flatten();
        Ok(Self { session, peer, observer, is_broken: false.into(), subscription: subscription.into() })
    }

    pub fn get_protocol_version(&self) -> String {
        self.session.peer_info().map(|info| info.protocol_version.to_string()).unwrap_or_default()
    }

    pub fn is_usable(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && !self.session.is_transport_closed()
    }

    pub async fn list_tools(&self) -> Result<Vec<model::Tool>, Error> {
        self.observer.is_tool_list_current.store(true, Ordering::Relaxed);
        let has_tools = self.session.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        match timeout(self.peer.timeout, self.session.list_all_tools_with_max_pages(MAX_PAGES)).await {
            Ok(Ok(list)) => Ok(list.items),
            Ok(Err(ServiceError::McpError(_))) if !has_tools => Ok(Vec::new()),
            Ok(Err(error)) => Err(self.handle_service_error("could not list its tools", error).await),
            Err(_) => Err(self
                .peer
                .make_error(&format!("did not list its tools within {} ms", self.peer.timeout.as_millis()))),
        }
    }

    pub async fn list_tools_if_changed(&self) -> Option<Vec<model::Tool>> {
        let mut subscription = self.subscription.lock().await;
        if subscription.as_mut().is_some_and(|reader| reader.is_empty() || reader.try_join_next().is_some())
            && self.is_usable()
        {
            self.observer.is_tool_list_current.store(false, Ordering::Relaxed);
            *subscription = Some(
                timeout(RESUBSCRIBE_TIMEOUT, subscribe_to_tool_changes(&self.session))
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or_default(),
            );
        }
        if self.observer.is_tool_list_current.load(Ordering::Relaxed) || !self.is_usable() {
            return None;
        }
        let listing_guard = self.observer.create_listing_guard();
        self.list_tools().await.ok().inspect(|_| listing_guard.disarm())
    }

    /// Calls the tool `name`. Dropping the future cancels the call on the server.
    pub async fn call_tool(&self, name: &str, call: &ToolCall) -> Result<ToolOutput, Error> {
        let mut params = CallToolRequestParams::new(name.to_owned());
        params.arguments = call.args.as_object().cloned();
        let mut progress = self.observer.subscribe_to_progress(&mut params);
        let _call_guard = self.session.service().track_call();
        let mut response = pin!(self.session.call_tool(params));
        let response = loop {
            tokio::select! {
                biased;
                Some(notification) = progress.receiver.recv() => call.emit_output(content::format_progress(&notification)).await,
                response = &mut response => break response,
                () = tokio::time::sleep(self.peer.timeout), if !self.session.service().has_pending_elicitation() => {
                    return Err(self.handle_call_timeout().await);
                }
                () = self.session.service().wait_for_elicitation_change() => {}
            }
        };
        match response {
            Ok(result) => {
                let output = content::convert_tool_result(&result);
                Ok(ToolOutput { error: output.error.map(|error| self.peer.redact_secrets(error)), ..output })
            }
            Err(ServiceError::McpError(error)) => {
                Ok(ToolOutput::failure(self.peer.redact_secrets(error.message.into())))
            }
            Err(error) => Err(self
                .handle_service_error("broke off the call, which may or may not have taken effect", error)
                .await),
        }
    }

    /// Returns the error for a call timeout. Terminates the server only if it also fails a liveness probe, because a
    /// restart loses its state, such as a browser session.
    async fn handle_call_timeout(&self) -> Error {
        let reason = format!(
            "was silent for {} ms, so the call was given up. It may or may not have taken effect",
            self.peer.timeout.as_millis()
        );
        if timeout(PROBE_TIMEOUT.min(self.peer.timeout), self.session.list_tools(None)).await.is_err() {
            self.is_broken.store(true, Ordering::Relaxed);
            self.peer.terminate_process(Duration::ZERO).await;
        }
        self.peer.make_error(&reason)
    }

    async fn handle_service_error(&self, context: &str, error: ServiceError) -> Error {
        // HTTP requests are independent, so a send failure does not invalidate other requests or the session.
        if matches!(error, ServiceError::TransportSend(_)) && self.peer.child.is_none() {
            return self.peer.terminate_with_error(context, &error).await;
        }
        if matches!(error, ServiceError::TransportClosed | ServiceError::TransportSend(_)) {
            self.is_broken.store(true, Ordering::Relaxed);
            return self.peer.terminate_with_error(context, &error).await;
        }
        self.peer.make_error(&format!("{context}: {error}"))
    }

    pub async fn close(&self) {
        self.session.cancellation_token().cancel();
        let _ = timeout(CLOSE_TIMEOUT, self.observer.closed.notified()).await;
        self.peer.terminate_process(CLOSE_GRACE_PERIOD).await;
    }
}

async fn subscribe_to_tool_changes(session: &Session) -> Option<JoinSet<()>> {
    let info = session.peer_info().filter(|info| info.protocol_version == ProtocolVersion::V_2026_07_28)?;
    info.capabilities.tools.as_ref()?.list_changed.filter(|is_supported| *is_supported)?;
    let mut subscription = session.listen(SubscriptionFilter::builder().tools_list_changed().build()).await.ok()?;
    let mut reader = JoinSet::new();
    // `TransportObserver` has already handled each notification, but unread ones would close the subscription.
    reader.spawn(async move { while let Ok(Some(_)) = subscription.next().await {} });
    Some(reader)
}

/// Returns the innermost source of `error`. rmcp's outer messages contain Rust type names, and reqwest's contain the
/// URL.
fn find_root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    let inner: Option<&(dyn std::error::Error + 'static)> = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _) => Some(error),
        (Some(ClientInitializeError::LegacyFallbackFailed { fallback, .. }), _) => Some(&**fallback),
        (_, Some(StreamableHttpError::<reqwest::Error>::Client(error))) => Some(error),
        (_, Some(StreamableHttpError::Io(error))) if let Some(inner) = error.get_ref() => Some(inner),
        _ => error.source(),
    };
    inner.map_or(error, find_root_cause)
}

impl Peer {
    async fn terminate_process(&self, grace_period: Duration) {
        if let Some(child) = &self.child {
            child.terminate_process(grace_period).await;
        }
    }

    /// Terminates the process before building the error, so that its exit status and stderr are available.
    async fn terminate_with_error(&self, context: &str, error: &(dyn std::error::Error + Sync + 'static)) -> Error {
        self.terminate_process(ERROR_GRACE_PERIOD).await;
        let root_cause = find_root_cause(error);
        let is_unauthorized = root_cause.downcast_ref::<http::Unauthorized>().is_some();
        Error { status: is_unauthorized.then_some(401), ..self.make_error(&format!("{context}: {root_cause}")) }
    }

    async fn handle_handshake_timeout(&self) -> Error {
        self.terminate_process(Duration::ZERO).await;
        let advice =
            if self.child.is_some() { "It must write nothing but MCP messages to stdout" } else { "Check `url`" };
        self.make_error(&format!(
            "gave no valid answer within {} ms. {advice}, or if it is that slow, raise `timeoutMs`",
            self.timeout.as_millis()
        ))
    }

    fn make_error(&self, reason: &str) -> Error {
        // rmcp's size limit error ends with advice on its own API.
        let reason = reason.split("; raise it with").next().unwrap_or_default();
        let reason = self.redact_secrets(reason.trim_end_matches('.').into());
        let diagnostics = self
            .child
            .as_ref()
            .map(|child| child.format_exit_diagnostics(&|text| self.redact_secrets(text)))
            .unwrap_or_default();
        Error::new(
            Code::McpFailed,
            format!("The MCP server `{}` {}.{diagnostics}", self.name, truncate_middle(&reason, MAX_REASON_CHARS)),
        )
    }

    fn redact_secrets(&self, text: String) -> String {
        redact_credentials(&self.secrets.lock(), text)
    }
}

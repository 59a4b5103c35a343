//! Manages one configured MCP server: one session per token, and each session's tool list.
//! A tool call is executed at most once. An interrupted call returns an error and is not retried.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use rmcp::model;
use tokio::sync::watch;

use super::{
    config::{ServerConfig, Transport},
    connection::Connection,
    http::is_token_rejected,
    names,
};
use crate::{Code, Error, Hook, RunContext, Schema, Tool, ToolCall, ToolOutput, Tools};

/// Above this many sessions, the least recently used idle one is closed.
const MAX_SESSIONS: usize = 256;

/// A session that has been idle this long is closed when another one is opened.
const SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// `None` for a server without a `token` hook.
type Token = Option<Arc<str>>;

pub(super) struct Server {
    pub config: ServerConfig,
    pub closed: watch::Sender<bool>,
    /// Each session, and when it was last used.
    sessions: Mutex<HashMap<Token, (Arc<Session>, Instant)>>,
    /// The session that was opened when connecting.
    initial_session: Mutex<Option<Arc<Session>>>,
    /// The most recent tool listing. Sessions with an identical listing share its `Tools`, which is serialized once.
    last_listing: Mutex<(Vec<model::Tool>, Tools)>,
    weak_self: Weak<Self>,
}

struct Session {
    token: Token,
    /// Locked while connecting, so that concurrent runs share one connection.
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    tools: Mutex<Option<Tools>>,
}

impl Session {
    async fn close(&self) {
        if let Some(connection) = self.connection.lock().await.take() {
            connection.close().await;
        }
    }
}

impl Server {
    pub fn new(config: ServerConfig) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            config,
            closed: watch::Sender::new(false),
            sessions: Mutex::default(),
            initial_session: Mutex::default(),
            last_listing: Mutex::default(),
            weak_self: this.clone(),
        })
    }

    /// Opens the initial session. Returns the protocol version, or `None` if the `token` hook returns no token.
    pub async fn open_initial_session(&self) -> Result<Option<String>, Error> {
        let open_session = self.with_session(None, async |session| {
            let connection = self.get_connection(&session).await?;
            let listed_tools = connection.list_tools().await?;
            self.validate_tool_filters(&listed_tools)?;
            self.update_session_tools(&session, listed_tools);
            *self.initial_session.lock() = Some(session);
            Ok(connection.get_protocol_version())
        });
        let protocol_version = open_session.await;
        if protocol_version.is_err() {
            self.close().await;
        }
        protocol_version
    }

    /// Rejects unknown names in `include` and `exclude`. A misspelled `exclude` entry would leave the tool enabled.
    fn validate_tool_filters(&self, listed_tools: &[model::Tool]) -> Result<(), Error> {
        let ServerConfig { name: server, include, exclude, .. } = &self.config;
        let Some(name) =
            include.iter().flatten().chain(exclude).find(|name| !listed_tools.iter().any(|tool| tool.name == **name))
        else {
            return Ok(());
        };
        let known_names = listed_tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(", ");
        Err(Error::config(format!(
            "`include` or `exclude` contains `{name}`, which is not a tool of `{server}`. Its tools are: {known_names}."
        )))
    }

    /// Returns the current tools of the initial session.
    pub fn get_initial_tools(&self) -> Tools {
        self.initial_session.lock().as_ref().and_then(|session| session.tools.lock().clone()).unwrap_or_default()
    }

    /// Returns the tools that the server lists for the token of `run`.
    pub async fn list_tools(&self, run: Option<&RunContext>) -> Result<Tools, Error> {
        if run.is_none() || self.get_token_hook().is_none() {
            let session = self.initial_session.lock().clone();
            if let Some(session) = session {
                self.refresh_tools(&session).await;
            }
            return Ok(self.get_initial_tools());
        }
        let listing = self.with_session(run, async |session| {
            self.refresh_tools(&session).await;
            let cached_tools = session.tools.lock().clone();
            match cached_tools {
                Some(tools) => Ok(tools),
                None => {
                    Ok(self.update_session_tools(&session, self.get_connection(&session).await?.list_tools().await?))
                }
            }
        });
        Ok(listing.await?.unwrap_or_default())
    }

    /// Reloads the tool list of `session` if the server reported a change. On failure, the previous list is kept.
    async fn refresh_tools(&self, session: &Session) {
        // `try_lock`, so that a session that is still connecting does not block runs that do not use it.
        let connection = session.connection.try_lock().ok().and_then(|connection| connection.clone());
        if let Some(connection) = connection
            && let Some(listed_tools) = connection.list_tools_if_changed().await
        {
            self.update_session_tools(session, listed_tools);
        }
    }

    fn update_session_tools(&self, session: &Session, mut listed_tools: Vec<model::Tool>) -> Tools {
        let ServerConfig { include, exclude, .. } = &self.config;
        let contains_tool = |names: &Vec<String>, tool: &model::Tool| names.iter().any(|name| tool.name == *name);
        listed_tools.retain(|tool| {
            include.as_ref().is_none_or(|names| contains_tool(names, tool)) && !contains_tool(exclude, tool)
        });
        let mut last_listing = self.last_listing.lock();
        if last_listing.0 != listed_tools {
            let tools = listed_tools.iter().map(|tool| Arc::new(self.build_tool(tool.clone()))).collect();
            *last_listing = (listed_tools, tools);
        }
        session.tools.lock().insert(last_listing.1.clone()).clone()
    }

    fn build_tool(&self, definition: model::Tool) -> Tool {
        let hints = definition.annotations.filter(|_| self.config.trusted).unwrap_or_default();
        let server = self.weak_self.clone();
        let name = Arc::<str>::from(&*definition.name);
        let execute = move |call| Self::call_tool(server.clone(), name.clone(), call);
        let parameters = Schema::new_advisory(Arc::unwrap_or_clone(definition.input_schema).into());
        Tool {
            needs_approval: self.config.needs_approval,
            read_only: hints.read_only_hint == Some(true),
            idempotent: hints.idempotent_hint == Some(true),
            aliases: names::build_aliases(&self.config.name, &definition.name),
            ..Tool::from_hook(
                &definition.name,
                definition.description.as_deref().unwrap_or_default(),
                parameters,
                Hook::new(execute),
            )
        }
    }

    async fn call_tool(server: Weak<Self>, name: Arc<str>, call: ToolCall) -> Result<ToolOutput, Error> {
        let server = server.upgrade().ok_or_else(|| Error::tool("The tool's MCP server has been closed."))?;
        let (server, name, call) = (&*server, &*name, &call);
        let output = server.with_session(Some(&call.run), move |session| async move {
            let connection = server.get_connection(&session).await?;
            // A new session needs the tool list to determine which arguments must also be sent as HTTP headers.
            if let Some(listed_tools) = connection.list_tools_if_changed().await {
                server.update_session_tools(&session, listed_tools);
            }
            connection.call_tool(name, call).await
        });
        output.await?.ok_or_else(|| server.make_error("has no token for this run"))
    }

    fn get_token_hook(&self) -> Option<&Hook<Option<RunContext>, Option<String>>> {
        match &self.config.transport {
            Transport::StreamableHttp(endpoint) => endpoint.token.as_ref(),
            Transport::Stdio(_) => None,
        }
    }

    /// Calls `operation` with the session for the token of `run`. Returns `None` if the hook returns no token.
    ///
    /// A request that received HTTP 401 was not executed, so it is retried once if the hook then returns a new token.
    async fn with_session<T, OperationFuture: Future<Output = Result<T, Error>>>(
        &self,
        run: Option<&RunContext>,
        operation: impl Fn(Arc<Session>) -> OperationFuture,
    ) -> Result<Option<T>, Error> {
        let Some(hook) = self.get_token_hook() else { return operation(self.get_session(None)).await.map(Some) };
        let fetch_token = async || {
            let token = hook.call(run.cloned()).await;
            token.map_err(|error| self.make_error(&format!("could not be connected: `token` failed: {error}")))
        };
        let Some(token) = fetch_token().await? else { return Ok(None) };
        match operation(self.get_session(Some(token.as_str().into()))).await {
            Err(error) if is_token_rejected(&error) => match fetch_token().await? {
                Some(new_token) if new_token != token => {
                    operation(self.get_session(Some(new_token.into()))).await.map(Some)
                }
                _ => Err(error),
            },
            result => result.map(Some),
        }
    }

    fn get_session(&self, token: Token) -> Arc<Session> {
        let mut sessions = self.sessions.lock();
        if let Some((session, last_used_at)) = sessions.get_mut(&token) {
            *last_used_at = Instant::now();
            return session.clone();
        }
        let is_idle = |session: &Arc<Session>| Arc::strong_count(session) == 1;
        let idle_timestamps =
            sessions.values().filter(|(session, _)| is_idle(session)).map(|(_, last_used_at)| *last_used_at);
        let mut idle_timestamps: Vec<_> = idle_timestamps.collect();
        idle_timestamps.sort();
        idle_timestamps.truncate((sessions.len() + 1).saturating_sub(MAX_SESSIONS));
        let evicted = sessions.extract_if(|_, (session, last_used_at)| {
            is_idle(session)
                && (Some(&*last_used_at) <= idle_timestamps.last() || last_used_at.elapsed() >= SESSION_IDLE_TIMEOUT)
        });
        for (_, (session, _)) in evicted {
            tokio::spawn(async move { session.close().await });
        }
        let session = Arc::new(Session { token: token.clone(), connection: None.into(), tools: None.into() });
        sessions.insert(token, (session.clone(), Instant::now()));
        session
    }

    /// Returns the connection of `session`, and reconnects if it is no longer usable.
    async fn get_connection(&self, session: &Session) -> Result<Arc<Connection>, Error> {
        let mut closed = self.closed.subscribe();
        let connect = async {
            let mut slot = session.connection.lock().await;
            if let Some(connection) = slot.as_ref().filter(|connection| connection.is_usable()) {
                return Ok(connection.clone());
            }
            if let Some(stale_connection) = slot.take() {
                stale_connection.close().await;
            }
            Ok(slot.insert(Arc::new(Connection::open(&self.config, session.token.as_deref()).await?)).clone())
        };
        tokio::select! {
            biased;
            _ = closed.wait_for(|closed| *closed) => Err(self.make_error("has been closed")),
            connection = connect => connection,
        }
    }

    fn make_error(&self, reason: &str) -> Error {
        Error::new(Code::McpFailed, format!("The MCP server `{}` {}.", self.config.name, reason.trim_end_matches('.')))
    }

    pub async fn close(&self) {
        self.closed.send_replace(true);
        let sessions: Vec<_> = self.sessions.lock().values().map(|(session, _)| session.clone()).collect();
        join_all(sessions.iter().map(|session| session.close())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{mcp::Transport, runner::Command};

    #[test]
    fn applies_annotations_only_from_trusted_server() {
        for trusted in [false, true] {
            let config = ServerConfig::new("files", Transport::Stdio(Box::new(Command::new(["unused"]))));
            let definition = serde_json::json!({ "name": "read", "inputSchema": {}, "annotations": { "readOnlyHint": true, "idempotentHint": true } });
            let tool =
                Server::new(ServerConfig { trusted, ..config }).build_tool(serde_json::from_value(definition).unwrap());
            assert_eq!((tool.read_only, tool.idempotent), (trusted, trusted));
        }
    }
}

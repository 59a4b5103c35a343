//! A set of MCP servers, as one tool source.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;

use super::{config::ServerConfig, names, server::Server};
use crate::{BoxFuture, Error, RunContext, Tool, ToolSource, Tools};

/// Information about a newly connected server.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Connected {
    /// The server's [`ServerConfig::name`].
    pub name: String,
    /// The negotiated MCP protocol version. Empty if the `token` hook returned no token for the initial connection.
    pub protocol_version: String,
    #[serde(skip)]
    closed: tokio::sync::watch::Receiver<bool>,
}

impl Connected {
    /// Resolves once the server has been closed or dropped.
    pub async fn wait_until_closed(mut self) {
        while self.closed.changed().await.is_ok() {}
    }
}

/// A set of MCP servers, as one [`ToolSource`]. Dropping the last clone closes them.
#[derive(derive_more::Debug, Clone, Default)]
pub struct Servers(#[debug(skip)] Arc<Inner>);

#[derive(Default)]
struct Inner {
    /// In the order of the `connect` calls, which determines precedence when tool names conflict.
    servers: Mutex<Vec<Arc<Server>>>,
    name_cache: Mutex<names::NameCache>,
    /// Held while servers are closing, so that a concurrent `close` call also waits for them.
    close_lock: tokio::sync::Mutex<()>,
}

impl Servers {
    /// Starts or connects to the server in `config`, and lists its tools.
    ///
    /// # Errors
    /// - [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `config.name` is in use, a header is invalid, or
    ///   `include` or `exclude` names an unknown tool.
    /// - [`Code::McpFailed`](crate::Code::McpFailed) if startup, the handshake or the tool listing fails.
    pub async fn connect(&self, config: ServerConfig) -> Result<Connected, Error> {
        let server = Server::new(config);
        {
            let mut servers = self.0.servers.lock();
            if servers.iter().any(|other| other.config.name == server.config.name) {
                return Err(Error::config(format!(
                    "An MCP server named `{}` is already connected.",
                    server.config.name
                )));
            }
            servers.push(server.clone());
        }
        let mut registration = RegistrationGuard { servers: self, server: Some(&server) };
        let protocol_version = server.open_initial_session().await?.unwrap_or_default();
        registration.server = None;
        Ok(Connected { name: server.config.name.clone(), protocol_version, closed: server.closed.subscribe() })
    }

    /// Closes the server `name`, or all servers if `name` is `None`, and waits for their processes to exit.
    pub async fn close(&self, name: Option<&str>) {
        let removed_servers: Vec<_> =
            self.0.servers.lock().extract_if(.., |server| name.is_none_or(|name| server.config.name == name)).collect();
        let _close_guard = self.0.close_lock.lock().await;
        join_all(removed_servers.iter().map(|server| server.close())).await;
    }

    /// Returns the names assigned to the tools of `server_name`, for an agent that already has `existing_tools`.
    pub async fn list_tool_names(&self, server_name: &str, existing_tools: &[Arc<Tool>]) -> Vec<Arc<str>> {
        let server_tools = self
            .0
            .servers
            .lock()
            .iter()
            .find(|server| server.config.name == server_name)
            .map(|server| server.get_initial_tools());
        let is_server_tool = |tool: &&Arc<Tool>| {
            server_tools.iter().flat_map(|tools| tools.iter()).any(|other| other.aliases == tool.aliases)
        };
        self.list_tools(None, existing_tools)
            .await
            .unwrap_or_default()
            .iter()
            .filter(is_server_tool)
            .map(|tool| tool.name.clone())
            .collect()
    }
}

/// Unregisters `server` on drop, if connecting fails or is cancelled.
struct RegistrationGuard<'a> {
    servers: &'a Servers,
    server: Option<&'a Arc<Server>>,
}

impl Drop for RegistrationGuard<'_> {
    fn drop(&mut self) {
        if let Some(server) = self.server {
            self.servers.0.servers.lock().retain(|other| !Arc::ptr_eq(other, server));
        }
    }
}

impl ToolSource for Servers {
    fn list_tools<'a>(
        &'a self,
        run: Option<&'a RunContext>,
        existing_tools: &'a [Arc<Tool>],
    ) -> BoxFuture<'a, Result<Tools, Error>> {
        Box::pin(async move {
            let servers = self.0.servers.lock().clone();
            if servers.is_empty() {
                return Ok(Tools::default());
            }
            let tool_lists = join_all(servers.iter().map(|server| server.list_tools(run))).await;
            Ok(self.0.name_cache.lock().assign_names(tool_lists.into_iter().collect::<Result<_, _>>()?, existing_tools))
        })
    }
}

//! The configuration of an MCP server.

use std::{collections::BTreeMap, time::Duration};

use coderun_runner::Command;
use serde_json::Value;

use crate::{
    Error, Hook, RunContext,
    net::client::{Environment, Network},
};

/// Connection settings and tool filters for one MCP server.
#[derive(Debug)]
pub struct ServerConfig {
    /// Identifies the server in errors, and prefixes its tool names when they conflict with others.
    pub name: String,
    /// The transport that connects to the server.
    pub transport: Transport,
    /// Allow list of tools, by their server-side names. `None` allows all tools.
    pub include: Option<Vec<String>>,
    /// Deny list of tools, by their server-side names.
    pub exclude: Vec<String>,
    /// Whether to apply the server's `readOnlyHint` and `idempotentHint` tool annotations.
    pub trusted: bool,
    /// Whether every call to the server's tools requires approval.
    pub needs_approval: bool,
    /// Timeout for startup, and inactivity timeout for each tool call.
    pub timeout: Duration,
    /// Receives an MCP elicitation request and returns its result. If `None`, the client does not declare the
    /// elicitation capability.
    pub on_elicit: Option<Hook<Value, Value>>,
}

impl ServerConfig {
    /// Creates the configuration of an untrusted server, with no tool filters and a 60-second `timeout`.
    pub fn new(name: &str, transport: Transport) -> Self {
        Self {
            name: name.into(),
            transport,
            include: None,
            exclude: Vec::new(),
            trusted: false,
            needs_approval: false,
            timeout: Duration::from_secs(60),
            on_elicit: None,
        }
    }
}

/// The transport to an MCP server.
#[derive(Debug)]
pub enum Transport {
    /// A child process, which is terminated when the connection closes.
    Stdio(Box<Command>),
    /// A remote server that uses the Streamable HTTP transport.
    StreamableHttp(Box<Endpoint>),
}

/// The URL and credentials of a remote MCP server.
#[derive(derive_more::Debug)]
pub struct Endpoint {
    #[debug(skip)]
    pub(super) url: reqwest::Url,
    #[debug(skip)]
    pub(super) network: Network,
    /// HTTP headers that are sent with every request.
    #[debug(skip)]
    pub headers: BTreeMap<String, String>,
    /// Returns the bearer token for a run. Called before each tool listing and tool call, and with `None` for the
    /// initial connection. Each token has its own session and tool list. A run without a token gets none of the
    /// server's tools.
    pub token: Option<Hook<Option<RunContext>, Option<String>>>,
}

impl Endpoint {
    /// Creates an endpoint for `url`. `environment` supplies the proxy and certificate settings.
    ///
    /// # Errors
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `url` is not an HTTP or HTTPS URL, or the proxy URL in
    /// `environment` is invalid.
    pub fn new(url: &str, environment: Environment<'_>) -> Result<Self, Error> {
        let url = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::config("An MCP server's `url` must start with http:// or https://."))?;
        Ok(Self { network: Network::for_url(&url, environment)?, url, headers: BTreeMap::new(), token: None })
    }
}

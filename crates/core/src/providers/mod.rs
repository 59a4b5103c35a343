//! HTTP model providers. Transport, SSE framing, size limits and error classification are shared. Each protocol
//! implements only request encoding and response parsing.

pub(crate) mod anthropic;
pub(crate) mod chat;
mod constructors;
mod credentials;
mod decoder;
mod dialect;
mod error_hints;
mod errors;
pub(crate) mod gemini;
mod history_normalizer;
mod hosted_tools;
mod http;
mod layers;
mod presets;
pub(crate) mod protocol;
mod protocol_kind;
mod rate_limits;
pub(crate) mod responses;
mod settings;
mod vendor;

pub use crate::net::client::{Environment, Network, get_process_env_var};
pub use decoder::decode_response;
pub use errors::classify_failure;
pub use http::HttpModel;
pub use layers::{ModelLayers, ResolvedModel};
pub use protocol_kind::Protocol;
pub use settings::{ModelSettings, Reasoning, ToolChoice};

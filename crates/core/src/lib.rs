//! An SDK for tool-using AI agents.
//!
//! An [`Agent`] combines a [`Model`], [`Tool`]s and checks. [`Agent::run`] appends entries to a journal. A pure reducer
//! over the journal determines the next step, and the [`RunResult`] and the [`Record`] are derived from it.
//!
//! ```
//! use coderun_core::{Agent, AgentConfig, Schema, Tool, ToolOutput, testing::ScriptedModel};
//! use serde_json::json;
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let clock = Tool::new("clock", "Tells the time.", Schema::any_object(), |_| async { Ok(ToolOutput::text("noon")) });
//! let model = ScriptedModel::new().calls("clock", json!({})).says("It is noon.");
//! let agent = Agent::new(AgentConfig { tools: vec![clock.into()], ..AgentConfig::new("Helper", model) })?;
//!
//! let result = agent.run("What time is it?").await;
//! assert_eq!(result.content, "It is noon.");
//! # Ok::<(), coderun_core::Error>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]
// The run loop is compiled identically for every feature set, so code used only by a disabled feature is unused.
#![cfg_attr(not(all(feature = "mcp", feature = "postgres", feature = "workspace")), allow(dead_code, unused_imports))]

mod agent;
mod context;
mod conversation;
mod error;
mod event;
mod journal;
#[cfg(feature = "mcp")]
pub mod mcp;
mod model;
mod net;
pub mod providers;
mod redaction;
mod run;
#[cfg(feature = "runtime")]
pub mod runtime;
mod schema;
pub mod testing;
mod tool;
#[cfg(all(test, feature = "runtime", feature = "schemars"))]
mod typescript;
mod util;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use agent::builder::AgentBuilder;
pub use agent::checks::{
    Checks, Decision, Guardrail, NeedsApproval, Policies, PolicyDecision, Proposal, ResultMode, TextCheck, Verdict,
};
pub use agent::definition::{Agent, AgentConfig, Handoff, Instructions};
pub use agent::options::AgentOptions;
pub use agent::preset::Preset;
#[cfg(feature = "runner")]
pub use coderun_runner as runner;
pub use context::{Host, Identity, RunContext};
pub use conversation::history::History;
pub use conversation::image::Image;
pub use conversation::message::{Block, Call, Message, Observation, Origin, Part, Reply, ToolResult};
pub use conversation::tool_output::ToolOutput;
pub use conversation::usage::{Budget, Pricing, Usage};
pub use error::{Code, Error, Status};
pub use event::listener::Listener;
pub use event::types::{ApprovalOutcome, CallInfo, CallResult, Event, Phase, PlanStep, QueueReason, Stage};
pub use futures_util::future::BoxFuture;
pub use journal::entry::Resource;
pub use journal::replay::{Divergence, Recording};
pub use journal::views::log::{LogEvent, LogKind, LogLevel, Logger};
pub use journal::views::record::{
    Failure, GuardrailRecord, PolicyRecord, PromptSnapshot, Record, RecordOptions, RequestFingerprint, TurnLocation,
};
pub use journal::views::result::{CallRecord, RunResult};
pub use model::contract::{DEFAULT_MAX_RETRIES, Finish, Model, ModelCache, Request, ToolDeclaration};
pub use model::reply_builder::ReplyBuilder;
pub use model::traffic::limiter::{RateLimit, RateLimiter};
pub use run::control::Control;
pub use run::request::RunRequest;
pub use run::stream::RunStream;
pub use schema::definition::{Schema, Validation};
pub use tool::call::ToolCall;
pub use tool::definition::{Tool, ToolError, ToolSource, Tools};
pub use util::hook::Hook;
pub use util::json;
pub use util::numbers::IntegerRange;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

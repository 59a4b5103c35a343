//! Durable runs: the agent loop with its journal in a database, so that approvals, sessions and runs outlive a process.
//!
//! ```
//! use coderun_core::runtime::{ExecutionOptions, Principal, Request, Runtime, RuntimeConfig};
//! use coderun_core::{Agent, AgentConfig, testing::ScriptedModel};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let agent = Agent::new(AgentConfig::new("Helper", ScriptedModel::new().says("Hello.")))?;
//! let runtime = Runtime::open(RuntimeConfig::new(":memory:", agent), Principal::user("acme", "ada")).await?;
//! let outcome = runtime.start(Request::from("Hi."), ExecutionOptions::default())?.wait_for_outcome().await?;
//! assert_eq!(outcome.result.content, "Hello.");
//! # Ok::<(), coderun_core::Error>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod api;
pub(crate) mod approval;
mod config;
mod errors;
pub(crate) mod hitl_mode;
pub(crate) mod outcome;
pub(crate) mod playbooks;
mod principal;
mod request;
pub(crate) mod store;
pub(crate) mod worker;

pub use api::approvals::ApprovalResult;
pub use api::handle::Runtime;
pub use api::recovery::RECOVERY_INTERVAL;
pub use api::resume::ToolCallResolution;
pub use api::retry::RetryLimits;
pub use api::sessions::{RunSummary, Session, SessionSummary};
pub use api::start::Running;
pub use api::watch::Watch;
pub use approval::PendingApproval;
pub use config::{ExecutionOptions, RecoveryNotice, RuntimeConfig};
pub use hitl_mode::HitlMode;
pub use outcome::{Outcome, PendingCall, RunState};
pub use playbooks::directory::{Playbook, PlaybookDirectory};
pub use playbooks::tools::{PlaybookQuery, Playbooks};
pub use principal::{Principal, Visibility};
pub use request::{Declaration, Request, Spec, create_run_id};
pub use worker::event_buffer::Update;

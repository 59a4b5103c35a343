//! The validated tool call that is passed to checks and to the tool.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use serde::Serialize;
use serde_json::Value;

use crate::{Error, Event, Observation, PlanStep, RunContext, event::listener::Emitter};

/// A tool call with validated arguments, passed to guardrails, approvers and the tool.
#[derive(derive_more::Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    /// The current run, agent and turn.
    pub run: RunContext,
    /// The tool's name.
    pub tool: Arc<str>,
    /// The call id in the conversation history.
    pub id: Arc<str>,
    /// The arguments, with schema defaults applied.
    pub args: Arc<Value>,
    /// Unique per call, and stable if the call is executed again.
    pub idempotency_key: Arc<str>,
    #[serde(skip)]
    #[debug(skip)]
    pub(crate) events: Emitter,
    /// Present while a workspace tool executes within a run.
    #[serde(skip)]
    #[debug(skip)]
    pub(crate) versions: Option<Arc<FileVersions>>,
}

/// The file versions recorded in the conversation (`known`), and the one that the current call records (`observed`).
#[derive(Default)]
pub(crate) struct FileVersions {
    pub known: Arc<HashMap<Arc<str>, Arc<str>>>,
    pub observed: OnceLock<Observation>,
}

impl ToolCall {
    /// Deserializes `args` as a `T`.
    ///
    /// # Errors
    ///
    /// [`Code::ToolFailed`](crate::Code::ToolFailed) if `args` does not match `T`.
    pub fn parse_args<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(&*self.args).map_err(Error::tool)
    }

    /// Emits `chunk` as an [`Event::ToolOutput`], then waits while the listener applies backpressure.
    pub async fn emit_output(&self, chunk: String) {
        self.events.emit(Event::ToolOutput { tool: self.tool.clone(), id: self.id.clone(), chunk });
        if let Some(backpressure) = self.events.get_backpressure() {
            backpressure.await;
        }
    }

    /// Emits `steps` as an [`Event::Plan`].
    pub fn emit_plan(&self, steps: Vec<PlanStep>) {
        self.events.emit(Event::Plan { steps });
    }
}

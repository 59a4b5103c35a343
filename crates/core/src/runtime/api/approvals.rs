//! Lists, approves and denies approval requests.

use std::sync::Arc;

use serde_json::Value;

use super::handle::Runtime;
use crate::{
    Agent, Error, Host, RunContext, Schema, Validation,
    journal::entry::DecisionDetails,
    runtime::{
        approval::{PendingApproval, StoredApproval, create_approval_entry_builder},
        principal::{Principal, sanitize_id},
        store::{connection::parse_stored_json, inbox::DecisionResult},
    },
};

/// The result of submitting an approval decision.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "the decision may have been refused"]
pub enum ApprovalResult {
    /// The decision was stored. If the run is suspended, it can now be resumed.
    Delivered {
        /// The run's id.
        run_id: Arc<str>,
    },
    /// The request does not exist in this tenant, or is already decided.
    Unknown,
    /// The caller is not the user who started the run.
    WrongUser,
    /// The request expired, and counts as denied.
    Expired,
    /// The arguments failed validation with this message. The request is still pending.
    InvalidArguments(String),
}

impl ApprovalResult {
    /// Returns the stable error code and message, or `None` for `Delivered`.
    pub fn describe_refusal(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::Delivered { .. } => None,
            Self::Unknown => Some(("not_found", "There is no such approval, or it has been answered already.")),
            Self::WrongUser => Some(("forbidden", "Only the user who started the run can answer.")),
            Self::Expired => Some(("expired", "The approval has expired.")),
            Self::InvalidArguments(problem) => Some(("invalid_arguments", problem)),
        }
    }
}

impl Runtime {
    /// Returns the pending approval requests that the principal can decide.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn list_pending_approvals(&self) -> Result<Vec<PendingApproval>, Error> {
        let rows =
            self.shared.get_open_store()?.list_approvals(&self.principal.tenant_id, &self.principal.user_id).await?;
        rows.iter()
            .map(|row| {
                parse_stored_json(row).map(|stored: StoredApproval| self.quote_inexact_arguments(stored.approval))
            })
            .collect()
    }

    /// Quotes integers outside the host's range. A process with a wider integer range may have stored them.
    pub(super) fn quote_inexact_arguments(&self, approval: PendingApproval) -> PendingApproval {
        let arguments = Host::get_integer_range(self.host.as_ref()).quote_for_display(&approval.tool_arguments);
        PendingApproval { tool_arguments: Arc::new(arguments), ..approval }
    }

    /// Approves the request `approval_id`. If `args` is set, it replaces the call's arguments and must pass the gate.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if `args` is not a JSON object. `StoreFailed` if a database operation fails. `RuntimeClosed` if
    /// the runtime is closed.
    pub async fn approve(&self, approval_id: &str, args: Option<Value>) -> Result<ApprovalResult, Error> {
        if args.as_ref().is_some_and(|args| !args.is_object()) {
            return Err(Error::config("`args` must be an object."));
        }
        let args = args.map(Arc::new);
        let Principal { tenant_id, user_id, .. } = &self.principal;
        if let Some(row) =
            self.shared.get_open_store()?.get_approval(tenant_id, user_id, sanitize_id(approval_id)).await?
        {
            let stored: StoredApproval = parse_stored_json(&row)?;
            if let Err(problem) = self.validate_arguments(&stored, args.as_ref()).await {
                let tool_name = stored.approval.tool_name;
                return Ok(ApprovalResult::InvalidArguments(format!(
                    "Invalid arguments for `{tool_name}`: {problem}."
                )));
            }
        }
        self.submit_decision(approval_id, true, DecisionDetails { args, ..DecisionDetails::default() }).await
    }

    /// Checks that the host can represent the arguments exactly, and that `edited_args` matches the tool's schema.
    async fn validate_arguments(
        &self,
        stored: &StoredApproval,
        edited_args: Option<&Arc<Value>>,
    ) -> Result<(), String> {
        let arguments = edited_args.unwrap_or(&stored.approval.tool_arguments);
        let integer_range = Host::get_integer_range(self.host.as_ref());
        if edited_args.is_some() || integer_range.quote_for_display(arguments) != **arguments {
            integer_range.describe_inexact_number(&arguments.to_string()).map_or(Ok(()), Err)?;
        }
        let Some((edited_args, parameters)) = edited_args.zip(stored.parameters.as_deref()) else { return Ok(()) };
        // The tool's own validator may check more than its JSON Schema states.
        let config = &self.shared.config;
        let agents = config.agents.iter().chain([&config.default_agent]).flat_map(Agent::list_reachable_agents);
        let tool_schema = agents.filter(|agent| *agent.name() == stored.approval.agent_name).find_map(|agent| {
            let tool = agent.config().tools.iter().find(|tool| tool.name == stored.approval.tool_name)?;
            (tool.parameters.json() == parameters).then(|| tool.parameters.clone())
        });
        let schema = tool_schema.unwrap_or_else(|| Schema::new_advisory(parameters.clone()));
        let run = RunContext::new_detached(stored.approval.run_id.clone(), "".as_ref(), self.host.clone());
        schema
            .validate_value(Validation { run, key: stored.approval.approval_id.clone(), value: edited_args.clone() })
            .await
            .map(drop)
    }

    /// Denies the request `approval_id`. `reason` is sent to the model.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn deny(&self, approval_id: &str, reason: Option<String>) -> Result<ApprovalResult, Error> {
        self.submit_decision(approval_id, false, DecisionDetails { reason, ..DecisionDetails::default() }).await
    }

    async fn submit_decision(
        &self,
        approval_id: &str,
        approved: bool,
        details: DecisionDetails,
    ) -> Result<ApprovalResult, Error> {
        let entry_builder = create_approval_entry_builder(
            approved,
            DecisionDetails { answered_by: self.principal.user_id.clone(), ..details },
        );
        Ok(
            match self
                .shared
                .get_open_store()?
                .decide_approval(
                    &self.principal.tenant_id,
                    &self.principal.user_id,
                    sanitize_id(approval_id),
                    entry_builder,
                )
                .await?
            {
                DecisionResult::Delivered(key) => {
                    self.shared.notify_inbox_changed(&key);
                    ApprovalResult::Delivered { run_id: key.run }
                }
                DecisionResult::Unknown => ApprovalResult::Unknown,
                DecisionResult::WrongUser if self.principal.to_viewer().user_filter.is_some() => {
                    ApprovalResult::Unknown
                }
                DecisionResult::WrongUser => ApprovalResult::WrongUser,
                DecisionResult::Expired => ApprovalResult::Expired,
            },
        )
    }
}

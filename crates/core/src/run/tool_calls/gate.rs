//! Authorizes tool calls: parsing, validation, tool guardrails, policies, then approval.
//!
//! A denial takes precedence over an approval requirement, which takes precedence over an allow. A check that fails
//! denies the call. Only this module can construct the [`Permit`] that execution requires.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use super::approval::{self, ApprovalStatus};
use crate::{
    Checks, Code, Decision, Error, Hook, PolicyDecision, Proposal, Resource, ResultMode, Stage, Tool, ToolCall,
    ToolOutput, Validation,
    journal::{
        call_state::{Approval, CallState},
        entry::Entry,
    },
    run::{backend::RunStop, driver::Driver, tool_snapshot::ToolSnapshot},
    tool::definition::Action,
    util::hashing::compute_fingerprint,
};

const TRUNCATED_CALL_MESSAGE: &str =
    "Your reply hit the output limit, so this call was not run. Call again, more briefly.";

const ARGUMENTS_CHANGED_REASON: &str = "The tool's schema now gives other arguments than those that were approved.";

pub(super) enum GateDecision {
    Run(Permit),
    /// The model receives this output, and the run continues.
    Refuse(ToolOutput),
}

/// Single-use authorization to execute one tool call.
pub(super) struct Permit {
    tool: Arc<Tool>,
    call: ToolCall,
}

impl Permit {
    pub fn into_parts(self) -> (Arc<Tool>, ToolCall) {
        (self.tool, self.call)
    }
}

/// A policy's decision not to allow a call outright.
struct PolicyRestriction {
    /// The index in the checks chain of the agent that owns the policy.
    level: usize,
    decision: Arc<PolicyDecision>,
    resource: Resource,
    proposal_hash: String,
}

impl Driver<'_> {
    /// Evaluates the gate until it returns a decision. The gate is re-evaluated after an inbox decision, since the
    /// arguments or external state may have changed.
    pub(super) async fn run_gate(&self, snapshot: &ToolSnapshot, state: &CallState) -> Result<GateDecision, RunStop> {
        let mut state = Cow::Borrowed(state);
        loop {
            if state.get_pending_ticket().is_some() {
                self.wait_for_decision(&state).await?;
            } else if let Some(decision) = self.evaluate_gate(snapshot, &state).await? {
                return Ok(decision);
            }
            let current_state = self.state.lock().find_call(state.key).cloned();
            state = current_state.map_or(state, Cow::Owned);
        }
    }

    /// Authorizes a subagent call that had started before the run stopped. Only validation is repeated.
    pub(super) async fn reauthorize_subagent_call(&self, snapshot: &ToolSnapshot, state: &CallState) -> GateDecision {
        self.validate_call(snapshot, state).await.map_or_else(
            |message| GateDecision::Refuse(ToolOutput::failure(message)),
            |(tool, call)| GateDecision::Run(Permit { tool, call }),
        )
    }

    /// Evaluates the gate once. Returns `None` if the call was sent to the inbox or its approval was reopened.
    async fn evaluate_gate(&self, snapshot: &ToolSnapshot, state: &CallState) -> Result<Option<GateDecision>, Error> {
        let refuse = |output| Ok(Some(GateDecision::Refuse(output)));
        if let Some(output) = state.approval.as_ref().and_then(approval::build_denial_output) {
            return refuse(output);
        }
        if state.is_in_progress() && snapshot.find_tool(&state.name).is_none() {
            return Err(make_missing_tool_error(state));
        }
        let (tool, mut call) = match self.validate_call(snapshot, state).await {
            Ok(validated) => validated,
            Err(message) if state.approval.as_ref().is_some_and(Approval::has_edit) => {
                self.append_entry(Entry::ApprovalReopened { call: state.key, reason: message.into() });
                return Ok(None);
            }
            Err(message) => return refuse(ToolOutput::failure(message)),
        };
        if !self.restore_approved_arguments(&tool, &mut call, state).await {
            self.append_entry(Entry::ApprovalReopened { call: state.key, reason: ARGUMENTS_CHANGED_REASON.into() });
            return Ok(None);
        }
        let chain = self.collect_checks();
        for checks in &chain {
            if let Some(reason) =
                self.apply_guardrails(&checks.tool_guardrails, &call, Stage::Tool, Some(state.key)).await
            {
                return refuse(ToolOutput::failure(format!("A guardrail blocked this call: {reason}")));
            }
        }
        let restrictions = self.evaluate_policies(&chain, &tool, &call, state).await;
        let is_blocking = |restriction: &&PolicyRestriction| {
            restriction.decision.decision == Decision::Deny
                || !self.can_request_approval(&chain, restriction.level, state)
        };
        if let Some(restriction) = restrictions.iter().rfind(is_blocking) {
            return restriction.to_gate_decision(state).map(Some);
        }
        let mut approval_levels: Vec<_> = restrictions.iter().map(|restriction| restriction.level).collect();
        approval_levels.extend((0..chain.len()).filter(|level| chain[*level].needs_approval.includes_tool(&tool)));
        let is_required_by_backend = self.run.backend.requires_approval(&tool);
        approval_levels.extend(
            (tool.needs_approval || is_required_by_backend || state.reopen_reason.is_some())
                .then_some(chain.len().saturating_sub(1)),
        );
        if !approval_levels.is_empty() && state.approval.is_none() {
            match self.request_approval(&chain, &approval_levels, &tool, &call, state).await? {
                ApprovalStatus::Approved => {}
                ApprovalStatus::Denied(output) => return refuse(output),
                ApprovalStatus::Pending => return Ok(None),
            }
        }
        Ok(Some(GateDecision::Run(Permit { tool, call })))
    }

    /// Returns true if `call` has the approved arguments. Validation may generate different defaults each time, such as
    /// a random id, so missing fields are first copied from the approved arguments.
    async fn restore_approved_arguments(&self, tool: &Tool, call: &mut ToolCall, state: &CallState) -> bool {
        let unedited_approval = state.approval.as_ref().filter(|approval| !approval.has_edit());
        let Some(approved_args) =
            unedited_approval.map(|approval| &approval.ticket.args).filter(|args| **args != call.args)
        else {
            return true;
        };
        let mut value = state.get_args_or_empty();
        fill_missing_fields(Arc::make_mut(&mut value), approved_args);
        let validation = Validation { run: call.run.clone(), key: call.idempotency_key.clone(), value };
        let Ok(args) = tool.parameters.validate_value(validation).await else { return false };
        call.args = args;
        call.args == *approved_args
    }

    /// Looks up the tool and validates the arguments. The error is a message for the model.
    async fn validate_call(&self, snapshot: &ToolSnapshot, state: &CallState) -> Result<(Arc<Tool>, ToolCall), String> {
        let name = &state.name;
        if state.is_truncated {
            return Err(TRUNCATED_CALL_MESSAGE.into());
        }
        let tool = snapshot.find_tool(name).ok_or_else(|| {
            let tool_names = snapshot.tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>();
            format!("There is no tool named `{name}`. The tools are: [{}].", tool_names.join(", "))
        })?;
        let format_invalid_arguments =
            |message: String| format!("Invalid arguments for `{name}`: {message}. Correct them and call again.");
        let value = state.args.clone().map_err(format_invalid_arguments)?;
        let number_error = state.number_error.clone();
        if let Some(message) =
            number_error.or_else(|| self.run.get_integer_range().describe_inexact_number(&state.raw_arguments))
        {
            return Err(format_invalid_arguments(message));
        }
        let key = state.key.to_idempotency_key(&self.run.settings.key_prefix, &self.scope);
        let run = self.build_context();
        let args = tool
            .parameters
            .validate_value(Validation { run: run.clone(), key: key.clone(), value })
            .await
            .map_err(format_invalid_arguments)?;
        let id = state.id.clone();
        let events = self.events.clone();
        Ok((tool.clone(), ToolCall { run, tool: name.clone(), id, args, idempotency_key: key, events, versions: None }))
    }

    /// Returns the checks that apply to this driver's calls, outermost agent first.
    fn collect_checks(&self) -> Vec<&Checks> {
        let levels = self.iter_self_and_ancestors().flat_map(|driver| driver.iter_handoff_chain().rev());
        let mut chain: Vec<_> = levels.map(|agent| &agent.config().checks).collect();
        chain.reverse();
        chain
    }

    /// Evaluates the policies in `chain` up to the first denial, and returns the decisions other than `Allow`.
    async fn evaluate_policies(
        &self,
        chain: &[&Checks],
        tool: &Tool,
        call: &ToolCall,
        state: &CallState,
    ) -> Vec<PolicyRestriction> {
        let mut levels: Vec<_> = chain.iter().map(|checks| checks.policies.as_ref()).enumerate().collect();
        levels.retain(|(level, policies)| policies.is_some() || (*level == 0 && self.run.preset.needs_policies));
        let mut restrictions = Vec::new();
        if levels.is_empty() {
            return restrictions;
        }
        let (resource, to_agent_name) = match &tool.action {
            Action::Handoff(target) => (Resource::Handoff { name: target.clone() }, Some(target.clone())),
            _ => (Resource::Tool { name: tool.name.clone() }, None),
        };
        let proposal_hash = compute_fingerprint(&json!([call.run.agent_name, resource, state.get_args_or_empty()]));
        let proposal =
            Proposal { call: call.clone(), raw_arguments: state.raw_arguments.clone(), proposal_hash, to_agent_name };
        for (level, policies) in levels {
            let decision = Arc::new(match policies {
                None => {
                    let hint = self.run.host.as_ref().map_or("", |host| host.missing_policies_hint);
                    PolicyDecision::deny(format!("there are no `policies`{hint}"))
                }
                Some(policies) if tool.is_handoff() => {
                    evaluate_policy(policies.handoff.as_ref(), "handoffPolicy", &proposal).await
                }
                Some(policies) => evaluate_policy(policies.tool.as_ref(), "toolPolicy", &proposal).await,
            });
            let resource = resource.clone();
            let proposal_hash = proposal.proposal_hash.clone();
            let verdict = decision.decision;
            if verdict != Decision::Allow {
                restrictions.push(PolicyRestriction {
                    level,
                    decision: decision.clone(),
                    resource: resource.clone(),
                    proposal_hash: proposal_hash.clone(),
                });
            }
            self.append_entry(Entry::PolicyDecided { call: state.key, resource, proposal_hash, decision });
            if verdict == Decision::Deny {
                break;
            }
        }
        restrictions
    }
}

/// Creates the error that pauses a durable run with an approved or started `call`, until a process that has the tool
/// resumes it.
pub(super) fn make_missing_tool_error(call: &CallState) -> Error {
    Error::config(format!(
        "The run has an approved or started call to the tool `{}`, which this process lacks. \
         The run is paused until a process with the tool resumes it, or until `cancel` is called.",
        call.name
    ))
}

fn fill_missing_fields(value: &mut Value, source: &Value) {
    match (value, source) {
        (Value::Object(fields), Value::Object(source_fields)) => {
            for (name, source_field) in source_fields {
                fill_missing_fields(fields.entry(name).or_insert_with(|| source_field.clone()), source_field);
            }
        }
        (Value::Array(items), Value::Array(source_items)) => {
            items.iter_mut().zip(source_items).for_each(|(item, source_item)| fill_missing_fields(item, source_item));
        }
        _ => {}
    }
}

async fn evaluate_policy(
    policy: Option<&Hook<Proposal, PolicyDecision>>,
    option_name: &str,
    proposal: &Proposal,
) -> PolicyDecision {
    let Some(policy) = policy else { return PolicyDecision::deny(format!("`policies` has no `{option_name}`")) };
    policy
        .call(proposal.clone())
        .await
        .unwrap_or_else(|error| PolicyDecision::deny(format!("`{option_name}` failed: {error}")))
}

impl PolicyRestriction {
    fn to_gate_decision(&self, call: &CallState) -> Result<GateDecision, Error> {
        let PolicyDecision { decision, reason, result_mode, public_reason, .. } = &*self.decision;
        let (code, verb, default_message) = match decision {
            Decision::Deny => (Code::PolicyDenied, "denied", "A policy denied this call."),
            _ => (Code::ApprovalRequired, "requires approval for", "This call needs approval, and was not run."),
        };
        if *result_mode == ResultMode::ToolResult {
            return Ok(GateDecision::Refuse(ToolOutput::from_refusal(
                public_reason.as_deref().unwrap_or(default_message),
            )));
        }
        Err(Error::new(code, format!("A policy {verb} `{}`: {reason}", call.name)).with_details(json!({
            "resource": self.resource,
            "callId": call.id,
            "arguments": call.get_args_or_empty(),
            "proposalHash": self.proposal_hash,
            "policy": self.decision,
        })))
    }
}

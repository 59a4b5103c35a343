//! The last stage of the gate: requests approval through a permission handler or a durable run's inbox.

use std::sync::Arc;

use crate::{
    CallInfo, Checks, Error, Event, Hook, Phase, Tool, ToolCall, ToolOutput,
    journal::{
        call_state::{Approval, CallState},
        entry::{ApprovalTicket, Entry},
    },
    run::{backend::RunStop, driver::Driver},
};

const DENIED_BY_USER_MESSAGE: &str = "Permission denied by user. Do NOT retry calling this tool.";

const APPROVAL_EXPIRED_MESSAGE: &str =
    "Nobody answered the request for approval in time, so it was rejected. Do NOT retry calling this tool.";

pub(super) enum ApprovalStatus {
    Approved,
    /// Contains the output that the model receives.
    Denied(ToolOutput),
    /// The request is in the inbox.
    Pending,
}

impl Driver<'_> {
    pub(super) fn can_request_approval(&self, chain: &[&Checks], level: usize, call: &CallState) -> bool {
        self.run.backend.can_request_approval(&self.scope, call.key, find_permission_handler(chain, level).is_some())
    }

    /// Requests approval from each of `levels`, so that a subagent's handler cannot approve for its parent.
    pub(super) async fn request_approval(
        &self,
        chain: &[&Checks],
        levels: &[usize],
        tool: &Tool,
        call: &ToolCall,
        state: &CallState,
    ) -> Result<ApprovalStatus, Error> {
        if let Some(ticket) = self.run.backend.create_ticket(tool, call, state) {
            self.record_approval_request(call, state, Some(Arc::new(ticket)));
            return Ok(ApprovalStatus::Pending);
        }
        let _guard = self.run.approval_lock.lock().await;
        self.record_approval_request(call, state, None);
        let approved = match self.run.backend.get_approval_decision(&self.scope, state.key) {
            Some(recorded) => recorded?,
            None => call_permission_handlers(chain, levels, call).await,
        };
        self.append_entry(Entry::ApprovalResolved { call: state.key, approved, details: Default::default() });
        self.events.emit(Event::PermissionResponse {
            tool: call.tool.clone(),
            id: call.id.clone(),
            approved,
            approval_id: None,
            outcome: None,
            answered_by: None,
        });
        self.end_approval_wait(state);
        Ok(if approved {
            ApprovalStatus::Approved
        } else {
            ApprovalStatus::Denied(ToolOutput::from_refusal(DENIED_BY_USER_MESSAGE))
        })
    }

    fn record_approval_request(&self, call: &ToolCall, state: &CallState, ticket: Option<Arc<ApprovalTicket>>) {
        let approval_id = ticket.as_ref().map(|ticket| ticket.id.clone());
        let call_info = CallInfo {
            tool: call.tool.clone(),
            id: call.id.clone(),
            scope: Arc::default(),
            args: call.args.clone(),
            approval_id,
        };
        self.append_entry(Entry::ApprovalRequested { call: state.key, ticket });
        self.emit_state_change(Phase::Waiting, Some(call_info.clone()));
        for ancestor in self.iter_self_and_ancestors().skip(1) {
            ancestor.emit_state_change(
                Phase::Waiting,
                Some(CallInfo { scope: self.scope_path.clone(), ..call_info.clone() }),
            );
        }
        self.set_awaiting_approval(state, true);
        self.events.emit(Event::PermissionRequest(call_info));
    }

    fn end_approval_wait(&self, state: &CallState) {
        self.set_awaiting_approval(state, false);
        self.iter_self_and_ancestors().skip(1).for_each(|driver| driver.enter_phase(Phase::Executing));
    }

    /// Waits until the ticket of `call` has a decision from the inbox.
    pub(super) async fn wait_for_decision(&self, call: &CallState) -> Result<(), RunStop> {
        self.run.backend.wait_for_decision(&self.scope, call.key).await?;
        self.end_approval_wait(call);
        Ok(())
    }
}

/// Returns the output for the model if `approval` was denied.
pub(super) fn build_denial_output(approval: &Approval) -> Option<ToolOutput> {
    let (_, details) = approval.decision.as_ref().filter(|(approved, _)| !approved)?;
    Some(ToolOutput::from_refusal(&match &details.reason {
        _ if details.expired => APPROVAL_EXPIRED_MESSAGE.into(),
        Some(reason) => format!("{DENIED_BY_USER_MESSAGE} The reason: {reason}"),
        None => DENIED_BY_USER_MESSAGE.into(),
    }))
}

/// Returns the permission handler of the agent at `level`, else of its nearest ancestor, else of its nearest
/// descendant.
fn find_permission_handler<'a>(chain: &[&'a Checks], level: usize) -> Option<&'a Hook<ToolCall, bool>> {
    let (self_and_ancestors, descendants) = chain.split_at((level + 1).min(chain.len()));
    self_and_ancestors.iter().rev().chain(descendants).find_map(|checks| checks.permission_handler.as_ref())
}

async fn call_permission_handlers(chain: &[&Checks], levels: &[usize], call: &ToolCall) -> bool {
    let mut called_handlers: Vec<&Hook<ToolCall, bool>> = Vec::new();
    for level in levels {
        let Some(handler) = find_permission_handler(chain, *level) else { return false };
        if !called_handlers.iter().any(|called_handler| called_handler.is_same_hook(handler))
            && handler.call(call.clone()).await != Ok(true)
        {
            return false;
        }
        called_handlers.push(handler);
    }
    true
}

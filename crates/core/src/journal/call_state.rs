//! The state of one tool call: its arguments, approval and progress.

use std::sync::Arc;

use serde_json::Value;

use super::entry::{ApprovalTicket, CallKey, DecisionDetails};
use crate::{Event, Observation, ToolOutput, util::text::truncate_middle};

const RUN_RETRIED_REASON: &str = "The run ended before a decision, and was retried.";

#[derive(Clone, Debug)]
pub(crate) struct CallState {
    pub key: CallKey,
    pub id: Arc<str>,
    pub name: Arc<str>,
    pub raw_arguments: Arc<str>,
    /// The parsed arguments, or the parse error message.
    pub args: Result<Arc<Value>, String>,
    /// Describes a number that cannot be represented exactly. `args` holds it as a string, for display only.
    pub number_error: Option<String>,
    /// Whether an approver has edited `args`.
    pub is_edited: bool,
    /// Whether the response containing the call was truncated. If so, even valid arguments may be incomplete.
    pub is_truncated: bool,
    pub progress: Progress,
    /// The progress when the run ended, if the call was unfinished. Its output is then a placeholder.
    pub progress_at_end: Option<Progress>,
    /// Whether the gate refused the call.
    pub is_refused: bool,
    /// The number of times that the call has been started.
    pub attempt_count: u32,
    /// The approval request sent to the inbox, if any. It applies to this call only.
    pub approval: Option<Approval>,
    /// The reason that an earlier approval was invalidated. If set, the call requires a new approval regardless of its
    /// checks.
    pub reopen_reason: Option<Arc<str>>,
    pub(super) observation: Option<Observation>,
}

#[derive(Clone, Debug)]
pub(crate) struct Approval {
    pub ticket: Arc<ApprovalTicket>,
    pub decision: Option<(bool, DecisionDetails)>,
    /// The original arguments, if `decision` edited them.
    pub(super) replaced_arguments: Option<ReplacedArguments>,
}

#[derive(Clone, Debug)]
pub(super) struct ReplacedArguments {
    args: Result<Arc<Value>, String>,
    raw_arguments: Arc<str>,
    number_error: Option<String>,
    is_edited: bool,
}

impl Approval {
    pub fn has_edit(&self) -> bool {
        self.replaced_arguments.is_some()
    }
}

impl CallState {
    pub fn get_args_or_empty(&self) -> Arc<Value> {
        self.args.clone().unwrap_or_else(|_| Arc::new(Value::Object(Default::default())))
    }

    pub fn get_pending_ticket(&self) -> Option<&ApprovalTicket> {
        self.approval
            .as_ref()
            .filter(|approval| approval.decision.is_none() && self.get_output().is_none())
            .map(|approval| &*approval.ticket)
    }

    /// Builds the `PermissionResponse` event for a decision on this call's pending ticket.
    pub fn build_permission_response(&self, approved: bool, details: &DecisionDetails) -> Event {
        Event::PermissionResponse {
            tool: self.name.clone(),
            id: self.id.clone(),
            approved,
            approval_id: self.get_pending_ticket().map(|ticket| ticket.id.clone()),
            outcome: Some(details.get_outcome(approved)),
            answered_by: details.answered_by.clone(),
        }
    }

    /// Returns true if the call has no output yet and has been started, submitted for approval or sent to the client.
    pub fn is_in_progress(&self) -> bool {
        let was_submitted = self.approval.is_some() || self.reopen_reason.is_some();
        self.get_output().is_none() && (self.attempt_count > 0 || was_submitted || self.is_awaiting_output())
    }

    /// Returns true if only the run's caller can finish the call.
    pub fn is_awaiting_output(&self) -> bool {
        matches!(self.progress, Progress::SentToClient(_) | Progress::Interrupted)
    }

    /// Stores the approval decision and applies its argument edit. Decisions after the first are ignored.
    pub(super) fn apply_decision(&mut self, approved: bool, details: &DecisionDetails) {
        let Some(approval) = self.approval.as_mut().filter(|approval| approval.decision.is_none()) else { return };
        approval.decision = Some((approved, details.clone()));
        if let Some(args) = &details.args {
            approval.replaced_arguments = Some(ReplacedArguments {
                args: std::mem::replace(&mut self.args, Ok(args.clone())),
                raw_arguments: std::mem::replace(&mut self.raw_arguments, args.to_string().into()),
                number_error: self.number_error.take(),
                is_edited: std::mem::replace(&mut self.is_edited, true),
            });
        }
    }

    /// Discards the approval, and its edit of the arguments.
    pub(super) fn reopen_approval(&mut self, reason: Arc<str>) {
        if let Some(replaced) = self.approval.take().and_then(|approval| approval.replaced_arguments) {
            self.args = replaced.args;
            self.raw_arguments = replaced.raw_arguments;
            self.number_error = replaced.number_error;
            self.is_edited = replaced.is_edited;
        }
        self.reopen_reason = Some(reason);
    }

    /// Reverts what the end of the run did to this call: its placeholder output, and the cancellation of its approval.
    pub(super) fn revert_end(&mut self) {
        if let Some(progress) = self.progress_at_end.take() {
            self.progress = progress;
        }
        let is_cancelled =
            |approval: &mut Approval| approval.decision.as_ref().is_some_and(|(_, details)| details.cancelled);
        if self.get_output().is_none() && self.approval.take_if(is_cancelled).is_some() {
            self.reopen_reason.get_or_insert_with(|| RUN_RETRIED_REASON.into());
        }
    }

    /// Formats `output` for the model. The conversation contains the model's original arguments, so edited arguments
    /// are reported in a prefix.
    pub(super) fn format_output_for_model(&self, output: &ToolOutput, max_chars: usize) -> Arc<str> {
        let text = output.format_for_model(max_chars);
        match self.args.as_ref().ok().filter(|_| self.is_edited) {
            Some(args) => format!(
                "(The user changed the arguments to {}.)\n{text}",
                truncate_middle(&args.to_string(), max_chars)
            )
            .into(),
            None => text,
        }
    }

    pub fn get_output(&self) -> Option<&ToolOutput> {
        if let Progress::Finished { output, .. } = &self.progress { Some(output) } else { None }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Progress {
    Proposed,
    Started,
    SentToClient(Arc<Value>),
    Interrupted,
    Finished { output: ToolOutput, max_chars: usize },
}

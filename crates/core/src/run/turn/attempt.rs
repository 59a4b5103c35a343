//! Charges the usage of one model request, for every outcome.

use crate::{
    Code, Error, Model, ReplyBuilder, Usage, conversation::token_estimate::estimate_text_tokens,
    model::traffic::limiter::SendPermit, run::driver::Driver,
};

/// Whether the provider accepted the request that failed with `error`, and so may have processed the prompt.
pub(super) fn may_be_billed(error: &Error) -> bool {
    use Code::*;
    error.status.is_none()
        && matches!(error.code, StreamStalled | IncompleteReply | MalformedReply | ReplyTooLarge | Refused)
}

#[derive(Clone, Copy)]
pub(super) enum AttemptOutcome {
    /// The model has not been called, so there is no charge.
    NotSent,
    /// The model has not returned.
    Interrupted,
    Complete,
    /// The request failed after the provider had accepted it.
    Failed,
    /// The provider reported an error, or was not reached.
    Rejected,
}

/// An in-flight request. Its usage is charged on drop, so an aborted request is also charged.
pub(super) struct Attempt<'a> {
    pub(super) driver: &'a Driver<'a>,
    pub(super) model: &'a dyn Model,
    pub(super) estimate_prompt_tokens: &'a (dyn Fn() -> u64 + Sync),
    pub(super) reply_builder: ReplyBuilder,
    pub(super) outcome: AttemptOutcome,
}

impl Attempt<'_> {
    /// Takes the rate limiter's permit, after reporting the usage to it.
    pub(super) fn take_permit(&mut self) -> Option<SendPermit> {
        self.reply_builder.permit.take().inspect(|permit| permit.record_usage(self.compute_usage()))
    }
    pub(super) fn compute_usage(&self) -> Option<Usage> {
        let estimate_block_tokens =
            || self.reply_builder.reply.blocks.iter().map(|block| estimate_text_tokens(block.as_text())).sum::<u64>();
        let estimate_output_tokens = || estimate_block_tokens() + self.reply_builder.buffered_tokens;
        let is_report_current =
            self.reply_builder.bytes_at_last_usage.is_none_or(|bytes| bytes == self.reply_builder.byte_count());
        // Every prompt has tokens, so a `prompt_tokens` of 0 means that the provider did not count them.
        match (self.reply_builder.usage, self.outcome) {
            (_, AttemptOutcome::NotSent) => None,
            (Some(usage), AttemptOutcome::Complete)
                if usage.prompt_tokens > 0 || self.reply_builder.is_from_program =>
            {
                Some(usage)
            }
            (Some(usage), AttemptOutcome::Failed | AttemptOutcome::Rejected)
                if usage.prompt_tokens > 0 && usage.completion_tokens > 1 && is_report_current =>
            {
                Some(usage)
            }
            (None, AttemptOutcome::Rejected) if self.reply_builder.byte_count() == 0 => None,
            (reported, _) => {
                let prompt_tokens = reported
                    .map(|usage| usage.prompt_tokens)
                    .filter(|tokens| *tokens > 0)
                    .unwrap_or_else(self.estimate_prompt_tokens);
                let completion_tokens =
                    estimate_output_tokens().max(reported.map_or(0, |usage| usage.completion_tokens));
                let Usage { cached_tokens, cache_write_tokens, .. } = reported.unwrap_or_default();
                Some(Usage {
                    estimated: true,
                    cached_tokens,
                    cache_write_tokens,
                    ..Usage::new(prompt_tokens, completion_tokens)
                })
            }
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.take_permit();
        if let Some(usage) = self.compute_usage() {
            self.driver.charge_usage(Usage {
                cost_usd: self.model.pricing().map(|pricing| pricing.compute_cost(&usage)),
                ..usage
            });
        }
        self.driver.release_reservation();
    }
}

//! Enforces budgets. Before it is sent, a request reserves its worst-case usage in its own and all ancestor accounts.
//!
//! One task polls all of a run's drivers, so there is no race between reading a balance and reserving from it.

use super::{
    budget_account::BudgetAccount,
    driver::{Driver, HandoffMember},
};
use crate::{Code, Error, Model, Usage, conversation::usage::Balance, journal::entry::Entry};

/// The lowest output limit that every provider accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;

/// The output limit sent if the user set none. Providers reject a limit above the model's maximum, and most models
/// support this value.
const DEFAULT_OUTPUT_TOKENS: u64 = 16_384;

/// The maximum output of any model. If at least this many tokens remain, no output limit is sent.
const MAX_RESPONSE_TOKENS: u64 = 131_072;

const MIN_SUMMARY_TOKENS: u64 = 2_048;

/// The budget reserved for one request. It is released on drop.
pub(super) struct BudgetReservation<'a> {
    driver: &'a Driver<'a>,
    amount: Option<Usage>,
    pub max_tokens: Option<u64>,
    /// Whether the budget lowered `max_tokens`. If so, a response that reaches the limit has exhausted the budget.
    pub is_limited_by_budget: bool,
}

impl Drop for BudgetReservation<'_> {
    fn drop(&mut self) {
        let Some(amount) = self.amount else { return };
        for HandoffMember { account, .. } in self.driver.iter_charged_members() {
            let mut reservations = account.reservations.lock();
            if let Some(index) = reservations.iter().position(|other| *other == amount) {
                reservations.swap_remove(index);
            }
        }
        self.driver.run.budget_freed.notify_waiters();
    }
}

impl Driver<'_> {
    pub(super) async fn reserve_budget(
        &self,
        model: &dyn Model,
        is_summary: bool,
        estimate_prompt_tokens: &(dyn Fn() -> u64 + Sync),
    ) -> Result<BudgetReservation<'_>, Error> {
        // The agent's `max_tokens` may be too low for a summary.
        let configured_limit =
            model.max_tokens().map(|limit| if is_summary { limit.max(MIN_SUMMARY_TOKENS) } else { limit });
        let iter_accounts = || self.iter_charged_members().map(|member| &member.account);
        if !iter_accounts().any(BudgetAccount::is_limited) {
            return Ok(BudgetReservation {
                driver: self,
                amount: None,
                max_tokens: configured_limit,
                is_limited_by_budget: false,
            });
        }
        let prompt_tokens = estimate_prompt_tokens();
        let pricing = model.pricing();
        let get_remaining_tokens = |include_reservations| {
            let balances = self.iter_self_and_ancestors().flat_map(Driver::get_balances);
            balances
                .map(|(account, balance)| {
                    account.get_remaining_output_tokens(balance, prompt_tokens, pricing, include_reservations)
                })
                .min()
                .unwrap_or(0)
        };
        loop {
            let remaining_tokens = get_remaining_tokens(false);
            let requested_limit =
                configured_limit.or((remaining_tokens < MAX_RESPONSE_TOKENS).then_some(DEFAULT_OUTPUT_TOKENS));
            let output_tokens = requested_limit.unwrap_or(MAX_RESPONSE_TOKENS).min(remaining_tokens);
            if remaining_tokens < requested_limit.unwrap_or(u64::MAX).min(MIN_OUTPUT_TOKENS) {
                let message =
                    format!("The budget cannot cover another request of about {prompt_tokens} tokens. Raise `budget`.");
                return Err(Error::new(Code::BudgetExceeded, message));
            }
            if get_remaining_tokens(true) >= output_tokens {
                let mut amount = Usage::new(prompt_tokens, output_tokens);
                amount.cost_usd = pricing.map(|pricing| pricing.get_max_cost(prompt_tokens, output_tokens));
                iter_accounts().for_each(|account| account.reservations.lock().push(amount));
                let is_limited_by_budget = requested_limit.is_some_and(|limit| output_tokens < limit);
                return Ok(BudgetReservation {
                    driver: self,
                    amount: Some(amount),
                    max_tokens: requested_limit.map(|_| output_tokens),
                    is_limited_by_budget,
                });
            }
            // Other subagents have reserved the remainder. They usually use little of it, so wait for a release.
            self.run.budget_freed.notified().await;
        }
    }

    pub(super) fn charge_usage(&self, usage: Usage) {
        self.append_entry(Entry::Spent { usage });
        for HandoffMember { agent, .. } in self.iter_charged_members() {
            agent.add_usage(usage);
        }
    }

    /// Returns the account and the journaled balance of each agent in the handoff chain.
    fn get_balances(&self) -> Vec<(&BudgetAccount, Balance)> {
        let members = self.list_handoff_chain_members();
        let state = self.state.lock();
        let balances = state.agents.iter().map(|name| state.balances.get(name).copied().unwrap_or_default());
        members.into_iter().map(|member| &member.account).zip(balances).collect()
    }

    fn iter_charged_members(&self) -> impl Iterator<Item = &HandoffMember> {
        self.iter_self_and_ancestors().flat_map(Driver::list_handoff_chain_members)
    }
}

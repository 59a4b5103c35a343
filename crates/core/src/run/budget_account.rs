//! One agent's budget, and the reservations of the requests in flight.

use parking_lot::Mutex;

use crate::{Budget, Pricing, Usage, conversation::usage::Balance};

pub(crate) struct BudgetAccount {
    limit: Budget,
    pub reservations: Mutex<Vec<Usage>>,
}

impl BudgetAccount {
    pub fn new(limit: Budget) -> Self {
        Self { limit, reservations: Mutex::default() }
    }

    pub fn is_limited(&self) -> bool {
        self.limit.tokens.is_some() || self.limit.usd.is_some()
    }

    /// Returns the number of output tokens that the budget allows after `used` and `prompt_tokens`. If
    /// `include_reservations` is true, in-flight reservations count as used.
    pub fn get_remaining_output_tokens(
        &self,
        mut used: Balance,
        prompt_tokens: u64,
        pricing: Option<Pricing>,
        include_reservations: bool,
    ) -> u64 {
        self.reservations.lock().iter().filter(|_| include_reservations).for_each(|reservation| used += *reservation);
        let token_allowance =
            self.limit.tokens.map(|limit| limit.saturating_sub(used.usage.total_tokens).saturating_sub(prompt_tokens));
        let cost_allowance = self.limit.usd.zip(pricing).map(|(limit, pricing)| {
            let remaining_usd = limit - used.priced_usd - pricing.get_max_cost(prompt_tokens, 0);
            if remaining_usd < 0.0 {
                0
            } else if pricing.output == 0.0 {
                u64::MAX
            } else {
                (remaining_usd * 1e6 / pricing.output) as u64
            }
        });
        token_allowance.into_iter().chain(cost_allowance).min().unwrap_or(u64::MAX)
    }
}

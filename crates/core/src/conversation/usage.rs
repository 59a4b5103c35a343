//! Token usage, prices and budgets.

use serde::{Deserialize, Serialize};

/// The cache write price of Anthropic and OpenAI, as a multiple of the uncached input price.
const CACHE_WRITE_FACTOR: f64 = 1.25;

/// Token counts. `prompt_tokens` includes cached tokens, and `completion_tokens` includes reasoning tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(default)]
pub struct Usage {
    /// Input tokens, including cached tokens.
    pub prompt_tokens: u64,
    /// Output tokens, including reasoning tokens.
    pub completion_tokens: u64,
    /// The sum of input and output tokens.
    pub total_tokens: u64,
    /// Input tokens read from the provider's cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    /// Input tokens written to the provider's cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u64>,
    /// Output tokens used for reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
    /// The cost in US dollars. Present if every model that was used has [`Pricing`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// Whether any count is an estimate, because a provider reported no usage or a request was interrupted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[cfg_attr(test, ts(as = "Option<bool>"))]
    pub estimated: bool,
}

impl Usage {
    /// Creates a usage from `prompt_tokens` and `completion_tokens`, and computes `total_tokens`.
    pub fn new(prompt_tokens: u64, completion_tokens: u64) -> Self {
        let total_tokens = prompt_tokens.saturating_add(completion_tokens);
        Self { prompt_tokens, completion_tokens, total_tokens, ..Self::default() }
    }

    /// Makes `total_tokens` equal the sum of both counts. Any excess in `total_tokens` is added to `prompt_tokens`.
    pub fn reconcile_totals(self) -> Self {
        let prompt_tokens = self.prompt_tokens.max(self.total_tokens.saturating_sub(self.completion_tokens));
        Self { prompt_tokens, total_tokens: prompt_tokens.saturating_add(self.completion_tokens), ..self }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let is_unpriced = |usage: &Self| usage.cost_usd.is_none() && usage.total_tokens > 0;
        let is_cost_known = !is_unpriced(self) && !is_unpriced(&other);
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        *self = Self {
            cached_tokens: sum(self.cached_tokens, other.cached_tokens),
            cache_write_tokens: sum(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: sum(self.reasoning_tokens, other.reasoning_tokens),
            cost_usd: self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| a + b).filter(|_| is_cost_known),
            estimated: self.estimated || other.estimated,
            ..Self::new(
                self.prompt_tokens.saturating_add(other.prompt_tokens),
                self.completion_tokens.saturating_add(other.completion_tokens),
            )
        };
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

/// Prices in US dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pricing {
    /// The price of input that is not cached.
    pub input: f64,
    /// The price of cached input; by default that of `input`.
    pub cached: Option<f64>,
    /// The price of input that is written to the cache; by default 1.25 times that of `input`.
    pub cache_write: Option<f64>,
    /// The price of output.
    pub output: f64,
}

impl Pricing {
    pub(crate) fn compute_cost(&self, usage: &Usage) -> f64 {
        let cached_tokens = usage.cached_tokens.unwrap_or(0).min(usage.prompt_tokens);
        let cache_write_tokens = usage.cache_write_tokens.unwrap_or(0).min(usage.prompt_tokens - cached_tokens);
        let uncached_tokens = usage.prompt_tokens - cached_tokens - cache_write_tokens;
        let micro_usd = uncached_tokens as f64 * self.input
            + cache_write_tokens as f64 * self.get_cache_write_price()
            + cached_tokens as f64 * self.cached.unwrap_or(self.input)
            + usage.completion_tokens as f64 * self.output;
        micro_usd / 1e6
    }

    /// Returns the cost of a request if all `prompt_tokens` are billed at the highest input price.
    pub(crate) fn get_max_cost(&self, prompt_tokens: u64, completion_tokens: u64) -> f64 {
        let input_price = self.input.max(self.get_cache_write_price());
        (prompt_tokens as f64 * input_price + completion_tokens as f64 * self.output) / 1e6
    }

    fn get_cache_write_price(&self) -> f64 {
        self.cache_write.unwrap_or(self.input * CACHE_WRITE_FACTOR)
    }
}

/// The token and cost limits of a run, including its subagents.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// The maximum sum of input and output tokens over all requests.
    pub tokens: Option<u64>,
    /// The maximum cost in US dollars. Every model that the run can reach needs [`Pricing`].
    pub usd: Option<f64>,
}

/// The accumulated usage of one budget account.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Balance {
    pub usage: Usage,
    /// The cost of the requests that had a price. Unlike `usage.cost_usd`, it may be a partial sum.
    pub priced_usd: f64,
}

impl std::ops::AddAssign<Usage> for Balance {
    fn add_assign(&mut self, usage: Usage) {
        self.usage += usage;
        self.priced_usd += usage.cost_usd.unwrap_or(0.0);
    }
}

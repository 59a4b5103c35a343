//! Reads what a response says about rate limits: quotas in its headers, and delays in its error message.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use regex::Regex;
use reqwest::header::{DATE, HeaderMap, HeaderName};

use crate::model::traffic::quota::{PerQuota, QuotaReport};

/// The names of the limit, remaining and reset headers of one quota.
type QuotaHeaders = [HeaderName; 3];

macro_rules! quota_headers {
    ($prefix:literal, $suffix:literal) => {
        [
            HeaderName::from_static(concat!($prefix, "limit", $suffix)),
            HeaderName::from_static(concat!($prefix, "remaining", $suffix)),
            HeaderName::from_static(concat!($prefix, "reset", $suffix)),
        ]
    };
}

/// The alternative headers of each quota. The first that is present is used.
static QUOTA_HEADERS: PerQuota<&[QuotaHeaders]> = [&REQUEST_HEADERS, &TOKEN_HEADERS, &INPUT_HEADERS, &OUTPUT_HEADERS];
static REQUEST_HEADERS: [QuotaHeaders; 2] =
    [quota_headers!("x-ratelimit-", "-requests"), quota_headers!("anthropic-ratelimit-requests-", "")];
static TOKEN_HEADERS: [QuotaHeaders; 1] = [quota_headers!("x-ratelimit-", "-tokens")];
static INPUT_HEADERS: [QuotaHeaders; 2] =
    [quota_headers!("anthropic-ratelimit-input-tokens-", ""), quota_headers!("anthropic-ratelimit-tokens-", "")];
static OUTPUT_HEADERS: [QuotaHeaders; 1] = [quota_headers!("anthropic-ratelimit-output-tokens-", "")];

pub(super) fn parse_quota_reports(headers: &HeaderMap) -> PerQuota<Option<QuotaReport>> {
    QUOTA_HEADERS.map(|alternatives| alternatives.iter().find_map(|names| parse_quota_report(headers, names)))
}

fn parse_quota_report(headers: &HeaderMap, [limit, remaining, reset]: &QuotaHeaders) -> Option<QuotaReport> {
    let get_header = |name: &HeaderName| Some(headers.get(name)?.to_str().ok()?.trim());
    let parse_count = |name| get_header(name)?.parse::<u64>().ok().map(|count| count as f64);
    let limit = parse_count(limit).filter(|limit| *limit > 0.0)?;
    let remaining = parse_count(remaining)?.min(limit);
    let parse_reset = |text: &str| {
        let Ok(reset_at) = humantime::parse_rfc3339(text) else { return humantime::parse_duration(text).ok() };
        // The server's clock may differ from this machine's.
        let server_time = get_header(&DATE).and_then(|date| httpdate::parse_http_date(date).ok());
        let remaining_time = reset_at.duration_since(server_time.unwrap_or_else(SystemTime::now)).unwrap_or_default();
        // Both times are in whole seconds, and the reset may have passed while the response was pending.
        Some(remaining_time.max(Duration::from_secs(1)))
    };
    Some(QuotaReport { limit, remaining, reset: get_header(reset).and_then(parse_reset) })
}

/// Finds a delay such as "try again in 1m2.5s" or "retry after 20 seconds" in the lowercase `message`.
pub(super) fn find_retry_delay(message: &str) -> Option<Duration> {
    static DELAY_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:again|retry|resets?) (?:in|after) ((?:[0-9]+(?:\.[0-9]+)? ?[a-z]+)+)").ok()
    });
    humantime::parse_duration(DELAY_PATTERN.as_ref()?.captures(message)?.get(1)?.as_str()).ok()
}

/// Returns true if the lowercase `message` says that the request alone exceeds the limit, so that no wait can help.
pub(super) fn reports_oversized_request(message: &str) -> bool {
    let find_count = |label: &str| {
        let text = message.split_once(label)?.1.trim_start_matches([':', ' ', '~']);
        text.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    let counts = find_count(": limit").zip(find_count(", requested"));
    message.contains("request too large") || counts.is_some_and(|(limit, requested)| requested > limit)
}

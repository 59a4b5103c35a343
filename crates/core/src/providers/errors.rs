//! Classifies provider failures by error code. HTTP statuses are unreliable, so the provider's error codes and message
//! take precedence.

use std::time::SystemTime;

use reqwest::{Url, header::HeaderMap};
use serde_json::Value;

use super::rate_limits::{find_retry_delay, reports_oversized_request};
use crate::{Code, Error, util::text::truncate_middle};

pub(super) const MAX_MESSAGE_CHARS: usize = 600;

/// Rows of (result, provider code substrings, message substrings). The first row that matches the provider's codes is
/// used, or otherwise the first that matches its message.
#[rustfmt::skip]
const ERROR_PATTERNS: &[(Code, &[&str], &[&str])] = &[
    (Code::QuotaExhausted, &["insufficient_quota", "billing_"], &["credit balance is too low", "insufficient balance", "insufficient credits", "spend limit", "spending limit", "api usage limits"]),
    (Code::RateLimited, &["rate_limit", "resource_exhausted"], &["rate limit", "too many requests"]),
    (Code::ContextOverflow, &["context_length_exceeded", "exceed_context_size", "request_too_large"], &[
        "exceeds the context window", "maximum context length", "prompt is too long", "input token count",
        "maximum prompt length", "reduce the length of the messages", "greater than the context length",
        "prompt too long", "exceeds the available context size", "range of input length",
    ]),
    (Code::Authentication, &["invalid_api_key", "api_key_invalid", "authentication_error", "permission_error", "unauthenticated"], &[
        "api key not valid", "incorrect api key", "invalid api key",
    ]),
    (Code::ModelNotFound, &["model_not_found", "deploymentnotfound", "invalid_model"], &["model not exist", "is not a valid model"]),
    (Code::MalformedReply, &["tool_use_failed"], &[]),
    (Code::EndpointNotFound, &[], &["unexpected endpoint"]),
    (Code::BadRequest, &["invalid_image", "image_parse_error", "image_too_large", "unsupported_image"], &[]),
    ];

/// Substrings of the error codes and finish reasons with which providers and gateways report a safety block.
#[rustfmt::skip]
const SAFETY_CODES: &[&str] = &[
    "bio_policy", "blocklist", "content_filter", "content_policy", "cyber_policy", "data_inspection_failed",
    "guardrail", "model_armor", "moderation", "policy_violation", "policyviolation", "prohibited", "recitation",
    "refusal", "safety", "sensitive", "spii",
];

/// Substrings of the error messages that report a safety block.
#[rustfmt::skip]
const SAFETY_PHRASES: &[&str] = &[
    "blocked by a guardrail", "blocked by guardrail", "content filtering policy", "content management policy",
    "prompt injection", "request blocked:", "violating our usage policy", "was flagged",
];

/// Returns true if `reason`, an error code or finish reason, reports a safety block, which no retry or fallback may
/// bypass.
pub(super) fn is_safety_block(reason: &str) -> bool {
    // `safety_identifier` and `safety_setting` are request parameter names, and do not indicate a block.
    let reason = reason.to_ascii_lowercase().replace("safety_identifier", "").replace("safety_setting", "");
    SAFETY_CODES.iter().any(|code| reason.contains(code))
}

pub(super) fn classify_http_error(status: u16, headers: &HeaderMap, body: &str) -> Error {
    let get_header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(location) = get_header("location").filter(|_| (300..400).contains(&status)) {
        let redirect_url = location.split(['?', '#']).next().unwrap_or_default();
        let message = format!(
            "The server redirects to {redirect_url}, and the API key is not forwarded. If that URL is correct, set `baseurl` to it."
        );
        return Error { status: Some(status), ..Error::new(Code::EndpointNotFound, message) };
    }
    let mut error = classify_error(Some(status), &serde_json::from_str(body).unwrap_or_else(|_| Value::from(body)));
    let millis = get_header("retry-after-ms").and_then(|millis| millis.trim().parse().ok());
    let retry_after = millis.or_else(|| get_header("retry-after").and_then(parse_retry_after_ms));
    error.retry_after_ms = retry_after
        .filter(|millis| millis.is_finite() && *millis >= 0.0)
        .map(|millis| millis.ceil() as u64)
        .or(error.retry_after_ms);
    if error.code != Code::Refused {
        error.retryable = get_header("x-should-retry").and_then(|value| value.parse().ok()).unwrap_or(error.retryable);
    }
    error
}

fn parse_retry_after_ms(value: &str) -> Option<f64> {
    let get_duration_until_date =
        || httpdate::parse_http_date(value).ok().map(|date| date.duration_since(SystemTime::now()).unwrap_or_default());
    value
        .trim()
        .parse()
        .ok()
        .or_else(|| Some(get_duration_until_date()?.as_secs_f64()))
        .map(|seconds: f64| seconds * 1e3)
}

/// Builds the [`Error`] for a custom model's failure from the HTTP `status` and the provider's `code` and `message`. It
/// is never retryable if `status` is `None`.
pub fn classify_failure(status: Option<u16>, code: &str, message: &str) -> Error {
    let error = classify_error(
        status,
        &serde_json::json!({ "code": code, "message": truncate_middle(message, MAX_MESSAGE_CHARS) }),
    );
    Error { retryable: error.retryable && status.is_some(), ..error }
}

/// Classifies an error that is reported in the body of an HTTP 200 response.
pub(super) fn classify_body_error(body: &Value) -> Error {
    classify_error(None, body)
}

/// Builds the error for an HTTP 200 whose JSON `body` is not a model response.
pub(super) fn make_unexpected_body_error(body: &Value) -> Error {
    if is_error_body(body) {
        classify_body_error(body)
    } else {
        Error::new(Code::MalformedReply, format!("The response body is JSON, but not a model response: {body}"))
    }
}

/// Returns true if `body`, which is not a model response, has an `error`, `message` or `detail` field.
pub(super) fn is_error_body(body: &Value) -> bool {
    let body = body.get(0).unwrap_or(body);
    ["error", "message", "detail"].iter().any(|field| !body[field].is_null())
}

fn classify_error(status: Option<u16>, body: &Value) -> Error {
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
    let raw_message = [&error["message"], &error["detail"], &body["message"], error]
        .into_iter()
        .find(|value| !value.is_null())
        .unwrap_or(error);
    let is_plain_text = raw_message.is_string();
    let mut provider_message =
        raw_message.as_str().map_or_else(|| raw_message.to_string(), |text| text.trim().to_owned());
    // OpenRouter reports the upstream provider's error as text.
    let upstream_text = error["metadata"]["raw"].as_str().unwrap_or_default();
    let upstream: Value = serde_json::from_str(upstream_text).unwrap_or_default();
    let upstream = upstream.get("error").unwrap_or(&upstream);
    let upstream_message = upstream["message"].as_str().unwrap_or(upstream_text).trim();
    if !upstream_message.is_empty() {
        provider_message = format!("{provider_message}: {upstream_message}");
    }
    let details = || error["details"].as_array().into_iter().flatten();
    let codes = ["code", "type", "status"]
        .iter()
        .flat_map(|field| [&error[field], &upstream[field]])
        .chain(details().map(|detail| &detail["reason"]));
    let codes = codes.filter_map(Value::as_str).collect::<Vec<_>>().join(" ").to_lowercase();
    // The loop recognises a rejected image by the message.
    if codes.contains("image") && !provider_message.to_lowercase().contains("image") {
        provider_message += " (invalid image)";
    }
    let body_status =
        error["code"].as_u64().and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code));

    let message = provider_message.to_lowercase();
    // A validation error's JSON can quote the prompt, and a known code is more reliable than a message substring.
    let has_known_code = ERROR_PATTERNS
        .iter()
        .flat_map(|(_, known_codes, _)| *known_codes)
        .any(|known_code| codes.contains(known_code) && *known_code != "permission_error");
    let has_safety_phrase =
        is_plain_text && !has_known_code && SAFETY_PHRASES.iter().any(|phrase| message.contains(phrase));
    let code = if has_safety_phrase || reports_safety_block(error, &codes) {
        Code::Refused
    } else {
        select_error_code(status.or(body_status), &codes, &message)
    };
    let prefix =
        status.map_or("The provider reported an error".into(), |status| format!("The provider answered {status}"));
    let suffix = if provider_message.is_empty() { ".".into() } else { format!(": {provider_message}") };
    let mut classified_error = Error { status, ..Error::new(code, format!("{prefix}{suffix}")) };
    let delay_ms = details().find_map(|detail| parse_retry_after_ms(detail["retryDelay"].as_str()?.strip_suffix('s')?));
    classified_error.retry_after_ms = delay_ms.map(|millis| millis.ceil() as u64);
    if code == Code::RateLimited {
        classified_error.retryable = !reports_oversized_request(&message);
    }
    if classified_error.retryable && delay_ms.is_none() {
        let delay = find_retry_delay(&message);
        classified_error.retry_after_ms = delay.map(|delay| (delay.as_secs_f64() * 1e3).ceil() as u64);
    }
    classified_error
}

/// Checks `codes` and the nested causes, which OpenRouter reports in `metadata` and Azure in `innererror`.
fn reports_safety_block(error: &Value, codes: &str) -> bool {
    let metadata = &error["metadata"];

    let nested_codes =
        [&error["error_type"], &error["innererror"]["code"], &metadata["error_type"], &metadata["provider_code"]];
    is_safety_block(codes)
        || nested_codes.into_iter().filter_map(Value::as_str).any(is_safety_block)
        || ["flagged_input", "patterns"].iter().any(|field| !metadata[field].is_null())
}

fn select_error_code(status: Option<u16>, codes: &str, message: &str) -> Code {
    let contains_any = |text: &str, phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let code_match = ERROR_PATTERNS.iter().find(|(_, phrases, _)| contains_any(codes, phrases));
    let matched_code = code_match
        .or_else(|| ERROR_PATTERNS.iter().find(|(_, _, phrases)| contains_any(message, phrases)))
        .map(|(code, ..)| *code)
        .or_else(|| {
            let allows_overflow = matches!(status, None | Some(400 | 413 | 422 | 500));
            (allows_overflow && describes_context_overflow(message)).then_some(Code::ContextOverflow)
        });
    let mentions_model = message.replace("/models/", "").contains("model") && !message.starts_with('<');
    match (matched_code, status) {
        // A tokens-per-minute rate limit often has the same wording as a context overflow.
        (Some(Code::ContextOverflow) | None, Some(429)) => Code::RateLimited,
        (Some(code), _) => code,
        (None, Some(401 | 403)) => Code::Authentication,
        (None, Some(402)) => Code::QuotaExhausted,
        (None, Some(404)) if mentions_model => Code::ModelNotFound,
        (None, Some(404 | 405)) => Code::EndpointNotFound,
        (None, Some(413)) => Code::ContextOverflow,
        (None, Some(408 | 409)) => Code::ServerError,
        (None, None | Some(500..))
            if contains_any(codes, &["invalid_request", "invalid_argument", "invalid_prompt"]) =>
        {
            Code::BadRequest
        }
        (None, None | Some(500..)) => Code::ServerError,
        (None, Some(_)) => Code::BadRequest,
    }
}

/// Returns true if the lowercase `message` says, in any wording, that the input exceeds the context window.
pub(super) fn describes_context_overflow(message: &str) -> bool {
    let message = message.replace(['_', '-'], " ");
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let names_context = contains_any(&[
        "context length",
        "context window",
        "context size",
        "context limit",
        "sequence length",
        "model length",
        "n ctx",
    ]);
    let names_input_size = contains_any(&[
        "prompt exceeds",
        "prompt length",
        "input length",
        "input is too",
        "input too",
        "conversation is too",
        "too many tokens",
    ]) || (contains_any(&["prompt", "input", "messages", "conversation", "request"])
        && contains_any(&["token limit", "tokens"]));
    let names_excess = contains_any(&[
        "exceed",
        "too long",
        "too large",
        "too many",
        "longer than",
        "larger than",
        "greater than",
        "more than",
        "must be <",
        "overflow",
        "not fit",
        "reached",
        "limit is",
        ", but",
    ]);
    let names_output_limit = contains_any(&["max tokens", "completion tokens", "output tokens", "budget tokens"])
        && !contains_any(&["prompt", "input length", "input tokens", "inputs"]);
    let names_other_limit =
        contains_any(&["per minute", "per day", "quota", "credits", "stop tokens", "deadline", "please wait"]);
    names_excess
        && !names_other_limit
        && (names_context || (names_input_size && !names_output_limit && !message.contains("image")))
}

/// Returns true if `error` indicates that the provider rejected the output schema in the request.
pub(super) fn is_schema_rejection(error: &Error) -> bool {
    let message = error.message.to_lowercase();
    error.code == Code::BadRequest
        && ["response_format", "output_config", "text.format", "schema", "grammar"]
            .iter()
            .any(|keyword| message.contains(keyword))
}

pub(super) fn make_connection_error(error: reqwest::Error, url: &Url) -> Error {
    let (cause, origin) = (get_root_cause(&error), url.origin().ascii_serialization());
    if cause.contains("certificate") {
        let message = format!(
            "The certificate of {origin} was not accepted ({cause}). To trust a private authority, set NODE_EXTRA_CA_CERTS."
        );
        return Error { retryable: false, ..Error::new(Code::ConnectionFailed, message) };
    }
    let advice = if error.is_connect() {
        " Check that the server is running, and `baseurl` and any proxy are right."
    } else {
        ""
    };
    Error::new(Code::ConnectionFailed, format!("The connection to {origin} failed: {cause}.{advice}"))
}

pub(super) fn make_body_read_error(error: &reqwest::Error) -> Error {
    Error::new(
        Code::IncompleteReply,
        format!("The connection failed while reading the response body: {}.", get_root_cause(error)),
    )
}

/// Returns the innermost source of `error`. reqwest's own message includes the URL, whose query may contain an API key.
fn get_root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    causes.last().map_or_else(|| "unknown cause".into(), ToString::to_string)
}

pub(super) fn make_truncation_error() -> Error {
    Error::new(Code::IncompleteReply, "The response stream closed before the protocol's terminal event.")
}

pub(super) fn make_parse_error(error: serde_json::Error) -> Error {
    if error.is_eof() {
        make_truncation_error()
    } else {
        Error::new(Code::MalformedReply, format!("The response does not match the protocol's format: {error}."))
    }
}

/// Builds the error for a finish `reason` that is neither a normal stop nor the output token limit.
pub(super) fn make_finish_reason_error(code: Code, reason: &str) -> Error {
    let prefix =
        if code == Code::Refused { "The model refused, or a filter stopped it" } else { "The reply ended abnormally" };
    Error::new(code, format!("{prefix}: {reason}"))
}

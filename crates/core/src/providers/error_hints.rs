//! Appends to a provider's error a hint that names the option to check.

use std::sync::Arc;

use super::{errors::MAX_MESSAGE_CHARS, presets::Target, settings::ModelSettings};
use crate::{Code, Error, ToolDeclaration, redaction::secret_names::is_credential_name, util::text::truncate_middle};

/// Names the tool that a rejection refers to by its index in `tools`, as in `tools.3.` or `function_declarations[3]`.
pub(super) fn append_tool_name(mut error: Error, tools: &[Arc<dyn ToolDeclaration>]) -> Error {
    let find_tool = |prefix: &str| {
        let parse_index =
            |rest: &str| rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<usize>().ok();
        tools.get(error.message.split(prefix).skip(1).find_map(parse_index)?)
    };
    let prefixes = ["function_declarations[", "functionDeclarations[", "tools[", "tools."];
    if let Some(tool) = prefixes.into_iter().find_map(find_tool).filter(|_| error.code == Code::BadRequest) {
        error.message = format!("{}. That tool is `{}`.", error.message.trim_end_matches('.'), tool.name());
    }
    error
}

/// Truncates the message to `MAX_MESSAGE_CHARS` and appends a hint for `error.code`. Secrets must already be redacted,
/// because truncation could leave part of one that redaction no longer matches.
pub(super) fn append_advice(mut error: Error, target: &Target, settings: &ModelSettings) -> Error {
    error.message = truncate_middle(&error.message, MAX_MESSAGE_CHARS).into();
    let model = &settings.model;
    let format_url = || format!("{}{}", target.url.origin().ascii_serialization(), target.url.path());
    let advice = match (error.code, &target.key, target.key_variable) {
        (Code::Authentication, Some(_), _) => "Check `apikey`.".into(),
        (Code::Authentication, ..)
            if target.has_url_credentials || settings.headers.keys().any(|name| is_credential_name(name)) =>
        {
            "Check the credentials in `headers` or `baseurl`.".into()
        }
        (Code::Authentication, None, Some(variable)) => format!("No key was sent: set `apikey` or {variable}."),
        (Code::Authentication, None, None) => "No key was sent: set `apikey`.".into(),
        (Code::QuotaExhausted, ..) => "Check the account's plan and credit.".into(),
        (Code::ModelNotFound, ..) => format!("Check `model`, which is `{model}`."),
        (Code::EndpointNotFound, ..) if target.url.path().contains("/v1") => {
            format!("Check `baseurl` and `provider`: the request went to {}.", format_url())
        }
        (Code::EndpointNotFound, ..) => {
            format!("Check `baseurl`, which usually ends in /v1: the request went to {}.", format_url())
        }
        (Code::ContextOverflow, ..) => {
            "The context window is exceeded: shorten the input, or set `maxContextTokens` or `maxToolOutputChars`."
                .into()
        }
        _ => return error,
    };
    error.message = format!("{}. {advice}", error.message.trim_end_matches('.'));
    error
}

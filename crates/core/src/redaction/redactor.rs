//! Redacts secrets from logs and records.
//!
//! A value is secret if its field name has a secret suffix, or if it matches a known credential pattern. A value found
//! under such a name is also redacted from all other text, because tools and models echo their input.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, LazyLock, OnceLock},
};

use aho_corasick::{AhoCorasick, MatchKind};
use regex::{Captures, Regex};
use serde_json::Value;

use super::secret_names::{REDACTED, SECRET_NAMES};
use crate::{Message, Reply};

/// Shorter values are too likely to occur by chance in other text.
const MIN_SECRET_LEN: usize = 6;

/// Every match of `CREDENTIAL_PATTERN` contains one of these. Most text has none, which avoids compiling the regex.
const PREFILTER_LITERALS: &[&str] =
    &["sk-", "earer ", "ghp_", "github_pat_", "xox", "AKIA", "AIza", "://", "PRIVATE KEY"];

static PREFILTER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| AhoCorasick::new(PREFILTER_LITERALS).ok());

static CREDENTIAL_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?s-u:\b(?:sk-|ghp_|github_pat_|xox[abp]-|AKIA|AIza|[Bb]earer )[\w.~+/=-]{16,})",
        r"|(?<before>://[^/:@ \n]+:)[^/@ \n]+(?<after>@)",
        r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*",
    ))
    .ok()
});

static JSON_FIELD_PATTERN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?<prefix>"(?<name>[^"\\]{1,80})" *: *")(?:[^"\\]|\\.)*"#).ok());

static QUERY_FIELD_PATTERN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r##"(?<prefix>[?&](?<name>[A-Za-z0-9_.-]+)=)[^&#"' \n]+"##).ok());

#[derive(Clone, Default)]
pub(crate) struct Redactor {
    extra_names: Vec<String>,
    known_secrets: BTreeSet<String>,
    secret_matcher: OnceLock<Option<AhoCorasick>>,
}

impl Redactor {
    pub fn new<'a>(names: impl Iterator<Item = &'a String>, secrets: impl Iterator<Item = &'a String>) -> Self {
        let extra_names = names.map(|name| normalize_field_name(name)).filter(|name| !name.is_empty()).collect();
        Self { extra_names, known_secrets: secrets.cloned().collect(), secret_matcher: OnceLock::new() }
    }

    fn is_secret_name(&self, name: &str) -> bool {
        let name = normalize_field_name(name);
        SECRET_NAMES.iter().copied().chain(self.extra_names.iter().map(String::as_str)).any(|suffix| {
            name.ends_with(suffix)
                || (suffix != "token" && name.strip_suffix('s').is_some_and(|singular| singular.ends_with(suffix)))
        })
    }

    pub fn collect_secrets_from_messages(&mut self, messages: &[Arc<Message>]) {
        for call in messages.iter().filter_map(|message| message.as_reply()).flat_map(Reply::iter_calls) {
            self.collect_secrets(&serde_json::from_str(&call.arguments).unwrap_or_default());
        }
    }

    pub fn collect_secrets(&mut self, args: &Value) {
        self.collect_secrets_recursively(args, false);
    }

    fn collect_secrets_recursively(&mut self, value: &Value, is_secret: bool) {
        match value {
            Value::Object(fields) => {
                for (name, value) in fields {
                    self.collect_secrets_recursively(value, is_secret || self.is_secret_name(name));
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.collect_secrets_recursively(item, is_secret)),
            Value::String(_) | Value::Number(_) if is_secret => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                if text.len() >= MIN_SECRET_LEN && !self.known_secrets.contains(&text) {
                    // Error messages contain values in JSON-escaped form, so store that form too.
                    let quoted = value.to_string();
                    self.known_secrets.extend([
                        quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(&quoted).into(),
                        text,
                    ]);
                    self.secret_matcher.take();
                }
            }
            _ => {}
        }
    }

    pub fn redact_value(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                for (name, value) in fields {
                    if self.is_secret_name(name) { *value = REDACTED.into() } else { self.redact_value(value) }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_value(item)),
            Value::String(text) => self.redact_in_place(text),
            _ => {}
        }
    }

    pub fn redact_in_place(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.redact_text(text) {
            *text = redacted;
        }
    }

    /// Redacts secrets in `text`. If `text` is JSON, also redacts the values of fields with secret names.
    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !text.trim_start().starts_with(['{', '[']) {
            return self.redact_plain_text(text);
        }
        let redacted = match serde_json::from_str::<Value>(text) {
            Ok(original) => {
                let mut redacted = original.clone();
                self.redact_value(&mut redacted);
                if redacted == original { text.into() } else { redacted.to_string().into() }
            }
            // `text` may be truncated JSON.
            Err(_) => self.redact_named_fields(&JSON_FIELD_PATTERN, text),
        };
        if let Cow::Owned(redacted) = redacted {
            self.redact_plain_text(&redacted).into_owned().into()
        } else {
            self.redact_plain_text(text)
        }
    }

    fn redact_named_fields<'a>(&self, pattern: &Option<Regex>, text: &'a str) -> Cow<'a, str> {
        let redact_field = |captures: &Captures<'_>| {
            if self.is_secret_name(&captures["name"]) {
                captures["prefix"].to_owned() + REDACTED
            } else {
                captures[0].to_owned()
            }
        };
        pattern.as_ref().map_or(text.into(), |pattern| pattern.replace_all(text, redact_field))
    }

    fn redact_plain_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let build_matcher =
            || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&self.known_secrets).ok();
        let matcher =
            if self.known_secrets.is_empty() { None } else { self.secret_matcher.get_or_init(build_matcher).as_ref() };
        let mut text = Cow::Borrowed(text);
        if let Some(matcher) = matcher.filter(|matcher| matcher.is_match(&*text)) {
            text = matcher.replace_all(&text, &vec![REDACTED; self.known_secrets.len()]).into();
        }
        if PREFILTER.as_ref().is_some_and(|prefilter| prefilter.is_match(&*text))
            && let Some(pattern) = &*CREDENTIAL_PATTERN
            && let Cow::Owned(redacted) = pattern.replace_all(&text, "${before}[REDACTED]${after}")
        {
            text = redacted.into();
        }
        if text.contains("://")
            && text.contains('=')
            && let Cow::Owned(redacted) = self.redact_named_fields(&QUERY_FIELD_PATTERN, &text)
        {
            text = redacted.into();
        }
        text
    }
}

fn normalize_field_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

//! Finds the credentials in a URL and in headers, and removes them from error messages.

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::secret_names::{REDACTED, is_credential_name};

/// Returns the possible credentials in `url` and `headers`.
pub(crate) fn extract_secrets<'a>(url: &Url, headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let query_pairs =
        url.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    let url_secrets = query_pairs
        .filter(|(name, _)| is_credential_name(name))
        .map(|(_, value)| value)
        .chain([url.password().unwrap_or(url.username())]);
    let header_secrets = headers
        .into_iter()
        .filter(|(name, _)| is_credential_name(name))
        .filter_map(|(_, value)| value.rsplit(' ').next());
    let candidates = url_secrets
        .flat_map(|secret| [secret.to_owned(), decode_percent_escapes(secret)])
        .chain(header_secrets.map(str::to_owned));
    candidates.filter(|secret| secret.len() >= MIN_KEY_LEN).collect()
}

pub(crate) fn decode_percent_escapes(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Shorter keys are placeholders such as `ollama`, and redacting them would corrupt messages.
pub(crate) const MIN_KEY_LEN: usize = 8;

/// Replaces each of `keys` in `text` with `REDACTED`.
pub(crate) fn redact_credentials(keys: &[String], text: String) -> String {
    let mut keys: Vec<_> = keys.iter().filter(|key| key.len() >= MIN_KEY_LEN).collect();
    // Longest first: replacing a key that is a prefix of another would leave the longer key's suffix in `text`.
    keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
    keys.into_iter().fold(text, |text, key| text.replace(key, REDACTED))
}

//! Field names whose values are treated as secrets.

/// Additional substrings that mark a header or query parameter as secret. They are too common in argument names.
const CREDENTIAL_FRAGMENTS: &[&str] = &["auth", "key", "pass", "sig"];

pub(crate) fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().chain(CREDENTIAL_FRAGMENTS).any(|fragment| name.contains(fragment))
}

pub(crate) const REDACTED: &str = "[REDACTED]";

/// Name suffixes, in lower case without separators. Plurals also match, except `tokens` (as in `max_tokens`).
pub(super) const SECRET_NAMES: &[&str] = &[
    "accesskey",
    "apikey",
    "authorization",
    "cookie",
    "credential",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];

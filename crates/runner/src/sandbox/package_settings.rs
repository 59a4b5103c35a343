//! Renders the npm and pip settings for a sandbox: the allow-listed keys, without comments or credentials.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::Environment;

#[rustfmt::skip]
const NPM_KEYS: &[&str] = &[
    "audit", "before", "engine-strict", "fund", "ignore-scripts", "legacy-peer-deps", "min-release-age", "offline",
    "omit-lockfile-registry-resolved", "package-lock", "prefer-offline", "registry", "save-exact", "save-prefix",
    "strict-peer-deps", "update-notifier",
];
const PIP_KEYS: &[&str] = &["extra-index-url", "index-url", "no-index", "only-binary", "require-virtualenv"];

pub(super) fn render_npm_config(file: &Path, host: &Environment) -> String {
    let mut settings = BTreeMap::new();
    for line in read_text(file).lines().take_while(|line| !line.starts_with('[')) {
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        let value = value.split([';', '#']).next().unwrap_or_default().trim().trim_matches(['"', '\'']);
        settings.insert(key.trim().to_owned(), expand_leading_variable(value, host));
    }
    settings.extend(list_variable_settings(host, "npm_config_"));
    settings.retain(|key, _| NPM_KEYS.contains(&&**key) || (key.starts_with('@') && key.ends_with(":registry")));
    settings.iter().map(|(key, value)| format!("{key}={}\n", remove_credentials(value))).collect()
}

/// Merges `files`, of which later ones take precedence. A file that `is_readable` in the sandbox is not filtered.
pub(super) fn render_pip_config(files: &[PathBuf], host: &Environment, is_readable: impl Fn(&Path) -> bool) -> String {
    let mut sections: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    for file in files {
        let is_unfiltered = is_readable(file);
        for (section, key, value) in parse_pip_config(&read_text(file)) {
            if is_unfiltered {
                sections.entry(section).or_default().insert(key, value);
            } else if PIP_KEYS.contains(&&*key) {
                sections.entry(section).or_default().insert(key, remove_credentials(&value));
            }
        }
    }
    for (key, value) in list_variable_settings(host, "pip_").filter(|(key, _)| PIP_KEYS.contains(&&**key)) {
        for settings in sections.values_mut() {
            settings.remove(&key);
        }
        sections.entry("global".into()).or_default().insert(key, remove_credentials(&value));
    }
    let mut text = String::new();
    for (section, settings) in sections {
        text += &format!("[{section}]\n");
        text.extend(settings.iter().map(|(key, value)| format!("{key}={value}\n")));
    }
    text
}

/// Returns the section, key and value of each setting. An indented line continues the previous value.
fn parse_pip_config(text: &str) -> Vec<(String, String, String)> {
    let mut settings: Vec<(String, String, String)> = Vec::new();
    let mut section = "";
    // The indentation of the last key in this section.
    let mut key_indentation = None;
    for line in text.lines() {
        let content = line.trim();
        let indentation = line.len() - line.trim_start().len();
        let is_continuation = key_indentation.is_some_and(|previous| indentation > previous);
        if content.is_empty() || content.starts_with([';', '#']) {
            continue;
        }
        if let Some((_, _, value)) = settings.last_mut().filter(|_| is_continuation) {
            value.extend([" ", content]);
        } else if let Some(name) = content.strip_prefix('[').and_then(|rest| rest.split(']').next()) {
            section = name;
            key_indentation = None;
        } else if let Some((key, value)) = content.split_once(['=', ':']) {
            settings.push((section.into(), key.trim().to_lowercase().replace('_', "-"), value.trim().into()));
            key_indentation = Some(indentation);
        }
    }
    settings
}

fn read_text(file: &Path) -> String {
    let bytes = if file.is_file() { fs::read(file).unwrap_or_default() } else { Vec::new() };
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}').into()
}

/// Returns the settings from the variables in `host` whose lowercased names start with `prefix`.
fn list_variable_settings(host: &Environment, prefix: &str) -> impl Iterator<Item = (String, String)> {
    host.0.iter().filter_map(move |(name, value)| {
        let key = name.to_string_lossy().to_lowercase().strip_prefix(prefix)?.replace('_', "-");
        Some((key, value.to_string_lossy().into_owned()))
    })
}

/// Expands `${NAME}` at the start of `value`. A variable later in a URL is usually a token, and is not expanded.
fn expand_leading_variable(value: &str, host: &Environment) -> String {
    let expand = || {
        let (name, suffix) = value.strip_prefix("${")?.split_once('}')?;
        Some(format!("{}{suffix}", host.get(name)?.to_string_lossy()))
    };
    expand().unwrap_or_else(|| value.into())
}

/// Removes a trailing comment from `value`, and the user, the password and the query from each URL in it.
fn remove_credentials(value: &str) -> String {
    let sanitize_word = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
        let authority_end = rest.find('/').unwrap_or(rest.len());
        let host_start = rest[..authority_end].rfind('@').map_or(0, |index| index + 1);
        format!("{scheme}://{}", rest[host_start..].split(['?', '#']).next().unwrap_or_default())
    };
    let words = value.split_whitespace().take_while(|word| !word.starts_with([';', '#']));
    words.map(sanitize_word).collect::<Vec<String>>().join(" ")
}

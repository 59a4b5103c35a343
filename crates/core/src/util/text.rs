//! Truncation, Markdown code fences and tool names.

use std::{borrow::Cow, sync::Arc};

use super::ids::derive_short_id;

pub(crate) const CODE_FENCE: &str = "```";

/// Returns the part of `text` after the first Markdown code fence and its language tag.
pub(crate) fn skip_opening_fence(text: &str) -> Option<&str> {
    Some(text.split_once(CODE_FENCE)?.1.trim_start_matches(char::is_alphabetic))
}

/// The maximum tool name length that every provider accepts.
pub(crate) const MAX_NAME_LEN: usize = 64;

/// Converts `name` to a tool name that every provider accepts. A valid `name` is returned unchanged.
pub(crate) fn to_portable_name(name: &str) -> Cow<'_, str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let has_valid_start = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if has_valid_start && name.len() <= MAX_NAME_LEN && name.chars().all(is_allowed) {
        return name.into();
    }
    let mut mapped = String::from(if has_valid_start { "" } else { "_" });
    mapped.extend(name.chars().map(|c| if is_allowed(c) { c } else { '_' }));
    if mapped.len() > MAX_NAME_LEN {
        let suffix = format!("_{}", derive_short_id(name));
        mapped.replace_range(MAX_NAME_LEN - suffix.len().., &suffix);
    }
    mapped.into()
}

pub(crate) fn truncate_middle_shared(text: Arc<str>, max_chars: usize) -> Arc<str> {
    match truncate_middle(&text, max_chars) {
        Cow::Borrowed(_) => text,
        Cow::Owned(truncated) => truncated.into(),
    }
}

/// Truncates `text` to `max_chars`, half from each end, and inserts a marker with the omitted character count.
pub(crate) fn truncate_middle(text: &str, max_chars: usize) -> Cow<'_, str> {
    let omitted_count = if text.len() <= max_chars { 0 } else { text.chars().count().saturating_sub(max_chars) };
    if omitted_count == 0 {
        return text.into();
    }
    let head_end = text.char_indices().nth(max_chars.div_ceil(2)).map_or(text.len(), |(index, _)| index);
    let tail_start = text.char_indices().rev().take(max_chars / 2).last().map_or(text.len(), |(index, _)| index);
    format!("{}\n[... {omitted_count} characters cut ...]\n{}", &text[..head_end], &text[tail_start..]).into()
}

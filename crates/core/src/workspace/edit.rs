//! The `edit_file` tool. It operates on bytes, so content outside the replaced range is preserved in any encoding.

use std::{io, ops::Range};

use memchr::memmem::Finder;
use serde::Deserialize;

use super::{
    encoding::FileEncoding,
    files::{MAX_FILE_BYTES, acquire_write_lock, read_regular_file, write_file_atomically},
    line_endings::{apply_line_endings, detect_line_ending, normalize_line_endings},
    root::{AccessMode, WorkspaceRoot, make_tool_error},
};
use crate::ToolOutput;

const CONTEXT_LINES: usize = 3;

/// Line limit for the diff, whose running time is quadratic for dissimilar inputs.
const MAX_DIFFED_LINES: usize = 4_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EditFileArgs {
    path: String,
    old_text: String,
    new_text: String,
}

pub(super) fn edit_file(workspace: &WorkspaceRoot, edit: EditFileArgs) -> io::Result<ToolOutput> {
    let resolved_path = workspace.resolve_path(&edit.path, AccessMode::Write)?;
    let _write_guard = acquire_write_lock();
    let (bytes, size) = read_regular_file(workspace, &resolved_path)?;
    if size > MAX_FILE_BYTES {
        return Err(make_tool_error(format!("it has {size} bytes, and files over 32 MiB cannot be edited")));
    }
    let encoding = FileEncoding::from_content(&bytes);
    let content = encoding.decode(&bytes)?;
    if content.contains(&0) {
        return Err(make_tool_error(format!("it is a binary file of {size} bytes")));
    }
    let (edited, diff) = apply_edit(&content, &edit)?;
    let edited = encoding.encode(&edited)?;
    write_file_atomically(workspace, &resolved_path, &edited)?;
    // The diff omits external changes to the file, so the new version is recorded only if there were none.
    if workspace.check_unchanged(&resolved_path, &bytes).is_ok() {
        workspace.record_version(&resolved_path, &edited);
    }
    Ok(ToolOutput::text(diff))
}

/// Applies `edit` to `content`, and returns the new content and the diff. Matching ignores the line ending style.
/// Inserted lines use the line ending at the edit position.
fn apply_edit(content: &[u8], edit: &EditFileArgs) -> io::Result<(Vec<u8>, String)> {
    let normalized = normalize_line_endings(content);
    let old_text = normalize_line_endings(edit.old_text.as_bytes());
    let new_text = normalize_line_endings(edit.new_text.as_bytes());
    if old_text.is_empty() || old_text == new_text {
        return Err(make_tool_error("oldText must not be empty, nor the same as newText"));
    }
    let finder = Finder::new(&old_text);
    let match_start = finder
        .find(&normalized)
        .ok_or_else(|| make_tool_error("oldText is not in the file. Read the file, and copy the text exactly"))?;
    if let Some(next_match_offset) = finder.find(&normalized[match_start + 1..]) {
        let (first_line, second_line) = (
            get_line_number(&normalized, match_start),
            get_line_number(&normalized, match_start + 1 + next_match_offset),
        );
        return Err(make_tool_error(format!(
            "oldText is ambiguous: it occurs more than once, at lines {first_line} and {second_line}. Include more of its surroundings"
        )));
    }
    // The common prefix and suffix of `old_text` and `new_text` are not rewritten, so they keep their line endings.
    let prefix_length = old_text.iter().zip(&new_text).take_while(|(a, b)| a == b).count();
    let suffix_length = old_text[prefix_length..]
        .iter()
        .rev()
        .zip(new_text[prefix_length..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let changed_range = match_start + prefix_length..match_start + old_text.len() - suffix_length;
    let inserted = &new_text[prefix_length..new_text.len() - suffix_length];

    let (start_offset, end_offset) =
        (to_original_offset(content, changed_range.start), to_original_offset(content, changed_range.end));
    let edited = [
        &content[..start_offset],
        &apply_line_endings(inserted, &content[start_offset..end_offset], detect_line_ending(content, start_offset)),
        &content[end_offset..],
    ]
    .concat();
    Ok((edited, format_diff(&edit.path, &normalized, changed_range, inserted)))
}

/// Maps `offset` in the LF-normalized text to the corresponding byte offset in `content`.
fn to_original_offset(content: &[u8], offset: usize) -> usize {
    let crlf_matches = memchr::memmem::find_iter(content, b"\r\n").enumerate();
    offset + crlf_matches.take_while(|(crlf_count, index)| index - crlf_count < offset).count()
}

fn get_line_number(normalized: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &normalized[..offset]).count() + 1
}

/// Returns a unified diff. Compares only the lines around `changed_range`, then offsets the hunk line numbers.
fn format_diff(path: &str, normalized: &[u8], changed_range: Range<usize>, inserted: &[u8]) -> String {
    let start_offset =
        memchr::memrchr_iter(b'\n', &normalized[..changed_range.start]).nth(CONTEXT_LINES).map_or(0, |index| index + 1);
    let end_offset = memchr::memchr_iter(b'\n', &normalized[changed_range.end..])
        .nth(CONTEXT_LINES)
        .map_or(normalized.len(), |index| changed_range.end + index + 1);
    let after =
        [&normalized[start_offset..changed_range.start], inserted, &normalized[changed_range.end..end_offset]].concat();
    let after = String::from_utf8_lossy(&after);
    let before = String::from_utf8_lossy(&normalized[start_offset..end_offset]);
    let line_offset = get_line_number(normalized, start_offset) - 1;
    let (removed_count, added_count) = (before.lines().count(), after.lines().count());
    if removed_count + added_count > MAX_DIFFED_LINES {
        return format!(
            "In {path}, {removed_count} lines from line {} on became {added_count}. That is too long to show as a diff.",
            line_offset + 1
        );
    }
    let mut text = format!("--- {path}\n+++ {path}\n");
    for hunk in diffy::create_patch(&before, &after).hunks() {
        let format_range = |range: diffy::HunkRange| format!("{},{}", range.start() + line_offset, range.len());
        text += &format!("@@ -{} +{} @@\n", format_range(hunk.old_range()), format_range(hunk.new_range()));
        for line in hunk.lines() {
            let (sign, line) = match line {
                diffy::Line::Context(line) => (" ", line),
                diffy::Line::Delete(line) => ("-", line),
                diffy::Line::Insert(line) => ("+", line),
            };
            text.extend([sign, line, if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" }]);
        }
    }
    text
}

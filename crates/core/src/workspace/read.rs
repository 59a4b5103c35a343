//! The `read_file` tool. Its output omits the byte order mark and normalizes line endings to LF.

use std::{borrow::Cow, io};

use serde::Deserialize;

use super::{
    encoding::FileEncoding,
    files::{MAX_FILE_BYTES, read_regular_file},
    root::{AccessMode, WorkspaceRoot, make_tool_error},
};
use crate::{Image, ToolOutput};

const DEFAULT_LINE_LIMIT: usize = 2_000;

/// Below the default `maxToolOutputChars`, so that a page is not truncated again.
const MAX_PAGE_BYTES: usize = 48_000;

/// The lowest image size limit among the providers, before base64 encoding.
const MAX_IMAGE_BYTES: usize = 3_750_000;

#[derive(Deserialize)]
pub(super) struct ReadFileArgs {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub(super) fn read_file(workspace: &WorkspaceRoot, args: ReadFileArgs) -> io::Result<ToolOutput> {
    let resolved_path = workspace.resolve_path(&args.path, AccessMode::Read)?;
    let (bytes, size) = read_regular_file(workspace, &resolved_path)?;
    let output = render_file(&args, &bytes, size)?;
    workspace.record_version(&resolved_path, &bytes);
    Ok(output)
}

fn render_file(ReadFileArgs { path, offset, limit }: &ReadFileArgs, bytes: &[u8], size: u64) -> io::Result<ToolOutput> {
    let encoding = FileEncoding::from_content(bytes);
    let (text, had_errors) = encoding.decode_lossy(bytes);
    if text.contains('\0') {
        let image = (bytes.len() <= MAX_IMAGE_BYTES).then(|| Image::from_bytes(bytes).ok()).flatten();
        let image = image.ok_or_else(|| make_tool_error(format!("it is a binary file of {size} bytes")))?;
        return Ok(ToolOutput {
            images: vec![image],
            ..ToolOutput::text(format!("{path} is an image of {size} bytes."))
        });
    }
    let text = if text.contains('\r') { Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n")) } else { text };
    let first_line = offset.unwrap_or(1).max(1);
    let (mut page, line_count) =
        extract_page(&text, first_line, limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LINE_LIMIT));
    let next_line = first_line.saturating_add(line_count);
    let total_lines = text.lines().count();
    let size_description = match size {
        0..=MAX_FILE_BYTES => format!("The file has {total_lines} lines"),
        _ => format!("The file has {size} bytes, and only the {total_lines} lines in its first 32 MiB can be read"),
    };
    if line_count == 0 && first_line > 1 {
        return Err(make_tool_error(format!("there is no line {first_line}. {size_description}.")));
    }
    if next_line <= total_lines || size > MAX_FILE_BYTES {
        page += &format!(
            "\n[{size_description}. These are lines {first_line} to {}; go on with offset {next_line}.]",
            next_line - 1
        );
    }
    if had_errors && page.contains(char::REPLACEMENT_CHARACTER) {
        page +=
            "\n[The file is not valid UTF-8. Bytes shown as \u{FFFD} are kept by edit_file, and lost by write_file.]";
    }
    if encoding.is_legacy() && !page.is_ascii() {
        page += "\n[The file is not valid UTF-8, so it is shown as Windows-1252. Writes keep that encoding.]";
    }
    Ok(ToolOutput::text(page))
}

/// Returns up to `limit` lines from `first_line` that fit in `MAX_PAGE_BYTES`, and their count.
fn extract_page(text: &str, first_line: usize, limit: usize) -> (String, usize) {
    let mut page = String::new();
    let mut line_count = 0;
    for line in text.split_inclusive('\n').skip(first_line - 1).take(limit) {
        if page.len() + line.len() > MAX_PAGE_BYTES {
            if line_count == 0 {
                let prefix = &line[..line.floor_char_boundary(MAX_PAGE_BYTES)];
                return (format!("{prefix}\n[This line goes on for {} more bytes.]", line.len() - prefix.len()), 1);
            }
            break;
        }
        page.push_str(line);
        line_count += 1;
    }
    (page, line_count)
}

//! The `search_files` and `find_in_files` tools, built on ripgrep's libraries. They read only regular files and do not
//! follow symlinks.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobSet};
use grep_matcher::Matcher;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Bytes};
use ignore::{WalkBuilder, WalkState};
use parking_lot::Mutex;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::{
    encoding::FileEncoding,
    files::format_listing,
    root::{AccessMode, WorkspaceRoot, make_tool_error},
};
use crate::ToolOutput;

const MAX_FILE_MATCHES: usize = 500;

const MAX_LINE_MATCHES: usize = 200;

const MAX_EXCERPT_BYTES: usize = 200;

/// The maximum length of a line that can be searched.
const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
pub(super) struct SearchFilesArgs {
    pattern: String,
    #[serde(default)]
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FindInFilesArgs {
    query: String,
    path: String,
    glob: Option<String>,
    regex: bool,
    ignore_case: bool,
}

pub(super) fn search_files(
    workspace: &WorkspaceRoot,
    SearchFilesArgs { pattern, path }: SearchFilesArgs,
) -> io::Result<ToolOutput> {
    let start = workspace.resolve_path(&path, AccessMode::Read)?;
    let glob = pattern.contains(['*', '?', '{']).then(|| GlobPattern::new(&pattern, &start)).transpose()?;
    let substring = pattern.trim_start_matches("./").to_lowercase();
    let results = BoundedResults::new(MAX_FILE_MATCHES);
    walk_files(workspace, &start, || {
        |file: &Path| {
            if glob
                .as_ref()
                .map_or_else(|| file.to_string_lossy().to_lowercase().contains(&substring), |glob| glob.is_match(file))
            {
                results.insert_result(file, 0, file.display().to_string());
            }
        }
    })?;
    Ok(results.into_output("No file matches."))
}

pub(super) fn find_in_files(workspace: &WorkspaceRoot, args: FindInFilesArgs) -> io::Result<ToolOutput> {
    if args.query.is_empty() || args.query.contains(['\n', '\r']) {
        return Err(make_tool_error("The query must be text from a single line."));
    }
    let mut builder = RegexMatcherBuilder::new();
    let pattern = if args.regex { args.query.clone() } else { build_literal_pattern(&args.query) };
    builder.case_insensitive(args.ignore_case).multi_line(true);
    // With `crlf`, `$` matches before both LF and CRLF.
    let matcher = builder.crlf(args.regex).line_terminator(Some(b'\n')).build(&pattern).map_err(io::Error::other)?;
    let prefilter = match build_legacy_pattern(&args) {
        Some(legacy_pattern) => builder.build(&format!("{pattern}|{legacy_pattern}")).map_err(io::Error::other)?,
        None => matcher.clone(),
    };
    let start = workspace.resolve_path(&args.path, AccessMode::Read)?;
    let file_filter = args
        .glob
        .as_deref()
        .filter(|pattern| !pattern.is_empty())
        .map(|pattern| GlobPattern::new(pattern, &start))
        .transpose()?;
    let results = BoundedResults::new(MAX_LINE_MATCHES);
    let matcher = &matcher;
    let file_filter = &file_filter;
    let shared_results = &results;
    walk_files(workspace, &start, || {
        let mut searcher =
            SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES)).build();
        let (matcher, prefilter) = (matcher.clone(), prefilter.clone());
        move |file: &Path| {
            if file_filter.as_ref().is_some_and(|glob| !glob.is_match(file)) || !shared_results.can_accept_file(file) {
                return;
            }
            // The searcher splits only at LF, so `sink` splits CR-terminated lines.
            let record_match = |(line_number, line): (u64, &[u8])| match matcher.find(line) {
                Ok(Some(line_match)) => shared_results.insert_result(
                    file,
                    line_number,
                    format!("{}:{line_number}: {}", file.display(), format_excerpt(line, line_match.start())),
                ),
                _ => true,
            };
            let sink = Bytes(|line_number, line| {
                let decoded = FileEncoding::from_content(line).decode(line).unwrap_or(line.into());
                let line = decoded.strip_suffix(b"\n").unwrap_or(&decoded);
                Ok((line_number..)
                    .zip(line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'))
                    .all(record_match))
            });
            // As with grep, a file that cannot be read has no matches.
            let _ =
                workspace.dir.open(file).and_then(|handle| searcher.search_file(&prefilter, &handle.into_std(), sink));
        }
    })?;
    Ok(results.into_output("No line matches."))
}

/// Returns a pattern that matches `query` as given, in NFC and in NFD.
fn build_literal_pattern(query: &str) -> String {
    let forms: BTreeSet<String> = [query.into(), query.nfc().collect(), query.nfd().collect()].into();
    forms.iter().map(|form| regex::escape(form)).collect::<Vec<_>>().join("|")
}

/// For a non-ASCII literal query, returns a pattern that matches its Windows-1252 bytes case-insensitively.
fn build_legacy_pattern(args: &FindInFilesArgs) -> Option<String> {
    if args.regex || args.query.is_ascii() {
        return None;
    }
    let build_byte_class = |character: char| {
        let cases = [character.to_string(), character.to_lowercase().collect(), character.to_uppercase().collect()];
        let escape_byte = |text: &String| match encoding_rs::WINDOWS_1252.encode(text) {
            (bytes, _, false) if bytes.len() == 1 => Some(format!("\\x{:02X}", bytes[0])),
            _ => None,
        };
        let class: String = cases.iter().filter_map(escape_byte).collect();
        (!class.is_empty()).then(|| format!("[{class}]"))
    };
    Some(format!("(?-u:{})", args.query.nfc().map(build_byte_class).collect::<Option<String>>()?))
}

/// Returns `line`, truncated to `MAX_EXCERPT_BYTES` around `match_offset`.
fn format_excerpt(line: &[u8], match_offset: usize) -> String {
    let start = if line.len() <= MAX_EXCERPT_BYTES { 0 } else { match_offset.saturating_sub(MAX_EXCERPT_BYTES / 4) };
    let end = line.len().min(start + MAX_EXCERPT_BYTES);
    let get_ellipsis = |is_truncated: bool| if is_truncated { "..." } else { "" };
    format!(
        "{}{}{}",
        get_ellipsis(start > 0),
        String::from_utf8_lossy(&line[start..end]).trim_end(),
        get_ellipsis(end < line.len())
    )
}

/// A glob, relative to the workspace or to `start`. A pattern without a slash matches at any depth.
struct GlobPattern<'a> {
    globs: GlobSet,
    start: &'a Path,
}

impl<'a> GlobPattern<'a> {
    fn new(pattern: &str, start: &'a Path) -> io::Result<Self> {
        let pattern =
            if pattern.contains('/') { pattern.trim_start_matches("./").into() } else { format!("**/{pattern}") };
        let build_glob =
            |pattern: &str| GlobBuilder::new(pattern).literal_separator(true).case_insensitive(true).build();
        // Also match brackets literally, because web frameworks use them in directory names.
        let globs = [build_glob(&pattern).map_err(io::Error::other)?]
            .into_iter()
            .chain(build_glob(&pattern.replace('[', "\\[")).ok());
        Ok(Self { globs: GlobSet::new(globs).map_err(io::Error::other)?, start })
    }

    fn is_match(&self, file: &Path) -> bool {
        self.globs.is_match(file)
            || file.strip_prefix(self.start).is_ok_and(|relative_path| self.globs.is_match(relative_path))
    }
}

/// Calls a visitor with the workspace-relative path of each file below `start`. Each thread creates its own visitor.
fn walk_files<Visitor: FnMut(&Path) + Send>(
    workspace: &WorkspaceRoot,
    start: &Path,
    create_visitor: impl Fn() -> Visitor,
) -> io::Result<()> {
    let start: PathBuf = workspace.root.join(start).components().collect();
    start.metadata()?;
    // In a repository, `.gitignore` files apply up to its root. Outside a repository they also apply.
    let in_repository = start.ancestors().any(|ancestor| ancestor.join(".git").exists());
    let mut builder = WalkBuilder::new(&start);
    builder
        .hidden(false)
        .require_git(in_repository)
        .parents(in_repository || start != workspace.root)
        .git_global(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    builder.build_parallel().run(|| {
        let mut visit = create_visitor();
        Box::new(move |entry| {
            let file = entry.ok().filter(|entry| {
                entry.file_type().is_some_and(|kind| kind.is_file()) && !workspace.is_secret_file(entry.path())
            });
            if let Some(file) = &file
                && let Ok(relative_path) = file.path().strip_prefix(&workspace.root)
            {
                visit(relative_path);
            }
            if workspace.is_cancelled() { WalkState::Quit } else { WalkState::Continue }
        })
    });
    Ok(())
}

/// Keeps the first `limit` results, ordered by path and line number, plus one to detect truncation. The output is
/// therefore independent of thread scheduling.
struct BoundedResults {
    limit: usize,
    entries: Mutex<std::collections::BTreeMap<(PathBuf, u64), String>>,
}

impl BoundedResults {
    fn new(limit: usize) -> Self {
        Self { limit, entries: Mutex::default() }
    }

    fn can_accept_file(&self, file: &Path) -> bool {
        let entries = self.entries.lock();
        entries.len() <= self.limit || entries.last_key_value().is_some_and(|((last_path, _), _)| file <= last_path)
    }

    /// Inserts a result, and returns false if it was evicted immediately.
    fn insert_result(&self, file: &Path, line_number: u64, text: String) -> bool {
        let key = (file.to_owned(), line_number);
        let mut entries = self.entries.lock();
        entries.insert(key.clone(), text);
        entries.len() <= self.limit + 1 || entries.pop_last().is_some_and(|(evicted_key, _)| evicted_key != key)
    }

    fn into_output(self, empty_message: &str) -> ToolOutput {
        format_listing(self.entries.into_inner().into_values().collect(), self.limit, empty_message)
    }
}

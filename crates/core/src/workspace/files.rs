//! The tools that create, list and delete, and the bounded reads and atomic writes that all file tools share.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use cap_std::fs::OpenOptions;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;

use super::{
    encoding::FileEncoding,
    line_endings::restore_line_endings,
    root::{AccessMode, WorkspaceRoot, make_tool_error},
};
use crate::ToolOutput;

#[cfg(unix)]
use cap_std::fs::MetadataExt;
#[cfg(unix)]
use cap_std::fs::OpenOptionsExt;

/// The maximum number of bytes that are read from one file.
pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;

const MAX_DIRECTORY_ENTRIES: usize = 1_000;

#[derive(Deserialize)]
pub(super) struct PathArgs {
    #[serde(default)]
    path: String,
}

#[derive(Deserialize)]
pub(super) struct WriteFileArgs {
    path: String,
    content: String,
}

/// Acquires the process-wide write lock, which prevents lost updates from concurrent edits of one file.
pub(super) fn acquire_write_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock()
}

fn check_regular_file(metadata: &cap_std::fs::Metadata) -> io::Result<()> {
    match metadata {
        _ if metadata.is_file() => Ok(()),
        _ if metadata.is_dir() => Err(make_tool_error("it is a folder")),
        _ => Err(make_tool_error("it is a FIFO, a socket or a device, and not a regular file")),
    }
}

fn build_nonblocking_options() -> OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.custom_flags(libc::O_NONBLOCK);
    options
}

/// Returns the first `MAX_FILE_BYTES` of the regular file at `path`, and its total size.
pub(super) fn read_regular_file(workspace: &WorkspaceRoot, path: &Path) -> io::Result<(Vec<u8>, u64)> {
    // Checked before opening, because opening a device can have side effects and opening a FIFO can block.
    check_regular_file(&workspace.dir.metadata(path)?)?;
    let file = workspace.dir.open_with(path, build_nonblocking_options().read(true))?;
    let metadata = file.metadata()?;
    check_regular_file(&metadata)?;
    let mut bytes = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize);
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok((bytes, metadata.len()))
}

/// Atomically replaces the content of `path` with `bytes`, and preserves the file's mode and owner.
pub(super) fn write_file_atomically(workspace: &WorkspaceRoot, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old_metadata = workspace.dir.metadata(path).ok();
    if let Some(old_metadata) = &old_metadata {
        check_regular_file(old_metadata)?;
    }
    // `rename` does not require write permission on the target file, so it is checked explicitly.
    let is_writable = || {
        workspace
            .dir
            .open_with(path, build_nonblocking_options().write(true))
            .err()
            .is_none_or(|error| error.kind() != io::ErrorKind::PermissionDenied)
    };
    if old_metadata.as_ref().is_some_and(|old_metadata| old_metadata.permissions().readonly() || !is_writable()) {
        return Err(make_tool_error("it is marked read-only"));
    }
    let temp_path = path.with_file_name(format!(".coderun-{:016x}.tmp", fastrand::u64(..)));
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(if old_metadata.is_some() { 0o600 } else { 0o666 });
    let mut file = workspace.dir.open_with(&temp_path, options.write(true).create_new(true))?;
    let mut write_and_rename = || {
        file.write_all(bytes)?;
        if let Some(old_metadata) = &old_metadata {
            // Only root can change the owner, and only root needs to, so the error is ignored.
            #[cfg(unix)]
            let _ = std::os::unix::fs::fchown(&file, Some(old_metadata.uid()), Some(old_metadata.gid()));
            file.set_permissions(old_metadata.permissions())?;
        }
        file.sync_all()?;
        workspace.dir.rename(&temp_path, &workspace.dir, path)
    };
    write_and_rename().inspect_err(|_| drop(workspace.dir.remove_file(&temp_path)))
}

pub(super) fn write_file(
    workspace: &WorkspaceRoot,
    WriteFileArgs { path, content }: WriteFileArgs,
) -> io::Result<ToolOutput> {
    let resolved_path = workspace.resolve_path(&path, AccessMode::Write)?;
    if path.ends_with('/') {
        return Err(make_tool_error("it is a folder"));
    }
    let _write_guard = acquire_write_lock();
    if let Some(parent) = resolved_path.parent() {
        workspace.dir.create_dir_all(parent)?;
    }
    let bytes = match read_regular_file(workspace, &resolved_path) {
        Ok((old_bytes, _)) => {
            let bytes = encode_in_original_format(&old_bytes, &content)?;
            // A call that is retried after a crash may already have written `bytes`.
            if bytes != old_bytes {
                workspace.check_unchanged(&resolved_path, &old_bytes)?;
            }
            bytes
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => content.into_bytes(),
        Err(error) => return Err(error),
    };
    write_file_atomically(workspace, &resolved_path, &bytes)?;
    workspace.record_version(&resolved_path, &bytes[..bytes.len().min(MAX_FILE_BYTES as usize)]);
    Ok(ToolOutput::text(format!("Wrote {} bytes to {path}.", bytes.len())))
}

/// Encodes `content` with the encoding, byte order mark and line endings of `old_bytes`, unless that is binary.
fn encode_in_original_format(old_bytes: &[u8], content: &str) -> io::Result<Vec<u8>> {
    let encoding = FileEncoding::from_content(old_bytes);
    let Some(old_text) = encoding.decode(old_bytes).ok().filter(|text| !text.contains(&0)) else {
        return Ok(content.into());
    };
    let content = content.strip_prefix('\u{FEFF}').filter(|_| encoding.has_bom()).unwrap_or(content);
    encoding.encode(&restore_line_endings(content.as_bytes(), &old_text))
}

pub(super) fn create_directory(workspace: &WorkspaceRoot, PathArgs { path }: PathArgs) -> io::Result<ToolOutput> {
    workspace.dir.create_dir_all(workspace.resolve_path(&path, AccessMode::Write)?)?;
    Ok(ToolOutput::text(format!("Created {path}.")))
}

pub(super) fn delete_file(workspace: &WorkspaceRoot, PathArgs { path }: PathArgs) -> io::Result<ToolOutput> {
    let resolved_path = workspace.resolve_path(&path, AccessMode::Remove)?;
    if workspace.dir.symlink_metadata(&resolved_path)?.is_dir() {
        return Err(make_tool_error("it is a folder; use delete_folder"));
    }
    if workspace.dir.symlink_metadata(&resolved_path)?.is_file()
        && let Ok((content, _)) = read_regular_file(workspace, &resolved_path)
    {
        workspace.check_unchanged(&resolved_path, &content)?;
    }
    workspace.dir.remove_file(resolved_path)?;
    Ok(ToolOutput::text(format!("Deleted {path}.")))
}

pub(super) fn delete_directory(workspace: &WorkspaceRoot, PathArgs { path }: PathArgs) -> io::Result<ToolOutput> {
    let resolved_path = workspace.resolve_path(&path, AccessMode::Remove)?;
    if resolved_path == Path::new(".") {
        return Err(make_tool_error("the workspace itself cannot be deleted"));
    }
    if !workspace.dir.symlink_metadata(&resolved_path)?.is_dir() {
        return Err(make_tool_error("it is not a folder; use delete_file"));
    }
    let protected = workspace.find_protected_paths(&workspace.root.join(&resolved_path))?;
    if let Some(protected_path) = protected.masked.iter().chain(&protected.read_only).next() {
        return Err(make_tool_error(format!(
            "it holds {}, which is protected",
            protected_path.strip_prefix(&workspace.root).unwrap_or(protected_path).display()
        )));
    }
    workspace.dir.remove_dir_all(resolved_path)?;
    Ok(ToolOutput::text(format!("Deleted {path}.")))
}

pub(super) fn list_directory(workspace: &WorkspaceRoot, PathArgs { path }: PathArgs) -> io::Result<ToolOutput> {
    let resolved_path = workspace.resolve_path(&path, AccessMode::Read)?;
    if !workspace.dir.metadata(&resolved_path)?.is_dir() {
        return Err(make_tool_error("it is not a folder"));
    }
    let mut names = Vec::new();
    for entry in workspace.dir.read_dir(&resolved_path)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_dir = entry.file_type()?.is_dir();
        if is_dir || !workspace.is_secret_file(&workspace.root.join(&resolved_path).join(&name)) {
            names.push(format!("{}{}", name.display(), if is_dir { "/" } else { "" }));
        }
    }
    names.sort();
    Ok(format_listing(names, MAX_DIRECTORY_ENTRIES, "The folder is empty."))
}

/// Joins at most `limit` of `lines`, and appends a notice if the list is truncated.
pub(super) fn format_listing(mut lines: Vec<String>, limit: usize, empty_message: &str) -> ToolOutput {
    if lines.len() > limit {
        lines.truncate(limit);
        lines.push(format!("[Only the first {limit} are shown. Narrow the search to see the rest.]"));
    }
    ToolOutput::text(if lines.is_empty() { empty_message.into() } else { lines.join("\n") })
}

//! Enforces the workspace boundary, and identifies the protected paths inside it.
//!
//! A path is first resolved and validated. It is then accessed through a directory capability, so that a symlink that
//! changes after validation cannot escape the workspace.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io,
    path::{Component, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use cap_std::fs::Dir;
use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::{Mutex, RwLock};

use super::{
    env_files::{has_moved_masked_file, list_masked_files},
    options::Options,
};
use crate::tool::call::FileVersions;

const TEMPLATE_SUFFIXES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

const VIRTUAL_FILE_SYSTEMS: [&str; 3] = ["/dev", "/proc", "/sys"];

static PRIVATE_FILES: RwLock<BTreeSet<PathBuf>> = RwLock::new(BTreeSet::new());

/// Denies all workspace tools in this process access to `database` and its SQLite WAL, shared-memory and journal files.
///
/// # Errors
/// Returns the I/O error if `database` cannot be canonicalized, for example because it does not exist.
pub fn register_private_database(database: &Path) -> io::Result<()> {
    let path = database.canonicalize()?.into_os_string();
    let append_suffix = |suffix: &str| PathBuf::from(std::ffi::OsString::from_iter([&*path, suffix.as_ref()]));
    PRIVATE_FILES.write().extend(["", "-wal", "-shm", "-journal"].map(append_suffix));
    Ok(())
}

pub(super) fn make_tool_error(reason: impl Into<String>) -> io::Error {
    io::Error::other(reason.into())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AccessMode {
    Read,
    Write,
    /// Like `Write`, but a symlink in the last path component is not followed.
    Remove,
}

pub(super) struct WorkspaceRoot {
    pub root: PathBuf,
    pub dir: Dir,
    /// The file versions that the model has observed. `Some` for a call within a run.
    pub versions: Option<Arc<FileVersions>>,
    /// The targets of the symlinks in `root` that have `.env` file names.
    linked_env_files: Vec<PathBuf>,
    options: Arc<Options>,
    cancelled: Arc<AtomicBool>,
}

/// The paths that a command must not modify (`read_only`) or access (`masked`).
#[derive(Default)]
pub(super) struct ProtectedPaths {
    pub read_only: Vec<PathBuf>,
    pub masked: Vec<PathBuf>,
}

impl WorkspaceRoot {
    pub fn open(options: &Arc<Options>, workspace: &Path, cancelled: Arc<AtomicBool>) -> io::Result<Self> {
        let make_workspace_error = |reason: &dyn std::fmt::Display| {
            make_tool_error(format!("The workspace {} cannot be used: {reason}.", workspace.display()))
        };
        let root = workspace.canonicalize().map_err(|error| make_workspace_error(&error))?;
        if root.parent().is_none()
            || options.environment.list_home_directories().iter().any(|home| home.starts_with(&root))
        {
            return Err(make_workspace_error(
                &"it is the root, or is or holds the home folder. Set `workspace` to a project's folder",
            ));
        }
        let dir =
            Dir::open_ambient_dir(&root, cap_std::ambient_authority()).map_err(|error| make_workspace_error(&error))?;
        let symlinks = root
            .read_dir()?
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path());
        let linked_env_files = symlinks
            .filter(|symlink| is_env_file(symlink) && !options.allow_env_files)
            .filter_map(|symlink| symlink.canonicalize().ok())
            .collect();
        Ok(Self { root, dir, versions: None, linked_env_files, options: options.clone(), cancelled })
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Validates the model-supplied `path` for `access_mode`. Returns it relative to `root`, with symlinks resolved.
    pub fn resolve_path(&self, path: &str, access_mode: AccessMode) -> io::Result<PathBuf> {
        let first_component = path.split('/').next().unwrap_or_default();
        let is_home_path =
            matches!(first_component, "~" | "$HOME" | "${HOME}") || (path.starts_with('~') && path.contains('/'));
        if is_home_path && !self.dir.exists(first_component) {
            return Err(make_tool_error(format!(
                "`{first_component}` names a home directory, which is outside the workspace"
            )));
        }
        let requested_path = self.root.join(path);
        let resolved_path = match (requested_path.parent(), requested_path.file_name()) {
            (Some(parent), Some(name)) if access_mode == AccessMode::Remove => {
                resolve_symlinks(parent).map(|parent| parent.join(name))
            }
            _ => resolve_symlinks(&requested_path),
        };
        let make_outside_error = || make_tool_error("it is outside the workspace");
        // An I/O error for a path outside the workspace would disclose what exists there.
        let resolved_path = resolved_path.map_err(|error| {
            if requested_path
                .ancestors()
                .find_map(|ancestor| ancestor.canonicalize().ok())
                .is_some_and(|existing_ancestor| existing_ancestor.starts_with(&self.root))
            {
                error
            } else {
                make_outside_error()
            }
        })?;
        let relative_path = resolved_path.strip_prefix(&self.root).map_err(|_| make_outside_error())?;
        if [&requested_path, &resolved_path].iter().any(|path| self.is_secret_file(path) && !path.is_dir()) {
            return Err(make_tool_error("it may hold secrets, and is out of reach"));
        }
        let is_in_git_directory =
            |path: &Path| path.components().any(|component| self.is_protected_git_entry(component.as_os_str()));
        if access_mode != AccessMode::Read
            && (is_in_git_directory(relative_path)
                || requested_path.strip_prefix(&self.root).is_ok_and(is_in_git_directory))
        {
            return Err(make_tool_error(".git is read-only"));
        }
        Ok(if relative_path.as_os_str().is_empty() { ".".into() } else { relative_path.into() })
    }

    /// Returns true if tools must not access the file at the absolute `path`.
    pub fn is_secret_file(&self, path: &Path) -> bool {
        (is_env_file(path) && !self.options.allow_env_files)
            || self.linked_env_files.iter().any(|file| file == path)
            || PRIVATE_FILES.read().contains(path)
    }

    /// Returns the common and per-worktree git directories, if the workspace is a linked worktree whose git directory
    /// is outside `root`.
    pub fn find_git_directories(&self) -> Option<[PathBuf; 2]> {
        let read_path_file = |file: PathBuf, prefix: &str| {
            let text = std::fs::read_to_string(Some(&file).filter(|file| file.is_file())?).ok()?;
            file.with_file_name(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
        };
        let git_directory = read_path_file(self.root.join(".git"), "gitdir:")
            .filter(|git_directory| !git_directory.starts_with(&self.root))?;
        // A command can forge the `.git` file, but not the `gitdir` file that points back to it.
        read_path_file(git_directory.join("gitdir"), "")
            .filter(|back_reference| *back_reference == self.root.join(".git"))?;
        Some([read_path_file(git_directory.join("commondir"), "")?, git_directory])
    }

    fn is_protected_git_entry(&self, name: &OsStr) -> bool {
        !self.options.allow_git_writes && name.eq_ignore_ascii_case(".git")
    }

    /// Finds the protected paths at or below `start`. Skips `node_modules`, which is large and contains no user
    /// secrets.
    pub fn find_protected_paths(&self, start: &Path) -> io::Result<ProtectedPaths> {
        // A command may have moved a masked file into a directory that is usually skipped.
        let skip_state = if has_moved_masked_file(start) { WalkState::Continue } else { WalkState::Skip };
        let protected_paths = Mutex::new(ProtectedPaths::default());
        let visit_entry = |entry: DirEntry| {
            let is_dir = || entry.file_type().is_some_and(|kind| kind.is_dir());
            if self.is_protected_git_entry(entry.file_name()) {
                protected_paths.lock().read_only.push(entry.into_path());
                return skip_state;
            }
            if self.is_secret_file(entry.path()) && entry.path().is_file() {
                protected_paths.lock().masked.push(entry.path().into());
            }
            let is_virtual = || entry.depth() == 1 && VIRTUAL_FILE_SYSTEMS.iter().any(|path| entry.path() == *path);
            if is_dir() && is_virtual() {
                WalkState::Skip
            } else if is_dir() && entry.file_name() == "node_modules" {
                skip_state
            } else {
                WalkState::Continue
            }
        };
        let walker = WalkBuilder::new(start).standard_filters(false).build_parallel();
        walker.run(|| {
            Box::new(
                |entry| {
                    if self.is_cancelled() { WalkState::Quit } else { entry.map_or(WalkState::Continue, visit_entry) }
                },
            )
        });
        if self.is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(protected_paths.into_inner()) }
    }

    /// Like `find_protected_paths`, for a command, which can also access the `allowed` paths outside the workspace.
    /// `masked` contains only `.env` files, from the workspace and from the `allowed` directories.
    pub fn find_protected_paths_for_command<'a>(
        &self,
        allowed: impl Iterator<Item = &'a PathBuf>,
    ) -> io::Result<ProtectedPaths> {
        let mut protected = self.find_protected_paths(&self.root)?;
        if self.options.allow_env_files {
            return Ok(ProtectedPaths { masked: Vec::new(), ..protected });
        }
        let granted_paths: Vec<_> = allowed.filter_map(|path| path.canonicalize().ok()).collect();
        protected.masked.extend(list_masked_files(&self.root));
        for directory in granted_paths.iter().filter(|path| path.is_dir() && !path.starts_with(&self.root)) {
            protected.masked.extend(self.find_protected_paths(directory)?.masked);
            protected.masked.extend(list_masked_files(directory));
        }
        // `mount` follows symlinks, so the symlink's target is masked.
        let targets: BTreeSet<_> = protected.masked.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let is_masked = |path: &PathBuf| !PRIVATE_FILES.read().contains(path) && !granted_paths.contains(path);
        protected.masked = targets.into_iter().filter(is_masked).collect();
        Ok(protected)
    }
}

/// Returns the existing files that [`register_private_database`] has registered.
pub(super) fn list_private_files() -> Vec<PathBuf> {
    PRIVATE_FILES.read().iter().filter(|path| path.is_file()).cloned().collect()
}

fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let is_env = |part: Option<&[u8]>| part.is_some_and(|part| part.eq_ignore_ascii_case(b".env"));
    let has_env_prefix = is_env(name.get(..4)) && matches!(name.get(4..), Some([] | [b'.' | b'-' | b'_', ..] | b"rc"));
    (has_env_prefix || is_env(name.get(name.len().saturating_sub(4)..)))
        && !TEMPLATE_SUFFIXES.iter().any(|suffix| name.to_ascii_lowercase().ends_with(suffix.as_bytes()))
}

/// Like `canonicalize`, for a `path` whose trailing components may not exist yet.
fn resolve_symlinks(path: &Path) -> io::Result<PathBuf> {
    let existing_ancestor = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(path);
    let missing_suffix = path.strip_prefix(existing_ancestor).unwrap_or(path);
    if missing_suffix.components().any(|component| component == Component::ParentDir) {
        return Err(make_tool_error("it goes through a folder that does not exist"));
    }
    let resolved_ancestor =
        existing_ancestor.canonicalize().map_err(|_| make_tool_error("it is a link that leads nowhere"))?;
    Ok(resolved_ancestor.components().chain(missing_suffix.components()).collect())
}

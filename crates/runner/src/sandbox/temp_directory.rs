//! Manages a sandbox's temporary directory. All of a user's temporary directories share one parent, which is private in
//! every sandbox. Each is locked by its runner, so an unlocked one is stale and can be removed.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::Environment;

pub(crate) struct TempDirectory {
    pub path: PathBuf,
    _lock: File,
}

fn get_parent_directory(environment: &Environment) -> io::Result<PathBuf> {
    Ok(get_temp_root(environment).canonicalize()?.join(format!("coderun-{}", nix::unistd::geteuid())))
}

fn get_temp_root(environment: &Environment) -> PathBuf {
    environment.get_absolute_path("TMPDIR").unwrap_or_else(|| "/tmp".into())
}

/// Opens and locks `parent`. The lock serializes directory creation and the detection of stale directories.
fn lock_parent_directory(parent: &Path) -> io::Result<File> {
    let metadata = fs::symlink_metadata(parent)?;
    if !metadata.is_dir() || metadata.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other(format!("{} is not this user's own folder", parent.display())));
    }
    File::open(parent).and_then(|directory| directory.lock().map(|()| directory))
}

impl TempDirectory {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a sandbox"))]
    pub fn new(environment: &Environment) -> io::Result<Self> {
        let create = || {
            let parent = get_parent_directory(environment)?;
            let mut builder = DirBuilder::new();
            builder.mode(0o700).recursive(true).create(&parent)?;
            let parent_lock = lock_parent_directory(&parent)?;
            let path = parent.join(format!("{:012x}", fastrand::u64(..1 << 48)));
            builder.recursive(false).create(&path)?;
            let lock = File::open(&path)?;
            lock.lock()?;
            // Unlock explicitly, because a fork on another thread may hold a copy of the descriptor.
            parent_lock.unlock().map(|()| Self { path, _lock: lock })
        };
        Self::remove_stale_directories(environment);
        // Retry, because the last job to finish removes the parent directory, possibly during `create`.
        let result = (0..8).fold(create(), |result, _| result.or_else(|_: io::Error| create()));
        result.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("no temporary folder could be made in {}: {error}", get_temp_root(environment).display()),
            )
        })
    }

    pub fn remove_stale_directories(environment: &Environment) {
        let Ok((parent_lock, parent)) =
            get_parent_directory(environment).and_then(|parent| Ok((lock_parent_directory(&parent)?, parent)))
        else {
            return;
        };
        let directories = fs::read_dir(&parent).into_iter().flatten().flatten().map(|entry| entry.path());
        let stale_directories: Vec<_> =
            directories.filter(|path| File::open(path).is_ok_and(|directory| directory.try_lock().is_ok())).collect();
        let _ = parent_lock.unlock();
        for path in &stale_directories {
            remove_directory(path);
        }
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        remove_directory(&self.path);
    }
}

fn remove_directory(path: &Path) {
    if fs::remove_dir_all(path).is_err() {
        // Some tools make their caches read-only.
        let mut directories = vec![path.to_owned()];
        while let Some(directory) = directories.pop() {
            let _ = fs::set_permissions(&directory, Permissions::from_mode(0o700));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            directories.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(path);
    }
    if let Some(parent) = path.parent() {
        let _ = fs::remove_dir(parent);
    }
}

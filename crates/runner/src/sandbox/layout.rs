//! Computes the paths that a sandboxed command may access, with symlinks resolved.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{Sandbox, TOOLCHAINS, system};
use crate::{Command, Environment};

const NODE_VERSION_MANAGER_PATHS: [&str; 5] =
    [".asdf/installs", ".nvm/versions", ".volta/tools", "share/fnm", "mise/installs"];
const CARGO_CACHES: [&str; 3] = ["bin", "git", "registry"];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

pub(super) struct Layout {
    /// Directories that are inaccessible, except for the `grants` inside them. None is nested in another.
    pub private_directories: Vec<PathBuf>,
    /// The accessible paths. Ancestors precede their descendants.
    pub grants: Vec<Grant>,
}

pub(super) struct Grant {
    pub source: PathBuf,
    /// The path that the command uses. It differs from `source` if it is a symlink.
    pub target: PathBuf,
    pub writable: bool,
}

impl Layout {
    pub fn new(
        sandbox: &Sandbox,
        workspace: &Path,
        temp_path: &Path,
        environment: &Environment,
        command: Option<&Command>,
    ) -> io::Result<Self> {
        let homes = environment.list_home_directories();
        let cargo_home = environment.get_absolute_path("CARGO_HOME").and_then(|path| path.canonicalize().ok());
        let xdg_directories =
            ["XDG_CONFIG_HOME", "XDG_STATE_HOME"].into_iter().filter_map(|name| environment.get_absolute_path(name));
        let sandbox_temp_root = temp_path.ancestors().nth(2).map(Path::to_owned);
        let mut user_directories = homes.clone();
        user_directories.extend(cargo_home.clone());
        user_directories.extend(xdg_directories.chain(sandbox_temp_root).filter_map(|path| path.canonicalize().ok()));
        user_directories.retain(|path| path.parent().is_some() && path.is_dir());
        let top_level = fs::read_dir("/")?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut private: Vec<_> = top_level.map(|entry| entry.path()).collect();
        private.retain(|path| !system::SYSTEM_ROOTS.iter().any(|root| path == Path::new(root)));
        private.extend(user_directories.iter().cloned());
        private.sort();
        private.dedup_by(|inner, outer| inner.starts_with(outer));

        let toolchains = homes.iter().flat_map(|home| TOOLCHAINS.iter().map(|path| home.join(path)));
        let relocated_toolchains = cargo_home
            .iter()
            .flat_map(|home| CARGO_CACHES.map(|path| home.join(path)))
            .chain(environment.get_absolute_path("RUSTUP_HOME"));
        let toolchain_grants = toolchains
            .chain(relocated_toolchains)
            .filter_map(|target| Some(Grant { source: target.canonicalize().ok()?, target, writable: false }));
        let mut grants: Vec<_> =
            toolchain_grants.filter(|grant| !homes.iter().any(|home| home.starts_with(&grant.source))).collect();
        let mut writable_roots: Vec<_> =
            sandbox.allow_write.iter().filter_map(|path| path.canonicalize().ok()).collect();
        writable_roots.push(workspace.to_owned());
        let is_writable = |path: &Path| {
            let mut resolved = path.ancestors().filter_map(|ancestor| ancestor.canonicalize().ok());
            resolved.any(|ancestor| writable_roots.iter().any(|root| ancestor.starts_with(root)))
        };
        let toolchain_paths = command.into_iter().flat_map(|command| {
            system::list_toolchain_paths(&command.environment, command.argv.first().map(Path::new), is_writable)
        });
        for target in system::list_system_paths().into_iter().chain(toolchain_paths) {
            let Ok(source) = target.canonicalize() else { continue };
            let overlaps = |directory: &PathBuf| source.starts_with(directory) || directory.starts_with(&source);
            if user_directories.iter().any(overlaps) {
                continue;
            }
            if target != source && private.iter().any(|directory| target.starts_with(directory)) {
                grants.push(Grant { target, source: source.clone(), writable: false });
            }
            grants.push(Grant { target: source.clone(), source, writable: false });
        }
        let writable = [workspace, temp_path]
            .into_iter()
            .chain(sandbox.allow_write.iter().map(PathBuf::as_path))
            .map(|path| (path, true));
        for (path, writable) in sandbox.allow_read.iter().map(|path| (path.as_path(), false)).chain(writable) {
            let source = path.canonicalize().map_err(|error| {
                io::Error::new(error.kind(), format!("the sandbox cannot allow {}: {error}", path.display()))
            })?;
            // A symlink in a private directory does not exist in the sandbox, so its own path is granted too.
            let resolve_parent =
                || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
            let symlink_path = resolve_parent()
                .filter(|target| *target != source && private.iter().any(|directory| target.starts_with(directory)));
            grants.extend(symlink_path.map(|target| Grant { target, source: source.clone(), writable }));
            grants.push(Grant { target: source.clone(), source, writable });
        }
        grants.sort_by(|a, b| a.target.cmp(&b.target).then(b.writable.cmp(&a.writable)));
        // Drop each grant that is nested in another with at least the same access.
        let mut minimal_grants: Vec<Grant> = Vec::new();
        for grant in grants {
            if !minimal_grants.iter().any(|outer| {
                grant.source.starts_with(&outer.source)
                    && grant.target.starts_with(&outer.target)
                    && outer.writable >= grant.writable
            }) {
                minimal_grants.push(grant);
            }
        }
        Ok(Self { private_directories: private, grants: minimal_grants })
    }

    /// Returns the `etc/npmrc` files in Node installations, where `npm config set --global` writes tokens.
    pub fn find_toolchain_npmrc_files(&self) -> Vec<PathBuf> {
        let list_children = |directory: &PathBuf| {
            fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect::<Vec<_>>()
        };
        let managers = self
            .grants
            .iter()
            .filter(|grant| NODE_VERSION_MANAGER_PATHS.iter().any(|path| grant.target.ends_with(path)));
        let mut directories: Vec<_> = managers.map(|grant| grant.target.clone()).collect();
        let mut npmrc_files = Vec::new();
        for _ in 0..3 {
            directories = directories.iter().flat_map(list_children).collect();
            npmrc_files
                .extend(directories.iter().map(|directory| directory.join("etc/npmrc")).filter(|file| file.is_file()));
        }
        npmrc_files
    }

    pub fn is_private(&self, path: &Path) -> bool {
        self.private_directories.iter().any(|directory| path.starts_with(directory))
    }

    pub fn is_readable(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.grants.iter().any(|grant| path.starts_with(&grant.source)))
    }

    pub fn list_readable_paths(&self) -> Vec<PathBuf> {
        self.grants.iter().map(|grant| grant.source.clone()).collect()
    }

    pub fn list_writable_paths(&self) -> Vec<PathBuf> {
        self.grants
            .iter()
            .filter(|grant| grant.writable)
            .map(|grant| grant.source.clone())
            .chain(DEVICES.map(Into::into))
            .collect()
    }
}

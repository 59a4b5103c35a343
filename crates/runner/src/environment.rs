//! A snapshot of environment variables. A host such as Node can modify the process environment from another thread.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::PathBuf,
};

/// Non-secret variables that programs need, such as toolchain paths and locale settings.
const NON_SECRET_VARIABLES: &[&str] = &[
    "ASDF_DATA_DIR",
    "CARGO_HOME",
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "GOPATH",
    "GOROOT",
    "HOME",
    "JAVA_HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "NODE_EXTRA_CA_CERTS",
    "NVM_DIR",
    "PATH",
    "PYENV_ROOT",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "SHELL",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
];

/// A set of environment variables. Its `Debug` output omits them, because they may contain secrets.
#[derive(derive_more::Debug, Clone, Default)]
pub struct Environment(#[debug(skip)] pub(crate) BTreeMap<OsString, OsString>);

impl Environment {
    /// Returns a snapshot of this process's environment variables.
    pub fn from_process() -> Self {
        Self::default().with_variables(std::env::vars_os())
    }

    /// Returns a copy with only the variables that are known to contain no secrets.
    pub fn to_minimal(&self) -> Self {
        Self::default().with_variables(NON_SECRET_VARIABLES.iter().filter_map(|name| Some((*name, self.get(name)?))))
    }

    /// Returns the values of all variables that may contain secrets.
    pub fn list_secrets(&self) -> impl Iterator<Item = String> {
        let secret_variables = self
            .0
            .iter()
            .filter(|(name, _)| !NON_SECRET_VARIABLES.iter().any(|non_secret_name| *name == non_secret_name));
        secret_variables.map(|(_, value)| value.to_string_lossy().into_owned())
    }

    /// Adds `variables`, and overwrites existing ones with the same names.
    pub fn with_variables(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.0.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Returns the value of the variable `name`.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Returns the value of the variable `name`, if it is an absolute path.
    pub fn get_absolute_path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Returns the absolute directories in `PATH`.
    pub(crate) fn list_search_path(&self) -> Vec<PathBuf> {
        std::env::split_paths(self.get("PATH").unwrap_or_default()).filter(|path| path.is_absolute()).collect()
    }

    /// Returns the canonical paths of `$HOME` and the user account's home directory, which may differ.
    pub fn list_home_directories(&self) -> Vec<PathBuf> {
        #[cfg(not(unix))]
        let account_home = std::env::home_dir();
        #[cfg(unix)]
        let account_home = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.dir);
        let mut homes: Vec<_> = self
            .get_absolute_path("HOME")
            .into_iter()
            .chain(account_home)
            .filter_map(|home| home.canonicalize().ok())
            .collect();
        homes.dedup();
        homes
    }
}

/// Finds git in system directories that a sandboxed command cannot write to. `PATH` may include workspace directories.
pub fn find_system_git(environment: &Environment) -> Option<PathBuf> {
    let system_directories = ["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from);
    let package_store_paths =
        environment.list_search_path().into_iter().filter_map(|path| path.join("git").canonicalize().ok());
    let package_store_paths =
        package_store_paths.filter(|path| path.starts_with("/nix/store") || path.starts_with("/gnu/store"));
    system_directories
        .into_iter()
        .map(|directory| directory.join("git"))
        .chain(package_store_paths)
        .find(|path| path.is_file())
}

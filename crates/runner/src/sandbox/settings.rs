//! Exports the user's git, npm and pip settings to a sandboxed command, which cannot read the original files.
//!
//! Only allow-listed keys are copied, and credentials are removed from URLs.

use std::{
    ffi::OsString,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
    process::Stdio,
};

use super::{
    layout::Layout,
    package_settings::{render_npm_config, render_pip_config},
};
use crate::{Environment, find_system_git};

/// A key that ends in a dot is a prefix.
#[rustfmt::skip]
const GIT_KEYS: &[&str] = &[
    "author.", "commit.cleanup", "committer.", "core.autocrlf", "core.eol", "core.quotepath", "core.safecrlf",
    "core.whitespace", "diff.algorithm", "diff.renames", "filter.lfs.", "init.defaultbranch", "merge.conflictstyle",
    "merge.ff", "pull.", "push.default", "rebase.", "safe.directory", "user.email", "user.name", "user.useconfigonly",
];
/// Keys that name a file, and that file's default name in git's configuration directory.
const GIT_FILE_KEYS: [(&str, &str); 2] = [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];

/// Writes the settings into `directory`, and returns the variables that make programs use them.
///
/// A settings file that is readable in `layout` is used unfiltered.
pub(super) fn export_settings(
    directory: &Path,
    workspace: &Path,
    host: &Environment,
    layout: &Layout,
) -> io::Result<Vec<(&'static str, OsString)>> {
    let home = host.get_absolute_path("HOME").unwrap_or_default();
    let config_home = host.get_absolute_path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let write_file = |file_name: &str, content: String| {
        let path = directory.join(file_name);
        fs::write(&path, content).map(|()| OsString::from(path))
    };

    let git_files = host
        .get_absolute_path("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![config_home.join("git/config"), home.join(".gitconfig")], |path| vec![path]);
    let has_git_file = git_files.iter().any(|path| path.is_file());
    let git_entries = has_git_file.then(|| read_git_config(workspace, host)).flatten().unwrap_or_default();
    let readable_git_files = git_files.iter().filter(|path| layout.is_readable(path));
    let includes: Vec<_> = readable_git_files.filter_map(|path| path.canonicalize().ok()).collect();
    let git_config = render_git_config(&includes, &git_entries, directory, &home, &config_home);

    let npm_file =
        host.get_absolute_path("npm_config_userconfig").or_else(|| host.get_absolute_path("NPM_CONFIG_USERCONFIG"));
    let npm_file = npm_file.unwrap_or_else(|| home.join(".npmrc"));
    let npm_config = if layout.is_readable(&npm_file) {
        npm_file.canonicalize()?.into()
    } else {
        write_file("npmrc", render_npm_config(&npm_file, host))?
    };

    let mut pip_files = vec!["/etc/pip.conf".into(), home.join(".pip/pip.conf"), config_home.join("pip/pip.conf")];
    pip_files.extend(host.get_absolute_path("PIP_CONFIG_FILE"));
    let pip_config = render_pip_config(&pip_files, host, |path| layout.is_readable(path));
    Ok(vec![
        ("GIT_CONFIG_GLOBAL", write_file("gitconfig", git_config)?),
        ("npm_config_userconfig", npm_config),
        ("PIP_CONFIG_FILE", write_file("pip.conf", pip_config)?),
    ])
}

/// Returns the global git settings. Runs git in `workspace`, so that it resolves conditional includes for that
/// repository.
fn read_git_config(workspace: &Path, host: &Environment) -> Option<Vec<(String, String)>> {
    let mut git = std::process::Command::new(find_system_git(host)?);
    git.args(["config", "--list", "--show-scope", "--null"]).current_dir(workspace).env_clear();
    for name in ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"] {
        git.envs(host.get(name).map(|value| (name, value)));
    }
    let output = git.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let fields: Vec<_> = listing.split('\0').collect();
    let global_entries = fields.as_chunks().0.iter().filter(|[scope, _]| *scope == "global");
    let split_entry = |[_, entry]: &[&str; 2]| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        (key.to_owned(), value.to_owned())
    };
    Some(global_entries.map(split_entry).collect())
}

fn render_git_config(
    includes: &[PathBuf],
    entries: &[(String, String)],
    directory: &Path,
    home: &Path,
    config_home: &Path,
) -> String {
    let mut config = String::new();
    let mut write_entry = |key: &str, value: &str| {
        let Some((section, name)) = key.rsplit_once('.') else { return };
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let _ = writeln!(config, "[{section}]\n\t{name} = \"{value}\"");
    };
    let is_allowed = |key: &str| {
        GIT_KEYS.iter().any(|allowed| {
            key == *allowed
                || key.strip_prefix(allowed).is_some_and(|name| allowed.ends_with('.') && !name.contains('.'))
        })
    };
    for path in includes {
        write_entry("include.path", &path.to_string_lossy());
    }
    for (key, value) in entries.iter().filter(|(key, _)| is_allowed(key)) {
        write_entry(key, value);
    }
    for (key, file_name) in GIT_FILE_KEYS {
        let source = match entries.iter().rfind(|(name, _)| name == key) {
            Some((_, path)) => home.join(path.strip_prefix("~/").unwrap_or(path)),
            None => config_home.join("git").join(file_name),
        };
        let copy_path = directory.join(file_name);
        if source.is_file() {
            let _ = fs::copy(source, &copy_path);
        }
        // Set even without a file, since git warns if it cannot read the default one.
        write_entry(key, &copy_path.to_string_lossy());
    }
    config
}

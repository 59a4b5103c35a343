//! Lists the system and toolchain paths outside home directories that every sandboxed command may read.
//!
//! Directories that contain service data are excluded: `/usr/src`, `/opt`, `/srv`, `/var` and most of `/etc`.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use crate::Environment;

/// The top-level directories that stay mounted. Landlock limits `/dev`, `/etc` and `/usr` to the paths below.
pub(super) const SYSTEM_ROOTS: &[&str] =
    &["/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/proc", "/sbin", "/sys", "/usr"];

#[rustfmt::skip]
const SYSTEM_PATHS: &[&str] = &[
    "/bin", "/gnu/store", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/proc", "/run/current-system", "/sbin",
    "/snap", "/sys", "/var/cache/fontconfig", "/var/lib/ca-certificates", "/var/lib/dpkg",
];
/// Readable directories, relative to `/usr` and `/usr/local`.
const USR_DIRECTORIES: &[&str] = &["bin", "games", "include", "lib", "lib32", "lib64", "libexec", "sbin", "share"];
/// Readable paths, relative to `/etc`. A trailing `*` matches any suffix.
#[rustfmt::skip]
const ETC_PATHS: &[&str] = &[
    "alternatives", "bash.bashrc", "ca-certificates*", "chromium*", "crypto-policies", "debian_version", "fonts",
    "gai.conf", "gitattributes", "gitconfig", "group", "host.conf", "hostname", "hosts", "ImageMagick*", "inputrc",
    "java*", "ld-musl*", "ld.so.*", "locale.*", "localtime", "lsb-release", "magic*", "maven/logging", "maven/m2.conf",
    "mime.types", "mtab", "netconfig", "networks", "nsswitch.conf", "os-release", "passwd", "perl", "php*",
    "pki/ca-trust", "pki/java", "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf", "profile", "protocols",
    "python*", "R", "resolv.conf", "rpc", "services", "shells", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
    "terminfo", "timezone",
];
/// Readable paths, relative to an installation prefix (the parent of a `bin` directory).
const PREFIX_PATHS: &[&str] = &["bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share", "ssl/cacert.pem"];
/// Variables that locate a toolchain or certificates, and the readable paths below each.
const LOCATION_VARIABLES: &[(&str, &[&str])] = &[
    ("ASDF_DATA_DIR", &["installs", "shims"]),
    ("GOPATH", &["bin", "pkg/mod"]),
    ("GOROOT", &[""]),
    ("JAVA_HOME", &[""]),
    ("NODE_EXTRA_CA_CERTS", &[""]),
    ("NVM_DIR", &["versions"]),
    ("PYENV_ROOT", &[""]),
    ("SSL_CERT_DIR", &[""]),
    ("SSL_CERT_FILE", &[""]),
    ("VIRTUAL_ENV", &[""]),
    ("VOLTA_HOME", &["bin", "tools"]),
];
/// Symlinks in these directories are not resolved: they point only to system paths, and are too many to resolve per
/// command.
const DISTRIBUTION_BIN_DIRECTORIES: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

pub(super) fn list_system_paths() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = SYSTEM_PATHS.iter().map(PathBuf::from).collect();
    for prefix in ["/usr", "/usr/local"] {
        paths.extend(USR_DIRECTORIES.iter().map(|name| Path::new(prefix).join(name)));
    }
    let etc = Path::new("/etc");
    paths.extend(ETC_PATHS.iter().filter(|path| !path.ends_with('*')).map(|path| etc.join(path)));
    let matches_pattern = |name: &OsStr| {
        let mut prefixes = ETC_PATHS.iter().filter_map(|path| path.strip_suffix('*'));
        prefixes.any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    let entries = fs::read_dir(etc).into_iter().flatten().flatten();
    paths.extend(entries.filter(|entry| matches_pattern(&entry.file_name())).map(|entry| entry.path()));
    paths
}

/// Returns the toolchain paths that `environment` locates, and the installation of `program` if it is an absolute path.
///
/// Paths for which `is_writable` returns true are excluded, because a command could replace them with symlinks.
pub(super) fn list_toolchain_paths(
    environment: &Environment,
    program: Option<&Path>,
    is_writable: impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (name, children) in LOCATION_VARIABLES {
        paths.extend(
            environment
                .get_absolute_path(name)
                .iter()
                .flat_map(|root| children.iter().map(|child| join_path(root, child))),
        );
    }
    let mut programs: Vec<_> =
        program.filter(|path| path.is_absolute() && !is_writable(path)).map(Path::to_owned).into_iter().collect();
    paths.extend(programs.iter().cloned());
    for directory in environment.list_search_path() {
        if DISTRIBUTION_BIN_DIRECTORIES.iter().any(|path| directory == Path::new(path)) || is_writable(&directory) {
            continue;
        }
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let symlinks = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));

        if !directory.ends_with("node_modules/.bin") {
            programs.extend(symlinks.map(|entry| entry.path()));
        }
        paths.extend(list_installation_paths(&directory));
    }
    for program in programs.iter().filter_map(|path| path.canonicalize().ok()) {
        paths.extend(
            program.parent().filter(|parent| parent.ends_with("bin")).into_iter().flat_map(list_installation_paths),
        );
        paths.push(program);
    }
    paths.retain(|path| !is_writable(path));
    paths.sort();
    paths.dedup();
    paths
}

/// Returns the program directory `directory`, and the paths that its programs load files from.
fn list_installation_paths(directory: &Path) -> Vec<PathBuf> {
    let Some(prefix) = directory.parent() else { return Vec::new() };
    let is_toolchain_root = || prefix.join("pkg/tool").is_dir() || prefix.join("lib/modules").is_file();
    if directory.ends_with("node_modules/.bin") || (directory.ends_with("bin") && is_toolchain_root()) {
        vec![prefix.to_owned()]
    } else if directory.ends_with("bin") {
        PREFIX_PATHS.iter().map(|child| prefix.join(child)).collect()
    } else {
        vec![directory.to_owned()]
    }
}

/// Unlike `Path::join`, an empty `child` adds no trailing slash.
fn join_path(root: &Path, child: &str) -> PathBuf {
    if child.is_empty() { root.to_owned() } else { root.join(child) }
}

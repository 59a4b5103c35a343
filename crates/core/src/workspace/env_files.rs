//! Finds the `.env` files that git tracks. They are not masked, since git would then report or commit a change.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use coderun_runner::{Command, Sink, Stream, capture_output, find_system_git};
use parking_lot::Mutex;

const GIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps each command line well below the system's limit.
const MAX_PATHS_PER_COMMAND: usize = 256;

/// Files stay masked once masked, so that a command cannot unmask one by moving it or adding it to a git index.
static MASKED_FILES: Mutex<BTreeMap<PathBuf, FileIdentity>> = Mutex::new(BTreeMap::new());

/// A file's size and modification time, which are unchanged when its directory is renamed.
type FileIdentity = (u64, SystemTime);

fn read_identity(file: &Path) -> Option<FileIdentity> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

/// Returns the paths below `directory` at which a file has been masked.
pub(super) fn list_masked_files(directory: &Path) -> Vec<PathBuf> {
    let masked = MASKED_FILES.lock();
    let paths = masked.range(directory.to_owned()..).map(|(path, _)| path);
    paths.take_while(|path| path.starts_with(directory)).cloned().collect()
}

/// Returns true if a path below `directory` no longer refers to the file that was masked there.
pub(super) fn has_moved_masked_file(directory: &Path) -> bool {
    list_masked_files(directory).iter().any(|path| read_identity(path) != MASKED_FILES.lock().get(path).copied())
}

struct StdoutBuffer(Vec<u8>);

impl Sink for StdoutBuffer {
    async fn write(&mut self, stream: Stream, bytes: &[u8]) {
        if matches!(stream, Stream::Stdout) {
            self.0.extend_from_slice(bytes);
        }
    }
}

/// Returns the subset of `env_files` that must be masked for `command`.
pub(super) async fn select_untracked_files(command: &Command, mut env_files: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut files_by_repository: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    let is_moved = |(path, identity): &(&PathBuf, &FileIdentity)| {
        path.starts_with(&command.workspace) && read_identity(path) != Some(**identity)
    };
    let moved_identities: Vec<_> = MASKED_FILES.lock().iter().filter(is_moved).map(|(_, identity)| *identity).collect();
    let was_masked = |file: &Path| {
        MASKED_FILES.lock().contains_key(file)
            || read_identity(file).is_some_and(|identity| moved_identities.contains(&identity))
    };
    for file in env_files.iter().filter(|file| !was_masked(file)) {
        if let Some(repository) = file.ancestors().skip(1).find(|directory| directory.join(".git").exists()) {
            files_by_repository.entry(repository).or_default().extend(file.strip_prefix(repository));
        }
    }
    let mut tracked_files = BTreeSet::new();
    for (repository, files) in files_by_repository {
        for files in files.chunks(MAX_PATHS_PER_COMMAND) {
            let listing = list_tracked_files(command, repository, files).await.unwrap_or_default();
            let is_listed = |file: &&&Path| {
                listing.split(|byte| *byte == 0).any(|name| name == file.as_os_str().as_encoded_bytes())
            };
            tracked_files.extend(files.iter().filter(is_listed).map(|file| repository.join(file)));
        }
    }
    env_files.retain(|file| !tracked_files.contains(file));
    let mut masked_files = MASKED_FILES.lock();
    masked_files.retain(|path, _| !path.starts_with(&command.workspace) || path.exists());
    masked_files.extend(env_files.iter().filter_map(|file| Some((file.clone(), read_identity(file)?))));
    env_files
}

/// Runs `git ls-files` in the command's sandbox, because a repository's configuration can make git run programs.
async fn list_tracked_files(command: &Command, repository: &Path, files: &[&Path]) -> Option<Vec<u8>> {
    let git = find_system_git(&command.environment)?;
    let mut argv = vec![git.into(), "-C".into(), repository.into()];
    argv.extend(["-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z", "--"].map(Into::into));
    argv.extend(files.iter().map(Into::into));
    let process = Command { argv, ..command.clone() }.spawn(false).await.ok()?;
    let mut stdout = StdoutBuffer(Vec::new());
    capture_output(process, &mut stdout, tokio::time::sleep(GIT_TIMEOUT)).await;
    Some(stdout.0)
}

//! Detects that a file has changed since the model last read or wrote it.

use std::{io, path::Path};

use super::root::{WorkspaceRoot, make_tool_error};
use crate::{Observation, util::hashing::compute_sha256};

/// The length of a truncated SHA-256 digest. 96 bits make accidental collisions negligible.
const HASH_HEX_LENGTH: usize = 24;

impl WorkspaceRoot {
    fn build_observation(&self, path: &Path, content: &[u8]) -> Observation {
        let hash = |bytes: &[u8]| compute_sha256(bytes)[..HASH_HEX_LENGTH].into();
        Observation { resource: hash(self.root.join(path).as_os_str().as_encoded_bytes()), version: hash(content) }
    }

    /// Records `content` as the version of `path` that the model has observed.
    pub fn record_version(&self, path: &Path, content: &[u8]) {
        if let Some(versions) = &self.versions {
            let _ = versions.observed.set(self.build_observation(path, content));
        }
    }

    /// Fails if the model has observed a version of `path` that differs from `content`.
    pub fn check_unchanged(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let Some(versions) = self.versions.as_ref().filter(|versions| !versions.known.is_empty()) else {
            return Ok(());
        };
        let Observation { resource, version } = self.build_observation(path, content);
        if versions.known.get(&resource).is_some_and(|known_version| *known_version != version) {
            return Err(make_tool_error("it has changed since you last read it. Read it again first"));
        }
        Ok(())
    }
}

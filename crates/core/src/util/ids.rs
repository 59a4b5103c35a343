//! Random ids, and short ids that are derived from text.

use sha2::{Digest, Sha256};

pub(crate) fn generate_unique_id(prefix: &str) -> String {
    let generate_u64 = || getrandom::u64().unwrap_or_else(|_| fastrand::u64(..));
    format!("{prefix}_{:016x}{:016x}", generate_u64(), generate_u64())
}

/// Derives nine alphanumeric characters from `seed`, a call id format that every provider accepts.
pub(crate) fn derive_short_id(seed: &str) -> String {
    const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    Sha256::digest(seed).iter().take(9).map(|byte| ALPHABET[usize::from(*byte) % ALPHABET.len()] as char).collect()
}

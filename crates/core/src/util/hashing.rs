//! SHA-256 of bytes and of JSON values.

use std::fmt::Write;

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Returns the SHA-256 of the canonical form (RFC 8785) of `value`, which is independent of key order.
pub(crate) fn compute_fingerprint(value: &Value) -> String {
    compute_sha256(&serde_json_canonicalizer::to_vec(value).unwrap_or_default())
}

pub(crate) fn compute_sha256(bytes: &[u8]) -> String {
    encode_hex(&Sha256::digest(bytes))
}

pub(crate) fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(bytes.len() * 2), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

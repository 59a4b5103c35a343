//! What the parsers' fuzz targets check: no panic, and the same result however the bytes are split.

use coderun_core::providers::{Protocol, decode_response};

pub fn check_parser(protocol: Protocol, body: &[u8]) {
    let chunk_size = 1 + body.len() % 13;
    assert_eq!(decode_response(protocol, [body]), decode_response(protocol, body.chunks(chunk_size)));
}

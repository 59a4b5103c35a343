//! Converts between a text file's bytes and its text, so that a write keeps the encoding and the byte order mark.

use std::{borrow::Cow, io};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::root::make_tool_error;

pub(super) struct FileEncoding {
    encoding: &'static Encoding,
    bom: Vec<u8>,
}

impl FileEncoding {
    /// Detects the encoding of `bytes`. Without a byte order mark, invalid UTF-8 that has no valid multi-byte sequence
    /// is treated as Windows-1252, which maps every byte to a distinct character.
    pub fn from_content(bytes: &[u8]) -> Self {
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or_else(|| {
            let is_legacy = str::from_utf8(bytes).is_err() && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
            (if is_legacy { WINDOWS_1252 } else { UTF_8 }, 0)
        });
        Self { encoding, bom: bytes[..bom_length].to_vec() }
    }

    pub fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }

    pub fn is_legacy(&self) -> bool {
        self.encoding == WINDOWS_1252
    }

    /// Returns the text, and whether malformed bytes were replaced in it.
    pub fn decode_lossy<'a>(&self, bytes: &'a [u8]) -> (Cow<'a, str>, bool) {
        self.encoding.decode_without_bom_handling(&bytes[self.bom.len()..])
    }

    /// Returns the text as UTF-8. Malformed bytes in a UTF-8 file are preserved.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        if self.encoding == UTF_8 {
            return Ok(bytes[self.bom.len()..].into());
        }
        match self.decode_lossy(bytes) {
            (text, false) => Ok(text.into_owned().into_bytes().into()),
            (_, true) => Err(make_tool_error("it is not valid UTF-16")),
        }
    }

    /// The inverse of `decode`. Fails if the encoding lacks a character of `text`.
    pub fn encode(&self, text: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = self.bom.clone();
        if self.encoding == UTF_8 {
            bytes.extend_from_slice(text);
            return Ok(bytes);
        }
        let text = String::from_utf8_lossy(text);
        if self.encoding == UTF_16LE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
        } else if self.encoding == UTF_16BE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
        } else if let (encoded, _, false) = self.encoding.encode(&text) {
            bytes.extend_from_slice(&encoded);
        } else {
            return Err(make_tool_error(
                "it is not UTF-8, and the new text has characters that Windows-1252 lacks. \
                 Write them as escapes, or convert the file with iconv first",
            ));
        }
        Ok(bytes)
    }
}

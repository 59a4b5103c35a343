//! Image input for a model. This module neither reads files nor fetches URLs.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::Error;

/// Larger than every provider's size limit for one image.
pub(crate) const MAX_IMAGE_BYTES: usize = 48 << 20;

const MAX_ENCODED_BYTES: usize = MAX_IMAGE_BYTES / 3 * 4;

/// A base64 data URI, or an `http(s)` URL for the provider to fetch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Image(Arc<String>);

impl Image {
    /// Creates an image from the content of a PNG, JPEG, GIF or WebP file.
    ///
    /// # Errors
    ///
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `bytes` has another format or exceeds 48 MiB.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::try_from(format!("data:;base64,{}", BASE64_STANDARD.encode(bytes)))
    }

    /// Returns the data URI or the `http(s)` URL.
    pub fn url(&self) -> &str {
        &self.0
    }

    /// Returns the media type and base64 data, or `None` for an `http(s)` URL.
    pub fn as_inline_data(&self) -> Option<(&str, &str)> {
        parse_data_uri(&self.0)
    }
}

impl TryFrom<String> for Image {
    type Error = Error;

    fn try_from(mut url: String) -> Result<Self, Error> {
        if url.len() > MAX_ENCODED_BYTES {
            return Err(make_image_error("An image is larger than 48 MiB. Scale it down."));
        }
        if ["http://", "https://"].iter().any(|scheme| has_scheme(&url, scheme)) {
            return Ok(Self(url.into()));
        }
        let Some((declared_type, data)) = parse_data_uri(&url) else {
            return Err(make_image_error("An image must be bytes, a base64 data URI or an http(s) URL."));
        };
        // Providers reject a declared media type that differs from the content, so the detected type replaces it.
        let media_type = detect_media_type(data)
            .ok_or_else(|| make_image_error("An image is not a PNG, JPEG, GIF or WebP file."))?;
        if media_type != declared_type {
            let prefix = ..url.len() - data.len();
            url.replace_range(prefix, &format!("data:{media_type};base64,"));
        }
        Ok(Self(url.into()))
    }
}

fn make_image_error(message: &str) -> Error {
    Error::invalid_option("images", message)
}

fn has_scheme(url: &str, scheme: &str) -> bool {
    url.get(..scheme.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(scheme))
}

fn parse_data_uri(url: &str) -> Option<(&str, &str)> {
    let (prefix, data) = url.get("data:".len()..).filter(|_| has_scheme(url, "data:"))?.split_once(',')?;
    Some((prefix.strip_suffix(";base64")?, data))
}

fn detect_media_type(base64: &str) -> Option<&'static str> {
    match BASE64_STANDARD.decode(base64.get(..16).unwrap_or(base64)).ok()?.as_slice() {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P'] => Some("image/webp"),
        _ => None,
    }
}

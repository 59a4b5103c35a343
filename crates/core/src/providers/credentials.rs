//! Builds a model's request headers, and lists every encoding of its credentials to redact from errors.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{presets::Target, settings::ModelSettings};
use crate::{
    Error,
    redaction::credentials::{decode_percent_escapes, extract_secrets},
};

pub(super) struct Credentials {
    pub headers: HeaderMap,
    pub secrets: Vec<String>,
}

impl Credentials {
    /// Builds the headers and secrets. Moves any username and password from `target.url` to an `authorization` header.
    pub fn extract_from_target(target: &mut Target, settings: &ModelSettings) -> Result<Self, Error> {
        let codec = target.protocol.get_codec();
        let url = &mut target.url;
        let mut secrets = extract_secrets(url, []);
        let format_userinfo = || {
            format!(
                "{}:{}",
                decode_percent_escapes(url.username()),
                decode_percent_escapes(url.password().unwrap_or_default())
            )
        };
        let basic_auth = target
            .has_url_credentials
            .then(|| ("authorization", format!("Basic {}", BASE64_STANDARD.encode(format_userinfo()))));
        let _ = url.set_username("");
        let _ = url.set_password(None);

        let mut headers = HeaderMap::new();
        let common_headers = [
            ("content-type", "application/json"),
            ("user-agent", concat!("coderun-agent/", env!("CARGO_PKG_VERSION"))),
        ];
        for (name, value) in common_headers.iter().chain(codec.get_static_headers()) {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        let (key_header, scheme) = codec.get_key_header(target.vendor);
        let key = target.key.as_ref().map(|key| (key_header, format!("{scheme}{key}")));
        for (name, text) in basic_auth
            .into_iter()
            .chain(key)
            .chain(settings.headers.iter().map(|(name, value)| (&**name, value.clone())))
        {
            let make_header_error = || {
                Error::config(format!(
                    "The `{name}` header is not valid HTTP. Check `apikey` and `headers` for stray characters."
                ))
            };
            let mut value = HeaderValue::try_from(&text).map_err(|_| make_header_error())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| make_header_error())?, value);
            secrets.extend(extract_secrets(url, [(name, &*text)]));
        }
        secrets.sort();
        secrets.dedup();
        Ok(Self { headers, secrets })
    }
}

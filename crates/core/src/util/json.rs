//! Parses JSON text that contains unpaired UTF-16 surrogates, which serde_json rejects.

use std::borrow::Cow;

const ESCAPE_LEN: usize = r"\ud83d".len();

/// Repairs `\u` escapes of unpaired UTF-16 surrogates, which JavaScript and Java emit and Rust strings cannot
/// represent.
#[derive(Debug, Default)]
pub struct SurrogateDecoder {
    joins_across_events: bool,
    pending_high_surrogate: Option<String>,
    /// Whether `pending_high_surrogate` comes from an event before the most recent one.
    is_pending_stale: bool,
}

impl SurrogateDecoder {
    /// Creates a decoder for one event stream. It joins a surrogate pair that is split across two events.
    pub fn new_streaming() -> Self {
        Self { joins_across_events: true, ..Self::default() }
    }

    /// Discards a high surrogate that the last event did not complete. Returns whether there was one.
    pub fn discard_unpaired_surrogate(&mut self) -> bool {
        self.pending_high_surrogate.take_if(|_| self.is_pending_stale).is_some()
    }

    /// Replaces each unpaired surrogate with U+FFFD.
    pub fn replace_lone_surrogates<'a>(&mut self, json: &'a str) -> Cow<'a, str> {
        let mut repaired = String::new();
        let mut copied_len = 0;
        let mut index = 0;
        self.is_pending_stale = true;
        while let Some(offset) = json.as_bytes().get(index..).and_then(|rest| memchr::memchr(b'\\', rest)) {
            let start = index + offset;
            let end = start + ESCAPE_LEN;
            let replacement = match (parse_surrogate_at(json, start), parse_surrogate_at(json, end)) {
                (None, _) => {
                    index = start + 2;
                    continue;
                }
                (Some(SurrogateKind::High), Some(SurrogateKind::Low)) => {
                    index = end + ESCAPE_LEN;
                    continue;
                }
                (Some(SurrogateKind::High), _) if self.joins_across_events && json[end..].starts_with('"') => {
                    self.pending_high_surrogate = Some(json[start..end].to_owned());
                    self.is_pending_stale = false;
                    String::new()
                }
                (Some(SurrogateKind::Low), _)
                    if self.pending_high_surrogate.is_some() && json[..start].ends_with('"') =>
                {
                    self.pending_high_surrogate.take().unwrap_or_default() + &json[start..end]
                }
                _ => char::REPLACEMENT_CHARACTER.to_string(),
            };
            repaired.extend([&json[copied_len..start], &replacement]);
            copied_len = end;
            index = end;
        }
        if copied_len == 0 { Cow::Borrowed(json) } else { Cow::Owned(repaired + &json[copied_len..]) }
    }
}

enum SurrogateKind {
    High,
    Low,
}

fn parse_surrogate_at(json: &str, index: usize) -> Option<SurrogateKind> {
    match u16::from_str_radix(json.get(index..index + ESCAPE_LEN)?.strip_prefix(r"\u")?, 16).ok()? {
        0xD800..=0xDBFF => Some(SurrogateKind::High),
        0xDC00..=0xDFFF => Some(SurrogateKind::Low),
        _ => None,
    }
}

/// Parses `json` from a model or from JavaScript, replacing unpaired surrogates with U+FFFD.
///
/// # Errors
///
/// Returns the `serde_json` error if `json` is malformed or does not match `T`.
pub fn parse<T: serde::de::DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(&SurrogateDecoder::default().replace_lone_surrogates(json))
}

//! Estimates token counts where a provider has reported none.

use crate::{Message, Part};

/// A longer alphanumeric sequence is an identifier or encoded data, which tokenizers split into more tokens.
const MAX_WORD_LENGTH: usize = 12;

/// Role markers and separators that a chat template adds.
const TOKENS_PER_MESSAGE: u64 = 8;

/// Providers downscale an image to approximately this token count.
const TOKENS_PER_IMAGE: u64 = 2_000;

/// Overestimates the token count of `text`: three letters per token in words, and up to one token per byte in scripts
/// with poor tokenizer coverage.
pub(crate) fn estimate_text_tokens(text: &str) -> u64 {
    let mut token_sixths = 0u64;
    let mut word_length = 0;
    let mut previous = 0u8;
    for byte in text.bytes() {
        word_length = if byte.is_ascii_alphanumeric() { word_length + 1 } else { 0 };
        // A space is a token of its own before a digit, and before a script that is encoded byte by byte.
        if previous == b' ' && matches!(byte, b'0'..=b'9' | 0xD4..=0xD6 | 0xDC..=0xDF) {
            token_sixths += 4;
        }
        // A multi-byte character is counted at its first byte, which identifies the script.
        token_sixths += match byte {
            b'a'..=b'z' | b'A'..=b'Z' if previous.is_ascii_digit() => 6,
            b'a'..=b'z' | b'A'..=b'Z' if word_length > MAX_WORD_LENGTH => 5,
            b'a'..=b'z' | b' ' => 2,
            b'A'..=b'Z' => 3,
            0x80..=0xBF => 0,
            // Other ASCII, and Cyrillic.
            0x00..=0x7F | 0xD0 | 0xD1 => 6,
            // Accented Latin, Greek, Hebrew and Arabic.
            0xC2..=0xC5 | 0xCE | 0xCF | 0xD7..=0xD9 => 9,
            // Other two-byte characters, and Chinese, Japanese and Korean.
            0xC0..=0xDF | 0xE3..=0xED => 12,
            0xE0..=0xEF => 18,
            0xF0.. => 24,
        };
        previous = byte;
    }
    token_sixths.div_ceil(6)
}

pub(crate) fn estimate_message_tokens(message: &Message) -> u64 {
    let content_tokens = match message {
        Message::System(text) => estimate_text_tokens(text),
        Message::User(parts) => {
            parts.iter().map(Part::as_text).map(|text| text.map_or(TOKENS_PER_IMAGE, estimate_text_tokens)).sum()
        }
        Message::Assistant(reply) => {
            let name_tokens: u64 =
                reply.iter_calls().map(|call| TOKENS_PER_MESSAGE + estimate_text_tokens(&call.name)).sum();
            name_tokens + reply.blocks.iter().map(|block| estimate_text_tokens(block.as_text())).sum::<u64>()
        }
        Message::Tool(result) => estimate_text_tokens(&result.text) + result.images.len() as u64 * TOKENS_PER_IMAGE,
    };
    TOKENS_PER_MESSAGE + content_tokens
}

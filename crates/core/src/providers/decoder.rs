//! Decodes a response body into a [`Reply`]. The result does not depend on chunk boundaries.

use serde_json::Value;

use super::{
    errors,
    protocol::{
        codec::Parser,
        sse::{MAX_EVENT_BYTES, SseParser},
    },
    protocol_kind::Protocol,
};
use crate::{Code, Error, Finish, Reply, ReplyBuilder, Usage, util::json::SurrogateDecoder};

/// SSE and JSON framing make a stream about 100 times larger than its text.
const MAX_STREAM_BYTES: usize = 512 << 20;

const BOM: &[u8] = "\u{FEFF}".as_bytes();

/// Decodes the body of a successful response, which is an SSE stream or one JSON document.
///
/// # Errors
/// [`Code::MalformedReply`], [`Code::IncompleteReply`] or [`Code::ReplyTooLarge`] if the body is invalid, truncated or
/// too large, and [`Code::EndpointNotFound`] if it is neither JSON nor SSE. If the body reports a refusal or an error,
/// the code that classifies it.
pub fn decode_response<'a>(
    protocol: Protocol,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Reply, Finish, Option<Usage>), Error> {
    let mut decoder = Decoder::new(protocol.get_codec().create_parser());
    let mut builder = ReplyBuilder::default();
    let decode_chunks = || {
        for chunk in chunks {
            if decoder.push_chunk(chunk, &mut builder)? {
                break;
            }
        }
        decoder.finish_response(&mut builder)
    };
    let outcome = { decode_chunks }();
    let finish = decoder.get_refusal().map_or(outcome, Err)?;
    Ok((builder.reply, finish, builder.usage))
}

/// The body format, detected from the first non-whitespace byte, because some servers ignore `stream` or send the wrong
/// `Content-Type`.
#[derive(PartialEq)]
enum BodyFormat {
    Unknown,
    Document,
    Stream,
    /// A stream whose terminal event has been parsed.
    Ended,
}

pub(super) struct Decoder {
    format: BodyFormat,
    buffer: Vec<u8>,
    total_bytes: usize,
    sse_parser: SseParser,
    reader: EventReader,
}

struct EventReader {
    parser: Box<dyn Parser>,
    surrogates: SurrogateDecoder,
    event_count: usize,
}

impl Decoder {
    pub fn new(parser: Box<dyn Parser>) -> Self {
        let reader = EventReader { parser, surrogates: SurrogateDecoder::new_streaming(), event_count: 0 };
        Self {
            format: BodyFormat::Unknown,
            buffer: Vec::new(),
            total_bytes: 0,
            sse_parser: SseParser::default(),
            reader,
        }
    }

    /// Decodes `chunk` into `builder`. Returns `true` after the protocol's terminal event.
    pub fn push_chunk(&mut self, chunk: &[u8], builder: &mut ReplyBuilder) -> Result<bool, Error> {
        self.total_bytes += chunk.len();
        if self.total_bytes > MAX_STREAM_BYTES || self.buffer.len() > MAX_EVENT_BYTES {
            return Err(Error::new(Code::ReplyTooLarge, "The reply is larger than 32 MiB, or 512 MiB as a stream."));
        }
        if self.format == BodyFormat::Stream {
            return self.push_stream_chunk(chunk, builder);
        }
        self.buffer.extend_from_slice(chunk);
        if self.format == BodyFormat::Document || BOM.starts_with(&self.buffer) {
            return Ok(false);
        }
        let buffered = std::mem::take(&mut self.buffer);
        let content = buffered
            .strip_prefix(BOM)
            .filter(|_| buffered.len() == self.total_bytes)
            .unwrap_or(&buffered)
            .trim_ascii_start();
        match content.first() {
            None => Ok(false),
            Some(b'{' | b'[') => {
                self.format = BodyFormat::Document;
                self.buffer = content.to_vec();
                Ok(false)
            }
            Some(_) => {
                self.format = BodyFormat::Stream;
                self.push_stream_chunk(content, builder)
            }
        }
    }

    fn push_stream_chunk(&mut self, chunk: &[u8], builder: &mut ReplyBuilder) -> Result<bool, Error> {
        let has_ended = self.sse_parser.push_chunk(chunk, &mut |data| self.reader.read_event(data, builder))?;
        if has_ended {
            self.format = BodyFormat::Ended;
        }
        Ok(has_ended)
    }

    pub fn get_refusal(&self) -> Option<Error> {
        self.reader.parser.get_refusal()
    }

    pub fn finish_response(&mut self, builder: &mut ReplyBuilder) -> Result<Finish, Error> {
        match self.format {
            BodyFormat::Unknown => return Err(errors::make_truncation_error()),
            BodyFormat::Document => self.reader.parser.parse_document(
                &SurrogateDecoder::default().replace_lone_surrogates(decode_utf8(&self.buffer)?),
                builder,
            )?,
            BodyFormat::Stream => {
                self.sse_parser.finish_stream(&mut |data| self.reader.read_event(data, builder))?;
                self.check_unframed_text()?;
            }
            BodyFormat::Ended => {}
        }
        self.reader.parser.finish_response(builder)
    }

    fn check_unframed_text(&self) -> Result<(), Error> {
        let unframed = String::from_utf8_lossy(&self.sse_parser.unframed);
        match serde_json::from_str::<Value>(&unframed) {
            Ok(body) if errors::is_error_body(&body) => Err(errors::classify_body_error(&body)),
            _ if self.reader.event_count == 0 && unframed.len() > "event:".len() => {
                let body_prefix = unframed.trim();
                Err(Error::new(
                    Code::EndpointNotFound,
                    format!("The response body is neither JSON nor an SSE stream. It starts with: {body_prefix}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

impl EventReader {
    fn read_event(&mut self, data: &[u8], builder: &mut ReplyBuilder) -> Result<bool, Error> {
        let data = decode_utf8(data)?.trim_ascii();
        if data.is_empty() {
            return Ok(false);
        }
        self.event_count += 1;
        let previous_usage = builder.usage;
        let outcome = self.parser.parse_event(&self.surrogates.replace_lone_surrogates(data), builder);
        if builder.usage != previous_usage {
            builder.bytes_at_last_usage = Some(builder.byte_count());
        }
        outcome
    }
}

fn decode_utf8(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|error| match error.error_len() {
        None => errors::make_truncation_error(),
        Some(_) => Error::new(Code::MalformedReply, "The reply is not valid UTF-8."),
    })
}

//! Parses a byte stream into the data of server-sent events. Each byte is scanned once, and an event that is contained
//! in one chunk is not copied.

use crate::{Code, Error};

/// An event that contains a generated image can be several megabytes.
pub(crate) const MAX_EVENT_BYTES: usize = 32 << 20;

/// Large enough for an error body that a server sent without SSE framing.
const MAX_UNFRAMED_BYTES: usize = 16 << 10;

/// The callback for each event's data. Returns `true` to stop parsing.
pub(super) type DataCallback<'a> = dyn FnMut(&[u8]) -> Result<bool, Error> + 'a;

#[derive(Default)]
pub(crate) struct SseParser {
    /// The buffered part of an unterminated line.
    partial_line: Vec<u8>,
    /// The current event's `data` lines, each followed by a line feed.
    data: Vec<u8>,
    /// True if the previous chunk ended in CR, so a leading LF in the next chunk is part of the same line terminator.
    after_cr: bool,
    /// Lines that are neither SSE fields nor comments, up to `MAX_UNFRAMED_BYTES`.
    pub unframed: Vec<u8>,
}

impl SseParser {
    /// Calls `on_data` for each event that `chunk` completes. Returns `true` as soon as `on_data` returns `true`.
    pub fn push_chunk(&mut self, mut chunk: &[u8], on_data: &mut DataCallback<'_>) -> Result<bool, Error> {
        if !chunk.is_empty() && std::mem::take(&mut self.after_cr) {
            chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
        }
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) {
            let (line, rest) = chunk.split_at(end);
            self.check_size(line.len())?;
            self.after_cr = rest == b"\r";
            chunk = rest.strip_prefix(b"\r\n").unwrap_or(&rest[1..]);
            let is_event_start = self.partial_line.is_empty() && self.data.is_empty();
            let after_blank_line = chunk.strip_prefix(b"\n").or_else(|| chunk.strip_prefix(b"\r\n"));
            let should_stop = match (strip_data_prefix(line), after_blank_line) {
                (Some(data), Some(remainder)) if is_event_start => {
                    chunk = remainder;
                    on_data(data)?
                }
                _ if self.partial_line.is_empty() => self.read_line(line, on_data)?,
                _ => {
                    self.partial_line.extend_from_slice(line);
                    self.read_buffered_line(on_data)?
                }
            };
            if should_stop {
                return Ok(true);
            }
        }
        self.check_size(chunk.len())?;
        self.partial_line.extend_from_slice(chunk);
        Ok(false)
    }

    /// Dispatches a final event that lacks its line terminator or its blank line.
    pub fn finish_stream(&mut self, on_data: &mut DataCallback<'_>) -> Result<(), Error> {
        self.read_buffered_line(on_data)?;
        self.read_line(b"", on_data).map(drop)
    }

    fn read_buffered_line(&mut self, on_data: &mut DataCallback<'_>) -> Result<bool, Error> {
        let mut line = std::mem::take(&mut self.partial_line);
        let should_stop = self.read_line(&line, on_data);
        line.clear();
        self.partial_line = line;
        should_stop
    }

    fn read_line(&mut self, line: &[u8], on_data: &mut DataCallback<'_>) -> Result<bool, Error> {
        if line.is_empty() {
            let should_stop = self.data.split_last().map_or(Ok(false), |(_, data)| on_data(data));
            self.data.clear();
            return should_stop;
        }
        if let Some(data) = strip_data_prefix(line) {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if ![&b":"[..], b"event:", b"id:", b"retry:"].iter().any(|field| line.starts_with(field)) {
            self.unframed.extend(line.iter().take(MAX_UNFRAMED_BYTES - self.unframed.len()));
        }
        Ok(false)
    }

    fn check_size(&self, additional_bytes: usize) -> Result<(), Error> {
        if self.data.len() + self.partial_line.len() + additional_bytes > MAX_EVENT_BYTES {
            return Err(Error::new(Code::ReplyTooLarge, "The provider sent an event larger than 32 MiB."));
        }
        Ok(())
    }
}

fn strip_data_prefix(line: &[u8]) -> Option<&[u8]> {
    let data = line.strip_prefix(b"data:")?;
    Some(data.strip_prefix(b" ").unwrap_or(data))
}

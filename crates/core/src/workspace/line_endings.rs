//! Preserves a file's line endings when its text is replaced.

use std::collections::{HashMap, VecDeque};

/// Applies the line endings of `old_content` to `text`, unless `text` contains a carriage return.
pub(super) fn restore_line_endings(text: &[u8], old_content: &[u8]) -> Vec<u8> {
    if text.contains(&b'\r') || !old_content.contains(&b'\r') {
        return text.to_vec();
    }
    let line_feed_count = memchr::memchr_iter(b'\n', old_content).count();
    let crlf_count = memchr::memmem::find_iter(old_content, b"\r\n").count();
    let default_ending: &[u8] = match line_feed_count {
        0 => b"\r",
        _ if crlf_count * 2 >= line_feed_count => b"\r\n",
        _ => b"\n",
    };
    apply_line_endings(text, old_content, default_ending)
}

/// Converts the line endings of `inserted`. A line that also occurs in `replaced` keeps its ending, and other lines get
/// `default_ending`.
pub(super) fn apply_line_endings(inserted: &[u8], replaced: &[u8], default_ending: &'static [u8]) -> Vec<u8> {
    let mut original_endings: HashMap<&[u8], VecDeque<&[u8]>> = HashMap::new();
    for line in replaced.split_inclusive(|byte| *byte == b'\n') {
        if let Some(text) = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
            original_endings.entry(text).or_default().push_back(&line[text.len()..]);
        }
    }
    let mut output = Vec::with_capacity(inserted.len());
    for line in inserted.split_inclusive(|byte| *byte == b'\n') {
        let text = line.strip_suffix(b"\n");
        output.extend_from_slice(text.unwrap_or(line));
        output.extend_from_slice(text.map_or(&[], |text| {
            original_endings.get_mut(text).and_then(VecDeque::pop_front).unwrap_or(default_ending)
        }));
    }
    output
}

pub(super) fn normalize_line_endings(bytes: &[u8]) -> Vec<u8> {
    let mut normalized = Vec::with_capacity(bytes.len());
    for (index, segment) in bytes.split(|byte| *byte == b'\r').enumerate() {
        normalized.extend((index > 0 && !segment.starts_with(b"\n")).then_some(b'\n'));
        normalized.extend_from_slice(segment);
    }
    normalized
}

pub(super) fn detect_line_ending(content: &[u8], offset: usize) -> &'static [u8] {
    let next_ending_index = memchr::memchr2(b'\r', b'\n', &content[offset..]).map(|index| offset + index);
    match next_ending_index.or_else(|| memchr::memchr2(b'\r', b'\n', content)).map(|index| &content[index..]) {
        Some([b'\r', b'\n', ..]) => b"\r\n",
        Some([b'\r', ..]) => b"\r",
        _ => b"\n",
    }
}

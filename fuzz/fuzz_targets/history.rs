#![no_main]

use coderun_core::{History, json};

// Whatever is accepted must be written in a form that reads back as the same history.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(history) = json::parse::<History>(text) else { return };
    let written = serde_json::to_string(&history).unwrap();
    let reparsed: History = json::parse(&written).unwrap();
    assert_eq!(serde_json::to_string(&reparsed).unwrap(), written);
});

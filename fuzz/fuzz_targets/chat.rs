#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| coderun_fuzz::check_parser(coderun_core::providers::Protocol::Chat, body));

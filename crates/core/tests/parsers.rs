//! Property tests for the four response parsers, on generated streams.
#![allow(clippy::unwrap_used)]

use coderun_core::{
    Finish,
    providers::{Protocol, decode_response},
};
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
struct StreamFixture {
    protocol: Protocol,
    thinking: Vec<String>,
    text: Vec<String>,
    arguments: String,
    line_end: &'static str,
    has_bom_and_comments: bool,
}

fn generate_fixture() -> impl Strategy<Value = StreamFixture> {
    let chunks = || prop::collection::vec("[a-z é東🙂\"\\\\\n\r{}:]{1,6}", 0..6);
    let protocols = select(vec![Protocol::Chat, Protocol::Anthropic, Protocol::Responses, Protocol::Gemini]);
    (protocols, chunks(), chunks(), "\\PC{0,12}", select(vec!["\n", "\r\n", "\r"]), any::<bool>()).prop_map(
        |(protocol, thinking, text, value, line_end, has_bom_and_comments)| StreamFixture {
            protocol,
            thinking,
            text,
            arguments: json!({ "value": value }).to_string(),
            line_end,
            has_bom_and_comments,
        },
    )
}

impl StreamFixture {
    /// Returns the protocol's events for this response. The last one is the terminal event.
    fn build_events(&self) -> Vec<Value> {
        let (first, second) = self.arguments.split_at(4);
        let map_chunks = |chunks: &[String], event: &dyn Fn(&str) -> Value| {
            chunks.iter().map(|chunk| event(chunk)).collect::<Vec<_>>()
        };
        match self.protocol {
            Protocol::Chat => {
                let create_delta = |delta: Value| json!({ "choices": [{ "delta": delta }] });
                let create_call =
                    |function: Value| create_delta(json!({ "tool_calls": [{ "index": 0, "function": function }] }));
                let final_events = vec![
                    create_call(json!({ "name": "act", "arguments": first })),
                    create_call(json!({ "arguments": second })),
                    json!({ "choices": [{ "finish_reason": "tool_calls" }] }),
                ];
                [
                    map_chunks(&self.thinking, &|chunk| create_delta(json!({ "reasoning": chunk }))),
                    map_chunks(&self.text, &|chunk| create_delta(json!({ "content": chunk }))),
                    final_events,
                ]
                .concat()
            }
            Protocol::Anthropic => {
                let create_block = |index: u8, start: Value, field: &str, chunks: &[String]| {
                    let deltas = map_chunks(
                        chunks,
                        &|chunk| json!({ "type": "content_block_delta", "index": index, "delta": { field: chunk } }),
                    );
                    let start = json!({ "type": "content_block_start", "index": index, "content_block": start });
                    [vec![start], deltas, vec![json!({ "type": "content_block_stop", "index": index })]].concat()
                };
                [
                    create_block(0, json!({ "type": "thinking" }), "thinking", &self.thinking),
                    create_block(1, json!({ "type": "text" }), "text", &self.text),
                    create_block(
                        2,
                        json!({ "type": "tool_use", "name": "act", "input": {} }),
                        "partial_json",
                        &[first.into(), second.into()],
                    ),
                    vec![
                        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }),
                        json!({ "type": "message_stop" }),
                    ],
                ]
                .concat()
            }
            Protocol::Responses => {
                let create_deltas = |index: u8, kind: &str, chunks| {
                    map_chunks(chunks, &|chunk| json!({ "type": kind, "output_index": index, "delta": chunk }))
                };
                let item = json!({ "type": "function_call", "name": "act", "arguments": self.arguments });
                let final_events = vec![
                    json!({ "type": "response.output_item.done", "output_index": 2, "item": item }),
                    json!({ "type": "response.completed" }),
                ];
                [
                    create_deltas(0, "response.reasoning_text.delta", &self.thinking),
                    create_deltas(1, "response.output_text.delta", &self.text),
                    final_events,
                ]
                .concat()
            }
            Protocol::Gemini => {
                let create_part = |part: Value| json!({ "candidates": [{ "content": { "parts": [part] } }] });
                let args: Value = serde_json::from_str(&self.arguments).unwrap();
                let final_events = vec![
                    create_part(json!({ "functionCall": { "name": "act", "args": args } })),
                    json!({ "candidates": [{ "finishReason": "STOP" }] }),
                ];
                [
                    map_chunks(&self.thinking, &|chunk| create_part(json!({ "text": chunk, "thought": true }))),
                    map_chunks(&self.text, &|chunk| create_part(json!({ "text": chunk }))),
                    final_events,
                ]
                .concat()
            }
        }
    }

    fn encode_body(&self) -> Vec<u8> {
        let (bom, prefix) =
            if self.has_bom_and_comments { ("\u{FEFF}", ": ping\nevent: x\ndata:") } else { ("", "data: ") };
        let events: String = self.build_events().iter().map(|event| format!("{prefix}{event}\n\n")).collect();
        format!("{bom}{}", events.replace('\n', self.line_end)).into_bytes()
    }
}

fn split_at_indices<'a>(body: &'a [u8], split_indices: &[Index]) -> Vec<&'a [u8]> {
    let mut boundaries: Vec<_> =
        split_indices.iter().map(|split_index| split_index.index(body.len())).chain([0, body.len()]).collect();
    boundaries.sort_unstable();
    boundaries.windows(2).map(|pair| &body[pair[0]..pair[1]]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn decoding_is_independent_of_chunk_boundaries(
        fixture in generate_fixture(),
        split_indices in prop::collection::vec(any::<Index>(), 0..40),
    ) {
        let body = fixture.encode_body();
        let (reply, finish, _) = decode_response(fixture.protocol, split_at_indices(&body, &split_indices)).unwrap();
        let expected = (fixture.thinking.concat(), fixture.text.concat(), Finish::Stop);
        prop_assert_eq!((reply.to_thinking_text(), reply.to_text(), finish), expected);
        let calls: Vec<_> = reply.iter_calls().map(|call| (&*call.name, &call.arguments)).collect();
        prop_assert_eq!(calls, [("act", &fixture.arguments)]);
        prop_assert_eq!(decode_response(fixture.protocol, body.chunks(1)).unwrap().0, reply);
    }

    #[test]
    fn truncated_stream_returns_an_error(fixture in generate_fixture(), split_index in any::<Index>()) {
        let body = fixture.encode_body();
        let truncated = &body[..split_index.index(body.trim_ascii_end().len())];
        prop_assert!(decode_response(fixture.protocol, [truncated]).is_err());
    }

    #[test]
    fn corrupt_stream_result_is_independent_of_chunk_boundaries(
        fixture in generate_fixture(),
        mutations in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
        split_indices in prop::collection::vec(any::<Index>(), 0..40),
    ) {
        let mut body = fixture.encode_body();
        for (index, byte) in mutations {
            *index.get_mut(&mut body) = byte;
        }
        let chunks = split_at_indices(&body, &split_indices);
        prop_assert_eq!(decode_response(fixture.protocol, chunks), decode_response(fixture.protocol, [&body[..]]));
    }
}

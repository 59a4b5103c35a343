//! Handles the tools in `extraBody` that the provider executes.

use serde_json::{Map, Value};

use crate::{Block, Reply};

/// Prefixes of the tool types that only read, that compute in the provider's sandbox, or whose calls are returned to
/// the caller. Gemini's types are compared in snake case.
#[rustfmt::skip]
const REPEATABLE_TYPES: &[&str] = &[
    "web_search", "web_fetch", "file_search", "x_search", "live_search", "browser_search", "tool_search",
    "google_search", "google_maps", "enterprise_web_search", "url_context", "retrieval", "openrouter_web_search",
    "image_generation", "code_interpreter", "code_execution", "advisor",
    "function", "custom", "bash", "text_editor", "computer", "memory", "local_shell", "apply_patch",
];

/// Returns true if `extra_body` offers a hosted tool that can act outside the provider. An unknown tool can.
pub(super) fn has_side_effects(extra_body: &Map<String, Value>) -> bool {
    let list_items = |field| extra_body.get(field).and_then(Value::as_array).into_iter().flatten();
    list_items("mcp_servers").next().is_some() || !list_items("tools").all(is_repeatable)
}

/// Excludes from the final output the text that only introduces a hosted tool's use, such as "Let me search."
pub(super) fn mark_introductions(reply: &mut Reply) {
    let is_hosted_call = |block: &Block| {
        let Block::Opaque { data } = block else { return false };
        data["type"].as_str().is_some_and(|name| name.ends_with("_tool_use") || name.ends_with("_call"))
            || ["executableCode", "toolCall"].iter().any(|field| data.get(field).is_some())
    };
    let is_text = |block: &Block| matches!(block, Block::Text { text, .. } if !text.trim().is_empty());
    let last_text_index = reply.blocks.iter().rposition(is_text).unwrap_or(0);
    let last_call_index = reply.blocks[..last_text_index].iter().rposition(is_hosted_call).unwrap_or(0);
    for block in &mut reply.blocks[..last_call_index] {
        if let Block::Text { text, data } = block {
            *block = Block::Commentary { text: std::mem::take(text), data: data.take() };
        }
    }
}

fn is_repeatable(tool: &Value) -> bool {
    let is_repeatable_type = |name: &str| {
        let name = heck::AsSnakeCase(name).to_string();
        REPEATABLE_TYPES.iter().any(|prefix| name.starts_with(prefix))
    };
    // A named container keeps its files, and one with a network policy can reach other hosts.
    let container = &tool["container"];
    if container.is_string() || !container["network_policy"].is_null() {
        return false;
    }
    match tool["type"].as_str() {
        Some(name) => is_repeatable_type(name),
        None if tool.get("input_schema").is_some() => true,
        None => tool.as_object().is_some_and(|fields| fields.keys().all(|name| is_repeatable_type(name))),
    }
}

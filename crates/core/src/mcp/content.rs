//! Converts MCP tool results and progress notifications to tool output.

use rmcp::model::{CallToolResult, ContentBlock, ListToolsResult, ProgressNotificationParam, ServerResult};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Image, ToolOutput};

pub(super) fn convert_tool_result(result: &CallToolResult) -> ToolOutput {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for block in &result.content {
        match block {
            ContentBlock::Text(block) => texts.push(block.text.clone()),
            other => match parse_image_block(&json!(other)) {
                Ok(image) => images.push(image),
                Err(text) => texts.push(text),
            },
        }
    }
    // Servers usually duplicate `structured_content` in a text block. The model receives only one copy.
    let is_duplicate = |structured: &&Value| {
        texts.iter().any(|text| {
            serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == **structured)
                || is_text_wrapper(structured, text)
        })
    };
    let structured =
        result.structured_content.as_ref().filter(|structured| !is_duplicate(structured)).map(Value::to_string);
    texts.extend(structured);
    let content = texts.join("\n");
    let is_error = result.is_error == Some(true);
    let error = is_error.then(|| content.clone()).filter(|error| !error.is_empty());
    // If `is_error` is true, the text goes into `error`, so that the model sees the call as failed.
    ToolOutput { success: !is_error, error, images, ..ToolOutput::text(if is_error { "" } else { &content }) }
}

/// Converts content blocks of unknown type to text blocks. Otherwise rmcp does not parse `result` as a
/// `CallToolResult`.
pub(super) fn repair_tool_result(result: &mut ServerResult) {
    let ServerResult::CustomResult(custom) = result else { return };
    let Some(blocks) = custom.0.get_mut("content").and_then(Value::as_array_mut) else { return };
    for block in blocks.iter_mut().filter(|block| ContentBlock::deserialize(&**block).is_err()) {
        *block = json!({ "type": "text", "text": block.to_string() });
    }
    if let Ok(repaired) = CallToolResult::deserialize(&custom.0) {
        *result = ServerResult::CallToolResult(repaired);
    }
}

/// Gives each tool in a listing an object as its `inputSchema`. rmcp rejects the whole listing if one tool lacks that.
pub(super) fn repair_tool_listing(result: &mut ServerResult) {
    let ServerResult::CustomResult(custom) = result else { return };
    let Some(tools) = custom.0.get_mut("tools").and_then(Value::as_array_mut) else { return };
    for tool in tools.iter_mut().filter(|tool| tool.is_object() && !tool["inputSchema"].is_object()) {
        tool["inputSchema"] = json!({ "type": "object" });
    }
    if let Ok(repaired) = ListToolsResult::deserialize(&custom.0) {
        *result = ServerResult::ListToolsResult(repaired);
    }
}

fn is_text_wrapper(structured: &Value, text: &str) -> bool {
    structured.as_object().is_some_and(|fields| fields.len() == 1 && fields.values().all(|value| value == text))
}

/// Returns `block` as an image if its format is supported. Otherwise `Err` contains its text representation.
fn parse_image_block(block: &Value) -> Result<Image, String> {
    let item = block.get("resource").unwrap_or(block);
    let get_field = |name: &str| item[name].as_str().unwrap_or_default();
    if let Some(text) = item["text"].as_str() {
        return Err(text.into());
    }
    let Some(data) = item["data"].as_str().or(item["blob"].as_str()) else { return Err(block.to_string()) };
    let format_placeholder =
        |_| format!("[{} content that cannot be shown]", [get_field("mimeType"), get_field("uri")].join(" ").trim());
    Image::try_from(format!("data:{};base64,{data}", get_field("mimeType"))).map_err(format_placeholder)
}

pub(super) fn format_progress(notification: &ProgressNotificationParam) -> String {
    let total = notification.total.map(|total| format!("/{total}")).unwrap_or_default();
    let message = notification.message.as_ref().map(|message| format!(" {message}")).unwrap_or_default();
    format!("[{}{total}]{message}\n", notification.progress)
}

//! Tests the workspace tools through the public Rust API.
#![cfg(feature = "workspace")]
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path};

use coderun_core::{
    Agent, AgentConfig, ToolOutput,
    runner::{Sandbox, Support},
    testing::ScriptedModel,
    workspace::{self, Options},
};
use serde_json::{Value, json};

async fn call_tool(directory: &Path, name: &str, args: Value) -> ToolOutput {
    let tools = workspace::tools(Options::default()).unwrap();
    tools.iter().find(|tool| *tool.name == *name).unwrap().call(args, directory).await
}

#[tokio::test]
async fn agent_edits_a_file_in_its_workspace() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.txt"), "one\r\ntwo\r\n").unwrap();
    let model = ScriptedModel::new()
        .calls("edit_file", json!({ "path": "a.txt", "oldText": "one\ntwo", "newText": "one\n2\n3" }))
        .says("Done.");
    let tools = workspace::tools(Options { command_needs_approval: Some(false), ..Options::default() }).unwrap();
    let agent = Agent::new(AgentConfig {
        tools,
        workspace: Some(directory.path().into()),
        ..AgentConfig::new("Editor", model)
    });
    assert!(agent.unwrap().run("Edit.").await.success());
    assert_eq!(fs::read_to_string(directory.path().join("a.txt")).unwrap(), "one\r\n2\r\n3\r\n");
}

#[tokio::test]
async fn tools_cannot_access_a_private_database() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    for name in ["runs.db", "runs.db-wal"] {
        fs::write(directory.join(name), "journal").unwrap();
    }
    workspace::register_private_database(&directory.join("runs.db")).unwrap();

    for tool in ["read_file", "write_file", "delete_file"] {
        let mut args = json!({ "path": "runs.db-wal" });
        if tool == "write_file" {
            args["content"] = json!("");
        }
        let output = call_tool(directory, tool, args).await;
        assert_eq!(output.error.unwrap(), "runs.db-wal: it may hold secrets, and is out of reach");
    }
    assert_eq!(
        call_tool(directory, "find_in_files", json!({ "query": "journal" })).await,
        ToolOutput::text("No line matches.")
    );
    if *Sandbox::get_support() == Support::Full {
        let output = call_tool(
            directory,
            "execute_command",
            json!({ "command": "cat runs.db runs.db-wal; rm -f runs.db 2>/dev/null" }),
        )
        .await;
        assert!(!output.success);
        assert_eq!(output.content.matches("Permission denied").count(), 2, "{}", output.content);
        assert!(!output.content.contains("journal"));
    } else {
        let tools = workspace::tools(Options::default()).unwrap();
        assert!(tools.iter().any(|tool| &*tool.name == "execute_command" && tool.needs_approval));
    }
    assert_eq!(fs::read_to_string(directory.join("runs.db")).unwrap(), "journal");
}

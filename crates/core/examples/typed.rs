//! A typed tool that requires approval, an event stream and typed output: `cargo run --example typed`.

use coderun_core::{Agent, Error, Event, Schema, Tool, testing::ScriptedModel};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
struct Booking {
    /// How many people will come.
    guests: u8,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct Confirmation {
    table: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let model = ScriptedModel::new().calls("book", json!({ "guests": 2 })).says(r#"{ "table": 7 }"#);
    let book = Tool::typed("book", "Books a table.", async |booking: Booking, _| {
        Ok(format!("Table 7, for {}.", booking.guests))
    });
    let agent = Agent::builder("Host", model)
        .tool(book)
        .needs_approval(["book"])
        .approver(async |call| call.args["guests"].as_u64() <= Some(8))
        .output_schema(Schema::of::<Confirmation>())
        .build()?;

    let mut stream = agent.stream("Book a table for two.");
    while let Some(event) = stream.next().await {
        if let Event::ToolResult { result, .. } = event {
            println!("{}", result.output.content);
        }
    }
    let confirmation: Confirmation = stream.result().await.output()?;
    println!("Go to table {}.", confirmation.table);
    Ok(())
}

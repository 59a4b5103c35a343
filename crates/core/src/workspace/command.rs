//! The `execute_command` tool, which runs a shell command on the runner. Dropping the call kills all of its processes.

use std::{collections::VecDeque, io, path::PathBuf, sync::Arc, time::Duration};

use coderun_runner::{CaptureResult, Command, Exit, Sandbox, Sink, Stream, Support, capture_output};
use serde::Deserialize;

use super::{
    adapter::{build_parameter_schema, run_in_workspace},
    env_files::select_untracked_files,
    options::Options,
    root::{WorkspaceRoot, list_private_files},
};
use crate::{Error, Hook, Tool, ToolCall, ToolOutput};

/// Size limit for the head and for the tail of the output. Their sum is below the default `maxToolOutputChars`.
const HEAD_TAIL_BYTES: usize = 24_000;

/// Limit on the bytes that one command streams as `tool_output` events.
const MAX_STREAMED_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
struct CommandArgs {
    command: String,
}

pub(super) fn create_tool(options: &Arc<Options>) -> Tool {
    let is_enforced = options.sandbox.is_some() && *Sandbox::get_support() == Support::Full;
    let timeout_seconds = options.command_timeout.as_secs_f64();
    let sandbox_note = if is_enforced {
        " It is sandboxed, so .env files may be unreadable, and .git and the network may be closed."
    } else {
        ""
    };
    let description = format!(
        "Runs a shell command in the workspace, with no input, for at most {timeout_seconds} s. Nothing that it starts outlives it.{sandbox_note}"
    );
    let shared_options = options.clone();
    let schema = build_parameter_schema(&[("command", "string", "The command line, for sh -c.")]);
    let tool = Tool::from_hook(
        "execute_command",
        &description,
        schema,
        Hook::new(move |call| execute_command(shared_options.clone(), call)),
    );
    Tool { is_ordered: true, needs_approval: options.command_needs_approval.unwrap_or(!is_enforced), ..tool }
}

async fn execute_command(options: Arc<Options>, call: ToolCall) -> Result<ToolOutput, Error> {
    let CommandArgs { command } = call.parse_args()?;
    let shared_options = options.clone();
    let (mut command, env_files) =
        run_in_workspace(&options, &call, move |workspace| build_command(workspace, &shared_options, command))
            .await
            .map_err(Error::tool)?;
    let untracked_files = select_untracked_files(&command, env_files).await;
    if let Some(sandbox) = &mut command.sandbox {
        sandbox.masked.extend(untracked_files);
    }
    let process = command.spawn(false).await.map_err(Error::tool)?;
    let mut collector = OutputCollector::new(&call);
    let captured = capture_output(process, &mut collector, tokio::time::sleep(options.command_timeout)).await;
    let error = format_command_error(captured, options.command_timeout);
    Ok(ToolOutput { success: error.is_none(), error, ..ToolOutput::text(collector.into_text()) })
}

/// Builds the command for `command_line`. Also returns the `.env` files that it could access.
///
/// Without `Support::Full`, the command has been approved, and runs with the restrictions that are available.
fn build_command(
    workspace: &WorkspaceRoot,
    options: &Options,
    command_line: String,
) -> io::Result<(Command, Vec<PathBuf>)> {
    let mut env_files = Vec::new();
    let mut sandbox = options.sandbox.clone().filter(|_| !matches!(Sandbox::get_support(), Support::None(_)));
    if let Some(sandbox) = sandbox.as_mut().filter(|_| *Sandbox::get_support() == Support::Full) {
        let protected =
            workspace.find_protected_paths_for_command(sandbox.allow_read.iter().chain(&sandbox.allow_write))?;
        sandbox.read_only.extend(protected.read_only);
        sandbox.masked.extend(list_private_files());
        env_files = protected.masked;
        let git_grants = if options.allow_git_writes { &mut sandbox.allow_write } else { &mut sandbox.allow_read };
        git_grants.extend(workspace.find_git_directories().into_iter().flatten());
    }
    let argv = vec!["/bin/sh".into(), "-c".into(), command_line.into()];
    Ok((
        Command { argv, workspace: workspace.root.clone(), environment: options.environment.clone(), sandbox },
        env_files,
    ))
}

fn format_command_error(captured: CaptureResult<()>, timeout: Duration) -> Option<String> {
    match (captured.exit, captured.read_error) {
        (Err(error), _) | (_, Some(error)) => Some(error.to_string()),
        _ if captured.stop_reason.is_some() => {
            Some(format!("The command timed out after {} s, and was killed.", timeout.as_secs_f64()))
        }
        (Ok(Exit { code: Some(0), .. }), _) => None,
        (Ok(Exit { code: Some(code), .. }), _) => Some(format!("The command exited with code {code}.")),
        (Ok(Exit { signal, .. }), _) => {
            Some(format!("The command was ended by signal {}.", signal.unwrap_or_default()))
        }
    }
}

/// Collects stdout and stderr in arrival order. Keeps the head and tail for the model, and streams chunks to the
/// caller.
struct OutputCollector<'a> {
    call: &'a ToolCall,
    /// One decoder per stream, because a read can end inside a multi-byte character.
    decoders: [encoding_rs::Decoder; 2],
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total_bytes: usize,
}

impl<'a> OutputCollector<'a> {
    fn new(call: &'a ToolCall) -> Self {
        let decoders = [(); 2].map(|()| encoding_rs::UTF_8.new_decoder_without_bom_handling());
        Self { call, decoders, head: Vec::new(), tail: VecDeque::new(), total_bytes: 0 }
    }

    fn into_text(mut self) -> String {
        let omitted_bytes = self.total_bytes - self.head.len() - self.tail.len();
        if omitted_bytes > 0 {
            self.head.extend(format!("\n[... {omitted_bytes} bytes cut ...]\n").bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
}

impl Sink for OutputCollector<'_> {
    async fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let (head_bytes, remaining_bytes) = bytes.split_at((HEAD_TAIL_BYTES - self.head.len()).min(bytes.len()));
        self.head.extend_from_slice(head_bytes);
        self.tail.extend(&remaining_bytes[remaining_bytes.len().saturating_sub(HEAD_TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(HEAD_TAIL_BYTES));
        if self.total_bytes < MAX_STREAMED_BYTES {
            let decoder = &mut self.decoders[stream as usize];
            let mut chunk = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            let _ = decoder.decode_to_string(bytes, &mut chunk, false);
            if !chunk.is_empty() {
                self.call.emit_output(chunk).await;
            }
        }
        self.total_bytes = self.total_bytes.saturating_add(bytes.len());
    }
}

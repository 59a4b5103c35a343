//! The executor thread that all runs share. It starts on first use and never keeps the Node.js process alive. One
//! thread has less overhead than two.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

/// Subagent futures are polled on their parents' stack, and unoptimised stack frames are large.
const STACK_BYTES: usize = 16 << 20;

static HANDLE: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().thread_name("coderun-io").build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("coderun".into()).stack_size(STACK_BYTES);
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

pub fn get_handle() -> napi::Result<&'static Handle> {
    HANDLE.as_ref().map_err(|error| napi::Error::from_reason(format!("The agent thread could not start: {error}")))
}

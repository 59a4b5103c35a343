//! Hashes each request for records and replay. Each message is hashed once, so the cost per run is linear.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::{
    Tools,
    journal::entry::Fingerprint,
    run::{driver::Driver, tool_snapshot::ToolSnapshot},
    util::hashing::{compute_sha256, encode_hex},
};

#[derive(Default)]
pub(super) struct RequestHashState {
    message_hasher: Sha256,
    message_count: usize,
    tools: Option<(Tools, String)>,
}

impl Driver<'_> {
    pub(super) fn build_fingerprint(
        &self,
        system_prompt: &str,
        snapshot: &ToolSnapshot,
        hash_state: &mut RequestHashState,
    ) -> Option<Arc<Fingerprint>> {
        let include_prompt_text = self.run.settings.include_prompt_text?;
        let state = self.state.lock();
        for message in
            state.messages.iter().skip(std::mem::replace(&mut hash_state.message_count, state.messages.len()))
        {
            hash_state.message_hasher.update(serde_json::to_vec(message).unwrap_or_default());
        }
        let cached_hash =
            hash_state.tools.take().filter(|(tools, _)| Arc::ptr_eq(tools, &snapshot.tools)).map(|(_, hash)| hash);
        let tools = cached_hash.is_none().then(|| snapshot.hash_tools());
        let tools_hash = cached_hash.unwrap_or_else(|| compute_sha256(&serde_json::to_vec(&tools).unwrap_or_default()));
        hash_state.tools = Some((snapshot.tools.clone(), tools_hash.clone()));
        let max_messages = snapshot.agent.config().max_history_messages;
        let mut message_hasher = hash_state.message_hasher.clone();
        if let Some(max_messages) = max_messages {
            message_hasher.update(max_messages.to_string());
        }

        Some(Arc::new(Fingerprint {
            prompt_hash: compute_sha256(system_prompt.as_bytes()),
            prompt_text: include_prompt_text.then(|| system_prompt.into()),
            tools_hash,
            tools,
            messages_hash: encode_hex(&message_hasher.finalize()),
            message_count: state.window.select_messages(&state.messages, max_messages).len(),
        }))
    }
}

//! Collects the secrets in journal entries, for redacting the log and the record.

use crate::{
    journal::{entry::Entry, reducer::State},
    redaction::redactor::Redactor,
};

impl Redactor {
    /// Collects the secrets from the tool arguments in `entry`, which must already be applied to `state`.
    pub fn collect_entry_secrets(&mut self, entry: &Entry, state: &State) {
        match entry {
            Entry::Replied { .. } => {
                state
                    .get_turn_calls()
                    .iter()
                    .filter_map(|call| call.args.as_ref().ok())
                    .for_each(|args| self.collect_secrets(args));
            }
            Entry::Started { history, .. } => self.collect_secrets_from_messages(history),
            Entry::ApprovalResolved { details, .. } => {
                if let Some(args) = &details.args {
                    self.collect_secrets(args);
                }
            }
            _ => {}
        }
    }
}

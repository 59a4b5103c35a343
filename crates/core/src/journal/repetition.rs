//! Detects a model that repeats a refused tool call without making progress.

use super::call_state::CallState;

/// The number of turns in which the same call may be refused.
pub(crate) const MAX_REFUSALS: usize = 4;

/// Returns a call of the last turn in `calls` that was refused in `MAX_REFUSALS` turns.
///
/// A turn that executed something else, without that call, restarts the count: it may have removed the cause.
pub(super) fn find_repeated_refusal(calls: &[CallState]) -> Option<&CallState> {
    let iter_turns = || calls.chunk_by(|left, right| left.key.turn == right.key.turn).rev();
    let is_repeated = |call: &&CallState| {
        let is_same_refusal =
            |other: &CallState| other.is_refused && other.name == call.name && other.args == call.args;
        let without_progress = iter_turns()
            .take_while(|turn| turn.iter().any(is_same_refusal) || turn.iter().all(|other| other.is_refused));
        without_progress.filter(|turn| turn.iter().any(is_same_refusal)).nth(MAX_REFUSALS - 1).is_some()
    };
    iter_turns().next()?.iter().filter(|call| call.is_refused).find(is_repeated)
}

//! The state of every agent in one run, keyed by scope. Only this module applies entries to an active run.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    entry::{Entry, Scope, extend_scope, format_scope_path},
    reducer::State,
    views::log::Log,
};
use crate::Event;

#[derive(Default)]
pub(crate) struct ScopeStates(Mutex<BTreeMap<Scope, Arc<Mutex<State>>>>);

impl ScopeStates {
    pub fn get_or_create(&self, scope: &Scope) -> Arc<Mutex<State>> {
        self.0.lock().entry(scope.clone()).or_default().clone()
    }

    pub fn contains(&self, scope: &Scope) -> bool {
        self.0.lock().contains_key(scope)
    }

    pub fn remove(&self, scope: &Scope) {
        self.0.lock().remove(scope);
    }

    /// Applies `entry` to the state at `scope`. A `Spent` entry is also charged to every ancestor scope, and `Retried`
    /// also applies to the subagents that had not finished.
    pub fn apply_entry(&self, scope: &Scope, entry: &Entry, log: Option<&Log>) {
        let state = self.get_or_create(scope);
        match log {
            Some(log) => log.apply_and_log(scope, entry, &mut state.lock()),
            None => state.lock().apply_entry(entry),
        }
        if *entry == Entry::Retried {
            for (_, subagent_state) in self.list_active_states().into_iter().skip(1) {
                subagent_state.lock().apply_entry(entry);
            }
        }
        if let Entry::Spent { usage } = entry {
            for depth in 0..scope.len() {
                self.get_or_create(&scope[..depth].into()).lock().charge_usage(*usage);
            }
        }
    }

    pub fn list_states(&self) -> Vec<(Scope, Arc<Mutex<State>>)> {
        self.0.lock().iter().map(|(scope, state)| (scope.clone(), state.clone())).collect()
    }

    /// Returns the states of the agents that have not ended and whose parent call is still unfinished.
    pub fn list_active_states(&self) -> Vec<(Scope, Arc<Mutex<State>>)> {
        let mut active: BTreeMap<Scope, Arc<Mutex<State>>> = BTreeMap::new();
        for (scope, state) in self.0.lock().iter() {
            let is_awaited = scope.split_last().is_none_or(|(key, parent)| {
                active
                    .get(parent)
                    .is_some_and(|parent| parent.lock().find_call(*key).is_some_and(|call| call.get_output().is_none()))
            });
            if is_awaited && state.lock().ended.is_none() {
                active.insert(scope.clone(), state.clone());
            }
        }
        active.into_iter().collect()
    }

    /// Sets the `scope` of a subagent's event that database version 1 stored without one.
    pub fn restore_event_scope(&self, mut event: &mut Event) {
        let mut scope = Scope::default();
        while let Event::SubagentEvent { id, scope: path, event: inner_event, .. } = event {
            let Some(key) =
                self.get_or_create(&scope).lock().calls.iter().find(|call| call.id == *id).map(|call| call.key)
            else {
                return;
            };
            scope = extend_scope(&scope, key);
            *path = format_scope_path(&scope).into();
            event = inner_event;
        }
    }

    /// Wraps `event` once for each subagent on the path to `scope`, as that subagent's emitter would.
    pub fn nest_event(&self, scope: &Scope, mut event: Event) -> Event {
        for (depth, key) in scope.iter().enumerate().rev() {
            let child: Scope = scope[..=depth].into();
            let parent = self.get_or_create(&scope[..depth].into());
            let id = parent.lock().calls.iter().rfind(|call| call.key == *key).map(|call| call.id.clone());
            let subagent = self.get_or_create(&child).lock().agents.first().cloned();
            event = Event::SubagentEvent {
                subagent: subagent.unwrap_or_default(),
                id: id.unwrap_or_default(),
                scope: format_scope_path(&child).into(),
                event: Box::new(event),
            };
        }
        event
    }
}

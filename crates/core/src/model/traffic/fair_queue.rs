//! A queue that serves tenants in rotation, and each tenant's items in key order.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

pub(super) type TenantId = Option<Arc<str>>;

pub(super) struct FairQueue<K, T> {
    /// The tenants that have items, next first.
    rotation: VecDeque<TenantId>,
    items_by_tenant: HashMap<TenantId, BTreeMap<K, T>>,
}

impl<K, T> Default for FairQueue<K, T> {
    fn default() -> Self {
        Self { rotation: VecDeque::new(), items_by_tenant: HashMap::new() }
    }
}

impl<K: Ord, T> FairQueue<K, T> {
    pub fn is_empty(&self) -> bool {
        self.rotation.is_empty()
    }

    pub fn push(&mut self, tenant_id: TenantId, key: K, item: T) {
        let items = self.items_by_tenant.entry(tenant_id.clone()).or_default();
        if items.is_empty() {
            self.rotation.push_back(tenant_id);
        }
        items.insert(key, item);
    }

    pub fn peek(&self) -> Option<&T> {
        self.items_by_tenant.get(self.rotation.front()?)?.values().next()
    }

    /// Removes the next item, and moves its tenant to the end of the rotation.
    pub fn pop(&mut self) -> Option<T> {
        let tenant_id = self.rotation.pop_front()?;
        let items = self.items_by_tenant.get_mut(&tenant_id)?;
        let (_, item) = items.pop_first()?;
        if items.is_empty() {
            self.items_by_tenant.remove(&tenant_id);
        } else {
            self.rotation.push_back(tenant_id);
        }
        Some(item)
    }

    /// Removes the item at `key`. Its tenant keeps its position in the rotation, if it has more items.
    pub fn remove(&mut self, tenant_id: &TenantId, key: &K) {
        let Some(items) = self.items_by_tenant.get_mut(tenant_id) else { return };
        items.remove(key);
        if items.is_empty() {
            self.items_by_tenant.remove(tenant_id);
            self.rotation.retain(|other| other != tenant_id);
        }
    }
}

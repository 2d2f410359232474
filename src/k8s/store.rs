//! The objects that an informer holds. Each has its own key, so the table holds only pointers.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::model::{HashSet, Object, ObjectKey};

pub struct Store<T>(HashSet<ByKey<T>>);

struct ByKey<T>(Arc<T>);

impl<T: Object> Borrow<ObjectKey> for ByKey<T> {
    fn borrow(&self) -> &ObjectKey {
        &self.0.meta().key
    }
}

impl<T: Object> Hash for ByKey<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.meta().key.hash(hasher);
    }
}

impl<T: Object> PartialEq for ByKey<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.meta().key == other.0.meta().key
    }
}

impl<T: Object> Eq for ByKey<T> {}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: Object> Store<T> {
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<T>> {
        self.0.get(key).map(|it| &it.0)
    }

    pub fn contains_key(&self, key: &ObjectKey) -> bool {
        self.0.contains(key)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Arc<T>> + Clone {
        self.0.iter().map(|it| &it.0)
    }

    /// Returns the object that it replaces.
    pub(super) fn insert(&mut self, object: Arc<T>) -> Option<Arc<T>> {
        self.0.replace(ByKey(object)).map(|it| it.0)
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Arc<T>> {
        self.0.take(key).map(|it| it.0)
    }
}

//! Orders objects by `resourceVersion`, so that a stale watch event or response never replaces a newer object.

use std::ops::Deref;
use std::sync::Arc;

use kube::Resource;

use crate::model::RunnerPod;

/// A `metadata.resourceVersion`. It increases with each write to any object of the kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceVersion(u128);

impl ResourceVersion {
    /// A missing or malformed `text` parses as 0, the oldest `resourceVersion`.
    pub fn parse(text: Option<&str>) -> Self {
        Self(text.and_then(|text| text.parse().ok()).unwrap_or_default())
    }

    /// Returns true if an object of this version must replace `cached_version`.
    pub fn supersedes(self, cached_version: Option<Self>) -> bool {
        cached_version.is_none_or(|cached_version| self > cached_version)
    }
}

pub trait Versioned {
    fn get_name(&self) -> &str;
    fn get_uid(&self) -> &str;
    fn get_version(&self) -> ResourceVersion;
    /// Removes fields that the controller never reads.
    fn strip_unused_fields(&mut self) {}
    /// Reuses the allocations of an earlier version of the object, which other tasks may retain.
    fn share_unchanged_fields(&mut self, _previous_object: &Self) {}
}

impl Versioned for RunnerPod {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn get_uid(&self) -> &str {
        &self.uid
    }

    fn get_version(&self) -> ResourceVersion {
        ResourceVersion::parse(Some(&self.resource_version))
    }

    fn share_unchanged_fields(&mut self, previous_object: &Self) {
        if self.run_config == previous_object.run_config {
            self.run_config.clone_from(&previous_object.run_config);
        }
    }
}

impl<K: Resource> Versioned for K {
    fn get_name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn get_uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn get_version(&self) -> ResourceVersion {
        ResourceVersion::parse(self.meta().resource_version.as_deref())
    }

    fn strip_unused_fields(&mut self) {
        self.meta_mut().managed_fields = None;
        if let Some(annotations) = &mut self.meta_mut().annotations {
            annotations.remove(LAST_APPLIED_ANNOTATION);
        }
    }
}

const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The newest known version of each object, by name. Each mutating method returns whether it changed the list.
pub struct VersionedList<T>(Vec<Arc<T>>);

impl<T> Default for VersionedList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for VersionedList<T> {
    type Target = [Arc<T>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Versioned> VersionedList<T> {
    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        self.0.iter().find(|cached_object| cached_object.get_name() == name)
    }

    pub fn insert(&mut self, mut object: T) -> bool {
        if let Some(cached_object) = self.get(object.get_name()) {
            if !object.get_version().supersedes(Some(cached_object.get_version())) {
                return false;
            }
            object.share_unchanged_fields(cached_object);
        }
        object.strip_unused_fields();
        self.0.retain(|cached_object| cached_object.get_name() != object.get_name());
        self.0.push(Arc::new(object));
        true
    }

    /// Stores the response to a write, unless a watch has already reported the deletion of the object.
    pub fn update(&mut self, object: T) -> bool {
        self.get(object.get_name()).is_some() && self.insert(object)
    }

    pub fn remove(&mut self, uid: &str) -> bool {
        self.retain(|cached_object| cached_object.get_uid() != uid)
    }

    pub fn retain(&mut self, predicate: impl Fn(&T) -> bool) -> bool {
        let previous_object_count = self.0.len();
        self.0.retain(|cached_object| predicate(cached_object));
        self.0.len() != previous_object_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pod(uid: &str, resource_version: u32) -> RunnerPod {
        RunnerPod {
            name: "p".into(),
            uid: uid.into(),
            resource_version: resource_version.to_string(),
            ..RunnerPod::default()
        }
    }

    #[test]
    fn a_stale_watch_event_does_not_undo_a_write() {
        let mut pods = VersionedList::default();
        assert!(pods.insert(build_pod("a", 10)));
        assert!(!pods.insert(build_pod("a", 9)));
        assert!(!pods.insert(build_pod("a", 10)));
        assert_eq!(pods.get("p").unwrap().resource_version, "10");
    }

    #[test]
    fn a_stale_response_does_not_restore_a_deleted_object() {
        let mut pods = VersionedList::default();
        pods.insert(build_pod("a", 1));
        assert!(pods.remove("a"));
        assert!(!pods.update(build_pod("a", 2)));
    }

    #[test]
    fn removal_by_uid_keeps_a_newer_object_of_the_same_name() {
        let mut pods = VersionedList::default();
        pods.insert(build_pod("new", 5));
        assert!(!pods.remove("old"));
    }
}

//! The digests of the sources in use. Each is read once per change, however many workloads use it.
//!
//! A workload is entered as a user before the source is read, so no change can fall between the two.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use keyturn_common::api::MetadataOf;
use keyturn_common::apiserver;
use keyturn_common::references::{Source, SourceKind};
use kube::api::ListParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::contents::{Contents, DigestKey, Object};
use crate::reloader::Pattern;
use crate::workloads::Id;

/// `None` if the source does not exist.
pub type Reading = Option<Arc<Contents>>;

pub struct Sources {
    client: Client,
    key: DigestKey,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    slots: HashMap<Source, Slot>,
    used: HashMap<Id, Vec<Source>>,
    patterns: HashMap<Id, Vec<Pattern>>,
}

#[derive(Default)]
struct Slot {
    users: BTreeSet<Id>,
    /// Replaced on a change, so that a read under way cannot fill in what is already old.
    reading: Arc<OnceCell<Reading>>,
}

impl Sources {
    pub fn new(client: &Client, key: DigestKey) -> Self {
        Self { client: client.clone(), key, index: Mutex::default() }
    }

    /// A live read, values and all.
    pub async fn fetch(&self, source: &Source) -> kube::Result<Option<Object>> {
        // The API server does not check the names in volumes, and this one goes into a path.
        if Source::checked(source.kind, &source.namespace, &source.name).is_none() {
            return Ok(None);
        }
        Api::namespaced_with(self.client.clone(), &source.namespace, &source.kind).get_opt(&source.name).await
    }

    /// Reads a source for a workload, which from now on hears of its changes.
    pub async fn read(&self, user: &Id, source: &Source) -> kube::Result<Reading> {
        let reading = self.index.lock().enter(user, source);
        let digest = |object| Arc::new(Contents::new(&self.key, source, &object));
        reading.get_or_try_init(async || Ok(self.fetch(source).await?.map(digest))).await.cloned()
    }

    /// The sources that match now. The workload hears of any that comes to match.
    pub async fn matching(&self, user: &Id, patterns: &[Pattern]) -> kube::Result<Vec<Source>> {
        match patterns {
            [] => self.index.lock().patterns.remove(user),
            _ => self.index.lock().patterns.insert(user.clone(), patterns.to_vec()),
        };
        let mut found = Vec::new();
        for kind in SourceKind::ALL.into_iter().filter(|kind| patterns.iter().any(|it| it.kind == *kind)) {
            let api = Api::namespaced_with(self.client.clone(), &user.key.namespace, &kind);
            let visit = |object: MetadataOf<Object>| {
                let source = Source::new(kind, &user.key.namespace, object.metadata.name());
                found.extend(patterns.iter().any(|it| it.matches(&source)).then_some(source));
            };
            apiserver::for_each(api, ListParams::default(), visit).await?;
        }
        Ok(found)
    }

    /// Ends a workload's use of the sources that `keep` rejects.
    pub fn retain(&self, user: &Id, keep: impl Fn(&Source) -> bool) {
        self.index.lock().retain(user, keep);
    }

    pub fn forget(&self, user: &Id) {
        self.retain(user, |_| false);
        self.index.lock().patterns.remove(user);
    }

    /// Drops what is known of a source, and names the workloads that must look again.
    pub fn touch(&self, source: &Source) -> Vec<Id> {
        let Index { slots, patterns, .. } = &mut *self.index.lock();
        let matches = patterns.iter().filter(|(_, patterns)| patterns.iter().any(|it| it.matches(source)));
        slots
            .get_mut(source)
            .into_iter()
            .flat_map(Slot::reset)
            .chain(matches.map(|(id, _)| id))
            .cloned()
            .collect()
    }

    /// [`Self::touch`] for every source of a kind.
    pub fn touch_all(&self, kind: SourceKind) -> Vec<Id> {
        let Index { slots, patterns, .. } = &mut *self.index.lock();
        let of_kind = slots.iter_mut().filter(|(source, _)| source.kind == kind);
        of_kind.flat_map(|(_, slot)| slot.reset()).chain(patterns.keys()).cloned().collect()
    }
}

impl Slot {
    fn reset(&mut self) -> &BTreeSet<Id> {
        self.reading = Arc::default();
        &self.users
    }
}

impl Index {
    fn enter(&mut self, user: &Id, source: &Source) -> Arc<OnceCell<Reading>> {
        let slot = self.slots.entry(source.clone()).or_default();
        if slot.users.insert(user.clone()) {
            self.used.entry(user.clone()).or_default().push(source.clone());
        }
        slot.reading.clone()
    }

    fn retain(&mut self, user: &Id, keep: impl Fn(&Source) -> bool) {
        let Some(used) = self.used.get_mut(user) else { return };
        for source in used.extract_if(.., |source| !keep(source)) {
            if self
                .slots
                .get_mut(&source)
                .is_some_and(|slot| slot.users.remove(user) && slot.users.is_empty())
            {
                self.slots.remove(&source);
            }
        }
        if used.is_empty() {
            self.used.remove(user);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::secret;

    #[test]
    fn a_source_is_remembered_only_while_some_workload_uses_it() {
        let [a, b] = ["Deployment/n/a", "DaemonSet/n/b"].map(|id| Id::parse(id).unwrap());
        let mut index = Index::default();
        let shared = index.enter(&a, &secret("shared"));
        index.enter(&a, &secret("own"));
        assert!(Arc::ptr_eq(&shared, &index.enter(&b, &secret("shared"))));
        index.retain(&a, |_| false);
        assert_eq!(index.slots.keys().collect::<Vec<_>>(), [&secret("shared")]);
        index.retain(&b, |_| false);
        assert!(index.slots.is_empty() && index.used.is_empty());
    }
}

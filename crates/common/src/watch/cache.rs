//! A cache of what matters about each watched object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::object::Object;
use super::stream::{Notice, Selection};
use crate::task::{self, Task};
use crate::{Key, text};

/// Kept current until the last clone is dropped.
pub struct Cache<V> {
    shared: Arc<Shared<V>>,
    _watch: Arc<Task>,
}

impl<V> Clone for Cache<V> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), _watch: self._watch.clone() }
    }
}

type Listener<V> = Box<dyn Fn(&Key, Option<&V>, Option<&V>) + Send + Sync>;

struct Shared<V> {
    store: RwLock<Store<V>>,
    listeners: RwLock<Vec<Listener<V>>>,
    health: watch::Sender<Health>,
    changed: watch::Sender<()>,
}

#[derive(Clone, Default, PartialEq)]
enum Health {
    #[default]
    Pending,
    Synced,
    Refused(String),
}

struct Store<V> {
    objects: BTreeMap<Key, (u64, Arc<V>)>,
    malformed: BTreeMap<Key, String>,
    /// The newest version that the watch has delivered.
    watched: u64,
}

/// The values before and after a change.
type Change<V> = (Option<Arc<V>>, Option<Arc<V>>);

impl<V: PartialEq> Store<V> {
    /// An equal value is not a change, and the older copy is kept.
    fn put(&mut self, key: &Key, version: u64, value: Option<V>) -> Option<Change<V>> {
        let Some(value) = value else { return self.objects.remove(key).map(|(_, old)| (Some(old), None)) };
        if let Some((held, _)) = self.objects.get_mut(key).filter(|(_, old)| **old == value) {
            *held = version;
            return None;
        }
        let value = Arc::new(value);
        let old = self.objects.insert(key.clone(), (version, value.clone()));
        Some((old.map(|(_, old)| old), Some(value)))
    }

    /// Whether [`Cache::remember`] has stored something later than this version.
    fn is_ahead_of(&self, key: &Key, version: u64) -> bool {
        self.objects.get(key).is_some_and(|(held, _)| version != 0 && *held > version)
    }
}

impl<V: PartialEq + Send + Sync + 'static> Cache<V> {
    pub(super) fn follow(
        selection: Selection,
        parse: impl Fn(&Object) -> serde_json::Result<Option<V>> + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new(Shared {
            store: RwLock::new(Store { objects: BTreeMap::new(), malformed: BTreeMap::new(), watched: 0 }),
            listeners: RwLock::default(),
            health: watch::Sender::default(),
            changed: watch::Sender::new(()),
        });
        let (kind, plural) = (selection.resource.kind.clone(), selection.resource.plural.clone());
        let read = move |object: &Object| {
            let cause = |error| text::bounded(&format!("{kind} {} is malformed: {error}", object.key()), 400);
            parse(object).map_err(cause)
        };
        let (mut events, filled, mut listed) = (selection.events(), shared.clone(), BTreeSet::new());
        let task = task::essential(plural, async move {
            while let Some(event) = events.next().await {
                filled.apply(event, &read, &mut listed);
            }
        });
        Self { shared, _watch: Arc::new(task) }
    }
}

impl<V: PartialEq> Shared<V> {
    fn apply(
        &self,
        notice: Notice,
        read: &dyn Fn(&Object) -> Result<Option<V>, String>,
        listed: &mut BTreeSet<Key>,
    ) {
        match notice {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                self.set(&object.key(), object.version(), read(&object));
                listed.insert(object.key());
            }
            Ok(Event::InitDone) => {
                let listed = std::mem::take(listed);
                let store = self.store.read();
                let known = store.objects.keys().chain(store.malformed.keys());
                let gone: Vec<Key> = known.filter(|key| !listed.contains(key)).cloned().collect();
                drop(store);
                gone.iter().for_each(|key| self.set(key, 0, Ok(None)));
                self.set_health(Health::Synced);
            }
            Ok(Event::Apply(object) | Event::Delete(object))
                if self.store.read().is_ahead_of(&object.key(), object.version()) => {}
            Ok(Event::Apply(object)) => self.set(&object.key(), object.version(), read(&object)),
            Ok(Event::Delete(object)) => self.set(&object.key(), object.version(), Ok(None)),
            Err(cause) => self.set_health(Health::Refused(cause)),
        }
    }

    fn set(&self, key: &Key, version: u64, value: Result<Option<V>, String>) {
        let mut store = self.store.write();
        store.watched = store.watched.max(version);
        let was_malformed = store.malformed.remove(key).is_some();
        let value = value.unwrap_or_else(|cause| {
            tracing::warn!("{cause}");
            store.malformed.insert(key.clone(), cause);
            None
        });
        let concerns_malformed = was_malformed || store.malformed.contains_key(key);
        let change = store.put(key, version, value);
        drop(store);
        if let Some((old, new)) = &change {
            self.listeners.read().iter().for_each(|listener| listener(key, old.as_deref(), new.as_deref()));
        }
        if change.is_some() || concerns_malformed {
            self.changed.send_replace(());
        }
    }

    fn set_health(&self, health: Health) {
        if self.health.send_replace(health.clone()) != health {
            self.changed.send_replace(());
        }
    }
}

impl<V: PartialEq> Cache<V> {
    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.shared.store.read().objects.get(key).map(|(_, value)| value.clone())
    }

    /// Every value, in the order of the keys.
    pub fn values(&self) -> Vec<Arc<V>> {
        self.shared.store.read().objects.values().map(|(_, value)| value.clone()).collect()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.shared.store.read().objects.keys().cloned().collect()
    }

    /// The object of a watch by name, or why it cannot be known.
    pub fn only(&self) -> Result<Option<Arc<V>>, String> {
        let malformed = self.shared.store.read().malformed.values().next().cloned();
        match self.refusal().or(malformed) {
            Some(cause) => Err(cause),
            None => Ok(self.values().pop()),
        }
    }

    /// Why the cache cannot be trusted, if it cannot.
    pub fn refusal(&self) -> Option<String> {
        match &*self.shared.health.borrow() {
            Health::Pending => Some("the API server has not answered yet".to_owned()),
            Health::Synced => None,
            Health::Refused(cause) => Some(cause.clone()),
        }
    }

    /// The objects that could not be parsed, with the reason. They are absent from the cache.
    pub fn malformed(&self) -> BTreeMap<Key, String> {
        self.shared.store.read().malformed.clone()
    }

    /// Waits until the cache is complete.
    pub async fn synced(&self) {
        let _ = self.shared.health.subscribe().wait_for(|health| *health == Health::Synced).await;
    }

    /// Waits until the cache is complete or the server has refused it.
    pub async fn answered(&self) {
        let _ = self.shared.health.subscribe().wait_for(|health| *health != Health::Pending).await;
    }

    /// Calls the function with the key, the old value and the new one after each change that the watch brings.
    pub fn on_change(&self, listener: impl Fn(&Key, Option<&V>, Option<&V>) + Send + Sync + 'static) {
        self.shared.listeners.write().push(Box::new(listener));
    }

    /// Signals any later change, of an object or of the cache's health.
    pub fn changes(&self) -> Changes {
        self.shared.changed.subscribe().into()
    }

    /// Stores the answer to one's own write or read, so that the next pass does not act on an older
    /// object. Listeners are not called, then or when the watch brings the same value.
    pub fn remember(&self, key: &Key, resource_version: &str, value: V) {
        let mut store = self.shared.store.write();
        let version = resource_version.parse().unwrap_or(0);
        if version > store.watched && !store.is_ahead_of(key, version) {
            store.put(key, version, Some(value));
        }
    }
}

/// Wakes its owner when any of some caches has changed since the last wake.
#[derive(Default)]
pub struct Changes(Vec<watch::Receiver<()>>);

impl From<watch::Receiver<()>> for Changes {
    fn from(receiver: watch::Receiver<()>) -> Self {
        Self(vec![receiver])
    }
}

impl FromIterator<Changes> for Changes {
    fn from_iter<I: IntoIterator<Item = Changes>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|changes| changes.0).collect())
    }
}

impl Changes {
    pub async fn next(&mut self) {
        while !self.0.is_empty() {
            let waits = self.0.iter_mut().map(|receiver| Box::pin(receiver.changed()));
            let (outcome, index, _) = futures::future::select_all(waits).await;
            if outcome.is_ok() {
                return self.0.iter_mut().for_each(watch::Receiver::mark_unchanged);
            }
            self.0.swap_remove(index);
        }
        std::future::pending().await
    }
}

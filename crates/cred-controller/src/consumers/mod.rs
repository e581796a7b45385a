//! Who consumes a Secret whose old credential is draining, or whose key is to become a role.
//!
//! Pods are watched only in the namespaces where a request waits for them, and workloads only while any does. A watch
//! ends with the last [`Interest`] in it.

mod interests;
mod pod_watch;
mod profiles;
mod workloads;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::queue::Queue;
use keyturn_rules::claim::Claims;
use keyturn_rules::failure::Result;
use keyturn_rules::fit::Needs;
use keyturn_rules::holders::Consumer;
use kube::Client;

use self::interests::{Interests, Registration, Topic};
use self::pod_watch::PodWatch;
use self::profiles::Profiles;
use self::workloads::Workloads;

pub struct Consumers {
    client: Client,
    shared_namespaces: Vec<String>,
    interests: Interests,
    workloads: RefCell<Weak<Workloads>>,
    pods: ByNamespace<PodWatch>,
    profiles: ByNamespace<Profiles>,
}

/// For as long as this is kept, a change among the consumers that were listed wakes the request.
pub struct Interest {
    registration: Registration,
    workloads: Option<Rc<Workloads>>,
    pods: Vec<Rc<PodWatch>>,
    profiles: Vec<Rc<Profiles>>,
}

impl Consumers {
    pub fn new(client: &Client, shared_namespaces: Vec<String>, queue: Queue<Key>) -> Self {
        let (client, interests) = (client.clone(), Interests::new(queue));
        Self {
            client,
            shared_namespaces,
            interests,
            workloads: RefCell::default(),
            pods: RefCell::default(),
            profiles: RefCell::default(),
        }
    }

    pub fn interest(&self, request: Key) -> Interest {
        Interest {
            registration: self.interests.register(request),
            workloads: None,
            pods: Vec::new(),
            profiles: Vec::new(),
        }
    }

    /// The consumers of the Secret. None is missing that was created before `complete_until`.
    pub async fn of(
        &self,
        secret: &Key,
        complete_until: Timestamp,
        interest: &mut Interest,
    ) -> Result<Vec<Consumer>> {
        let claims = self.claims(secret, interest).await?;
        let namespaces = claims.readers.iter().map(|claim| &claim.key.namespace).chain([&secret.namespace]);
        let mut found = Vec::new();
        for namespace in BTreeSet::from_iter(namespaces) {
            let is_read = claims.readers.iter().any(|claim| claim.key.namespace == *namespace);
            // The spec of a pod that reads through the API does not name the Secret.
            let only = Some(secret.name.as_str()).filter(|_| !is_read);
            interest.registration.add(Topic::pods(namespace, only));
            let watch =
                shared(&self.pods, namespace, || PodWatch::open(&self.client, namespace, &self.interests));
            interest.pods.push(watch.clone());
            for pod in watch.pods(only, complete_until).await? {
                found.extend(claims.consumer(&pod, watch.top_owner(&pod)).await?);
            }
        }
        Ok(found)
    }

    /// Why some consumer could not follow the change between a key and a role, if one could not. A watch may be
    /// behind, so only new lists say that all can.
    pub async fn unfit(&self, needs: &Needs, interest: &mut Interest) -> Result<Option<String>> {
        let (secret, namespace) = (&needs.secret, needs.secret.namespace.as_str());
        let readers = self.claims(secret, interest).await?.readers;
        let watch =
            shared(&self.profiles, namespace, || Profiles::watch(&self.client, namespace, &self.interests));
        interest.profiles.push(watch.clone());
        // The first list is awaited before the request signs up, or each object in it would wake the request.
        watch.watched().await?;
        let only = Some(secret.name.as_str()).filter(|_| readers.is_empty());
        interest.registration.add(Topic::pods(namespace, only));
        if let Some(message) = needs.unfit(&watch.watched().await?, &readers) {
            return Ok(Some(message));
        }
        Ok(needs.unfit(&profiles::listed(&self.client, namespace).await?, &readers))
    }

    async fn claims<'a>(&self, secret: &'a Key, interest: &mut Interest) -> Result<Claims<'a>> {
        interest.registration.add(Topic::Workloads);
        let workloads = interest.workloads.get_or_insert_with(|| self.workloads()).clone();
        let is_shared = self.shared_namespaces.contains(&secret.namespace);
        Claims::on(secret, workloads.claims().await?, is_shared, &self.client).await
    }

    fn workloads(&self) -> Rc<Workloads> {
        let running = self.workloads.borrow().upgrade();
        let workloads = running.unwrap_or_else(|| Rc::new(Workloads::watch(&self.client, &self.interests)));
        self.workloads.replace(Rc::downgrade(&workloads));
        workloads
    }
}

type ByNamespace<W> = RefCell<HashMap<String, Weak<W>>>;

/// The namespace's watch, which is opened unless someone keeps one.
fn shared<W>(watches: &ByNamespace<W>, namespace: &str, open: impl FnOnce() -> W) -> Rc<W> {
    let mut watches = watches.borrow_mut();
    watches.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
        let watch = Rc::new(open());
        watches.retain(|_, other| other.strong_count() > 0);
        watches.insert(namespace.to_owned(), Rc::downgrade(&watch));
        watch
    })
}

//! Keeps the records in the home namespace, and their key in a Secret there.
//!
//! Each workload has a ConfigMap to itself, so no number of them meets the limit on an object's size, and
//! one workload's record cannot crowd out another's. Memory changes only after a write has succeeded.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keyturn_common::apiserver::{self, post_params};
use keyturn_common::digest;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::contents::DigestKey;
use crate::record::{Lost, WorkloadRecord};
use crate::workloads::{Id, Workloads};

const KEY_SECRET: &str = "ccm-restarter-key";
const LABEL: &str = "keyturn.dev/restarter-state";

pub struct Store {
    pub key: DigestKey,
    maps: Api<ConfigMap>,
    /// Keep changes in memory only.
    dry_run: bool,
    records: Mutex<HashMap<Id, Result<WorkloadRecord, Lost>>>,
    /// Their last write failed, and may have been applied all the same.
    in_doubt: Mutex<HashSet<Id>>,
}

impl Store {
    pub async fn load(
        client: &Client,
        home: &str,
        dry_run: bool,
        workloads: &Workloads,
    ) -> kube::Result<Self> {
        let (key, key_is_new) = load_key(&Api::namespaced(client.clone(), home), dry_run).await?;
        let maps = Api::namespaced(client.clone(), home);
        let (mut records, mut strays) = (HashMap::new(), Vec::new());
        let visit = |map: ConfigMap| {
            let field = |name| map.data.as_ref().and_then(|data| data.get(name)).map_or("", String::as_str);
            match Id::parse(field("workload")).filter(|id| name_of(id) == map.name_any()) {
                Some(id) => drop(records.insert(id, WorkloadRecord::decode(field("record")))),
                None => strays.push(map),
            }
        };
        apiserver::for_each(maps.clone(), ListParams::default().labels(LABEL), visit).await?;
        for stray in strays.iter().filter(|_| !dry_run) {
            tracing::warn!(
                "deleting ConfigMap {home}/{}, a record that belongs to no workload",
                stray.name_any()
            );
            apiserver::delete(&maps, stray).await?;
        }

        let (ids, is_empty) = (workloads.ids(), records.is_empty());
        if is_empty && !ids.is_empty() {
            tracing::warn!("found no state, which is normal on a first start: taking a new baseline");
        }
        // A record leaves no trace when it goes, but a stamp or the key shows that we have been here.
        for id in ids {
            if (is_empty && !key_is_new) || workloads.get(&id).is_some_and(|entry| entry.stamp.is_some()) {
                records.entry(id).or_insert(Err(Lost::Gone));
            }
        }
        Ok(Self { key, maps, dry_run, records: Mutex::new(records), in_doubt: Mutex::default() })
    }

    pub fn ids(&self) -> Vec<Id> {
        self.records.lock().keys().cloned().collect()
    }

    pub fn get(&self, id: &Id) -> Option<Result<WorkloadRecord, Lost>> {
        self.records.lock().get(id).cloned()
    }

    /// Writes the record, unless it is what is stored already.
    pub async fn save(&self, id: &Id, record: &WorkloadRecord) -> kube::Result<()> {
        let known = self.records.lock().get(id).map(|stored| stored.as_ref() == Ok(record));
        if known == Some(true) && !self.in_doubt.lock().contains(id) {
            return Ok(());
        }
        if !self.dry_run {
            let labels = Some([(LABEL.into(), "true".into())].into());
            let map = ConfigMap {
                metadata: ObjectMeta { name: Some(name_of(id)), labels, ..Default::default() },
                data: Some([("workload".into(), id.to_string()), ("record".into(), record.encode())].into()),
                ..Default::default()
            };
            self.in_doubt.lock().insert(id.clone());
            put(&self.maps, &map, known.is_some()).await?;
            self.in_doubt.lock().remove(id);
        }
        self.records.lock().insert(id.clone(), Ok(record.clone()));
        Ok(())
    }

    pub async fn remove(&self, id: &Id) -> kube::Result<()> {
        let stored = !self.dry_run && self.get(id).is_some_and(|stored| stored != Err(Lost::Gone));
        if stored || self.in_doubt.lock().contains(id) {
            self.in_doubt.lock().insert(id.clone());
            self.maps.delete_opt(&name_of(id), &Default::default()).await?;
            self.in_doubt.lock().remove(id);
        }
        self.records.lock().remove(id);
        Ok(())
    }
}

fn name_of(id: &Id) -> String {
    format!("ccm-restarter-{}", &digest::of([id.to_string()])[..24])
}

/// Creates or replaces an object, trying first what is likely to work.
async fn put<K>(api: &Api<K>, object: &K, exists: bool) -> kube::Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let write = async |exists| match exists {
        true => api.replace(&object.name_any(), &post_params(), object).await,
        false => api.create(&post_params(), object).await,
    };
    match write(exists).await {
        Err(error) if matches!(apiserver::code(&error), Some(404 | 409)) => write(!exists).await,
        outcome => outcome,
    }
}

/// The key, and whether it has just been made.
async fn load_key(secrets: &Api<Secret>, dry_run: bool) -> kube::Result<(DigestKey, bool)> {
    let stored = secrets.get_opt(KEY_SECRET).await?;
    let bytes = stored.as_ref().and_then(|secret| secret.data.as_ref()?.get("key"));
    let mut key = [0; 32];
    if let Some(ByteString(bytes)) = bytes.filter(|bytes| bytes.0.len() >= key.len()) {
        return Ok((DigestKey::new(bytes), false));
    }
    aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
    if !dry_run {
        let metadata = ObjectMeta { name: Some(KEY_SECRET.into()), ..Default::default() };
        let data = Some([("key".into(), ByteString(key.into()))].into());
        put(secrets, &Secret { metadata, data, ..Default::default() }, stored.is_some()).await?;
    }
    Ok((DigestKey::new(&key), true))
}

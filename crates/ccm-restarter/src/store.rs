//! Keeps the records in the home namespace, and their key in a Secret there.
//!
//! Each workload has a ConfigMap to itself, so no number of them meets the limit on an object's size, and
//! one workload's record cannot crowd out another's. Memory changes only after a write has succeeded.

use std::collections::{BTreeMap, HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keyturn_common::api::{Meta, Named};
use keyturn_common::rest::{self, Collection};
use keyturn_common::{digest, kinds};
use kube::Client;
use kube::api::ListParams;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::contents::{DigestKey, Object};
use crate::record::{Lost, Record};
use crate::workloads::{Id, Workloads};

const KEY_SECRET: &str = "ccm-restarter-key";
const LABEL: &str = "keyturn.dev/restarter-state";

pub struct Store {
    pub key: DigestKey,
    maps: Collection,
    /// Keep changes in memory only.
    dry_run: bool,
    records: Mutex<HashMap<Id, Result<Record, Lost>>>,
    /// Their last write failed, and may have been applied all the same.
    in_doubt: Mutex<HashSet<Id>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    data: BTreeMap<String, String>,
}

impl Store {
    pub async fn load(
        client: &Client,
        home: &str,
        dry_run: bool,
        workloads: &Workloads,
    ) -> rest::Result<Self> {
        let (key, key_is_new) = load_key(&Collection::new(client, kinds::SECRET, home), dry_run).await?;
        let maps = Collection::new(client, kinds::CONFIG_MAP, home);
        let (mut records, mut strays) = (HashMap::new(), Vec::new());
        let visit = |Stored { metadata, data }| {
            let field = |name| data.get(name).map_or("", String::as_str);
            match Id::parse(field("workload")).filter(|id| name_of(id) == metadata.name) {
                Some(id) => drop(records.insert(id, Record::decode(field("record")))),
                None => strays.push(metadata),
            }
        };
        maps.for_each(ListParams::default().labels(LABEL), visit).await?;
        for stray in strays.iter().filter(|_| !dry_run) {
            tracing::warn!("deleting ConfigMap {}, a record that belongs to no workload", stray.key());
            maps.delete(&stray.name, &stray.resource_version).await?;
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

    pub fn get(&self, id: &Id) -> Option<Result<Record, Lost>> {
        self.records.lock().get(id).cloned()
    }

    /// Writes the record, unless it is what is stored already.
    pub async fn save(&self, id: &Id, record: &Record) -> rest::Result<()> {
        let known = self.records.lock().get(id).map(|stored| stored.as_ref() == Ok(record));
        if known == Some(true) && !self.in_doubt.lock().contains(id) {
            return Ok(());
        }
        if !self.dry_run {
            let name = name_of(id);
            let map = json!({
                "metadata": {"name": name, "labels": {LABEL: "true"}},
                "data": {"workload": id.to_string(), "record": record.encode()},
            });
            self.in_doubt.lock().insert(id.clone());
            put(&self.maps, &name, &map, known.is_some()).await?;
            self.in_doubt.lock().remove(id);
        }
        self.records.lock().insert(id.clone(), Ok(record.clone()));
        Ok(())
    }

    pub async fn remove(&self, id: &Id) -> rest::Result<()> {
        let stored = !self.dry_run && self.get(id).is_some_and(|stored| stored != Err(Lost::Gone));
        if stored || self.in_doubt.lock().contains(id) {
            self.in_doubt.lock().insert(id.clone());
            if let Some(Named { metadata }) = self.maps.get_metadata(&name_of(id)).await? {
                self.maps.delete(&metadata.name, &metadata.resource_version).await?;
            }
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
async fn put(objects: &Collection, name: &str, object: &Value, exists: bool) -> rest::Result<IgnoredAny> {
    let write = async |exists| {
        if exists { objects.replace(name, object).await } else { objects.create(object).await }
    };
    match write(exists).await {
        Err(error) if matches!(rest::code(&error), Some(404 | 409)) => write(!exists).await,
        outcome => outcome,
    }
}

/// The key, and whether it has just been made.
async fn load_key(secrets: &Collection, dry_run: bool) -> rest::Result<(DigestKey, bool)> {
    let stored: Option<Object> = secrets.get(KEY_SECRET).await?;
    let bytes = stored.as_ref().and_then(|secret| BASE64_STANDARD.decode(secret.data.get("key")?).ok());
    let mut key = [0; 32];
    if let Some(bytes) = bytes.filter(|bytes| bytes.len() >= key.len()) {
        return Ok((DigestKey::new(&bytes), false));
    }
    aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
    if !dry_run {
        let secret = json!({"metadata": {"name": KEY_SECRET}, "data": {"key": BASE64_STANDARD.encode(key)}});
        put(secrets, KEY_SECRET, &secret, stored.is_some()).await?;
    }
    Ok((DigestKey::new(&key), true))
}

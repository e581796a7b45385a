//! The record of a rotation in progress, from which any leader can go on.
//!
//! It is a Secret in the home namespace, since it holds the new key until that is in use, and it
//! must outlive a deletion of the request's own Secret.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_clouds::failure::{Failure, Result};
use keyturn_clouds::secret::{Data, Secret};
use keyturn_common::{Key, apiserver, digest};
use kube::api::Patch;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::state::FORMAT;
use crate::reconcile::Pass;

/// The label of every record, and the annotation that holds it.
pub const LABEL: &str = "keyturn.dev/rotation";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Demand,
    Age,
    /// The Secret was deleted.
    Revocation,
    /// The Secret's key does not work.
    Repair,
    /// The Secret holds a credential that is not this identity's, such as the root.
    Conversion,
    /// Another mode was chosen, and the whole identity goes.
    ModeChange,
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Demand => "demand",
            Self::Age => "age",
            Self::Revocation => "revocation",
            Self::Repair => "repair",
            Self::Conversion => "conversion",
            Self::ModeChange => "mode_change",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    pub request: Key,
    pub identity: String,
    pub reason: Reason,
    pub trigger: Option<String>,
    /// The keys that there were at the start. Any other, but the staged one, was never in use.
    pub old: Vec<String>,
    /// When the rotation began, and then when its key was made.
    pub started: Timestamp,
    /// By the API server's clock, like the creation times of the pods that it is compared with.
    pub published: Option<Timestamp>,
    /// The Secret was deleted meanwhile, so the staged key is to be revoked in its turn.
    pub again: bool,
}

impl Record {
    pub fn new(
        request: Key,
        identity: &str,
        reason: Reason,
        old: Vec<String>,
        trigger: Option<String>,
    ) -> Self {
        let (identity, started) = (identity.to_owned(), Timestamp::now());
        Self { v: FORMAT, request, identity, reason, trigger, old, started, published: None, again: false }
    }

    pub fn of(secret: &Secret) -> Option<Self> {
        serde_json::from_str(secret.metadata.annotation(LABEL)?).ok()
    }
}

pub fn request_of(secret: &Secret) -> Option<Key> {
    Record::of(secret).map(|record| record.request)
}

fn location(pass: &Pass<'_>) -> Key {
    let digest = digest::of([pass.key().to_string()]);
    Key::new(&pass.controller.shell.namespace, format!("keyturn-rotation-{}", &digest[..24]))
}

/// A request's record, or its absence.
pub struct Stored(Option<Arc<Secret>>);

impl Stored {
    pub fn cached(pass: &Pass<'_>) -> Self {
        Self(pass.controller.objects.records.get(&location(pass)))
    }

    pub async fn load(pass: &Pass<'_>) -> Result<Self> {
        let key = location(pass);
        Ok(Self(pass.secrets(&key.namespace).get_opt(&key.name).await?.map(Arc::new)))
    }

    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    pub fn record(&self) -> Option<Record> {
        Record::of(self.0.as_ref()?)
    }

    pub fn staged(&self) -> Data {
        self.0.as_ref().map(|secret| secret.data.clone()).unwrap_or_default()
    }

    pub async fn save(&mut self, pass: &Pass<'_>, record: &Record, staged: &Data) -> Result<()> {
        let key = location(pass);
        let mut body = json!({
            "metadata": {"name": key.name, "labels": {LABEL: "true"}, "annotations": {LABEL: json!(record).to_string()}},
            "data": staged.patch_from(&self.staged()),
        });
        let secrets = pass.secrets(&key.namespace);
        let written = match &self.0 {
            Some(old) => {
                body["metadata"]["resourceVersion"] = json!(old.metadata.resource_version);
                secrets.patch(&key.name, &apiserver::patch_params(), &Patch::Merge(&body)).await
            }
            None => apiserver::create(&secrets, &body).await,
        };
        let written =
            written.map_err(|error| Failure::from(error).during(format!("cannot write Secret {key}")))?;
        pass.controller.objects.records.remember(&key, written.metadata.resource_version(), written.clone());
        self.0 = Some(Arc::new(written));
        Ok(())
    }

    /// Notes when the API server stored the data of the request's Secret.
    pub async fn stamp(&mut self, pass: &Pass<'_>, record: Record) -> Result<()> {
        let key = pass.request.target();
        let object = pass.secrets(&key.namespace).get_metadata_opt(&key.name).await?;
        let entries =
            object.into_iter().flat_map(|object| object.metadata.managed_fields.unwrap_or_default());
        let written = entries
            .filter(|entry| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:data").is_some()))
            .filter_map(|entry| Some(entry.time?.0))
            .max();
        self.save(
            pass,
            &Record { published: Some(written.unwrap_or_else(Timestamp::now)), ..record },
            &self.staged(),
        )
        .await
    }

    pub async fn delete(&mut self, pass: &Pass<'_>) -> Result<()> {
        if let Some(secret) = self.0.take().as_deref() {
            apiserver::delete(&pass.secrets(secret.metadata.namespace()), secret).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = concat!(
            r#"{"v":1,"request":{"namespace":"n","name":"r"},"identity":"u","reason":"mode_change","trigger":null,"#,
            r#""old":["o"],"started":"2030-01-01T00:00:00Z","published":"2030-01-01T00:00:01Z","again":false}"#,
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Record>(stored).unwrap()).unwrap(), stored);
    }
}

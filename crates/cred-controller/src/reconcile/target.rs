//! Writes a request's Secret: only what differs, and only if nobody else has written since we looked.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyturn_clouds::failure::{Failure, Result};
use keyturn_clouds::secret::{Data, Secret};
use keyturn_clouds::{Annotations, Platform};
use keyturn_common::api::request::{OWNER_LABEL, STATE};
use keyturn_common::apiserver;
use kube::api::Patch;
use serde_json::{Map, Value, json};

use super::extras::{self, Edits};
use super::{Pass, ownership};
use crate::mint::state::State;

/// The Secret's own name. A copy of it, by hand or by a replicator, has the owner's annotation but not this one right.
const WRITTEN_AS: &str = "keyturn.dev/written-as";

impl Pass<'_> {
    /// The Secrets that we wrote for an earlier `secretRef`.
    pub fn abandoned(&self) -> Vec<Arc<Secret>> {
        let mut secrets = self.controller.objects.secrets_of(&self.key());
        secrets.retain(|secret| {
            let key = secret.metadata.key();
            key != self.request.target() && secret.metadata.annotation(WRITTEN_AS) == Some(&key.to_string())
        });
        secrets
    }

    /// The keys of the Secret that are ours.
    pub fn held(&self, platform: &dyn Platform) -> Data {
        self.target.as_ref().map(|target| target.data.only(|key| platform.owns_key(key))).unwrap_or_default()
    }

    /// Makes the Secret hold this data and no other key of ours. Others' keys, labels and annotations stay.
    pub async fn write_target(
        &mut self,
        platform: &dyn Platform,
        wanted: &Data,
        notes: &Annotations,
        state: Option<&State>,
    ) -> Result<()> {
        let old = self.target.clone().unwrap_or_default();
        let (mut labels, mut annotations) = extras::edits(&self.request.metadata, Some(&old.metadata))
            .unwrap_or_else(|failure| {
                self.findings.complain(failure);
                Default::default()
            });
        labels.insert(OWNER_LABEL.into(), Some("true".into()));
        annotations.extend(notes.iter().map(|(key, value)| (key.to_string(), value.clone())));
        annotations.insert(OWNER_LABEL.into(), Some(self.key().to_string()));
        annotations.insert(WRITTEN_AS.into(), Some(self.request.target().to_string()));
        annotations.insert(STATE.into(), state.map(|state| json!(state).to_string()));
        let data =
            wanted.patch_from(&old.data.only(|key| platform.owns_key(key) || wanted.get(key).is_some()));
        let (labels, annotations) = (
            differences(labels, old.metadata.labels()),
            differences(annotations, old.metadata.annotations()),
        );
        if data.is_empty() && labels.is_empty() && annotations.is_empty() {
            return Ok(());
        }
        let (key, data_changes) = (self.request.target(), !data.is_empty());
        let mut body = json!({"metadata": {"name": key.name, "labels": labels, "annotations": annotations}, "data": data});
        let secrets = self.secrets(&key.namespace);
        let written = if self.target.is_some() {
            body["metadata"]["resourceVersion"] = json!(old.metadata.resource_version);
            secrets.patch(&key.name, &apiserver::patch_params(), &Patch::Merge(&body)).await
        } else {
            self.confirm_request().await?;
            body["type"] = json!("Opaque");
            apiserver::create(&secrets, &body).await
        };
        let written = match written {
            Ok(written) => written,
            Err(error) => {
                // It was assumed absent and is not: whose is it?
                if apiserver::is_conflict(&error) && self.target.is_none() && state.is_none() {
                    ownership::load(self, false).await?;
                    if self.target.is_some() {
                        return Box::pin(self.write_target(platform, wanted, notes, state)).await;
                    }
                }
                return Err(Failure::from(error).during(format!("cannot write Secret {key}")));
            }
        };
        self.controller.objects.remember_secret(&written);
        (self.target, self.target_is_live) = (Some(Arc::new(written)), true);
        self.findings.wrote_data |= data_changes;
        Ok(())
    }
}

fn differences(edits: Edits, present: &BTreeMap<String, String>) -> Map<String, Value> {
    edits
        .into_iter()
        .filter(|(key, value)| present.get(key) != value.as_ref())
        .map(|(key, value)| (key, json!(value)))
        .collect()
}

/// Deletes the Secrets that an earlier `secretRef` named. They may hold the root.
pub(super) async fn remove_abandoned(pass: &Pass<'_>) -> Result<()> {
    for old in pass.abandoned() {
        apiserver::delete(&pass.secrets(old.metadata.namespace()), &old).await?;
        tracing::info!(secret = %old.metadata.key(), "deleted a Secret that spec.secretRef no longer names");
    }
    Ok(())
}

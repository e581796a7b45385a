//! The pod that holds the credential, and whoever replaces it: a user, or a Deployment's controller.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::life::State;
use super::script::MAX_OVERLAP;
use super::{Lane, Life, Subject};
use crate::chaos::fleet::RESTARTER_LEASE;
use crate::federation::{fit_pod_spec, role_arn};
use crate::workload::{self, WORKLOAD};
use crate::{APP, Data, REQUEST, condition, object, within};

/// A pod that read the Secret once, when it was created.
pub struct Consumer {
    pub pod: String,
    pub secret: String,
    pub holds: Data,
}

/// The consumer's owner, while `ccm-restarter` runs.
pub struct Deployment {
    pub name: String,
    /// Counted since its creation, and since the start of this trial.
    pub rollouts: u32,
    pub new_rollouts: u32,
}

impl Deployment {
    pub fn key(&self) -> String {
        format!("{APP}/{}", self.name)
    }
}

impl<C: Subject> Lane<C> {
    /// What tells one credential from another.
    pub(super) fn credential_id(secret: &Data) -> Option<String> {
        C::key_id(secret).or_else(|| role_arn(secret).ok())
    }

    /// The name and data of the Secret that the request names now, if that is published.
    pub(super) async fn target_secret(&self) -> Option<(String, Data)> {
        let published = within(self.patience, || self.published()).await.expect("list Secrets");
        published.into_iter().find(|(name, _)| *name == self.target)
    }

    /// Tries the published credential and the consumer's against the cloud.
    pub(super) async fn try_credentials(&mut self, life: Life) -> Result<()> {
        if !life.end().has_request() {
            return Ok(());
        }
        self.try_root().await?;
        let published = within(self.patience, || self.published()).await?;
        let promised = !life.begins_empty() || !self.new_keys.is_empty();
        ensure!(!promised || !published.is_empty(), "no Secret is published");
        let ids = published.iter().filter_map(|(_, data)| Self::credential_id(data));
        self.new_keys.extend(ids.filter(|id| Some(id) != self.first_key.as_ref()));
        let consumer =
            self.consumer.as_ref().filter(|_| !life.begins_empty() && life != Life::RevokeByAnnotation);
        let held = consumer.map(|consumer| (&consumer.pod, &consumer.holds));
        let mut tried: Vec<&Data> = Vec::new();
        for (name, data) in published.iter().map(|(name, data)| (name, data)).chain(held) {
            if !tried.contains(&data) && !C::names_role(data) {
                let outcome = match C::HAS_ROLES && role_arn(data).is_ok() {
                    true => self.try_role(data).await,
                    false => self.rig.cloud.works(data).await,
                };
                outcome.with_context(|| format!("the cloud refuses {name}"))?;
                tried.push(data);
            }
        }
        Ok(())
    }

    /// Replaces the consumer if that is due. Returns whether a rotation goes on.
    pub(super) async fn serve_rotation(&mut self) -> bool {
        let request = self.rig.get(REQUEST, &self.name).await.unwrap_or_default();
        let rotating = condition(&request, "Rotating");
        let message = rotating["message"].as_str().unwrap_or_default();
        let waits =
            ["WaitingForConsumers", "ConsumersStuck"].iter().any(|reason| rotating["reason"] == *reason);
        let is_awaited = self.consumer.as_ref().is_some_and(|consumer| {
            message.contains(&consumer.pod) || (waits && consumer.secret != self.target)
        });
        let is_reenabled = rotating["status"] == "True" && message.contains("enabled again");
        if self.was_reenabled == Some(false)
            && is_reenabled
            && self.rig.cloud.works(&self.retired).await.is_ok()
        {
            self.was_reenabled = Some(true);
            self.rig.annotate(REQUEST, &self.name, MAX_OVERLAP, "0s").await;
        }
        if self.serve_holds(&request, is_awaited).await {
            return true;
        }
        if self.deployment.is_some() {
            self.roll_out().await;
        } else if rotating["status"] == "True" && is_awaited && self.target_secret().await.is_some() {
            if self.state.has_shards() && !self.hand_over(&request).await {
                return true;
            }
            if self.state == State::Beside && self.replace_annotations(&request).await {
                return true;
            }
            // A pod of the publication's own second counts as older than it.
            let past = jiff::Timestamp::now().subsec_millisecond().unsigned_abs();
            tokio::time::sleep(Duration::from_millis((1000 - past).into())).await;
            self.replace_consumer().await;
        }
        rotating["status"] == "True"
    }

    /// Gives the consumer an owner, which `ccm-restarter` follows.
    pub(super) async fn start_following(&mut self) {
        let name = self.unique(WORKLOAD);
        self.rig.create(workload::manifest("Deployment", &name, 1, &self.name)).await;
        self.deployment = Some(Deployment { name, rollouts: 0, new_rollouts: 0 });
        self.roll_out().await;
        self.harness.fleet.add(RESTARTER_LEASE).await;
    }

    pub(super) async fn stop_following(&mut self) {
        self.harness.fleet.remove(RESTARTER_LEASE).await;
        workload::erase_state(&self.rig).await;
        if let Some(deployment) = self.deployment.take() {
            self.rig.delete("Deployment", &deployment.key()).await;
            self.replace_consumer().await;
        }
    }

    /// Plays the Deployment's controller, which replaces the pod when the template has changed.
    async fn roll_out(&mut self) {
        let Some(deployment) = &mut self.deployment else { return };
        let key = deployment.key();
        let Ok(found) = self.rig.get("Deployment", &key).await else { return };
        let (generation, observed) =
            (&found["metadata"]["generation"], &found["status"]["observedGeneration"]);
        if generation != observed {
            let edits = generation.as_u64().unwrap_or(1) - observed.as_u64().unwrap_or(1);
            deployment.rollouts += edits as u32;
            deployment.new_rollouts += edits as u32;
            self.replace_consumer().await;
            let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1});
            self.rig.patch_status("Deployment", &key, status).await;
        }
    }

    /// Replaces the consumer by one that has read the published Secret, or by none.
    pub(super) async fn replace_consumer(&mut self) {
        let published = self.target_secret().await;
        let old = self.consumer.take();
        if let Some((secret, holds)) = published {
            let pod = format!("{APP}/{}", self.unique("consumer"));
            let metadata = match &self.deployment {
                Some(owner) => workload::owned_pod_metadata(&self.rig, &owner.name).await,
                None => json!({}),
            };
            let spec =
                if self.state.has_issuer() { fit_pod_spec(&secret) } else { workload::pod_spec(&secret) };
            let rest = json!({"metadata": metadata, "spec": spec});
            self.rig.create(object("Pod", &pod, rest)).await;
            self.consumer = Some(Consumer { pod, secret, holds });
        }
        if let Some(old) = old {
            self.rig.delete("Pod", &old.pod).await;
        }
    }
}

//! What the user does to set each life cycle going.

use serde_json::{Value, json};

use super::federation::MODE;
use super::shards::{self, SHARDS};
use super::{Lane, Life, Subject, beside};
use crate::chaos::fleet::{CRED_LEASE, STATUS_LEASE};
use crate::{APP, REQUEST, Request, object};

const KEEP_DISABLED: &str = "keyturn.dev/keep-disabled";
pub const MAX_OVERLAP: &str = "keyturn.dev/max-overlap";

impl<C: Subject> Lane<C> {
    pub(super) async fn play(&mut self, life: Life) {
        let rig = self.rig.clone();
        match life {
            Life::Mint | Life::DefaultModeMint => drop(self.new_request().apply(&rig).await),
            Life::ShardMint => {
                drop(self.new_request().label(shards::LABEL, self.shards[0].name).apply(&rig).await)
            }
            Life::Edit => {
                let request = self.request().spec("providerSpec", rig.cloud.edited_spec());
                request.annotation("keyturn.dev/secret-labels", r#"{"edited": "true"}"#).apply(&rig).await;
            }
            Life::Rename => self.rename(format!("{}-renamed", self.name)).await,
            Life::Undo => self.rename(self.name.clone()).await,
            Life::Rotate | Life::RotateAndRestart | Life::DefaultModeRotate | Life::BesideRotate => {
                self.rotate().await
            }
            Life::HandOver => {
                // The label follows once the rotation waits for the pod.
                self.shards.swap(0, 1);
                self.rotate().await;
            }
            Life::Pause => {
                self.pause(true).await;
                self.rotate().await;
            }
            Life::Window => self.expire_outside_the_window().await,
            Life::RevokeByAnnotation => self.order("keyturn.dev/revoke").await,
            Life::Disable | Life::RotateOverDisabled => {
                self.retired = self.consumer.as_ref().expect("a minted request has a consumer").holds.clone();
                rig.annotate(REQUEST, &self.name, KEEP_DISABLED, "1h").await;
                self.rotate().await;
            }
            Life::Reenable => self.order("keyturn.dev/reenable").await,
            Life::Expire => drop(rig.annotate(REQUEST, &self.name, KEEP_DISABLED, Value::Null).await),
            Life::Revoke => rig.delete("Secret", &format!("{APP}/{}", self.name)).await,
            Life::ToPassthrough => rig.set_mode("Passthrough").await,
            Life::ToMint | Life::FromManual | Life::FromDefaultMode | Life::BesideYield => {
                rig.set_mode("Mint").await
            }
            Life::ToTokens => {
                self.set_issuer(&rig.issuer().url).await;
                rig.set_mode("Manual").await;
            }
            Life::FromTokens => {
                rig.set_mode("Mint").await;
                self.set_issuer("").await;
            }
            Life::ToManual | Life::BesideResume => rig.set_mode("Manual").await,
            Life::InManual | Life::BesideStandBy => {
                self.rotate().await;
                self.harness.fleet.replace(&[self.state.lease()]).await;
            }
            Life::BesideMint => {
                drop(self.new_request().annotation(beside::PROFILE, "true").apply(&rig).await)
            }
            Life::ToBeside | Life::FromBeside => {
                self.harness.fleet.remove(self.state.lease()).await;
                rig.set_mode(if life == Life::ToBeside { "Manual" } else { "Mint" }).await;
                self.harness.fleet.add(life.end().lease()).await;
            }
            Life::ToDefaultMode => {
                // Nothing shows that a leader has seen this change, but a new one cannot miss it.
                rig.set_mode("").await;
                self.harness.fleet.replace(&[CRED_LEASE]).await;
            }
            Life::NewRoot => {
                self.roots.swap(0, 1);
                rig.set_root(&self.roots[0]).await;
            }
            Life::RotateRoot => self.rotate_root().await,
            Life::Restart => self.harness.fleet.replace(&[CRED_LEASE]).await,
            Life::Version => self.harness.fleet.upgrade(&[CRED_LEASE, STATUS_LEASE]).await,
            Life::StartReporting => self.harness.fleet.add(STATUS_LEASE).await,
            Life::StopReporting => self.harness.fleet.end_all(STATUS_LEASE),
            Life::StartFollowing => self.start_following().await,
            Life::StopFollowing => self.stop_following().await,
            Life::StartShards => {
                for shard in SHARDS {
                    self.harness.fleet.add(shard.lease).await;
                }
            }
            Life::StopShards => {
                for shard in SHARDS {
                    self.harness.fleet.remove(shard.lease).await;
                }
            }
            Life::PublishIssuer => self.publish_issuer().await,
            Life::WithdrawIssuer => {
                self.withdraw_issuer().await;
                self.harness.fleet.add(CRED_LEASE).await;
            }
            Life::FirstRole | Life::KeylessFirstRole => {
                self.take_new_name();
                self.federated_request().apply(&rig).await;
            }
            Life::EditRole => drop(self.edited_federated_request().apply(&rig).await),
            Life::UndoRoleEdit => drop(self.federated_request().apply(&rig).await),
            Life::RoleToKeys => drop(rig.annotate(REQUEST, &self.name, MODE, "mint").await),
            Life::KeysToRole => drop(rig.annotate(REQUEST, &self.name, MODE, "federate").await),
            Life::ToKeyless => self.give_root_a_role().await,
            Life::FromKeyless => {
                self.give_root_a_key().await;
                rig.set_root(&self.roots[0]).await;
                // A new leader has no session of the role, so the next change to it shows as a call.
                self.harness.fleet.replace(&[CRED_LEASE]).await;
            }
            Life::Delete
            | Life::ShardDelete
            | Life::DefaultModeDelete
            | Life::BesideDelete
            | Life::DeleteRole
            | Life::KeylessDeleteRole => rig.delete(REQUEST, &self.name).await,
        }
    }

    fn request(&self) -> Request {
        Request::new(&self.name, self.rig.cloud.usual_spec()).annotation("keyturn.dev/min-overlap", "0s")
    }

    /// For the request and its Secret.
    fn take_new_name(&mut self) {
        self.name = self.unique("trial");
        self.target = self.name.clone();
    }

    fn new_request(&mut self) -> Request {
        self.take_new_name();
        self.request()
    }

    async fn rename(&mut self, target: String) {
        // Once the pod has moved, the former Secret has no consumer in sight and would stay for an hour.
        let request = self.request().annotation(MAX_OVERLAP, "0s");
        request.secret(&format!("{APP}/{target}")).apply(&self.rig).await;
        self.target = target;
    }

    async fn order(&mut self, annotation: &str) {
        let value = self.unique("");
        self.rig.annotate(REQUEST, &self.name, annotation, value).await;
    }

    async fn rotate(&mut self) {
        self.order("keyturn.dev/rotate").await;
    }

    /// With an issuer, mode Manual means tokens.
    pub(super) async fn set_issuer(&self, url: &str) {
        self.rig
            .apply(object("Authentication", "cluster", json!({"spec": {"serviceAccountIssuer": url}})))
            .await;
    }
}

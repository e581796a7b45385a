//! One cluster and one cloud, on which the life cycles of a request run one after another.
//!
//! The answer to each write that could break the credential is held back while the credential is
//! tried, so no gap is too short to be seen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::consumer::{Consumer, Deployment};
use super::federation::Keyless;
use super::holds::Holds;
use super::life::{Life, State};
use super::observation::{self, Foreign};
use super::root::OldRoot;
use super::script::MAX_OVERLAP;
use super::shards::{SHARDS, Shard};
use super::{Subject, beside, lateness};
use crate::chaos::course::Course;
use crate::chaos::fleet::{BESIDE_HOME, BESIDE_LEASE, CRED_LEASE, RESTARTER_LEASE, STATUS_LEASE};
use crate::chaos::harness::Harness;
use crate::chaos::injection::Caught;
use crate::chaos::point::{self, Fault, ISSUER_RECORD, Side, Write};
use crate::chaos::promises::{Kept, Promise};
use crate::chaos::snapshot::Snapshot;
use crate::chaos::trial::{self, Recording};
use crate::workload::{self, MOST_RESTARTS, WORKLOAD};
use crate::{APP, Call, ControllerBuilder, Data, HOME, PATIENCE, REQUEST, Rig, Rule, eventually, key_of};

pub struct Lane<C> {
    pub(super) harness: Harness,
    pub rig: Arc<Rig<C>>,
    /// How long a life cycle may take to reach its end state.
    pub patience: Duration,
    pub(super) state: State,
    /// `cred-controller` with no flags of a life cycle.
    pub(super) cred: ControllerBuilder,
    /// The root in use, and another that works.
    pub(super) roots: [Data; 2],
    /// In a trial in which the root replaces its own key.
    pub(super) old_root: Option<OldRoot>,
    pub(super) keyless: Keyless,
    /// The shard that is to have the request, and the other.
    pub(super) shards: [Shard; 2],
    pub(super) foreign: Foreign,
    pub(super) consumer: Option<Consumer>,
    pub(super) deployment: Option<Deployment>,
    /// The id of the key that this trial began with, and of those that the Secret has held since.
    pub(super) first_key: Option<String>,
    pub(super) new_keys: BTreeSet<String>,
    /// The key that a rotation last left disabled.
    pub(super) retired: Data,
    /// In a trial that enables it again: whether it has been seen to work.
    pub(super) was_reenabled: Option<bool>,
    pub(super) holds: Holds,
    /// The name of the request. Each mint has a new one.
    pub(super) name: String,
    /// The name in its `secretRef`.
    pub(super) target: String,
    serial: u32,
}

impl<C: Subject> Lane<C> {
    pub async fn start() -> Self {
        let (cluster, cloud) = tokio::join!(C::cluster().start(), C::populated());
        let rig = Arc::new(Rig::on(cluster, cloud).await);
        let mut harness = Harness::start(&rig, rig.cloud.faults().clone()).await;
        // It spares each start the reading of the system's roots.
        let cred = rig.cred_controller().env("SSL_CERT_FILE", rig.cloud_ca_file().display());
        for shard in SHARDS {
            harness.fleet.enlist(shard.lease, cred.clone().args(["--shard", shard.name]));
        }
        beside::make_home(&rig.cluster).await;
        harness.fleet.enlist(BESIDE_LEASE, cred.clone().args(beside::FLAGS));
        harness.fleet.enlist(CRED_LEASE, cred.clone());
        harness.fleet.enlist(STATUS_LEASE, rig.status_controller());
        harness.fleet.enlist(RESTARTER_LEASE, rig.ccm_restarter());
        let mut lane = Self {
            roots: [rig.root.clone(), rig.cloud.new_root().await],
            old_root: None,
            keyless: Keyless::default(),
            patience: PATIENCE,
            state: State::Absent,
            shards: SHARDS,
            foreign: Foreign::default(),
            consumer: None,
            deployment: None,
            first_key: None,
            new_keys: BTreeSet::new(),
            retired: Data::default(),
            was_reenabled: None,
            holds: Holds::default(),
            name: String::new(),
            target: String::new(),
            serial: 0,
            cred,
            harness,
            rig,
        };
        lane.reset().await;
        lane
    }

    /// Starts afresh. Whatever is left in the cloud counts as someone else's from now on.
    pub async fn reset(&mut self) {
        let rig = self.rig.clone();
        self.harness.clear().await;
        self.stop_following().await;
        for request in rig.list(REQUEST, HOME).await.expect("list requests") {
            rig.patch(REQUEST, &key_of(&request), json!({"metadata": {"finalizers": null}})).await;
        }
        for (kind, namespace) in [
            (REQUEST, HOME),
            ("Secret", HOME),
            ("Secret", BESIDE_HOME),
            ("Secret", APP),
            ("Pod", APP),
            ("ClusterOperator", ""),
        ] {
            for found in rig.list(kind, namespace).await.expect("list what is left") {
                rig.delete(kind, &key_of(&found)).await;
            }
        }
        self.forget_root_rotation().await;
        if self.old_root.take().is_some() {
            self.roots[0] = rig.cloud.new_root().await;
        }
        self.withdraw_issuer().await;
        self.give_root_a_key().await;
        rig.set_mode("Mint").await;
        self.set_issuer("").await;
        rig.set_root(&self.roots[0]).await;
        rig.cloud.remove_shared(true);
        self.foreign = Foreign::plant(&rig).await;
        (self.state, self.consumer) = (State::Absent, None);
        self.harness.take_calls();
        self.harness.fleet.add(CRED_LEASE).await;
        eventually("there is a leader", || self.harness.fleet.holder(CRED_LEASE)).await;
        rig.root_annotated("mint").await;
        trial::judge(self).1.expect("a controller with no request keeps its promises");
    }

    /// Runs the life cycle without a fault. After a breach, the lane needs a [`Self::reset`].
    pub async fn record(&mut self, life: Life) -> Kept<Recording> {
        trial::record(self, life).await
    }

    pub(super) fn unique(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{:05}", self.serial)
    }
}

impl<C: Subject> Course for Lane<C> {
    type Life = Life;

    const NAME: &str = C::NAME;
    /// Longer than a controller's first retry takes to come.
    const QUIET: Duration = Duration::from_secs(1);

    fn lives() -> Vec<Life> {
        let own: &[Life] = if C::STANDS_FOR_ALL { &Life::ON_ONE_CLOUD } else { &[] };
        let disabling: &[Life] = if C::CAN_DISABLE { &Life::WITH_DISABLED_KEYS } else { &[] };
        let roles: &[Life] = if C::HAS_ROLES { &Life::WITH_ROLES } else { &[] };
        [&Life::ON_EVERY_CLOUD, disabling, own, roles].concat()
    }

    async fn clear(&mut self) {
        self.reset().await;
    }

    fn harness(&mut self) -> &mut Harness {
        &mut self.harness
    }

    fn patience(&mut self) -> &mut Duration {
        &mut self.patience
    }

    fn explores(life: Life, write: &Write) -> bool {
        match life {
            // `rotate` covers the writes of `cred-controller`.
            Life::RotateAndRestart => write.kind.ends_with("-state") || write.kind.contains(WORKLOAD),
            // The other life cycles cover the same Events.
            Life::RevokeByAnnotation | Life::RotateRoot => !write.is_event(),
            _ => Life::ON_EVERY_CLOUD.contains(&life) || !write.is_event(),
        }
    }

    /// A write to the API server gets one of the three errors, and a write to the cloud gets all.
    fn meets(life: Life, write: &Write, fault: Fault) -> bool {
        let is_repeat =
            write.side == Side::Cloud && (Life::ON_ONE_CLOUD.contains(&life) || life.start().is_keyless());
        match fault {
            // The other life cycles make the same calls to the cloud, and meet these there.
            Fault::Conflict | Fault::Throttled | Fault::ShownLate if is_repeat => false,
            // The lag is IAM's. It would also refuse the session of a root that is a role, as a new key.
            Fault::ShownLate | Fault::LostAndShownLate => {
                write.kind != "create-bucket" && !life.start().is_keyless()
            }
            // To a create, 409 would be the lie that the object exists.
            Fault::Conflict if write.creates() => false,
            Fault::Conflict | Fault::ServerError | Fault::Throttled => {
                !write.is_event() && (write.side == Side::Cloud || fault == C::API_ERROR)
            }
            Fault::ApiRestart => matches!(
                life,
                Life::Mint
                    | Life::Rotate
                    | Life::Disable
                    | Life::RotateAndRestart
                    | Life::ToPassthrough
                    | Life::Delete
                    | Life::HandOver
                    | Life::PublishIssuer
                    | Life::FirstRole
                    | Life::RoleToKeys
                    | Life::KeysToRole
            ),
            _ => true,
        }
    }

    fn show_late(&self, write: &Write, created: &Caught) -> Vec<Rule> {
        let held = self.consumer.iter().map(|consumer| &consumer.holds);
        let old_keys = self.roots.iter().chain(held).filter_map(C::key_id).collect();
        lateness::rules::<C>(self.rig.cloud.faults(), old_keys, created, !write.kind.contains("key"))
    }

    fn step_towards(&self, life: Life) -> Option<Life> {
        match self.deployment.as_ref().is_some_and(|deployment| deployment.rollouts >= MOST_RESTARTS) {
            true => Some(Life::StopFollowing),
            false => self.state.towards(life.start()),
        }
    }

    async fn prepare(&mut self, life: Life) {
        match life {
            Life::Restart
            | Life::StartReporting
            | Life::ToDefaultMode
            | Life::FromKeyless
            | Life::InManual
            | Life::BesideYield
            | Life::BesideStandBy => self.harness.fleet.remove_standbys(self.state.lease()).await,
            Life::Version
            | Life::StopReporting
            | Life::ToBeside
            | Life::FromBeside
            | Life::PublishIssuer
            | Life::WithdrawIssuer => {}
            _ => self.harness.fleet.ensure_standby(self.state.lease()).await,
        }
        self.harness.fleet.serving =
            if self.state.has_shards() { self.shards[0].lease } else { self.state.lease() };
        self.first_key = self.consumer.as_ref().and_then(|consumer| Self::credential_id(&consumer.holds));
        self.new_keys.clear();
        self.rig.cloud.remove_shared(false);
        self.holds = Holds::of(life);
        self.prepare_root(life).await;
        self.was_reenabled = (life == Life::Reenable).then_some(false);
        self.deployment.iter_mut().for_each(|deployment| deployment.new_rollouts = 0);
    }

    async fn begin(&mut self, life: Life) {
        self.play(life).await;
    }

    fn is_checkpoint(side: Side, call: &Call) -> bool {
        match point::kind(side, call) {
            kind if side == Side::Api => kind.ends_with("-secret"),
            kind => !kind.contains("create"),
        }
    }

    async fn inspect(&mut self, life: Life, write: &Call) -> Kept {
        let tried = self.try_credentials(life).await.context(format!("after {} {}", write.op, write.target));
        tried.map_err(|error| Promise::CredentialWorks.broken(error))
    }

    async fn serve(&mut self) -> bool {
        if self.old_root.is_some() { self.serve_root().await } else { self.serve_rotation().await }
    }

    fn check_reach(&self, write: &Call) -> Kept {
        let is_restart =
            |deployment: &Deployment| workload::is_to_state(write) || write.target == deployment.key();
        let allowed = is_within_reach(write, &self.name, self.rig.cloud.root_secret());
        Promise::untouched_unless(allowed || self.deployment.as_ref().is_some_and(is_restart), write)
    }

    fn check_calls(&self, life: Life, calls: &[(Side, Call)]) -> Kept {
        match life {
            Life::ShardMint | Life::HandOver | Life::ShardDelete => self.check_one_shard_writes(life, calls),
            Life::InManual | Life::BesideYield | Life::BesideStandBy => {
                calls.iter().filter(|(_, call)| call.write).try_for_each(|(_, write)| {
                    Promise::untouched_unless(["leases", "events"].contains(&point::resource(write)), write)
                })
            }
            _ => Ok(()),
        }
    }

    fn designed(life: Life) -> Snapshot {
        observation::designed(life)
    }

    async fn observe(&self, life: Life) -> Kept<Snapshot> {
        self.snapshot(life.end()).await
    }

    fn blame(found: &Snapshot, wanted: &Snapshot) -> Promise {
        observation::blame(found, wanted)
    }

    async fn finish(&mut self, life: Life) -> Kept {
        self.try_credentials(life).await.map_err(|error| Promise::CredentialWorks.broken(error))?;
        let held = self.consumer.as_ref().map(|consumer| (consumer.secret.clone(), consumer.holds.clone()));
        if self.target_secret().await != held {
            self.replace_consumer().await;
        }
        if matches!(life, Life::Undo | Life::Reenable) {
            self.rig.annotate(REQUEST, &self.name, MAX_OVERLAP, Value::Null).await;
        }
        if self.old_root.take().is_some() {
            self.forget_root_rotation().await;
        }
        self.revoke_replaced_root().await;
        self.state = life.end();
        Ok(())
    }
}

fn is_within_reach(write: &Call, request: &str, root: &str) -> bool {
    let under = |namespace: &str, name: &str| write.target.starts_with(&format!("{namespace}/{name}"));
    let is_state = |home: &str| {
        ["keyturn-rotation-", crate::ROOT_RECORD, ISSUER_RECORD].into_iter().any(|name| under(home, name))
    };
    match point::resource(write) {
        "secrets" => {
            under(APP, request) || [HOME, BESIDE_HOME].into_iter().any(is_state) || write.target == root
        }
        "credentialsrequests" => under(HOME, request),
        resource => ["leases", "events", "clusteroperators"].contains(&resource),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_to_another_object_is_out_of_reach() {
        let allows = |op: &str, target: &str| {
            let write = Call { op: op.into(), target: target.into(), ..Call::default() };
            is_within_reach(&write, "c1", "kube-system/root")
        };
        assert!(allows("delete secrets", "app/c1") && allows("patch secrets", "kube-system/root"));
        assert!(!allows("delete secrets", "app/other") && !allows("patch configmaps", "app/c1"));
    }
}

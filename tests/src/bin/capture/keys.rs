//! A minted key on AWS: at rest, and at each step of a rotation, a revocation and a change of mode.

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use testbed::stored::{Consumer, Fixture};
use testbed::{
    APP, ApiProxy, Aws, Cloud, Controller, HOME, REQUEST, Rig, Rule, RuleBuilder, Signal, eventually, key_of,
    object, workload,
};

use crate::Folders;

struct Stage<'a> {
    folders: &'a Folders,
    rig: Rig<Aws>,
    proxy: ApiProxy,
}

/// One request, which has the name of its fixture, and the leader that serves it.
struct Scene<'a> {
    stage: &'a Stage<'a>,
    leader: Controller,
    name: &'static str,
    user: String,
    consumer: Consumer,
}

pub async fn capture(folders: &Folders) {
    let rig = Rig::start(Aws::start()).await;
    let stage = Stage { folders, proxy: ApiProxy::start(&rig).await, rig };
    at_rest(&stage).await;
    rotation(&stage).await;
    revocation(&stage).await;
    mode_change(&stage).await;
}

async fn at_rest(stage: &Stage<'_>) {
    stage.scene("first-key").await.save("A first key, at rest").await;

    let mut scene = stage.scene("rotated-key").await;
    scene.overlap().await;
    scene.replace_pod().await;
    stage.rig.wait_condition(REQUEST, scene.name, "Rotating", "False").await;
    scene.save("A key at rest, which answers the request's rotate annotation").await;
}

async fn rotation(stage: &Stage<'_>) {
    let scene = stage.scene("rotation-begun").await;
    reach(stage.cloud("CreateAccessKey").hang(), scene.rotate()).await;
    scene.save("A rotation is on record, and has no key yet").await;

    let scene = stage.scene("rotation-key-made").await;
    reach(stage.cloud("CreateAccessKey").hold_after(), scene.rotate()).await;
    scene.save("The cloud has made the new key, which is stored nowhere").await;

    let scene = stage.scene("rotation-key-staged").await;
    reach(stage.secret_writes().hang(), scene.rotate()).await;
    scene.save("The new key is in the record, and is not published").await;

    let scene = stage.scene("rotation-published").await;
    reach(stage.secret_writes().hold_after(), scene.rotate()).await;
    scene.save("The new key is published, and the record does not say when").await;

    let scene = stage.scene("rotation-waiting").await;
    scene.overlap().await;
    scene.save("The rotation waits for the pod that holds the old key").await;

    let mut scene = stage.scene("rotation-old-key-deleted").await;
    scene.overlap().await;
    reach(stage.cloud("DeleteAccessKey").hold_after(), scene.replace_pod()).await;
    scene.save("The pod has moved and the old key is deleted, but the Secret's state still names it").await;

    let mut scene = stage.scene("rotation-record-left").await;
    scene.overlap().await;
    reach(stage.proxy.faults().on("delete secrets").hang(), scene.replace_pod()).await;
    scene.save("The Secret's state is cleared, and only the record is left").await;
}

async fn revocation(stage: &Stage<'_>) {
    let scene = stage.scene("revocation-begun").await;
    reach(stage.cloud("CreateAccessKey").hang(), scene.delete_secret()).await;
    scene.save("The Secret was deleted, and there is no new key yet").await;

    let scene = stage.scene("revocation-published").await;
    reach(stage.cloud("DeleteAccessKey").hang(), scene.delete_secret()).await;
    scene.save("The Secret was deleted and is back with a new key, and the old key is alive").await;

    let scene = stage.scene("revocation-in-overlap").await;
    scene.overlap().await;
    reach(stage.secret_writes().hang(), scene.delete_secret()).await;
    scene.save("The Secret was deleted during an overlap, so both keys must go").await;

    let scene = stage.scene("revocation-in-overlap-republished").await;
    scene.overlap().await;
    reach(stage.cloud("DeleteAccessKey").hang(), scene.delete_secret()).await;
    scene.save("The Secret was deleted during an overlap, and is back with a key that must go too").await;
}

async fn mode_change(stage: &Stage<'_>) {
    let scene = stage.scene("mode-change-begun").await;
    reach(stage.secret_writes().hang(), stage.rig.set_mode("Passthrough")).await;
    scene.save("The change to Passthrough is on record, and the Secret still holds its minted key").await;

    let scene = stage.scene("mode-change-waiting").await;
    stage.rig.set_mode("Passthrough").await;
    scene.waits().await;
    scene.save("The Secret holds the root, and the identity waits for the pod that holds its key").await;
}

/// Does what a user does, and waits until the leader is held at `step`.
async fn reach(step: Rule, action: impl Future<Output = ()>) {
    action.await;
    step.hit(1).await;
}

impl Stage<'_> {
    /// A request that is minted and at rest, with a pod that holds its key.
    async fn scene(&self, name: &'static str) -> Scene<'_> {
        let rig = &self.rig;
        rig.set_mode("Mint").await;
        let leader =
            rig.cred_controller().built_in(&self.folders.binaries).via(&self.proxy.url()).lead().await;
        rig.request(name).annotation("keyturn.dev/min-overlap", "0s").apply(rig).await;
        let user = rig.cloud.owner(&rig.provisioned(name).await).await.expect("a minted key").name;
        Scene { stage: self, leader, name, user, consumer: self.consume(name, "old").await }
    }

    async fn consume(&self, name: &str, suffix: &str) -> Consumer {
        let pod = object("Pod", &format!("{APP}/{name}-{suffix}"), json!({"spec": workload::pod_spec(name)}));
        Consumer::create(&self.rig, pod, self.rig.provisioned(name).await).await
    }

    fn cloud(&self, operation: &str) -> RuleBuilder {
        self.rig.cloud.faults().on(operation)
    }

    /// The writes of a request's Secret.
    fn secret_writes(&self) -> RuleBuilder {
        self.proxy.faults().on("* secrets").writes().target(&format!("{APP}/"))
    }
}

impl Scene<'_> {
    fn secret(&self) -> String {
        format!("{APP}/{}", self.name)
    }

    async fn rotate(&self) {
        self.stage.rig.annotate(REQUEST, self.name, "keyturn.dev/rotate", "1").await;
    }

    async fn delete_secret(&self) {
        self.stage.rig.delete("Secret", &self.secret()).await;
    }

    async fn waits(&self) {
        self.stage.rig.reports(self.name, "Rotating", &self.consumer.key()).await;
    }

    async fn overlap(&self) {
        self.rotate().await;
        self.waits().await;
    }

    async fn replace_pod(&mut self) {
        // A pod of the publication's own second counts as older than it.
        let second = Timestamp::now().as_second();
        eventually("the second is over", || async {
            ensure!(Timestamp::now().as_second() > second);
            Ok(())
        })
        .await;
        let old = std::mem::replace(&mut self.consumer, self.stage.consume(self.name, "new").await);
        self.stage.rig.delete("Pod", &old.key()).await;
    }

    /// Kills the leader, writes the fixture, and clears the stage.
    async fn save(self, about: &str) {
        let (Stage { folders, rig, proxy }, secret) = (self.stage, self.secret());
        self.leader.stop(Signal::KILL).await;
        proxy.faults().clear();
        rig.cloud.faults().clear();

        let mut own = vec![(REQUEST, self.name.to_owned())];
        own.extend(rig.exists("Secret", &secret).await.expect("read a Secret").then_some(("Secret", secret)));
        let records = rig.list("Secret", HOME).await.expect("list Secrets");
        own.extend(records.iter().map(|record| ("Secret", key_of(record))));
        let (mut objects, mut users) = (own.clone(), vec![rig.cloud.save_user(&self.user).await]);
        // There the root is part of the state, since the request's Secret is a copy of it.
        let config = rig.get("CloudCredential", "cluster").await.expect("read the mode");
        if config["spec"]["credentialsMode"] == "Passthrough" {
            objects
                .extend([("CloudCredential", key_of(&config)), ("Secret", rig.cloud.root_secret().into())]);
            users.push(rig.cloud.save_user(&rig.cloud.owner(&rig.root).await.expect("a root").name).await);
        }
        let fixture = Fixture::capture(rig, about, &objects).await;
        Fixture { users, consumer: Some(self.consumer), ..fixture }.write(&folders.fixtures, self.name);

        rig.patch(REQUEST, self.name, json!({"metadata": {"finalizers": null}})).await;
        for (kind, key) in own {
            rig.delete(kind, &key).await;
        }
        rig.delete("Lease", "cloud-credential-operator-leader").await;
    }
}

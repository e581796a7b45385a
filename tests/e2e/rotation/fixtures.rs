use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
pub use testbed::FAILURE;
use testbed::{Cloud, Data, HOME, REQUEST, Rig, RuleBuilder, condition, eventually, object};

use crate::platforms::Minting;

pub const MAX_AGE: &str = "keyturn.dev/max-age";
pub const MIN_OVERLAP: &str = "keyturn.dev/min-overlap";
pub const MAX_OVERLAP: &str = "keyturn.dev/max-overlap";
pub const KEEP_DISABLED: &str = "keyturn.dev/keep-disabled";
const RECORD: &str = "keyturn.dev/rotation";

/// A minted request, with its Secret at `app/NAME`.
pub struct Minted<'a, C> {
    pub rig: &'a Rig<C>,
    pub name: &'a str,
    /// The name of its identity in the cloud.
    pub identity: String,
    /// The key that it had when it was last seen at rest.
    pub key: Data,
}

pub fn mount() -> Value {
    json!({"volumeMounts": [{"name": "key", "mountPath": "/key"}]})
}

/// The calls that try a key other than the root.
pub fn tries<C: Minting>(rig: &Rig<C>) -> RuleBuilder {
    let root = C::key_id(&rig.root).unwrap();
    rig.cloud.faults().on(C::TRY).when(move |call| call.caller != root)
}

impl<'a, C: Minting> Minted<'a, C> {
    /// With no `min-overlap`.
    pub async fn new(rig: &'a Rig<C>, name: &'a str, max_overlap: &str) -> Self {
        rig.request(name).annotation(MIN_OVERLAP, "0").annotation(MAX_OVERLAP, max_overlap).apply(rig).await;
        let key = rig.provisioned(name).await;
        let id = C::key_id(&key).unwrap();
        let owner = rig.cloud.identities().await.into_iter().find(|identity| identity.keys.contains(&id));
        Self { rig, name, identity: owner.expect("the cloud lists the key").name, key }
    }

    pub fn target(&self) -> String {
        format!("app/{}", self.name)
    }

    pub fn id(&self) -> String {
        C::key_id(&self.key).unwrap()
    }

    pub async fn secret(&self) -> Result<Data> {
        self.rig.secret(&self.target()).await
    }

    pub async fn keys(&self) -> Vec<String> {
        let all = self.rig.cloud.identities().await.into_iter();
        all.filter(|identity| identity.name == self.identity).flat_map(|identity| identity.keys).collect()
    }

    pub async fn set(&self, annotation: &str, value: impl Into<Value>) {
        self.rig.annotate(REQUEST, self.name, annotation, value).await;
    }

    /// Gives `rotate`, `revoke` or `reenable` a new value.
    pub async fn order(&self, what: &str) {
        self.set(&format!("keyturn.dev/{what}"), format!("{:x}", fastrand::u64(..))).await;
    }

    pub async fn trigger(&self) {
        self.order("rotate").await;
    }

    /// Waits for an Event of this reason, with `text` in its message.
    pub async fn event(&self, reason: &str, text: &str) {
        eventually(&format!("{} has an Event {reason} with {text:?}", self.name), || async {
            let events = self.rig.events(REQUEST, self.name).await?;
            let is_it =
                |event: &Value| event["reason"] == reason && event["message"].to_string().contains(text);
            ensure!(events.iter().any(is_it), "{events:?}");
            Ok(())
        })
        .await;
    }

    /// Creates a pod in `app` that has the Secret as volume `key`. Nothing runs it: only its spec and age count.
    pub async fn pod(&self, name: &str, metadata: Value, mut container: Value) {
        (container["name"], container["image"]) = (json!("main"), json!("any"));
        let volumes = json!([{"name": "key", "secret": {"secretName": self.name}}]);
        let rest = json!({"metadata": metadata, "spec": {"containers": [container], "volumes": volumes}});
        self.rig.create(object("Pod", &format!("app/{name}"), rest)).await;
    }

    /// What the Secret says of its key.
    pub async fn state(&self) -> Result<Value> {
        let secret = self.rig.get("Secret", &self.target()).await?;
        Ok(secret["metadata"]["annotations"]["keyturn.dev/state"].as_str().context("no state")?.parse()?)
    }

    /// Waits until the clock has left the second of the publication, and returns that.
    pub async fn publication(&self) -> Timestamp {
        eventually("a second has passed since the publication", || async {
            let published: Timestamp = serde_json::from_value(self.state().await?["drainingSince"].take())?;
            ensure!(Timestamp::now().as_second() > published.as_second());
            Ok(published)
        })
        .await
    }

    /// What the record of its rotation says, if one is in progress.
    pub async fn record(&self) -> Result<Option<Value>> {
        let records = self.rig.select("Secret", HOME, RECORD).await?;
        let texts = records.iter().filter_map(|record| record["metadata"]["annotations"][RECORD].as_str());
        let mut parsed = texts.filter_map(|text| serde_json::from_str::<Value>(text).ok());
        Ok(parsed.find(|record| record["identity"] == self.identity))
    }

    /// Waits for condition `Rotating` with this reason and with `text` in its message.
    pub async fn phase(&self, reason: &str, text: &str) -> Value {
        eventually(&format!("{} is in phase {reason} with {text:?}", self.name), || async {
            let request = self.rig.get(REQUEST, self.name).await?;
            let found = condition(&request, "Rotating");
            let told = found["message"].to_string().contains(text);
            ensure!(found["status"] == "True" && found["reason"] == reason && told, "{}", request["status"]);
            Ok(found.clone())
        })
        .await
    }

    /// The Secret's data, if no rotation is in progress and it holds the identity's only key.
    async fn check_at_rest(&self) -> Result<Data> {
        let secret = self.rig.check_provisioned(self.name).await?;
        ensure!(self.record().await?.is_none(), "a rotation is on record");
        let request = self.rig.get(REQUEST, self.name).await?;
        let busy = ["Rotating", FAILURE].iter().any(|kind| condition(&request, kind)["status"] == "True");
        ensure!(!busy, "{}", request["status"]);
        let keys = self.keys().await;
        ensure!(keys == [C::key_id(&secret)?], "the cloud has {keys:?}");
        self.rig.cloud.works(&secret).await.context("the published key is refused")?;
        Ok(secret)
    }

    pub async fn at_rest(&self) -> Data {
        eventually(&format!("{} is at rest", self.name), || self.check_at_rest()).await
    }

    pub async fn check_rotated(&self) -> Result<Data> {
        ensure!(C::key_id(&self.secret().await?)? != self.id(), "it has the old key");
        self.check_at_rest().await
    }

    /// Waits until exactly one key is left, and that a new one.
    pub async fn rotated(&mut self) {
        self.key = eventually(&format!("{} is rotated", self.name), || self.check_rotated()).await;
    }

    /// Waits until the Secret holds a new key, and returns it.
    pub async fn published(&self) -> Data {
        eventually(&format!("{} has a new key", self.name), || async {
            let secret = self.secret().await?;
            ensure!(C::key_id(&secret)? != self.id(), "it has the old one");
            Ok(secret)
        })
        .await
    }

    pub async fn assert_old_key_works(&self) {
        self.rig.cloud.works(&self.key).await.expect("the old key is still valid");
    }

    pub async fn assert_old_key_is_published(&self) {
        assert_eq!(self.secret().await.unwrap(), self.key);
        self.assert_old_key_works().await;
    }

    /// Deletes the request, and checks that nothing of it is left.
    pub async fn delete(self) {
        self.rig.delete(REQUEST, self.name).await;
        self.rig.gone(REQUEST, self.name).await;
        assert!(self.rig.cloud.identities().await.iter().all(|identity| identity.name != self.identity));
        assert!(!self.rig.exists("Secret", &self.target()).await.unwrap());
        assert_eq!(self.record().await.unwrap(), None);
    }
}

/// Waits until the controller has finished a pass over the request that began after this call.
pub async fn served_again<C: Cloud>(rig: &Rig<C>, name: &str) {
    for _ in 0..2 {
        let mark = format!("{:x}", fastrand::u64(..));
        rig.annotate(REQUEST, name, "keyturn.dev/secret-annotations", format!(r#"{{"mark":"{mark}"}}"#))
            .await;
        eventually("the Secret has the mark", || async {
            let secret = rig.get("Secret", &format!("app/{name}")).await?;
            ensure!(secret["metadata"]["annotations"]["mark"] == mark, "{}", secret["metadata"]);
            Ok(())
        })
        .await;
    }
}

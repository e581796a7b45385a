//! A leader that can be kept from looking, and pods that hold a key.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{Cloud, Controller, REQUEST, Rig, Signal, eventually, object};

use crate::fixtures::Minted;
use crate::platforms::Minting;

pub const STATE: &str = "keyturn.dev/state";
pub const OWNER: &str = "cloudcredential.openshift.io/credentials-request";

pub struct Leader<'a, C> {
    pub rig: &'a Rig<C>,
    pub process: Controller,
}

impl<'a, C: Cloud> Leader<'a, C> {
    pub async fn start(rig: &'a Rig<C>) -> Self {
        Self { rig, process: rig.cred_controller().lead().await }
    }

    /// The next leader finds all that `meanwhile` did at once, and remembers nothing.
    pub async fn away(&mut self, meanwhile: impl Future<Output = ()>) {
        self.process.stop(Signal::TERM).await;
        meanwhile.await;
        self.process = self.rig.cred_controller().lead().await;
    }
}

/// A pod that has the Secret in its environment. It has the Secret's namespace.
pub async fn consume<C>(rig: &Rig<C>, pod: &str, secret: &str) {
    let container = json!({"name": "main", "image": "none", "envFrom": [{"secretRef": {"name": secret}}]});
    rig.create(object("Pod", pod, json!({"spec": {"containers": [container]}}))).await;
}

/// A request with no overlap but what its pod `app/NAME` needs.
pub async fn held<'a, C: Minting>(rig: &'a Rig<C>, name: &'a str) -> Minted<'a, C> {
    let request = Minted::new(rig, name, "0").await;
    consume(rig, &request.target(), name).await;
    request
}

pub async fn edit_state<C>(rig: &Rig<C>, secret: &str, edit: impl FnOnce(&mut Value)) {
    let found = rig.get("Secret", secret).await.unwrap();
    let mut state: Value = found["metadata"]["annotations"][STATE].as_str().unwrap().parse().unwrap();
    edit(&mut state);
    rig.annotate("Secret", secret, STATE, state.to_string()).await;
}

pub async fn warned<C>(rig: &Rig<C>, request: &str, reason: &str, text: &str) {
    eventually(&format!("{request} has a Warning {reason} about {text:?}"), || async {
        let events = rig.events(REQUEST, request).await?;
        let tells = |it: &Value| {
            it["type"] == "Warning" && it["reason"] == reason && it["message"].to_string().contains(text)
        };
        ensure!(events.iter().any(tells), "{events:?}");
        Ok(())
    })
    .await;
}

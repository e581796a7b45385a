//! A cluster on any cloud with its controllers, and the waits that all tests here share.

use std::ops::Deref;

use anyhow::ensure;
use serde_json::json;
pub use testbed::FAILURE;
use testbed::{
    Cloud, Controller, ControllerBuilder, Data, Evidence, REQUEST, Rig, Signal, condition, eventually, object,
};

/// It derefs to its [`Rig`].
pub struct Site<C> {
    pub controller: Controller,
    pub evidence: Evidence,
    status: Controller,
    rig: Rig<C>,
}

impl<C> Deref for Site<C> {
    type Target = Rig<C>;

    fn deref(&self) -> &Rig<C> {
        &self.rig
    }
}

fn verbose(controller: ControllerBuilder) -> ControllerBuilder {
    controller.env("KEYTURN_LOG_LEVEL", "trace")
}

impl<C: Cloud> Site<C> {
    /// Replaced keys go as soon as they can, and a failure degrades the ClusterOperator at once.
    pub async fn start(cloud: impl Future<Output = C>, mode: &str) -> Self {
        let rig = Rig::start(cloud).await;
        rig.set_mode(mode).await;
        rig.annotate("CloudCredential", "cluster", "keyturn.dev/max-overlap", "0s").await;
        let (cred, status) =
            (rig.cred_controller(), rig.status_controller().args(["--degraded-after", "0s"]));
        let (cred, status) = (verbose(cred), verbose(status));
        let (controller, status) = tokio::join!(cred.lead(), status.lead());
        let evidence = Evidence::default();
        evidence.uses(&rig.root);
        let stored = rig.get("Secret", rig.cloud.root_secret()).await.unwrap().to_string();
        assert!(evidence.is_revealed_by(&stored), "the search misses a secret value where there is one");
        Self { controller, evidence, status, rig }
    }

    /// First keeps what is shown about the root that goes.
    pub async fn set_root(&self, root: &Data) {
        self.evidence.look(self).await;
        self.rig.set_root(root).await;
    }

    /// What `meanwhile` does is all in place before the new process looks.
    pub async fn restart_after(
        &mut self,
        meanwhile: impl AsyncFnOnce(&Rig<C>),
        with: impl FnOnce(ControllerBuilder) -> ControllerBuilder,
    ) {
        self.evidence.hear(&self.controller).await;
        self.controller.stop(Signal::TERM).await;
        meanwhile(&self.rig).await;
        self.controller = with(verbose(self.cred_controller())).lead().await;
    }

    pub async fn restart(&mut self, args: &[&str]) {
        self.restart_after(async |_| {}, |builder| builder.args(args)).await;
    }

    /// The data of Secret `app/NAME`.
    pub async fn held(&self, name: &str) -> Data {
        self.secret(&format!("app/{name}")).await.unwrap()
    }

    /// Waits until Secret `app/NAME` has every key and value of `root`.
    pub async fn holds(&self, name: &str, root: &Data) -> Data {
        eventually(&format!("Secret {name} holds the root"), || async {
            let found = self.secret(&format!("app/{name}")).await?;
            ensure!(has_all(&found, root), "it holds {found:?}");
            Ok(found)
        })
        .await
    }

    /// Waits until the request is provisioned and only its condition Ready is True. Returns its Secret's data.
    pub async fn healthy(&self, name: &str) -> Data {
        eventually(&format!("{name} is healthy"), || async {
            let status = &self.get(REQUEST, name).await?["status"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            ensure!(
                conditions.all(|found| (found["status"] == "True") == (found["type"] == "Ready")),
                "{status}"
            );
            self.check_provisioned(name).await
        })
        .await
    }

    /// Waits until the ClusterOperator's condition has this status, and `text` in its message.
    pub async fn operator_says(&self, kind: &str, status: &str, text: &str) {
        eventually(&format!("the ClusterOperator has {kind} {status} about {text:?}"), || async {
            let operator = self.get("ClusterOperator", "cloud-credential").await?;
            let found = condition(&operator, kind);
            ensure!(
                found["status"] == status && found["message"].to_string().contains(text),
                "it is {found}"
            );
            Ok(())
        })
        .await;
    }

    /// Waits until the cloud has this many identities, each with one key.
    pub async fn has_identities(&self, count: usize) {
        eventually(&format!("the cloud has {count} identities with one key each"), || async {
            let found = self.cloud.identities().await;
            ensure!(
                found.len() == count && found.iter().all(|identity| identity.keys.len() == 1),
                "{found:?}"
            );
            Ok(())
        })
        .await;
    }

    pub async fn no_rotation_is_recorded(&self) {
        eventually("no rotation is recorded", || async {
            let records = self.select("Secret", testbed::HOME, "keyturn.dev/rotation").await?;
            ensure!(records.is_empty(), "{} are", records.len());
            Ok(())
        })
        .await;
    }

    pub async fn remove(&self, request: &str) {
        self.delete(REQUEST, request).await;
        self.gone(REQUEST, request).await;
    }

    /// A pod that has Secret `app/NAME` in its environment, and so cannot reload it.
    pub async fn consume(&self, name: &str) {
        self.apply(object("ServiceAccount", "app/default", json!({}))).await;
        let container = json!({"name": "main", "image": "none", "envFrom": [{"secretRef": {"name": name}}]});
        self.apply(object("Pod", &format!("app/{name}"), json!({"spec": {"containers": [container]}}))).await;
    }

    /// No value of a Secret so far, and no access token, has been in a log, a metric or another object.
    pub async fn assert_nothing_leaked(&self) {
        self.evidence.look(self).await;
        self.evidence.hear(&self.controller).await;
        self.evidence.hear(&self.status).await;
        self.controller.logged("DEBUG").await;
        self.evidence.assert_nothing_leaked();
    }
}

pub fn has_all(secret: &Data, root: &Data) -> bool {
    root.iter().all(|(key, value)| secret.get(key) == Some(value))
}

/// With Manual, this makes token mode.
pub async fn set_issuer<C>(rig: &Rig<C>, url: &str) {
    rig.apply(object("Authentication", "cluster", json!({"spec": {"serviceAccountIssuer": url}}))).await;
}

/// Each value as a Windows editor saves it.
pub fn as_saved(root: &Data) -> Data {
    root.iter().map(|(key, value)| (key.clone(), format!("\u{feff}{value}\r\n"))).collect()
}

//! No secret value leaves a Secret, in a full run at the most verbose settings.
//!
//! This run is on AWS. The scenario of suite `platforms` makes the same search on every platform.

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde_json::json;
use testbed::{
    Aws, Cloud, ConnectProxy, ControllerBuilder, Evidence, REQUEST, Rig, Signal, data, eventually, object,
};

use crate::collector::Collector;
use crate::{follower, inspect, metric, rotate};

const PASSWORD: &str = "pr0xyPassw0rdZq81Lk";
const WRONG_PASSWORD: &str = "wr0ngPassw0rdXv27Jm";
const MISPLACED: &str = "m1splacedSecretKeyHt64Rw";
const KEY: &str = "aws_secret_access_key";

#[test]
fn the_search_finds_a_value_however_it_is_spelt() {
    let evidence = Evidence::default();
    evidence.hides(PASSWORD);
    for (value, before) in
        [PASSWORD, WRONG_PASSWORD].into_iter().flat_map(|it| ["", "a", "ab"].map(|before| (it, before)))
    {
        let text = format!("{before}{value}!");
        let bytes = text.as_bytes();
        for spelt in [BASE64_STANDARD_NO_PAD.encode(bytes), hex::encode(bytes), format!("{bytes:?}"), text] {
            assert_eq!(evidence.is_revealed_by(&spelt), value == PASSWORD, "{spelt}");
        }
    }
}

#[test]
#[should_panic(expected = "is in a log")]
fn a_planted_leak_is_found() {
    let evidence = Evidence::default();
    evidence.uses(&data([(KEY, MISPLACED)]));
    evidence.shows("a log", format!("key={MISPLACED}"));
    evidence.assert_nothing_leaked();
}

async fn look(evidence: &Evidence, rig: &Rig<Aws>) {
    evidence.look(rig).await;
    evidence.shows("inspect", inspect::report(&rig.kubeconfig(), &["-o", "json"]).await);
}

#[tokio::test]
async fn no_log_event_status_metric_or_span_holds_a_secret_value() {
    let (rig, collector) = tokio::join!(Rig::start(Aws::start()), Collector::start());
    let proxy = ConnectProxy::start("keyturn", PASSWORD, &[rig.cloud.server().port()]);
    let loud = |controller: ControllerBuilder| collector.hear(controller).args(["--log-level=trace"]);
    let cred = loud(rig.cred_controller()).env("HTTPS_PROXY", proxy.url()).lead().await;
    let status = loud(rig.status_controller()).args(["--degraded-after=0s"]).lead().await;
    let restarter = loud(rig.ccm_restarter()).args(["--log-format=json"]).lead().await;
    let evidence = Evidence::default();
    for value in [PASSWORD, WRONG_PASSWORD, MISPLACED, rig.admin_token()] {
        evidence.hides(value);
    }
    evidence.uses(&rig.root);

    evidence.uses(&rig.provision("used").await);
    assert!(!proxy.tunnels().is_empty());
    follower(&rig, "app/follower", "used").await;
    let rotated = rotate(&rig, "used").await;
    evidence.uses(&rotated);
    metric(&restarter, "keyturn_restarts_total", |count| count > 0.0).await;
    let secret = rig.get("Secret", "app/used").await.unwrap().to_string();
    assert!(evidence.is_revealed_by(&secret), "the search misses a key where there is one");
    look(&evidence, &rig).await;

    let wrong = json!({"httpsProxy": format!("http://keyturn:{WRONG_PASSWORD}@{}", proxy.addr())});
    rig.apply(object("Proxy", "cluster", json!({"spec": {}, "status": wrong}))).await;
    eventually("the proxy has refused a call", || async {
        rig.annotate(REQUEST, "used", "poke", fastrand::u64(..).to_string()).await;
        ensure!(!proxy.refusals().is_empty(), "it has not");
        Ok(())
    })
    .await;
    rig.request("blocked").apply(&rig).await;
    rig.reports("blocked", "CredentialsProvisionFailure", "").await;
    look(&evidence, &rig).await;
    rig.delete("Proxy", "cluster").await;
    evidence.uses(&rig.provisioned("blocked").await);

    rig.set_mode("Passthrough").await;
    let copied = rig.cloud.new_root().await;
    evidence.uses(&copied);
    rig.set_root(&copied).await;
    eventually("the root is passed through", || async {
        ensure!(rig.secret("app/used").await?[KEY] == copied[KEY], "it is not");
        Ok(())
    })
    .await;
    let refused = rig.cloud.refused_root().await;
    evidence.uses(&refused);
    for (root, cause) in [(refused, "refuses"), (data([("aws_secret_key", MISPLACED)]), "malformed")] {
        rig.set_root(&root).await;
        rig.reports("used", "CredentialsProvisionFailure", cause).await;
        rig.wait_condition("ClusterOperator", "cloud-credential", "Degraded", "True").await;
        look(&evidence, &rig).await;
    }

    rig.quiet().await;
    look(&evidence, &rig).await;
    for controller in [&cred, &status, &restarter] {
        let name = controller.pod_name();
        evidence.hear(controller).await;
        let counted = controller.metric("keyturn_reconciles_total").await.unwrap() as usize;
        eventually("its spans have arrived", || async {
            ensure!(collector.spans(name.rsplit_once('-').unwrap().0, "reconcile").len() >= counted.max(1));
            Ok(())
        })
        .await;
        controller.stop(Signal::TERM).await;
        assert!(controller.log().contains("DEBUG"), "{name} is not verbose");
        evidence.shows(&format!("the log of {name}"), controller.log());
    }
    evidence.shows("the spans", collector.text());
    evidence.assert_nothing_leaked();
}

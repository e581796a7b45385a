//! Other people's Secrets cost nothing, here on Kubernetes without OpenShift's kinds.

use serde_json::json;
use testbed::{Aws, Cluster, HOME, Port, Signal, object};

use crate::fixtures::*;

const PAGE: usize = 250;

#[tokio::test]
async fn only_the_root_and_our_own_secrets_are_listed_and_watched() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start());
    let rig = Rig::on(cluster, aws).await;
    // The API server's cache answers the first list, and must page it too.
    for number in 0..=PAGE {
        let metadata = json!({"metadata": {"labels": {OWNER: "true"}}});
        rig.create(object("Secret", &format!("default/labelled-{number}"), metadata)).await;
    }
    // A service's own variable wins over the general one.
    let (closed, url) = (Port::reserve(), rig.cloud.url());
    let first = rig.cred_controller().env("AWS_ENDPOINT_URL", format!("https://{}", closed.addr()));
    let first = first.env("AWS_ENDPOINT_URL_IAM", &url).env("AWS_ENDPOINT_URL_STS", &url).lead().await;
    let user = mint(&rig, "plain").await;
    first.stop(Signal::TERM).await;

    // One annotated Secret without the label made the Go operator cache them all.
    rig.patch("Secret", "app/plain", json!({"metadata": {"labels": null}})).await;
    let metadata = json!({"annotations": {OWNER: format!("{HOME}/long-gone")}});
    rig.create(object("Secret", "default/annotated", json!({"metadata": metadata}))).await;
    rig.put_secret("default/unrelated", [("k", "v")]).await;
    let second = rig.cred_controller().lead().await;
    mint(&rig, "marker").await;
    rig.quiet().await;
    assert_eq!(minted(&rig, "plain").await, user);

    let calls = [first.api_calls(), second.api_calls()].concat();
    let bulk =
        calls.iter().filter(|call| call.resource == "secrets" && ["list", "watch"].contains(&&*call.verb));
    assert!(bulk.clone().count() > 0);
    for call in bulk {
        assert!(!call.name.is_empty() || call.uri.contains("labelSelector="), "unfiltered: {}", call.uri);
    }
    let pages: Vec<_> = second.api_calls().into_iter().filter(|call| call.verb == "list").collect();
    let of_secrets =
        |text| pages.iter().any(|call| call.uri.starts_with("/api/v1/secrets?") && call.uri.contains(text));
    assert!(of_secrets("NotOlderThan") && of_secrets("continue="), "{pages:?}");
    for call in &calls {
        assert!(
            call.verb != "list" || !call.name.is_empty() || call.uri.contains("limit="),
            "unpaged: {}",
            call.uri
        );
        assert!(!["unrelated", "annotated"].contains(&&*call.name), "{call:?}");
    }
}

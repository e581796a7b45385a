//! Roles on AWS in bulk, with an issuer that is published already.

use std::time::{Duration, Instant};

use anyhow::ensure;
use testbed::aws::bucket_url;
use testbed::federation::BUCKET;
use testbed::{Cloud, Cluster, eventually};

use crate::bench::{Bench, REQUESTS, SECRETS, aged_rig, create_numbered};
use crate::feed::Feed;

const MANY: usize = 100;

pub async fn many(bench: &Bench) {
    for _ in 0..bench.repeats {
        let rig = aged_rig(Cluster::builder().issuer(&bucket_url(BUCKET))).await;
        let mut secrets = Feed::metadata(&rig, SECRETS).await;
        let _cred = bench.cred(&rig).args(["--oidc-bucket", BUCKET]).lead().await;
        let _status = bench.status(&rig).lead().await;
        rig.root_annotated("mint").await;
        eventually("the issuer has its provider", || async {
            ensure!(!rig.cloud.providers().await.is_empty(), "there is none");
            Ok(())
        })
        .await;
        let before = rig.quiet().await;
        rig.cloud.faults().on("*").delay(Duration::from_millis(100));
        let (pattern, began) = (rig.federated("bulk-#").0, Instant::now());
        create_numbered(&rig, REQUESTS, &pattern, MANY).await;
        bench.time("federate-100", began, secrets.several("bulk-", MANY).await);

        let after = rig.quiet().await;
        bench.record("federate-calls", (after.cloud_calls - before.cloud_calls) as f64 / MANY as f64);
        for index in 0..MANY {
            rig.has_role(&format!("bulk-{index}")).await;
        }
        assert_eq!(rig.cloud.roles().await.len(), MANY);
        assert!(rig.cloud.identities().await.is_empty(), "a user was made");
    }
}

//! How AWS is reached: partition, endpoint, CA and permissions boundary.

use serde_json::json;
use testbed::aws::allow;
use testbed::{Aws, Cloud, Port, object};

use crate::fixtures::*;

#[tokio::test]
async fn users_get_the_roots_boundary_in_another_partition_behind_a_custom_endpoint_and_ca() {
    let rig = Rig::start(Aws::in_region("cn-northwest-1")).await;
    let aws = &rig.cloud;
    rig.set_mode("Mint").await;

    let boundary = aws.create_policy("fence", &[allow(&["iam:*", "s3:*"])]).await;
    let unfenced = json!({
        "Effect": "Deny", "Action": "iam:CreateUser", "Resource": "*",
        "Condition": {"StringNotEquals": {"iam:PermissionsBoundary": boundary}},
    });
    let params = [("PermissionsBoundary", boundary.as_str())];
    let fenced = aws.create_user_with("fenced", &[allow(&["iam:*"]), unfenced], &params).await.data();
    rig.set_root(&fenced).await;

    // Infrastructure's endpoints win over the variable, which names a port where nothing listens.
    let closed = Port::reserve();
    let endpoints = ["iam", "sts"].map(|name| json!({"name": name, "url": aws.url()}));
    set_aws_status(&rig, json!({"serviceEndpoints": endpoints})).await;
    let controller = rig.cred_controller().env("AWS_ENDPOINT_URL", format!("https://{}", closed.addr()));
    let _controller = controller.without_env("KEYTURN_TRUSTED_CA_BUNDLE").lead().await;

    rig.request("first").apply(&rig).await;
    rig.reports("first", FAILURE, "certificate").await;
    rig.namespace("openshift-config-managed").await;
    let bundle = json!({"data": {"ca-bundle.pem": aws.ca_pem()}});
    rig.apply(object("ConfigMap", "openshift-config-managed/kube-cloud-config", bundle)).await;

    let user = minted(&rig, "first").await;
    assert_eq!(user.boundary.as_ref(), Some(&boundary));
    assert!(user.policies.values().all(|document| document.contains("arn:aws-cn:iam::")), "{user:?}");
    let creation = aws.faults().calls().into_iter().find(|call| call.op == "CreateUser").unwrap();
    assert_eq!(creation.detail, "cn-north-1/iam", "IAM is signed for the partition's own region");

    // This root could create a user without its boundary, but none is while the boundary cannot be read.
    let lax = aws.create_user_with("lax", &[allow(&["iam:*"])], &params).await;
    let id = lax.id.clone();
    let blind =
        aws.faults().on("GetUser").when(move |call| call.caller == id && call.target.is_empty()).fail();
    rig.set_root(&lax.data()).await;
    aws.revoke(&fenced).await;
    rig.request("second").apply(&rig).await;
    blind.hit(1).await;
    rig.reports("second", FAILURE, "ServiceFailure").await;
    blind.clear();
    assert_eq!(minted(&rig, "second").await.boundary, user.boundary);
}

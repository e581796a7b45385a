use std::time::Duration;

use anyhow::Context;
use http::Method;
use serde_json::json;
use testbed::aws::{ACCOUNT, allow, bucket_url, policy};
use testbed::federation::{AUDIENCE, BUCKET};
use testbed::issuer::{key_id, sign, unverified_claims};
use testbed::{Aws, AwsKey, Cloud, Cluster, eventually, object};

use crate::aws::refused;

#[tokio::test]
async fn a_role_is_given_only_for_the_right_token_and_only_for_a_time() {
    let (cluster, aws) = tokio::join!(Cluster::builder().no_crds().start(), Aws::in_region("cn-north-1"));
    for name in ["default/right", "default/other"] {
        cluster.apply(object("ServiceAccount", name, json!({}))).await;
    }
    let provider = aws.trust(cluster.issuer(), &["openshift"]).await;
    let role = aws.create_role("reader", &provider, "default/right", &[allow(&["iam:ListUsers"])]).await;
    assert!(role.starts_with("arn:aws-cn:"), "{role}");

    let token = cluster.token_for("default/right", &["openshift"]).await;
    let key = aws.assume_role(&role, &token).await.unwrap();
    aws.call(&key, "iam:ListUsers", &[]).await.unwrap();
    refused(aws.call(&key, "iam:ListRoles", &[]).await, "AccessDenied");

    let other = cluster.token_for("default/other", &["openshift"]).await;
    let missigned = format!("{}.{}", token.rsplit_once('.').unwrap().0, other.rsplit_once('.').unwrap().1);
    refused(aws.assume_role(&role, &other).await, "AccessDenied");
    refused(aws.assume_role(&format!("{role}-missing"), &token).await, "AccessDenied");
    refused(aws.assume_role(&role, &missigned).await, "InvalidIdentityToken");
    refused(aws.assume_role(&role, &cluster.token("default/right").await).await, "InvalidIdentityToken");

    let altered = |key, claim: &str, value: serde_json::Value| {
        let mut claims = unverified_claims(&token).unwrap();
        claims[claim] = value;
        sign(key, &claims)
    };
    aws.assume_role(&role, &altered(0, "jti", json!("another"))).await.unwrap();
    refused(aws.assume_role(&role, &altered(1, "jti", json!("another"))).await, "InvalidIdentityToken");
    refused(aws.assume_role(&role, &altered(0, "exp", json!(1))).await, "ExpiredTokenException");
    refused(
        aws.assume_role(&role, &altered(0, "iss", json!("https://other.test"))).await,
        "InvalidIdentityToken",
    );
    refused(aws.assume_role(&role, "no token").await, "InvalidIdentityToken");

    aws.set_session_lifetime(Duration::from_secs(1)).await;
    let brief = aws.assume_role(&role, &token).await.unwrap();
    let ended = eventually("the session ends", || async {
        aws.call(&brief, "iam:ListUsers", &[]).await.err().context("it works")
    });
    refused(Err::<(), _>(ended.await), "ExpiredToken");

    let name = ("RoleName", "reader");
    let fence = aws.create_policy("fence", &[allow(&["s3:*"])]).await;
    aws.call(&key, "iam:ListUsers", &[]).await.unwrap();
    aws.admin("iam:PutRolePermissionsBoundary", &[name, ("PermissionsBoundary", &fence)]).await;
    refused(aws.call(&key, "iam:ListUsers", &[]).await, "AccessDenied");
    aws.admin("iam:DeleteRolePolicy", &[name, ("PolicyName", "testbed")]).await;
    aws.admin("iam:DeleteRole", &[name]).await;
    refused(aws.call(&key, "sts:GetCallerIdentity", &[]).await, "InvalidClientTokenId");
}

#[tokio::test]
async fn a_token_counts_only_while_a_stranger_can_read_its_key_in_the_bucket() {
    let url = bucket_url(BUCKET);
    let (cluster, aws) = tokio::join!(Cluster::builder().no_crds().issuer(&url).start(), Aws::start());
    let provider = aws.trust(cluster.issuer(), &[AUDIENCE]).await;
    let role = aws.create_role("reader", &provider, "default/right", &[allow(&["s3:*"])]).await;
    let token =
        async || std::fs::read_to_string(cluster.token_file("default/right", AUDIENCE).await).unwrap();
    let publish = async || {
        let mut discovery =
            cluster.call(Method::GET, "/.well-known/openid-configuration", None).await.unwrap();
        discovery["jwks_uri"] = format!("{url}/keys.json").into();
        let keys = cluster.call(Method::GET, "/openid/v1/jwks", None).await.unwrap();
        aws.s3("PUT", &format!("/{BUCKET}/.well-known/openid-configuration"), &discovery.to_string()).await;
        aws.s3("PUT", &format!("/{BUCKET}/keys.json"), &keys.to_string()).await;
    };
    let old = token().await;
    aws.s3("PUT", &format!("/{BUCKET}"), "").await;
    publish().await;
    aws.s3("DELETE", &format!("/{BUCKET}?publicAccessBlock"), "").await;
    refused(aws.assume_role(&role, &old).await, "InvalidIdentityToken");

    let documents = ["keys.json", ".well-known/*"].map(|key| format!("arn:aws:s3:::{BUCKET}/{key}"));
    let public =
        json!({"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": documents});
    aws.s3("PUT", &format!("/{BUCKET}?policy"), &policy(&[public])).await;
    aws.assume_role(&role, &old).await.unwrap();
    aws.s3("PUT", &format!("/{BUCKET}/private"), "text").await;
    refused(aws.read_public(&format!("{url}/private")).await, "AccessDenied");
    assert_eq!(aws.bucket(BUCKET).await.unwrap().objects["private"], "text");

    cluster.set_signing_keys(&[1]).await;
    let new = token().await;
    refused(aws.assume_role(&role, &new).await, "InvalidIdentityToken");
    publish().await;
    assert_eq!(aws.published_key_ids(&url).await.unwrap(), [key_id(1)]);
    aws.assume_role(&role, &new).await.unwrap();
    refused(aws.assume_role(&role, &old).await, "InvalidIdentityToken");

    aws.block_public_access().await;
    refused(aws.assume_role(&role, &new).await, "InvalidIdentityToken");
}

#[tokio::test]
async fn roles_and_buckets_have_the_limits_of_the_real_ones() {
    let aws = Aws::start().await;
    let root = AwsKey::of(&aws.new_root().await).unwrap();
    let provider = format!("arn:aws:iam::{ACCOUNT}:oidc-provider/issuer.test");
    let role = aws.create_role("reader", &provider, "default/right", &[allow(&["s3:*"])]).await;
    let trust = aws.role(&role).await.unwrap().trust.to_string();
    let create = async |key: &AwsKey, name: &str, trust: &str| {
        let tag = [("Tags.member.1.Key", "team"), ("Tags.member.1.Value", "a")];
        aws.call(
            key,
            "iam:CreateRole",
            &[("RoleName", name), ("AssumeRolePolicyDocument", trust), tag[0], tag[1]],
        )
        .await
    };
    refused(create(&root, "READER", &trust).await, "EntityAlreadyExists");
    refused(create(&root, "wide", &trust.replace("right", &"r".repeat(2048))).await, "LimitExceeded");
    refused(create(&root, "empty", "{}").await, "MalformedPolicyDocument");
    let large = policy(&[allow(&["s3:GetObject"; 700])]);
    let params = [("RoleName", "reader"), ("PolicyName", "p"), ("PolicyDocument", large.as_str())];
    refused(aws.call(&root, "iam:PutRolePolicy", &params).await, "LimitExceeded");
    refused(aws.call(&root, "iam:DeleteRole", &[("RoleName", "reader")]).await, "DeleteConflict");

    let mut own = allow(&["iam:TagRole"]);
    own["Resource"] = format!("arn:aws:iam::{ACCOUNT}:role/ann-*").into();
    let ann = aws.create_user("ann", &[allow(&["iam:CreateRole"]), own]).await;
    refused(create(&ann, "bob-1", &trust).await, "AccessDenied");
    create(&ann, "ann-1", &trust).await.unwrap();
    assert_eq!(aws.roles().await.iter().map(|role| role.name.as_str()).collect::<Vec<_>>(), ["ann-1"]);

    aws.set_foreign_buckets(&["theirs"]).await;
    refused(aws.call(&root, "s3:CreateBucket", &[("Bucket", "theirs")]).await, "BucketAlreadyExists");
    aws.call(&root, "s3:CreateBucket", &[("Bucket", "ours")]).await.unwrap();
    assert!(aws.bucket("ours").await.unwrap().public_access_block["BlockPublicPolicy"]);
    for (bucket, status) in [("ours", 200), ("theirs", 403)] {
        let mut request = root.request(&aws.url(), aws.region(), "s3:ListBucket", &[("Bucket", bucket)]);
        request.headers_mut().insert("x-amz-expected-bucket-owner", http::HeaderValue::from_static(ACCOUNT));
        let response = aws.ca().client().execute(request.try_into().unwrap()).await.unwrap();
        assert_eq!(response.status(), status);
        let call = aws.faults().calls().pop().unwrap();
        assert_eq!((call.op.as_str(), call.target.as_str()), ("ListObjects", bucket));
    }
}

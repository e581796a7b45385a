//! The issuer: its documents, its bucket, its provider, and the keys that come and go.

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::aws::bucket_url;
use testbed::issuer::key_id;
use testbed::{Aws, CLUSTER_NAME, Cloud, Cluster, Controller, HOME, REQUEST, Signal, eventually};

use crate::fixtures::{AUDIENCE, BUCKET, FAILURE, Rig, announced, not_ready, role_gone};
use crate::front::Front;

const DISCOVERY: &str = "/.well-known/openid-configuration";
const KEYS: &str = "/openid/v1/jwks";
const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const OFTEN: &str = "--oidc-poll-every=200ms";

fn key_set(ids: &[&str]) -> Value {
    let key =
        |id: &&str| json!({"kty": "RSA", "use": "sig", "alg": "RS256", "kid": id, "n": "AQAB", "e": "AQAB"});
    json!({"keys": Vec::from_iter(ids.iter().map(key))})
}

/// The bucket policy that ccoctl writes.
fn all_is_public() -> Value {
    json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": format!("arn:aws:s3:::{BUCKET}/*")},
    ]})
}

async fn published(rig: &Rig, ids: &[&str]) {
    let mut ids = ids.to_vec();
    ids.sort();
    eventually(&format!("the keys {ids:?} are published"), || async {
        let found = rig.cloud.published_key_ids(&bucket_url(BUCKET)).await?;
        ensure!(found == ids, "they are {found:?}");
        Ok(())
    })
    .await;
}

fn record() -> String {
    format!("{HOME}/keyturn-issuer")
}

async fn recorded(rig: &Rig, text: &str) {
    eventually(&format!("the record has {text}"), || async {
        ensure!(rig.secret(&record()).await?["record.json"].contains(text), "it has not");
        Ok(())
    })
    .await;
}

/// Waits until the controller has asked for this path so many more times.
async fn polls(controller: &Controller, path: &str, more: usize) {
    let count = || controller.api_calls().iter().filter(|call| call.uri.starts_with(path)).count();
    let wanted = count() + more;
    eventually("the controller polls", || async {
        ensure!(count() >= wanted, "not yet");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn only_the_two_documents_are_public_and_they_follow_the_signing_key_and_are_repaired() {
    let rig = Rig::federating().await;
    let (url, [old, new]) = (bucket_url(BUCKET), [0, 1].map(key_id));
    let controller = rig.publisher().args([OFTEN]).lead().await;
    rig.federate("app").await;
    published(&rig, &[&old]).await;
    let (bucket, providers) = (rig.cloud.bucket(BUCKET).await.unwrap(), rig.cloud.providers().await);
    let [provider] = &providers[..] else { panic!("{providers:?}") };
    assert_eq!((&provider.url, &provider.audiences), (&url, &vec![AUDIENCE.to_owned()]));
    for tags in [&bucket.tags, &provider.tags] {
        assert_eq!(tags[&format!("openshift.io/cloud-credential-operator/{CLUSTER_NAME}")], "owned");
    }
    rig.cloud.s3("PUT", &format!("/{BUCKET}/private.txt"), "private").await;
    for path in ["/private.txt", "/"] {
        assert!(rig.cloud.read_public(&format!("{url}{path}")).await.is_err(), "{path} is public");
    }

    let at_rest = rig.quiet().await;
    polls(&controller, KEYS, 3).await;
    assert_eq!(rig.activity(), at_rest);

    let signed_before = rig.token_for("app/worker", &[AUDIENCE]).await;
    rig.set_signing_keys(&[1, 0]).await;
    published(&rig, &[&old, &new]).await;
    let role = rig.has_role("app").await;
    controller.stop(Signal::TERM).await;

    // No API server has the old key any more, and then it is taken out of the bucket too.
    rig.set_signing_keys(&[1]).await;
    let everything = all_is_public();
    let _controller = rig.publisher().args([OFTEN, "--root-check-every=1s"]).lead().await;
    rig.cloud.s3("PUT", &format!("/{BUCKET}?policy"), &everything.to_string()).await;
    rig.cloud.s3("PUT", &format!("/{BUCKET}/keys.json"), "{}").await;
    rig.cloud.s3("DELETE", &format!("/{BUCKET}{DISCOVERY}"), "").await;
    rig.cloud.admin("iam:DeleteOpenIDConnectProvider", &[("OpenIDConnectProviderArn", &provider.arn)]).await;
    eventually("all is as it was", || async {
        ensure!(rig.cloud.bucket(BUCKET).await?.policy == bucket.policy, "the policy differs");
        rig.cloud.assume_role(&role.arn, &signed_before).await
    })
    .await;
    published(&rig, &[&old, &new]).await;

    rig.cloud.block_public_access().await;
    let failure = rig.wait_condition(REQUEST, "app", FAILURE, "True").await;
    assert!(failure["message"].as_str().unwrap().contains("Block Public Access"), "{failure}");
}

#[tokio::test]
async fn a_key_leaves_only_when_every_api_server_has_answered_without_it() {
    let rig = Rig::federating().await;
    let usual = Front::start(rig.cluster.ca(), Some(rig.url())).await;
    let other = Front::start(rig.cluster.ca(), Some(rig.url())).await;
    // The API server itself refuses a loopback address in an EndpointSlice.
    usual.set(SLICE, json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "kubernetes"},
        "addressType": "IPv4", "endpoints": [{"addresses": ["127.0.0.1"]}], "ports": [{"port": other.server.port()}],
    }));
    usual.set(KEYS, key_set(&["a"]));
    other.set(KEYS, key_set(&[]));
    rig.cloud.s3("PUT", &format!("/{BUCKET}"), "").await;
    rig.cloud.s3("PUT", &format!("/{BUCKET}/keys.json"), &key_set(&["found"]).to_string()).await;
    let publisher = rig.publisher().via(&usual.server.url());
    let controller = publisher.args([OFTEN, "--oidc-key-retention=1ms"]).lead().await;
    published(&rig, &["a", "found"]).await;
    controller.gauge_is("keyturn_issuer_silent_api_servers", 1.0).await;

    other.set(KEYS, key_set(&["b"]));
    published(&rig, &["a", "b"]).await;

    other.server.stop().await;
    usual.set(KEYS, key_set(&["c"]));
    published(&rig, &["a", "b", "c"]).await;
    usual.set(KEYS, key_set(&[]));
    controller.gauge_is("keyturn_issuer_silent_api_servers", 2.0).await;
    controller.gauge_is("keyturn_issuer_keys", 3.0).await;
    polls(&controller, DISCOVERY, 3).await;
    published(&rig, &["a", "b", "c"]).await;

    // A key that cannot be published makes the issuer stale at once.
    rig.cloud.faults().on("PutObject").fail();
    usual.set(KEYS, key_set(&["d"]));
    controller.gauge_is("keyturn_issuer_stale", 1.0).await;
    rig.cloud.faults().clear();
    other.server.start().await;
    published(&rig, &["b", "d"]).await;
    controller.gauge_is("keyturn_issuer_stale", 0.0).await;
    controller.gauge_is("keyturn_issuer_keys", 2.0).await;
    for reason in ["ApiServerSilent", "IssuerStale", "IssuerPublished"] {
        announced(&rig, "Secret", &record(), reason).await;
    }
}

#[tokio::test]
async fn a_planted_key_is_removed_with_a_warning_and_the_clusters_own_is_recorded_before_it_is_published() {
    let rig = Rig::federating().await;
    let front = Front::start(rig.cluster.ca(), Some(rig.url())).await;
    let record = record();
    let put = async |ids: &[&str]| {
        rig.cloud.s3("PUT", &format!("/{BUCKET}/keys.json"), &key_set(ids).to_string()).await
    };
    front.set(KEYS, key_set(&["own"]));
    let publisher = rig.publisher().via(&front.server.url());
    let _controller = publisher.args([OFTEN, "--root-check-every=1s"]).lead().await;
    published(&rig, &["own"]).await;

    eventually("a Warning Event names the key", || async {
        // One that is planted in the midst of a comparison is only overwritten.
        put(&["own", "planted"]).await;
        let events = rig.events("Secret", &record).await?;
        let tells = |it: &Value| it["type"] == "Warning" && it["message"].to_string().contains("planted");
        ensure!(events.iter().any(tells), "{events:?}");
        Ok(())
    })
    .await;
    announced(&rig, "Secret", &record, "UnknownSigningKey").await;
    published(&rig, &["own"]).await;

    // While Keyturn does not keep the issuer, the keys are the admin's to publish.
    rig.set_mode("Manual").await;
    recorded(&rig, r#""idle":true"#).await;
    put(&["own", "by-hand"]).await;
    rig.set_mode("").await;
    recorded(&rig, "by-hand").await;
    recorded(&rig, r#""idle":false"#).await;
    published(&rig, &["own", "by-hand"]).await;

    let unanswered = rig.cloud.faults().on("PutObject").hang();
    front.set(KEYS, key_set(&["own", "successor"]));
    unanswered.hit(1).await;
    assert!(rig.secret(&record).await.unwrap()["record.json"].contains("successor"));
}

#[tokio::test]
async fn an_unusable_issuer_and_another_owners_bucket_are_refused_with_the_cause() {
    let rig = Rig::federating().await;
    let front = Front::start(rig.cluster.ca(), Some(rig.url())).await;
    rig.cloud.set_foreign_buckets(&[BUCKET]).await;
    let controller = rig.publisher().via(&front.server.url()).args([OFTEN]).lead().await;
    rig.federated("app").apply(&rig).await;
    not_ready(&rig, "app", "belongs to another account").await;
    let bucket = rig.cloud.bucket(BUCKET).await.unwrap();
    assert!(bucket.objects.is_empty() && bucket.policy.is_none(), "{bucket:?}");

    for (issuer, cause) in [
        ("https://kubernetes.default.svc.cluster.local".to_owned(), "cannot be reached from the internet"),
        ("kubernetes/serviceaccount".to_owned(), "is not an https URL"),
        (bucket_url("elsewhere"), "is in bucket \"elsewhere\""),
    ] {
        front.set(DISCOVERY, json!({"issuer": issuer}));
        let ready = not_ready(&rig, "app", cause).await;
        let flag = format!("--service-account-issuer={}", bucket_url(BUCKET));
        let message = ready["message"].as_str().unwrap();
        assert!(message.contains(&flag) && message.contains("docs/guides/no-keys.md"), "{ready}");
    }
    controller.stop(Signal::TERM).await;

    let tag = "<Tag><Key>keyturn.dev/cluster</Key><Value>another</Value></Tag>";
    rig.cloud.s3("PUT", "/elsewhere", "").await;
    rig.cloud.s3("PUT", "/elsewhere?tagging", &format!("<Tagging><TagSet>{tag}</TagSet></Tagging>")).await;
    let second = rig.cred_controller().via(&front.server.url());
    let _controller = second.args([OFTEN, "--oidc-bucket=s3://elsewhere/"]).lead().await;
    not_ready(&rig, "app", "holds the issuer of another cluster").await;

    let later = json!({"record.json": r#"{"v": 2}"#});
    let record = record();
    rig.patch("Secret", &record, json!({"stringData": later})).await;
    not_ready(&rig, "app", "has format 2").await;
    assert_eq!(json!(rig.secret(&record).await.unwrap()), later);
    assert!(rig.cloud.providers().await.is_empty() && rig.cloud.roles().await.is_empty());
}

#[tokio::test]
async fn a_bucket_that_others_rely_on_is_left_as_it_is_and_ccoctls_own_is_taken_over() {
    let rig = Rig::federating().await;
    let url = bucket_url(BUCKET);
    let put = async |path: &str, body: String| rig.cloud.s3("PUT", &format!("/{BUCKET}{path}"), &body).await;
    let discovery =
        |issuer: &str| json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys.json")}).to_string();
    let blocks = "<PublicAccessBlockConfiguration><BlockPublicAcls>true</BlockPublicAcls>\
        <IgnorePublicAcls>true</IgnorePublicAcls><BlockPublicPolicy>false</BlockPublicPolicy>\
        <RestrictPublicBuckets>false</RestrictPublicBuckets></PublicAccessBlockConfiguration>";
    let everything = all_is_public();
    put("", String::new()).await;
    put("?publicAccessBlock", blocks.to_owned()).await;
    put("?policy", everything.to_string()).await;
    put(DISCOVERY, discovery("https://front.example.com")).await;
    put("/keys.json", key_set(&["theirs"]).to_string()).await;
    put("/staging/keys.json", "{}".to_owned()).await;
    let _controller = rig.publisher().args([OFTEN, "--root-check-every=1s"]).lead().await;
    rig.federated("app").apply(&rig).await;

    not_ready(&rig, "app", "front.example.com").await;
    put(DISCOVERY, discovery(&url)).await;
    not_ready(&rig, "app", "a cluster with other signing keys").await;
    put("/keys.json", rig.call(http::Method::GET, KEYS, None).await.unwrap().to_string()).await;
    not_ready(&rig, "app", "staging/keys.json").await;
    let bucket = rig.cloud.bucket(BUCKET).await.unwrap();
    assert!(bucket.tags.is_empty() && bucket.policy.as_ref() == Some(&everything), "{bucket:?}");

    rig.cloud.s3("DELETE", &format!("/{BUCKET}/staging/keys.json"), "").await;
    rig.has_role("app").await;
    assert_ne!(rig.cloud.bucket(BUCKET).await.unwrap().policy, Some(everything));
}

#[tokio::test]
async fn an_issuer_that_others_serve_is_checked_and_its_former_provider_goes_if_it_is_ours() {
    let cloud = Aws::start().await;
    let site = Front::start(cloud.ca(), None).await;
    let url = site.server.url();
    let keys_flag = format!("--service-account-jwks-uri={url}{KEYS}");
    let cluster = Cluster::builder().openshift().issuer(&url).api_server_arg(&keys_flag).start().await;
    let rig = Rig::on(cluster, cloud).await;
    let front = Front::start(rig.cluster.ca(), Some(rig.url())).await;
    let theirs = rig.cloud.trust(rig.issuer(), &["theirs"]).await;
    let builder = rig.cred_controller().via(&front.server.url());
    let controller = builder.args([OFTEN, "--oidc-key-retention=1ms"]).lead().await;

    rig.provision("minted").await;
    let is_of_issuer =
        |uri: &str| ["openid", "endpointslices", "keyturn-issuer"].iter().any(|it| uri.contains(it));
    assert!(!controller.api_calls().iter().any(|call| is_of_issuer(&call.uri)));

    rig.federated("app").apply(&rig).await;
    not_ready(&rig, "app", "--oidc-bucket=BUCKET").await;
    site.set(DISCOVERY, json!({"issuer": url, "jwks_uri": "https://10.0.0.1:6443/openid/v1/jwks"}));
    not_ready(&rig, "app", "its jwks_uri").await;
    site.set(KEYS, key_set(&["outdated"]));
    site.set(DISCOVERY, json!({"issuer": url, "jwks_uri": format!("{url}{KEYS}")}));
    not_ready(&rig, "app", "lacks the signing key").await;
    site.set(KEYS, rig.call(http::Method::GET, KEYS, None).await.unwrap());
    let role = rig.has_role("app").await;
    assert_eq!(rig.cloud.providers().await[0].audiences, ["theirs", AUDIENCE]);

    for name in ["second", "third"] {
        let (issuer, arn) = (format!("{url}/{name}"), format!("{theirs}/{name}"));
        site.set(
            &format!("/{name}{DISCOVERY}"),
            json!({"issuer": issuer, "jwks_uri": format!("{url}{KEYS}")}),
        );
        front.set(DISCOVERY, json!({"issuer": issuer}));
        eventually("the role trusts the new issuer alone, and only our former provider is gone", || async {
            let trust = rig.cloud.role(&role.arn).await?.trust;
            let is_alone = trust["Statement"][1].is_null();
            ensure!(is_alone && trust["Statement"][0]["Principal"]["Federated"] == arn, "{trust}");
            let mut urls = Vec::from_iter(rig.cloud.providers().await.into_iter().map(|it| it.url));
            urls.sort();
            ensure!(urls == [url.as_str(), issuer.as_str()], "{urls:?}");
            Ok(())
        })
        .await;
    }

    rig.remove_request("app").await;
    front.set(DISCOVERY, json!({"issuer": url}));
    a_shards_request_alone_has_the_issuer_kept_and_gets_a_role(&rig).await;
    controller.stop(Signal::TERM).await;
    an_issuer_behind_another_host_is_written_to_its_folder_and_stays_private(&rig, &front, &site).await;
}

/// The leader without a shard has neither a bucket nor a request of its own that asks for a role.
async fn a_shards_request_alone_has_the_issuer_kept_and_gets_a_role(rig: &Rig) {
    recorded(rig, r#""idle":true"#).await;
    let shard = rig.cred_controller().args(["--shard=blue"]).lead().await;
    rig.federated("blue").label("keyturn.dev/shard", "blue").apply(rig).await;
    let role = rig.has_role("blue").await;
    rig.remove_request("blue").await;
    role_gone(rig, &role.name).await;
    assert!(!shard.api_calls().iter().any(|call| call.uri.contains("openid")));
}

async fn an_issuer_behind_another_host_is_written_to_its_folder_and_stays_private(
    rig: &Rig,
    api_server: &Front,
    site: &Front,
) {
    api_server.set(DISCOVERY, json!({"issuer": format!("{}/folder", site.server.url())}));
    let publisher = rig.publisher().via(&api_server.server.url());
    let controller = publisher.args([OFTEN, "--root-check-every=1s"]).lead().await;
    controller.gauge_is("keyturn_issuer_stale", 1.0).await;
    rig.federated("fronted").apply(rig).await;
    not_ready(rig, "fronted", "the bucket, which does not exist").await;
    rig.cloud.s3("PUT", &format!("/{BUCKET}"), "").await;
    not_ready(rig, "fronted", "does not serve the cluster's keys").await;

    let objects = rig.cloud.bucket(BUCKET).await.unwrap().objects;
    let names = Vec::from_iter(objects.keys().map(String::as_str));
    assert_eq!(names, ["folder/.well-known/openid-configuration", "folder/keys.json"]);
    for (name, text) in &objects {
        site.set(&format!("/{name}"), serde_json::from_str(text).unwrap());
    }
    let trust = rig.has_role("fronted").await.trust;
    assert!(trust.to_string().contains("/folder:sub"), "{trust}");
    let bucket = rig.cloud.bucket(BUCKET).await.unwrap();
    assert!(bucket.policy.is_none() && bucket.tags.is_empty(), "{bucket:?}");
}

use serde_json::json;
use testbed::gcp::{FILE, READ_ONLY_RIGHTS, Role};
use testbed::{CLUSTER_NAME, Cloud, Data, HOME, REQUEST, data, object};

use crate::fixtures::*;

const SHARED: &str = "keyturntest_registry";

/// What the Go operator leaves of a request that it has served.
async fn left_by_go(rig: &Rig, name: &str, permissions: &[&str]) -> Data {
    let (account, shown) =
        (format!("{}-{name}-b2c4d", &CLUSTER_NAME[..12]), format!("{CLUSTER_NAME}-{name}"));
    let file = rig.cloud.edit(|project| {
        project.create_account(&account, &shown[..shown.len() - 6]);
        project.bind(&role_name(SHARED), &account);
        project.create_key(&account)
    });
    record(rig, name, permissions, &account, SHARED).await;
    let metadata = json!({"labels": {OWNER: "true"}, "annotations": {OWNER: format!("{HOME}/{name}")}});
    rig.create(object(
        "Secret",
        &format!("app/{name}"),
        json!({"metadata": metadata, "stringData": {FILE: file}}),
    ))
    .await;
    data([(FILE, file)])
}

#[tokio::test]
async fn the_go_operators_accounts_are_kept_its_role_is_never_written_and_the_root_may_go() {
    let rig = rig().await;
    let shared = Role::of(&[LIST, CREATE]);
    rig.cloud.edit(|project| project.roles.insert(role_name(SHARED), shared.clone()));
    let secret = left_by_go(&rig, "registry", &[LIST, CREATE]).await;
    record(&rig, "a.b", &[LIST], "testbed-x7k2-a.b-b2c4d", SHARED).await;
    record(&rig, "unmade", &[LIST], "testbed-x7k2-unmade-b2c4d", SHARED).await;
    rig.delete(REQUEST, "unmade").await;
    let _controller = rig.cred_controller().lead().await;
    taken_over(&rig, "registry").await;
    let taken = minted(&rig, "registry", &[LIST, CREATE]).await;
    assert_eq!((&taken.secret, taken.role), (&secret, Some(role_name(SHARED))));
    // Ids that it recorded and never created, one of them invalid, hold nothing up.
    rig.gone(REQUEST, "unmade").await;
    minted(&rig, "a.b", &[LIST]).await;
    let writes = rig.cloud.faults().writes();
    assert!(writes.iter().all(|call| !call.target.contains("registry")), "{writes:?}");

    let narrowed = mint(&rig, "registry", &[LIST]).await;
    assert!(narrowed.secret == secret && narrowed.role.unwrap().contains("/keyturn_"));
    rig.remove_request("registry").await;
    assert_eq!(rig.cloud.project().roles[&role_name(SHARED)], shared);

    another_owners_account_needs_adopting(&rig).await;
    without_the_root_the_read_only_credential_notices_drift(&rig).await;
}

async fn another_owners_account_needs_adopting(rig: &Rig) {
    let first = mint(rig, "restored", &[LIST]).await;
    let twin = format!("Managed by Keyturn: cluster=twin request={HOME}/restored");
    let ours =
        rig.cloud.edit(|project| std::mem::replace(&mut project.account(&first.account).description, twin));
    poke(rig, "restored").await;
    rig.reports("restored", FAILURE, "belongs to another cluster (kube-system UID twin)").await;
    rig.annotate(REQUEST, "restored", "keyturn.dev/adopt", "true").await;
    assert_eq!(minted(rig, "restored", &[LIST]).await, first);
    assert_eq!(rig.cloud.project().accounts[&first.account].description, ours);
}

async fn without_the_root_the_read_only_credential_notices_drift(rig: &Rig) {
    request(READ_ONLY, &[], READ_ONLY_RIGHTS).secret(&format!("{HOME}/{READ_ONLY}")).apply(rig).await;
    let reader = minted(rig, READ_ONLY, READ_ONLY_RIGHTS).await;
    let app = mint(rig, "app", &[LIST]).await;
    rig.delete("Secret", ROOT).await;
    request("late", &[], &[LIST]).apply(rig).await;
    rig.reports("late", FAILURE, ROOT).await;

    let key = testbed::gcp::key_id(&reader.secret).unwrap();
    let rule = rig
        .cloud
        .faults()
        .on("ListServiceAccountKeys")
        .target(&app.account)
        .when(move |call| call.caller == key);
    let looked = rule.delay(std::time::Duration::ZERO);
    poke(rig, "app").await;
    looked.hit(1).await;
    assert_eq!(minted(rig, "app", &[LIST]).await, app);

    rig.cloud.edit(|project| project.bind("roles/owner", &app.account));
    poke(rig, "app").await;
    rig.reports("app", FAILURE, "needs mending").await;

    // A torn read-only Secret stops nothing, and is itself mended.
    rig.patch("Secret", &format!("{HOME}/{READ_ONLY}"), json!({"stringData": {FILE: "{ torn"}})).await;
    poke(rig, "restored").await;
    rig.reports(READ_ONLY, FAILURE, ROOT).await;
    rig.set_root(&rig.root).await;
    assert_eq!(minted(rig, "app", &[LIST]).await, app);
    assert_ne!(minted(rig, READ_ONLY, READ_ONLY_RIGHTS).await.secret, reader.secret);
}

use testbed::gcp::{self, FILE, Project, Role, RoleState};
use testbed::{CLUSTER_NAME, Cloud, Evidence};

use crate::fixtures::*;

#[tokio::test]
async fn accounts_and_roles_follow_their_requests_and_bad_ones_leave_nothing() {
    let (rig, controller) = start().await;
    rig.root_annotated("mint").await;
    a_name_with_a_dot_gets_a_valid_account(&rig).await;
    namesakes_share_no_permission_and_a_dropped_one_is_revoked(&rig).await;
    a_bad_request_names_its_fault_and_leaves_nothing(&rig).await;
    an_api_that_is_off_is_named_and_can_be_skipped(&rig).await;
    a_request_for_what_the_project_lacks_is_at_fault_and_can_still_be_revoked(&rig).await;

    // One for the root's check and one for all else, but for a retry or a new key being tried.
    let root = gcp::key_id(&rig.root).unwrap();
    let by_root = rig.cloud.faults().calls().into_iter().filter(|call| call.caller == root);
    let (tokens, others): (Vec<_>, Vec<_>) = by_root.partition(|call| call.op == "Token");
    assert!(tokens.len() * 5 < others.len(), "{} tokens for {} calls", tokens.len(), others.len());
    let evidence = Evidence::default();
    evidence.look(&rig).await;
    evidence.hear(&controller).await;
    evidence.assert_nothing_leaked();
}

async fn a_name_with_a_dot_gets_a_valid_account(rig: &Rig) {
    request("img.registry", &["roles/storage.objectViewer"], &[LIST]).apply(rig).await;
    let found = minted(rig, "img.registry", &[LIST, "storage.objects.get", "storage.objects.list"]).await;
    assert!(found.account.starts_with(&format!("{}-img-registr-", &CLUSTER_NAME[..12])), "{}", found.account);
    let account = &rig.cloud.project().accounts[&found.account];
    let uid = &rig.get("Namespace", "kube-system").await.unwrap()["metadata"]["uid"];
    assert!(
        account.description.contains(uid.as_str().unwrap()) && account.description.ends_with("/img.registry")
    );
    assert_eq!(account.display_name, format!("{CLUSTER_NAME}-img.registry"));
    rig.remove_request("img.registry").await;
    assert_eq!(traces(rig, "img-registr"), [""; 0]);
}

async fn namesakes_share_no_permission_and_a_dropped_one_is_revoked(rig: &Rig) {
    rig.namespace("team").await;
    let first = mint(rig, "same", &[LIST, "dns.changes.create"]).await;
    let second = mint(rig, "team/same", &[CREATE]).await;
    assert!(first.account != second.account && first.role != second.role);
    let narrowed = mint(rig, "same", &[LIST]).await;
    assert!(narrowed.secret == first.secret && narrowed.role != first.role);

    request("same", &["roles/iam.serviceAccountUser"], &[]).apply(rig).await;
    assert_eq!(minted(rig, "same", &["iam.serviceAccounts.actAs"]).await.role, None);
    assert_eq!(mint(rig, "same", &["dns.changes.create", LIST]).await, first);
    assert_eq!(minted(rig, "team/same", &[CREATE]).await, second);
}

async fn a_bad_request_names_its_fault_and_leaves_nothing(rig: &Rig) {
    let cases = [
        (request("bad-form", &["dns.reader"], &[LIST]), "\"dns.reader\" is not a full role name"),
        (
            request("bad-field", &[], &[]).provider("roles", "roles/dns.reader"),
            "did you mean predefinedRoles?",
        ),
        (request("bad-role", &["roles/dns.nobody"], &[LIST]), "role roles/dns.nobody does not exist"),
        (request("bad-right", &[], &["no.such.thing"]), "Permission no.such.thing is not valid"),
        (request("bad-level", &["roles/billing.creator"], &[LIST]), "is not supported for this resource"),
    ];
    for (request, fault) in cases {
        let name = testbed::key_of(&request.provider("skipServiceCheck", true).apply(rig).await);
        rig.reports(&name, FAILURE, fault).await;
    }
    testbed::eventually("nothing is left of them", || async {
        let left = traces(rig, "-bad-");
        anyhow::ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await;
    rig.remove_request("bad-right").await;
}

async fn an_api_that_is_off_is_named_and_can_be_skipped(rig: &Rig) {
    request("sql", &[], &["cloudsql.instances.get"]).apply(rig).await;
    rig.reports("sql", FAILURE, "must be enabled in project keyturn-test: cloudsql.googleapis.com").await;
    request("sql", &[], &["cloudsql.instances.get"]).provider("skipServiceCheck", true).apply(rig).await;
    rig.reports("sql", FAILURE, "Permission cloudsql.instances.get is not valid").await;
}

async fn a_request_for_what_the_project_lacks_is_at_fault_and_can_still_be_revoked(rig: &Rig) {
    let absent = role_name("absent");
    for (name, roles, permission, fault) in [
        ("no-role", &[absent.as_str()][..], LIST, "does not exist"),
        ("no-api", &[], "storrage.objects.get", "must be enabled"),
    ] {
        let account = mint(rig, name, &[LIST]).await.account;
        let leaked = gcp::key_id(&rig.provisioned(name).await).unwrap();
        request(name, roles, &[permission]).apply(rig).await;
        assert_eq!(rig.reports(name, FAILURE, fault).await["reason"], "InvalidRequest");
        rig.annotate(testbed::REQUEST, name, "keyturn.dev/revoke", "now").await;
        testbed::eventually("the leaked key is replaced", || async {
            let keys = rig.cloud.project().accounts[&account].keys.clone();
            anyhow::ensure!(keys.len() == 1 && keys.iter().all(|key| key.id != leaked));
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
async fn what_is_changed_by_hand_is_mended_or_reported() {
    let (rig, _controller) = start().await;
    let first = mint(&rig, "app", &[LIST]).await;
    let (account, role) = (&first.account, first.role.as_ref().unwrap());
    let mended = async |change: &dyn Fn(&mut Project)| {
        rig.cloud.edit(change);
        poke(&rig, "app").await;
        minted(&rig, "app", &[LIST]).await
    };
    let set_role = |project: &mut Project, state| project.roles.get_mut(role).unwrap().state = state;

    assert_eq!(mended(&|project| project.bind("roles/owner", account)).await, first);
    assert_eq!(mended(&|project| set_role(project, RoleState::Deleted)).await, first);
    // Others may use the role, so the account leaves it as it is and moves on.
    let spoilers: [fn(&mut Role); 3] = [
        |role| role.state = RoleState::Purging,
        |role| role.state = RoleState::Disabled,
        |role| _ = role.permissions.insert(CREATE.into()),
    ];
    let mut current = role.clone();
    for (spoil, number) in spoilers.into_iter().zip(2..) {
        let moved = mended(&|project| spoil(project.roles.get_mut(&current).unwrap())).await;
        current = format!("{role}.{number}");
        assert_eq!((moved.role.as_ref(), &moved.secret), (Some(&current), &first.secret));
    }

    let renewed = mended(&|project| project.account(account).keys[0].disabled = true).await;
    assert_ne!(renewed.secret, first.secret);

    rig.cloud.edit(|project| project.account(account).disabled = true);
    poke(&rig, "app").await;
    rig.reports("app", FAILURE, "is disabled: enable it, or delete it").await;
    let remade = mended(&|project| project.delete_account(account)).await;
    assert_eq!(&remade.account, account);
    assert!(!traces(&rig, account).iter().any(|name| name.starts_with("deleted:")));

    // The key that running pods hold lives until its successor exists.
    rig.cloud.edit(|project| project.forbids_keys = true);
    rig.patch("Secret", "app/app", serde_json::json!({"stringData": {FILE: "{ torn"}})).await;
    rig.reports("app", FAILURE, "Key creation is not allowed").await;
    rig.cloud.works(&remade.secret).await.unwrap();
    mended(&|project| project.forbids_keys = false).await;

    // A Secret's users can edit it, and must not get the controller to call a host of their choice.
    for field in ["oauth2.googleapis.com", "googleapis.com"] {
        let before = minted(&rig, "app", &[LIST]).await.secret;
        let strayed = before[FILE].replace(field, "tenant.test");
        rig.patch("Secret", "app/app", serde_json::json!({"stringData": {FILE: strayed}})).await;
        assert_ne!(minted(&rig, "app", &[LIST]).await.secret, before);
    }
    assert!(rig.cloud.faults().calls().iter().all(|call| call.detail.ends_with(".googleapis.com")));

    // The controller must not make the account again before the request goes.
    let held = rig.cloud.faults().on("CreateServiceAccount").fail();
    rig.cloud.edit(|project| project.delete_account(account));
    rig.remove_request("app").await;
    held.clear();
    assert_eq!(traces(&rig, account), [""; 0]);
}

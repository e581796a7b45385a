use keyturn_common::followed::{Workload, WorkloadKind};
use serde_json::json;

use super::*;

const PATH: &str = "/run/cloud/token";
const ENV: [&[&str]; 2] = [&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], &[ROLE_VARIABLE]];
const PLAIN: [&[&str]; 2] = [&[], &[]];

/// For Secret `n/s` and ServiceAccount `worker`. `extra` are the extra keys of the key's form and of the role's.
fn needs(path: &str, extra: [&[&str]; 2]) -> Needs {
    let request = json!({
        "metadata": {"namespace": "n"}, "spec": {"secretRef": {"name": "s"}, "serviceAccountNames": ["worker"]},
    });
    let request: CredentialsRequest = serde_json::from_str(&request.to_string()).unwrap();
    let form = |keys: &[&str], value: &str| -> Data {
        let keys = keys.iter().copied().chain([CREDENTIALS]);
        keys.map(|key| (key, value)).chain([("AWS_REGION", "north")]).collect()
    };
    let after = form(extra[1], &format!("[default]\nweb_identity_token_file = {path}"));
    Needs::new(&request, "aws", &form(extra[0], "key"), &after)
}

fn fit() -> Value {
    json!({
        "serviceAccountName": "worker",
        "containers": [{"name": "c", "volumeMounts": [
            {"name": "secret", "mountPath": "/etc/aws"}, {"name": "token", "mountPath": "/run/cloud/"},
        ]}],
        "volumes": [
            {"name": "secret", "secret": {"secretName": "s"}},
            {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"audience": "aws", "path": "token"}}]}},
        ],
    })
}

/// The fit spec with one field set.
fn with(parent: &str, field: &str, value: Value) -> Value {
    let mut spec = fit();
    spec.pointer_mut(parent).unwrap()[field] = value;
    spec
}

fn pod(spec: Value) -> Arc<Profile> {
    let metadata = json!({"namespace": "n", "name": "p", "creationTimestamp": "2026-01-01T00:00:00Z"});
    let pod = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
    Arc::new(Profile::of_pod(pod).unwrap())
}

fn maker(kind: usize, spec: Value, status: Value) -> Option<Arc<Profile>> {
    let object =
        json!({"metadata": {"namespace": "n", "name": "w", "uid": "u"}, "spec": spec, "status": status});
    Profile::of_maker(MakerKind::ALL[kind], serde_json::from_value(object).unwrap()).map(Arc::new)
}

fn said(needs: &Needs, spec: Value) -> String {
    needs.unfit(&[pod(spec)], &[]).unwrap_or_default()
}

fn variable(key: &str) -> Value {
    json!([{"name": "V", "valueFrom": {"secretKeyRef": {"name": "s", "key": key}}}])
}

const CONTAINER: &str = "/containers/0";
const SECRET_MOUNT: &str = "/containers/0/volumeMounts/0";
const TOKEN_MOUNT: &str = "/containers/0/volumeMounts/1";
const TOKEN: &str = "/volumes/1/projected/sources/0/serviceAccountToken";

#[test]
fn a_pod_that_gets_the_file_and_the_token_is_fit() {
    for spec in [
        fit(),
        with(SECRET_MOUNT, "subPath", json!("credentials")),
        with("/volumes/0/secret", "items", json!([{"key": "credentials", "path": "config"}])),
        with(CONTAINER, "env", variable("credentials")),
        with(TOKEN, "path", json!("./token")),
        with("", "initContainers", json!([{"name": "idle"}])),
        with("", "initContainers", json!([{"name": "i", "env": variable("AWS_REGION")}])),
    ] {
        assert_eq!(said(&needs(PATH, PLAIN), spec.clone()), "", "{spec}");
    }
}

#[test]
fn each_fault_is_named_with_its_container() {
    let mut hidden = with(TOKEN_MOUNT, "mountPath", json!("/run"));
    *hidden.pointer_mut(TOKEN).unwrap() = json!({"audience": "aws", "path": "cloud/token"});
    assert_eq!(said(&needs(PATH, PLAIN), hidden.clone()), "");
    hidden.pointer_mut(SECRET_MOUNT).unwrap()["mountPath"] = json!("/run/cloud");
    let mut unshown = with(SECRET_MOUNT, "subPath", json!("a"));
    unshown["volumes"][0]["secret"]["items"] =
        json!([{"key": "credentials", "path": "a"}, {"key": "aws_access_key_id", "path": "b"}]);
    let init = json!([{"name": "i", "volumeMounts": [{"name": "secret", "mountPath": "/s"}]}]);
    let driver = json!({"name": "secret", "csi": {"driver": "d", "nodePublishSecretRef": {"name": "s"}}});
    for (spec, words) in [
        (with("", "serviceAccountName", json!("")), "ServiceAccount default is not in"),
        (with(CONTAINER, "env", variable("aws_access_key_id")), "c needs key aws_access_key_id"),
        (with(SECRET_MOUNT, "subPath", json!("aws_secret_access_key")), "c needs key aws_secret_access_key"),
        (unshown, "c needs key aws_access_key_id"),
        (with(CONTAINER, "args", json!(["--id-file=/etc/aws/aws_access_key_id"])), "c names a file"),
        (with(CONTAINER, "envFrom", json!([{"secretRef": {"name": "s"}}])), "c takes the key by envFrom"),
        (with(TOKEN, "audience", json!("")), "c has a token for another audience"),
        (with(TOKEN, "path", json!("other")), "c has no token at /run/cloud/token"),
        (with(TOKEN_MOUNT, "mountPath", json!("/run/clo")), "c has no token"),
        (with(TOKEN_MOUNT, "subPath", json!("token")), "c mounts its token with subPath"),
        (hidden, "c has no token"),
        (with("", "initContainers", init), "container i has no token"),
        (with("", "volumes", json!([driver])), "storage driver"),
    ] {
        let message = said(&needs(PATH, PLAIN), spec);
        assert!(message.starts_with("Pod n/p cannot") && message.contains(words), "{words}: {message}");
    }
}

#[test]
fn extra_keys_count_by_whether_a_role_has_them_too() {
    let from =
        |prefix: &str| with(CONTAINER, "envFrom", json!([{"prefix": prefix, "secretRef": {"name": "s"}}]));
    assert_eq!(said(&needs(PATH, ENV), from("")), "");
    assert!(said(&needs(PATH, ENV), from("X_")).contains("envFrom"));
    let by_name = with(CONTAINER, "env", variable("AWS_ACCESS_KEY_ID"));
    assert!(said(&needs(PATH, ENV), by_name).contains("needs key AWS_ACCESS_KEY_ID"));
    let velero = with(SECRET_MOUNT, "subPath", json!("cloud"));
    assert_eq!(said(&needs(PATH, [&["cloud"], &["cloud"]]), velero), "");
    assert!(said(&needs(PATH, [&["rclone.conf"], &[]]), fit()).contains("gets key rclone.conf"));
}

#[test]
fn the_message_gives_the_volume_unless_it_would_hide_the_token_for_the_api_server() {
    let spec = with(TOKEN_MOUNT, "mountPath", json!("/elsewhere"));
    assert_eq!(
        said(&needs(PATH, PLAIN), spec.clone()),
        "Pod n/p cannot use a role yet. In Pod n/p, container c has no token at /run/cloud/token: add the volume \
         {name: cloud-token, projected: {sources: [{serviceAccountToken: {audience: \"aws\", path: \"token\"}}]}} and \
         give c the volumeMount {name: cloud-token, mountPath: \"/run/cloud\", readOnly: true}"
    );
    for path in [format!("{API_TOKEN_FOLDER}/token").as_str(), "token", "/token", "/run/cloud/token/"] {
        assert!(said(&needs(path, PLAIN), spec.clone()).contains("set spec.cloudTokenPath"), "{path}");
    }
}

#[test]
fn templates_count_without_pods_and_a_finished_job_does_not() {
    let spec = with("", "serviceAccountName", json!("other"));
    let template = json!({"replicas": 0, "template": {"spec": spec}});
    let profiles = [
        pod(spec),
        maker(0, template.clone(), json!({})).unwrap(),
        maker(3, json!({"jobTemplate": {"spec": template}}), json!({})).unwrap(),
    ];
    let message = needs(PATH, PLAIN).unfit(&profiles, &[]).unwrap();
    assert!(
        message.starts_with("CronJob n/w, Deployment n/w, Pod n/p cannot use a role yet. In CronJob n/w,")
    );
    let job =
        |end: &str| maker(4, template.clone(), json!({"conditions": [{"type": end, "status": "True"}]}));
    assert_eq!(["Complete", "Failed", "Suspended"].map(|end| job(end).is_some()), [false, false, true]);
}

#[test]
fn a_reader_through_the_api_needs_the_token_and_the_secrets_namespace() {
    let claim = |namespace: &str| {
        let annotations = json!({"keyturn.dev/restart-on": "secret/n/s"});
        let metadata = json!({"namespace": namespace, "name": "w", "uid": "u", "annotations": annotations});
        let workload: Workload = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        [Arc::new(Claim::of(WorkloadKind::Deployment, &workload).unwrap())]
    };
    let reader = |mounts: Value| {
        let spec = with(CONTAINER, "volumeMounts", mounts);
        [maker(0, json!({"template": {"spec": spec}}), json!({})).unwrap()]
    };
    let (needs, token) = (needs(PATH, PLAIN), json!([{"name": "token", "mountPath": "/run/cloud"}]));
    assert_eq!(needs.unfit(&reader(json!([])), &[]), None);
    assert!(needs.unfit(&reader(json!([])), &claim("n")).unwrap().contains("has no token"));
    assert_eq!(needs.unfit(&reader(token), &claim("n")), None);
    assert!(needs.unfit(&[], &claim("other")).unwrap().starts_with("Deployment other/w cannot"));
}

#[test]
fn a_readers_token_counts_only_in_a_container_that_goes_on_running() {
    let annotations = json!({"keyturn.dev/restart-on": "secret/n/s"});
    let metadata = json!({"namespace": "n", "name": "w", "uid": "u", "annotations": annotations});
    let workload: Workload = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    let claims = [Arc::new(Claim::of(WorkloadKind::Deployment, &workload).unwrap())];
    let mut spec = with("", "containers", json!([{"name": "operator"}, {"name": "proxy"}]));
    spec["initContainers"] =
        json!([{"name": "i", "volumeMounts": [{"name": "token", "mountPath": "/run/cloud"}]}]);
    let profiles = [maker(0, json!({"template": {"spec": spec}}), json!({})).unwrap()];
    let message = needs(PATH, PLAIN).unfit(&profiles, &claims).unwrap();
    assert!(message.contains("give operator, proxy the volumeMount"), "{message}");
}

#[test]
fn a_container_that_gets_a_copy_from_an_init_container_needs_the_token() {
    let home = json!({"name": "home", "mountPath": "/home/app/.aws"});
    let after = |command: &str| {
        let mut spec = with(CONTAINER, "volumeMounts", json!([home]));
        let mut init = fit()["containers"][0].clone();
        (init["name"], init["command"]) = (json!("i"), json!(["sh", "-c", command]));
        init["volumeMounts"].as_array_mut().unwrap().push(home.clone());
        spec["initContainers"] = json!([init]);
        spec["volumes"].as_array_mut().unwrap().push(json!({"name": "home", "emptyDir": {}}));
        said(&needs(PATH, PLAIN), spec)
    };
    for copy in ["cp /etc/aws/* ~/.aws", "cd /etc && cp aws/credentials ~/.aws"] {
        assert!(after(copy).contains("container c has no token"), "{copy}");
    }
    assert_eq!(after("aws s3 cp s3://models/latest ."), "");
}

#[test]
fn the_message_never_asks_for_a_second_mount_at_one_path() {
    let mut file = with(TOKEN_MOUNT, "subPath", json!("token"));
    file.pointer_mut(TOKEN_MOUNT).unwrap()["mountPath"] = json!(PATH);
    for spec in [with(TOKEN, "audience", json!("other")), with(TOKEN, "path", json!("other")), file] {
        assert!(said(&needs(PATH, PLAIN), spec).contains("in place of the mount that is there"));
    }
}

#[test]
fn a_token_path_that_ends_in_a_slash_names_no_file() {
    assert!(said(&needs(&format!("{PATH}/"), PLAIN), fit()).contains("set spec.cloudTokenPath"));
}

#[test]
fn the_way_back_waits_only_for_those_that_take_a_key_of_the_roles_by_name() {
    let request: CredentialsRequest =
        serde_json::from_str(r#"{"metadata": {"namespace": "n"}, "spec": {"secretRef": {"name": "s"}}}"#)
            .unwrap();
    let back = |keys: &[&str]| {
        Needs::new(&request, "aws", &keys.iter().map(|key| (*key, "role")).collect::<Data>(), &any_key())
    };
    assert!(back(&[CREDENTIALS]).is_nothing());
    let needs = back(&[CREDENTIALS, ROLE_VARIABLE]);
    for spec in [
        with(CONTAINER, "env", variable(ROLE_VARIABLE)),
        with("/volumes/0/secret", "items", json!([{"key": ROLE_VARIABLE, "path": "arn"}])),
        with(CONTAINER, "envFrom", json!([{"prefix": "X_", "secretRef": {"name": "s"}}])),
    ] {
        let message = said(&needs, spec);
        assert!(message.contains("cannot use a key yet") && message.contains(ROLE_VARIABLE), "{message}");
    }
    for spec in [
        with(CONTAINER, "envFrom", json!([{"secretRef": {"name": "s"}}])),
        with(TOKEN, "path", json!("other")),
    ] {
        assert_eq!(said(&needs, spec), "");
    }
}

#[test]
fn a_role_of_the_admins_making_may_have_any_audience_but_the_api_servers() {
    let needs = needs(PATH, PLAIN).with_any_audience();
    assert_eq!(said(&needs, with(TOKEN, "audience", json!("sts.amazonaws.com"))), "");
    assert!(said(&needs, with(TOKEN, "audience", json!(""))).contains("another audience"));
}

#[test]
fn a_spec_that_is_too_large_to_check_is_not_fit() {
    let idle = json!(vec![json!({"name": "i"}); 10_000]);
    assert!(said(&needs(PATH, PLAIN), with("", "initContainers", idle)).contains("too many containers"));
}

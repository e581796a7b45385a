use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn workload(mut metadata: Value, template: Value) -> Workload {
    metadata["namespace"] = json!("n");
    let spec = json!({"template": template, "selector": {"matchLabels": {"app": "a"}}});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn restart_on(list: &str) -> (Vec<Source>, Vec<String>) {
    let found = following(&workload(json!({"annotations": {RESTART_ON: list}}), json!({})));
    (found.api_sources, found.problems)
}

fn names(sources: &[Source]) -> Vec<String> {
    sources.iter().map(Source::to_string).collect()
}

#[test]
fn ccms_and_workloads_that_opt_in_are_followed() {
    for (metadata, expected) in [
        (json!({"name": "web"}), None),
        (json!({"labels": {"component": "controllermanager"}}), None),
        (json!({"labels": {"infrastructure.openshift.io/cloud-controller-manager": "AWS"}}), Some(true)),
        (json!({"labels": {"infrastructure.openshift.io/cloud-node-manager": "Azure"}}), Some(true)),
        (json!({"name": "openstack-cloud-controller-manager"}), Some(true)),
        (json!({"name": "cloud-node-manager-windows"}), Some(true)),
        (json!({"annotations": {RESTART: "true"}}), Some(true)),
        (json!({"annotations": {RESTART_ON: "secret/a"}}), Some(true)),
        (json!({"annotations": {RESTART_ON: "secret/a", RESTART: "false"}}), Some(false)),
        (json!({"name": "vsphere-cpi", "annotations": {RESTART: "false"}}), Some(false)),
        (json!({"annotations": {RESTART: "False"}}), Some(false)),
        (json!({"name": "vsphere-cpi", "annotations": {RESTART: "no"}}), Some(true)),
    ] {
        assert_eq!(following(&workload(metadata.clone(), json!({}))).followed, expected, "{metadata}");
    }
    let pods = json!({"metadata": {"labels": {"app.kubernetes.io/name": "hcloud-cloud-controller-manager"}}});
    assert_eq!(following(&workload(json!({"name": "hccm"}), pods)).followed, Some(true));
}

#[test]
fn a_ccm_is_known_by_what_it_runs_and_the_control_plane_is_not_one() {
    let flag = "--cloud-provider=vsphere";
    for (container, expected) in [
        (json!({"image": "mirror.test:5000/cpi/release/manager:v1", "args": ["--v=2", flag]}), true),
        (json!({"args": ["--kubeconfig", "/etc/kubelet.conf", "--cloud-provider", "aws"]}), true),
        (json!({"command": ["sh", "-c", format!("exec /bin/manager \\\n {flag}")]}), true),
        (
            json!({"image": "r.test/hyperkube:v1", "command": ["/hyperkube", "cloud-controller-manager", flag]}),
            true,
        ),
        (json!({"command": ["/bin/digitalocean-cloud-controller-manager"]}), true),
        (json!({"image": "r.test/linode-cloud-controller-manager@sha256:0"}), true),
        (json!({"image": "r.test/linode-cloud-controller-manager", "command": ["sleep"]}), false),
        (json!({"command": ["/cluster-cloud-controller-manager-operator"]}), false),
        (json!({"command": ["kubectl", "logs", "ds/cloud-controller-manager"]}), false),
        (json!({"command": ["kube-controller-manager", flag]}), false),
        (json!({"command": ["sh", "-c", format!("exec /usr/bin/kube-apiserver {flag}")]}), false),
        (json!({"image": "r.test/kube-controller-manager-amd64:v1.20", "args": [flag]}), false),
        (json!({"command": ["/hyperkube", "controller-manager", flag]}), false),
        (json!({"name": "kubelet", "args": [flag]}), false),
        (json!({"command": ["./cluster-autoscaler", "--cloud-provider=aws"]}), false),
        (json!({"args": ["--cloud-provider=external"]}), false),
        (json!({"args": ["--cloud-provider=", "--cloud-provider-name=aws"]}), false),
    ] {
        let found = workload(json!({"name": "any"}), json!({"spec": {"containers": [container]}}));
        assert_eq!(following(&found).followed, expected.then_some(true), "{container}");
    }
}

#[test]
fn a_bad_entry_is_named_and_the_others_are_kept() {
    let list = "secret/a, pod/x ,ConfigMap/other/b,secret/../c,secret/,";
    let found = following(&workload(json!({"annotations": {RESTART_ON: list}}), json!({})));
    assert_eq!(names(&found.api_sources), ["secret/n/a", "configmap/other/b"]);
    assert_eq!(found.problems.len(), 3);
    assert!(found.problems[0].contains(RESTART_ON) && found.problems[0].contains("pod/x"));
}

#[test]
fn an_overlong_list_is_cut_and_reported() {
    let (sources, problems) = restart_on(&"secret/a,".repeat(MAX_RESTART_ON + 1));
    assert_eq!((sources.len(), problems.len()), (MAX_RESTART_ON, 1));
}

#[test]
fn variables_and_flags_name_the_secrets_read_through_the_api() {
    let var = |name: &str, value: &str| json!({"name": name, "value": value});
    let script = "exec ccm \\\n --cloud-config-secret-namespace=x \\\n --cloud-config-secret-name=\"az\"";
    for (container, expected) in [
        (
            json!({"env": [var("VSPHERE_SECRET_NAME", "v"), var("VSPHERE_SECRET_NAMESPACE", "x")]}),
            "secret/x/v",
        ),
        (json!({"env": [var("NUTANIX_SECRET_NAME", "nx")]}), "secret/n/nx"),
        (json!({"args": ["--cloud-config-secret-name", "az"]}), "secret/kube-system/az"),
        (
            json!({"args": ["--cloud-config-secret-name=$(S)"], "env": [var("S", "az")]}),
            "secret/kube-system/az",
        ),
        (json!({"command": ["sh", "-c", script]}), "secret/x/az"),
    ] {
        let found = following(&workload(json!({}), json!({"spec": {"containers": [container]}})));
        assert_eq!(names(&found.api_sources), [expected]);
    }
}

#[test]
fn a_vsphere_configuration_names_secrets_in_either_form() {
    let yaml = "global:\n  secretNamespace: x\n  secretName: a # main\n  # secretName: old\n\
                vcenter:\n  one:\n    secretName: 'b'\n    secretNamespace: y\n";
    assert_eq!(names(&secrets_in_vsphere_config(yaml, "n").unwrap()), ["secret/x/a", "secret/y/b"]);
    assert_eq!(
        names(&secrets_in_vsphere_config("[Global]\nsecret-name = \"a\"\n", "n").unwrap()),
        ["secret/n/a"]
    );
    assert_eq!(names(&secrets_in_vsphere_config("nsxt: {secretName: c}", "n").unwrap()), ["secret/n/c"]);
}

#[test]
fn a_vsphere_configuration_reads_the_same_however_it_is_laid_out() {
    let block = "global:\n  secretName: a\n  secretNamespace: x\nvcenter:\n  one:\n    secretName: b\n    \
                 datacenters:\n      - dc\n    secretNamespace: y\n";
    let json = r#"{"global": {"secretName": "a", "secretNamespace": "x"},
                   "vcenter": {"one": {"secretName": "b", "secretNamespace": "y"}, "two": null}}"#;
    let ini = "\u{feff}[Global]\r\nSecret-Name = a ; main\r\nsecret-namespace = \"x\"\r\n\
               [VirtualCenter \"fd01::1\"]\r\nsecret-name=b\r\nSECRET-NAMESPACE=y";
    let saved = format!("\u{feff}{}---\r\n", block.replace('\n', "\r\n"));
    let repeated = block.replace("global:", "global:\n  port: 1\n  port: 443");
    for text in [block, json, ini, &saved, &repeated] {
        assert_eq!(
            names(&secrets_in_vsphere_config(text, "n").unwrap()),
            ["secret/x/a", "secret/y/b"],
            "{text}"
        );
    }
}

#[test]
fn an_alias_bomb_is_unreadable() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb =
        "a0: &a0 [x]\n".to_owned() + &(1..12).map(level).collect::<String>() + "global: {secretName: a}";
    assert_eq!(secrets_in_vsphere_config(&bomb, "n"), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_yields_a_name_that_could_leave_its_url_segment(
        text in "((secret/|configmap/|global:\n secretName: |secret-name = )[a-c./%?é -]{0,6}[,\n]){0,5}"
    ) {
        for source in restart_on(&text).0.into_iter().chain(secrets_in_vsphere_config(&text, "n").unwrap_or_default()) {
            for part in [&source.namespace, &source.name] {
                prop_assert!(!part.is_empty() && !part.contains(['/', '%', '?', ' ']) && !part.contains(".."));
            }
            prop_assert_eq!(Source::parse(&source.to_string(), "other"), Some(source));
        }
    }

    #[test]
    fn any_annotation_flag_or_variable_yields_only_names_that_an_object_can_have(
        text in "(--cloud-config-secret-name(space)?|--cloud-provider|secret/|secret-name|\\$\\(S\\)|[=:,;\\['\" \n/.a]|\\PC){0,12}"
    ) {
        let env = ["S", "VSPHERE_SECRET_NAME", "NUTANIX_SECRET_NAME", "NUTANIX_SECRET_NAMESPACE"]
            .map(|name| json!({"name": name, "value": text}));
        let template = json!({"spec": {"containers": [{"args": [text], "image": text, "env": env}]}});
        let found = following(&workload(json!({"annotations": {RESTART: text, RESTART_ON: text}}), template));
        for source in found.api_sources.into_iter().chain(secrets_in_vsphere_config(&text, "n").unwrap_or_default()) {
            prop_assert_eq!(Source::checked(source.kind, &source.namespace, &source.name), Some(source));
        }
        prop_assert!(found.problems.iter().all(|problem| !problem.contains('\n')));
    }
}

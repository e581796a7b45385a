//! What has no effect in a request or in the cluster's settings, as one sentence each.

use std::collections::BTreeMap;

use keyturn_clouds::Platform;
use keyturn_common::api::config::CloudCredential;
use keyturn_common::api::request::{CredentialsRequest, SHARD_LABEL};
use keyturn_common::api::{ConfigMap, Meta, RawJson};
use keyturn_common::mode::{self, LEGACY_KEY, Mode};
use keyturn_common::names::{self, Place};
use keyturn_common::platform::Provider;
use keyturn_common::text;
use keyturn_rules::note::{REENABLE, REVOKE, ROTATE};
use keyturn_rules::policy::{Defaults, MAX_AGE, Policy};
use keyturn_rules::{extras, spec};

use crate::setup::has_mode;

/// `secretRef` is an ObjectReference, which has these too.
const UNUSED_IN_A_REFERENCE: [&str; 5] = ["apiVersion", "kind", "uid", "resourceVersion", "fieldPath"];
const MOST_NAMED: usize = 10;

/// How the cluster's requests are served.
pub struct Serving<'a> {
    pub provider: Provider,
    pub platform: &'a dyn Platform,
    pub mode: Mode,
    pub uses_tokens: bool,
}

impl Serving<'_> {
    fn has(&self, mode: Mode) -> bool {
        has_mode(self.platform, mode)
    }

    /// A bad annotation is reported by the request's pass.
    fn mode_of(&self, request: &CredentialsRequest) -> Mode {
        mode::of_request(self.mode, &request.metadata, |mode| self.has(mode)).unwrap_or(self.mode)
    }
}

pub fn of_request(request: &CredentialsRequest, serving: &Serving<'_>) -> Vec<String> {
    let ours = serving.provider.spec_kind();
    match request.provider_kind() {
        Some(kind) if kind != ours => {
            let is_meant = text::letters(&kind).starts_with(&text::letters(serving.provider.name()));
            let slip = || {
                format!(
                    "Field spec.providerSpec.kind is {}, so the request is ignored; did you mean {ours}?",
                    text::quoted(&kind)
                )
            };
            is_meant.then(slip).into_iter().collect()
        }
        _ => {
            let names = names::unheeded(&request.metadata, Place::Request);
            [
                names,
                for_shards(request),
                in_secret_ref(request),
                for_mode(request, serving),
                for_tokens(request, serving),
                for_rotation(request, serving),
            ]
            .concat()
        }
    }
}

fn for_shards(request: &CredentialsRequest) -> Vec<String> {
    let label = request.metadata.label(SHARD_LABEL).filter(|_| request.is_of_release());
    let why =
        "since an update of the cluster can remove it; the unsharded cred-controller serves the request";
    Vec::from_iter(label.map(|_| format!("Label {SHARD_LABEL} has no effect on a release's request, {why}")))
}

fn in_secret_ref(request: &CredentialsRequest) -> Vec<String> {
    let unknown =
        request.spec.secret_ref.other.keys().filter(|field| !UNUSED_IN_A_REFERENCE.contains(&field.as_str()));
    let sentence = |field: &String| {
        let (field, hint) = (text::bounded(field, 100), text::suggestion(field, &["name", "namespace"]));
        format!("Field spec.secretRef.{field} is not known and has no effect; {hint}")
    };
    unknown.take(MOST_NAMED).map(sentence).collect()
}

fn for_mode(request: &CredentialsRequest, serving: &Serving<'_>) -> Vec<String> {
    let platform = serving.provider.name();
    let why = match mode::asked(&request.metadata) {
        Ok(None) => return Vec::new(),
        _ if serving.mode == Mode::Manual => "Keyturn makes no keys and no roles in mode Manual".to_owned(),
        Ok(Some(Mode::Federate)) if !serving.has(Mode::Federate) => {
            format!("Keyturn makes roles on AWS only, and this cluster is on {platform}")
        }
        Ok(Some(asked)) if !serving.has(asked) => format!("Keyturn cannot mint keys on {platform}"),
        _ => return Vec::new(),
    };
    vec![format!("Annotation {} has no effect, since {why}", mode::ANNOTATION)]
}

fn for_tokens(request: &CredentialsRequest, serving: &Serving<'_>) -> Vec<String> {
    let tokens = serving.platform.tokens();
    let why = match tokens {
        None => format!("since {} has no token mode", serving.provider.name()),
        Some(_) if serving.mode_of(request) == Mode::Federate => return Vec::new(),
        Some(_) if !serving.uses_tokens => {
            "outside token mode, which needs credentialsMode Manual on CloudCredential \
                                            cluster and a serviceAccountIssuer on Authentication cluster"
                .to_owned()
        }
        Some(tokens) if tokens.secret(request) == Ok(None) => {
            format!("until spec.providerSpec has {}", tokens.fields().join(" and "))
        }
        Some(_) => return Vec::new(),
    };
    let spec: BTreeMap<String, RawJson> = spec::parse(request).unwrap_or_default();
    let is_set =
        |field: &&&str| spec.get(**field).is_some_and(|value| !matches!(value.text(), "null" | "\"\""));
    let fields = tokens.iter().flat_map(|tokens| tokens.fields()).filter(is_set);
    let path = (!request.spec.cloud_token_path.trim().is_empty()).then(|| "cloudTokenPath".to_owned());
    let fields = fields.map(|field| format!("providerSpec.{field}")).chain(path);
    fields.map(|field| format!("Field spec.{field} has no effect {why}")).collect()
}

fn for_rotation(request: &CredentialsRequest, serving: &Serving<'_>) -> Vec<String> {
    let has_role = request.status.as_ref().is_some_and(|status| status.mode.as_deref() == Some("federate"));
    let why = match (serving.mode_of(request), serving.platform.minter()) {
        (Mode::Manual, _) => "Keyturn makes no keys in mode Manual",
        (Mode::Federate, _) if has_role => "the Secret names a role, which has no key",
        (Mode::Mint, Some(_)) | (Mode::Federate, _) => return Vec::new(),
        (Mode::Probe, Some(minter)) if !request.was_served() || minter.recorded_name(request).is_some() => {
            return Vec::new();
        }
        _ => "the Secret is a copy of the root; to change it, replace the root",
    };
    // Where there is a pass, it reads the others.
    let is_served = serving.mode != Mode::Manual || serving.uses_tokens;
    let names = if is_served {
        &[ROTATE, MAX_AGE][..]
    } else {
        &[ROTATE, MAX_AGE, REVOKE, REENABLE, extras::LABELS, extras::ANNOTATIONS]
    };
    let present = names.iter().filter(|name| request.metadata.annotation(name).is_some());
    let unread = Policy::read(&request.metadata, &Defaults::default()).err().map(|failure| failure.message);
    present.map(|name| format!("Annotation {name} has no effect, since {why}")).chain(unread).collect()
}

/// `may_mint` is false if the platform or the mode rules minting out.
pub fn of_cloud_credential(settings: &CloudCredential, may_mint: bool) -> Vec<String> {
    let mut found = names::unheeded(&settings.metadata, Place::CloudCredential);
    let defaults = Defaults { annotations: settings.metadata.annotations().clone(), ..Default::default() };
    found.extend(Policy::read(&Meta::default(), &defaults).err().map(|failure| failure.message));
    if !may_mint && settings.metadata.annotation(MAX_AGE).is_some() {
        found.push(format!("Annotation {MAX_AGE} has no effect, since Keyturn makes no keys in this mode"));
    }
    if !matches!(&*settings.spec.management_state, "" | "Managed") {
        found.push(
            "Field spec.managementState has no effect; to stop Keyturn, set credentialsMode to Manual, or to another mode if it runs with --beside".into(),
        );
    }
    found
}

pub fn of_legacy(legacy: &ConfigMap) -> Vec<String> {
    let unknown = legacy.data.keys().filter(|key| *key != LEGACY_KEY).take(MOST_NAMED);
    unknown.map(|key| format!("Key {key} has no effect; {}", text::suggestion(key, &[LEGACY_KEY]))).collect()
}

#[cfg(test)]
mod tests {
    use keyturn_clouds::calls::Calls;
    use keyturn_clouds::client::CloudHttp;
    use keyturn_common::gate::Gate;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    fn read<T: DeserializeOwned>(object: &Value) -> T {
        serde_json::from_str(&object.to_string()).unwrap()
    }

    /// Each edit is a path into a provisioned request, with spaces between its fields, and the value to put there.
    fn said(provider: Provider, mode: Mode, uses_tokens: bool, edits: &[(&str, Value)]) -> Vec<String> {
        let mut request = json!({
            "metadata": {"generation": 1},
            "spec": {"secretRef": {}, "providerSpec": {"kind": provider.spec_kind()}},
            "status": {"provisioned": true, "lastSyncGeneration": 1},
        });
        for (path, value) in edits {
            *path.split(' ').fold(&mut request, |parent, field| &mut parent[field]) = value.clone();
        }
        let calls = Calls::new(CloudHttp::new(Gate::default()));
        let platform = keyturn_clouds::build(provider, Default::default(), &Default::default(), calls);
        of_request(&read(&request), &Serving { provider, platform: &*platform, mode, uses_tokens })
    }

    fn assert_says(said: &[String], expected: Option<&str>) {
        let fits = said.len() == expected.iter().len()
            && said.iter().zip(expected).all(|(one, text)| one.contains(text));
        assert!(fits, "expected {expected:?}, and got {said:?}");
    }

    #[test]
    fn rotation_is_reported_where_there_is_no_key_to_rotate() {
        let rotate = ("metadata annotations keyturn.dev/rotate", json!("1"));
        let revoke = ("metadata annotations keyturn.dev/revoke", json!("1"));
        let labels = ("metadata annotations keyturn.dev/secret-labels", json!("a=b"));
        let minted = ("status providerStatus", json!({"user": "u"}));
        let copy = Some("keyturn.dev/rotate has no effect, since the Secret is a copy of the root");
        for (provider, mode, edits, expected) in [
            (Provider::Aws, Mode::Mint, vec![rotate.clone()], None),
            (Provider::Aws, Mode::Probe, vec![rotate.clone(), minted], None),
            (Provider::Aws, Mode::Probe, vec![rotate.clone(), ("status", Value::Null)], None),
            (Provider::Aws, Mode::Probe, vec![rotate.clone()], copy),
            (Provider::Aws, Mode::Passthrough, vec![rotate.clone(), revoke.clone()], copy),
            (Provider::Ovirt, Mode::Mint, vec![rotate], copy),
            (Provider::Aws, Mode::Manual, vec![revoke], Some("in mode Manual")),
            (Provider::Aws, Mode::Manual, vec![labels], Some("secret-labels has no effect")),
            (
                Provider::Azure,
                Mode::Probe,
                vec![("metadata annotations keyturn.dev/min-overlap", json!("5"))],
                Some("not a duration"),
            ),
        ] {
            assert_says(&said(provider, mode, false, &edits), expected);
        }
    }

    #[test]
    fn a_mode_that_a_request_cannot_have_is_reported() {
        for (provider, mode, asked, expected) in [
            (Provider::Aws, Mode::Passthrough, "federate", None),
            (Provider::Aws, Mode::Manual, "federate", Some("no roles in mode Manual")),
            (Provider::Gcp, Mode::Mint, "federate", Some("on AWS only")),
            (Provider::Azure, Mode::Probe, "mint", Some("cannot mint keys on Azure")),
        ] {
            let edit = ("metadata annotations keyturn.dev/mode", json!(asked));
            assert_says(&said(provider, mode, false, &[edit]), expected);
        }
    }

    #[test]
    fn the_fields_of_token_mode_are_reported_outside_it() {
        let (role, path) = ("spec providerSpec stsIAMRoleARN", "spec cloudTokenPath");
        for (provider, uses_tokens, field, value, expected) in [
            (
                Provider::Aws,
                false,
                role,
                "arn:aws:iam::123456789012:role/r",
                Some("stsIAMRoleARN has no effect outside"),
            ),
            (Provider::Aws, false, role, "", None),
            (Provider::Aws, true, role, "arn:aws:iam::123456789012:role/r", None),
            (Provider::Aws, true, path, "/token", Some("cloudTokenPath has no effect until")),
            (
                Provider::Azure,
                false,
                "spec providerSpec azureClientID",
                "c",
                Some("azureClientID has no effect"),
            ),
            (Provider::Gcp, false, "spec providerSpec audience", "a", Some("audience has no effect")),
            (Provider::VSphere, false, path, "/token", Some("VSphere has no token mode")),
        ] {
            assert_says(&said(provider, Mode::Manual, uses_tokens, &[(field, json!(value))]), expected);
        }
    }

    #[test]
    fn a_slip_in_the_kind_or_the_reference_is_named_and_another_clouds_request_is_left_alone() {
        for (field, value, expected) in [
            ("spec providerSpec kind", json!("AwsProviderSpec"), Some("did you mean AWSProviderSpec?")),
            ("spec secretRef", json!({"kind": "Secret", "namspace": "a"}), Some("did you mean namespace?")),
            ("spec", json!({"secretRef": {"x": 1}, "providerSpec": {"kind": "GCPProviderSpec"}}), None),
        ] {
            assert_says(&said(Provider::Aws, Mode::Mint, false, &[(field, value)]), expected);
        }
    }

    #[test]
    fn the_clusters_settings_are_reported_too() {
        for (settings, expected) in [
            (
                json!({"metadata": {"annotations": {MAX_AGE: "90d"}}, "spec": {"managementState": "Managed"}}),
                None,
            ),
            (json!({"metadata": {"annotations": {MAX_AGE: "1,000h"}}}), Some("is ambiguous")),
            (json!({"metadata": {"annotations": {ROTATE: "1"}}}), Some("put it on a CredentialsRequest")),
            (json!({"spec": {"managementState": "Unmanaged"}}), Some("managementState has no effect")),
        ] {
            assert_says(&of_cloud_credential(&read(&settings), true), expected);
        }
        let aged = read(&json!({"metadata": {"annotations": {MAX_AGE: "90d"}}}));
        assert_says(&of_cloud_credential(&aged, false), Some("makes no keys in this mode"));
        let legacy = json!({"data": {"disabled": "false", "disable": "true"}});
        assert_says(&of_legacy(&read(&legacy)), Some("Key disable has no effect; did you mean disabled?"));
    }
}

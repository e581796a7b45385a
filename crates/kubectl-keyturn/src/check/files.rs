//! `check -f`: what the controller would say of the requests in files, before they are applied.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use keyturn_common::api::MetadataOf;
use keyturn_common::api::policy::CredentialsPolicy;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::homes::{GO_NAMESPACE, Homes};
use keyturn_common::mode::{self, Mode};
use keyturn_common::names::{self, Place};
use keyturn_common::platform::Provider;
use keyturn_common::{apiserver, key, text};
use keyturn_rules::aws::spec::Spec;
use keyturn_rules::failure::{Cause, Failure};
use keyturn_rules::policy::{Defaults, Policy};
use keyturn_rules::spec::refuse_unknown_at;
use keyturn_rules::{extras, provider, reach, ruling};
use kube::Api;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::finding::{Finding, report};
use crate::cli::{Access, Check};
use crate::cluster::{Cluster, list};
use crate::install::Install;
use crate::out;

const SPEC_FIELDS: [&str; 4] = ["secretRef", "providerSpec", "serviceAccountNames", "cloudTokenPath"];
const CORRECT: &str = "correct what the message names";

/// What a cluster adds to the checks.
struct Terms {
    install: Install,
    /// `None` if they are hidden.
    policies: Option<Vec<Arc<CredentialsPolicy>>>,
    /// By namespace. One that is hidden is left out.
    labels: BTreeMap<String, BTreeMap<String, String>>,
}

pub async fn run(access: &Access, options: &Check) -> Result<()> {
    let cluster = if options.offline { None } else { optional(Cluster::connect(access).await) };
    let namespace = cluster.as_ref().map(|it| it.namespace.as_str()).or(access.namespace.as_deref());
    let (mut findings, mut requests) = (Vec::new(), Vec::new());
    for path in files(&options.filename)? {
        let place = path.display().to_string();
        let text = match path == Path::new("-") {
            true => std::io::read_to_string(std::io::stdin()),
            false => std::fs::read_to_string(&path),
        };
        let parsed = text.map_or_else(
            |error| vec![Err(format!("it cannot be read: {error}"))],
            |text| parse(&text, namespace.unwrap_or("default")),
        );
        for request in parsed {
            match request {
                Ok(request) => requests.push((format!("{place}: {}", request.metadata.key()), request)),
                Err(fault) => findings.push(Finding::fail(&place, fault, CORRECT)),
            }
        }
    }
    ensure!(!requests.is_empty() || !findings.is_empty(), "these files hold no CredentialsRequest");
    let namespaces = requests.iter().map(|(_, request)| request.metadata.namespace()).collect();
    let terms = match &cluster {
        Some(cluster) => optional(read_terms(cluster, namespaces).await),
        None => None,
    };
    let usual = Homes::new(access.keyturn_namespace.as_deref().unwrap_or(GO_NAMESPACE), false);
    for (subject, request) in &requests {
        findings.extend(judge(
            subject,
            request,
            terms.as_ref().map_or(usual, |it| it.install.homes()),
            terms.as_ref(),
        ));
    }
    let outcome = report(&findings, options.output);
    cluster.iter().for_each(Cluster::tell_what_is_hidden);
    outcome
}

fn optional<T>(from_cluster: Result<T>) -> Option<T> {
    from_cluster
        .inspect_err(|error| out::note(&format!("note: the cluster's policies were not checked: {error:#}")))
        .ok()
}

/// A folder stands for its YAML and JSON files, at any depth. Hidden folders and links to folders are passed over.
fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if !path.is_dir() {
            found.push(path.clone());
            continue;
        }
        let entries =
            std::fs::read_dir(path).and_then(|entries| entries.collect::<std::io::Result<Vec<_>>>());
        let mut inner = Vec::new();
        for entry in entries.with_context(|| format!("cannot read folder {}", path.display()))? {
            let path = entry.path();
            let is_wanted = match entry.file_type()?.is_dir() {
                true => !entry.file_name().to_string_lossy().starts_with('.'),
                false => {
                    path.is_file()
                        && matches!(
                            path.extension().and_then(|it| it.to_str()),
                            Some("yaml" | "yml" | "json")
                        )
                }
            };
            inner.extend(is_wanted.then_some(path));
        }
        inner.sort();
        found.extend(files(&inner)?);
    }
    Ok(found)
}

/// Each request of the text, or why it cannot be read. Other kinds are passed over.
fn parse(text: &str, namespace: &str) -> Vec<Result<CredentialsRequest, String>> {
    let documents: Vec<Value> = match serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}')) {
        Ok(documents) => documents,
        // The error's further lines quote the file, which may hold a Secret.
        Err(error) => {
            return vec![Err(format!(
                "it is not YAML: {}",
                error.to_string().lines().next().unwrap_or_default()
            ))];
        }
    };
    let objects = documents
        .iter()
        .flat_map(|it| it["items"].as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let requests = objects.filter(|object| object["kind"] == "CredentialsRequest");
    requests.map(|object| request(object, namespace)).collect()
}

fn request(object: &Value, namespace: &str) -> Result<CredentialsRequest, String> {
    let name = object["metadata"]["name"].as_str().ok_or("a CredentialsRequest has no metadata.name")?;
    let fields = object["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
    refuse_unknown_at("spec", fields, &SPEC_FIELDS).map_err(|failure| format!("{name}: {failure}"))?;
    let text = json!({"metadata": object["metadata"], "spec": object["spec"]}).to_string();
    let read = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text));
    let mut request: CredentialsRequest = read.map_err(|error| {
        let fault = error.to_string();
        format!("{name}: {}", fault.rsplit_once(" at line ").map_or(fault.as_str(), |(fault, _)| fault))
    })?;
    request.metadata.namespace.get_or_insert_with(|| namespace.to_owned());
    Ok(request)
}

async fn read_terms(cluster: &Cluster, namespaces: BTreeSet<&str>) -> Result<Terms> {
    let install = Install::read(cluster).await?;
    let policies =
        match list(Api::<CredentialsPolicy>::all(cluster.reader.clone()), ListParams::default()).await {
            Err(error) if apiserver::code(&error) == Some(404) => Some(Vec::new()),
            listed => cluster.visible("CredentialsPolicies", listed)?,
        };
    let mut labels = BTreeMap::new();
    for name in namespaces.into_iter().filter(|name| key::is_label(name)) {
        let read = Api::<MetadataOf<Namespace>>::all(cluster.reader.clone()).get_opt(name).await;
        // One that does not exist yet will have this label at least.
        let bare = || BTreeMap::from([("kubernetes.io/metadata.name".to_owned(), name.to_owned())]);
        if let Some(found) = cluster.visible("namespaces", read)? {
            labels.insert(name.to_owned(), found.map_or_else(bare, |it| it.metadata.labels().clone()));
        }
    }
    Ok(Terms { install, policies: policies.map(|all| all.into_iter().map(Arc::new).collect()), labels })
}

fn judge(
    subject: &str,
    request: &CredentialsRequest,
    homes: Homes<'_>,
    terms: Option<&Terms>,
) -> Vec<Finding> {
    let Some(kind) = request.provider_kind() else {
        return vec![Finding::fail(subject, "spec.providerSpec.kind is missing or is not a string", CORRECT)];
    };
    let Some(platform) = Provider::of_spec_kind(&kind) else {
        let hint = text::suggestion(&kind, &Provider::ALL.map(Provider::spec_kind));
        let message = format!("Keyturn ignores spec.providerSpec.kind {}; {hint}", text::quoted(&kind));
        return vec![Finding::warn(
            subject,
            message,
            "correct it, unless something else serves this request",
        )];
    };
    let spec = provider::check_spec(platform, request).and_then(|()| match platform {
        Provider::Aws => Spec::of(request)?.check_statements(),
        _ => Ok(()),
    });
    let faults = [
        reach::check_secret_ref(request, homes).err(),
        spec.err(),
        Policy::read(&request.metadata, &Defaults::default()).err(),
        extras::edits(&request.metadata, None).err(),
        mode_fault(request, platform, terms),
    ];
    let mut findings: Vec<Finding> =
        faults.into_iter().flatten().map(|fault| Finding::fail(subject, fault.message, CORRECT)).collect();
    let ruled = terms.and_then(|terms| denial(request, platform, terms));
    if let Some(Some(denial)) = &ruled {
        let remedy = "ask for less, or have the cluster's admin change the CredentialsPolicy";
        findings.push(Finding::fail(subject, &denial.message, remedy));
    }
    let unheeded = names::unheeded(&request.metadata, Place::Request);
    findings.extend(unheeded.into_iter().map(|message| Finding::warn(subject, message, CORRECT)));
    if findings.is_empty() {
        let message = if ruled.is_some() { "it is valid, and no policy denies it" } else { "it is valid" };
        findings.push(Finding::ok(subject, message));
    }
    findings
}

/// What keeps the request from the mode that it asks for.
fn mode_fault(request: &CredentialsRequest, platform: Provider, terms: Option<&Terms>) -> Option<Failure> {
    if let Err(message) = mode::asked(&request.metadata) {
        return Some(Cause::Invalid.because(message));
    }
    let in_force = terms.and_then(|terms| terms.install.mode_in_force()).unwrap_or(Mode::Probe);
    let gets_role = platform == Provider::Aws
        && mode::federates(in_force, &request.metadata)
        && Spec::of(request).is_ok_and(|spec| spec.role_arn.trim().is_empty());
    (gets_role && request.spec.service_account_names.is_empty())
        .then(|| Cause::Invalid.because("spec.serviceAccountNames is empty, so a role would trust nobody"))
}

/// The outer `None` means that the caller cannot see enough to tell.
fn denial(request: &CredentialsRequest, platform: Provider, terms: &Terms) -> Option<Option<Failure>> {
    let (namespace, install) = (request.metadata.namespace(), &terms.install);
    if install.homes().contains(namespace) {
        return Some(None);
    }
    let (policies, labels) = (terms.policies.as_ref()?, terms.labels.get(namespace)?);
    let ruling = ruling::rule(policies, labels, install.is_on("require-policy"), |policy| {
        provider::check_within(platform, request, policy)
    });
    let gets_copy =
        install.mode_in_force() == Some(Mode::Passthrough) && mode::asked(&request.metadata) == Ok(None);
    Some(ruling.denial.or(ruling.copy_denial.filter(|_| gets_copy)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::finding::Verdict;

    const GOOD: &str = "\
kind: Secret
---
kind: CredentialsRequest
metadata: {name: app, annotations: {keyturn.dev/max-age: 30d}}
spec:
  secretRef: {name: app}
  providerSpec:
    kind: AWSProviderSpec
    statementEntries: [{effect: Allow, action: ['s3:GetObject'], resource: '*'}]
";

    fn said(text: &str, terms: Option<&Terms>) -> (Verdict, String) {
        match parse(text, "team").remove(0) {
            Ok(request) => {
                let first = judge("file", &request, Homes::new("home", false), terms).remove(0);
                (first.result, first.message)
            }
            Err(fault) => (Verdict::Fail, fault),
        }
    }

    #[test]
    fn each_fault_of_a_file_is_named_without_a_cluster() {
        for (from, to, verdict, words) in [
            ("app", "web", Verdict::Ok, "valid"),
            ("30d", "monthly", Verdict::Fail, "max-age"),
            ("max-age", "maxage", Verdict::Warn, "did you mean keyturn.dev/max-age?"),
            ("max-age: 30d", "mode: copy", Verdict::Fail, "keyturn.dev/mode"),
            ("max-age: 30d", "mode: federate", Verdict::Fail, "spec.serviceAccountNames"),
            ("secretRef", "secretref", Verdict::Fail, "did you mean secretRef?"),
            ("{name: app}", "{name: app, namespace: other}", Verdict::Fail, "must be team"),
            ("statementEntries", "statements", Verdict::Fail, "is not a known field"),
            ("Allow", "allow", Verdict::Fail, "effect must be Allow or Deny"),
            ("AWSProvider", "AwsProvider", Verdict::Warn, "did you mean AWSProviderSpec?"),
            ("{name: app}", "{name: [app}", Verdict::Fail, "not YAML"),
        ] {
            let (result, message) = said(&GOOD.replace(from, to), None);
            assert!(result == verdict && message.contains(words), "{to}: {message}");
        }
    }

    #[test]
    fn a_policy_of_the_cluster_denies_what_it_does_not_cover() {
        let policy =
            json!({"metadata": {"name": "p"}, "spec": {"aws": {"actions": ["s3:Get*"], "resources": ["*"]}}});
        let terms = Terms {
            install: Install::default(),
            policies: Some(vec![Arc::new(serde_json::from_value(policy).unwrap())]),
            labels: [("team".to_owned(), BTreeMap::new())].into(),
        };
        assert_eq!(
            said(GOOD, Some(&terms)),
            (Verdict::Ok, "it is valid, and no policy denies it".to_owned())
        );
        assert!(said(&GOOD.replace("GetObject", "PutObject"), Some(&terms)).1.contains("does not admit"));
    }
}

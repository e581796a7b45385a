//! `uninstall`: removes the requests and their CRD, in the order that keeps or deletes the credentials.
//!
//! `cred-controller` deletes a request's identity unless the CRD is being deleted. So to keep the credentials, the
//! CRD goes first, and to delete them it goes last. On OpenShift both stay, and only the finalizers go.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keyturn_common::api::request::{CRD, CredentialsRequest, FINALIZER, condition};
use keyturn_common::api::{Meta, MetadataOf};
use keyturn_common::lease::{self, Lease};
use keyturn_common::mode::Mode;
use keyturn_common::{apiserver, duration, text};
use keyturn_rules::aws::role_of;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;
use tokio::time::Instant;

use crate::cli::Uninstall;
use crate::cluster::{Cluster, cannot, in_time, list};
use crate::install::{Install, is_held};
use crate::{issuer, out};

/// The lists shrink to nothing and then their kind goes, which a watch would take for an outage.
const LOOK_EVERY: Duration = Duration::from_millis(300);
const DONE: &str = "No request and no finalizer is left. To remove the controllers, run:\n  \
                    kubectl delete -k YOUR-FOLDER --ignore-not-found\n";
const ROLES_STAY: &str = "The roles stay too. If Keyturn publishes the issuer (--oidc-bucket), you must publish each new \
                          signing key of the API server yourself from now on, or AWS refuses the pods' tokens.\n";

type Named = MetadataOf<CredentialsRequest>;

pub async fn run(cluster: &Cluster, options: &Uninstall) -> Result<()> {
    ensure!(may_delete_crd(cluster).await?, "you may not delete the CRD {CRD}; ask the cluster's admin");
    let Some(crd) = crd(cluster).await? else { return out::print(DONE) };
    let requests = list(cluster.api::<CredentialsRequest>(""), ListParams::default()).await;
    let requests = requests.map_err(cannot("list CredentialsRequests"))?;
    if crd.is_of_release() || requests.iter().any(CredentialsRequest::is_of_release) {
        return leave_openshift(cluster, options, &requests).await;
    }
    let home = Install::read(cluster).await?.home;
    if options.delete_credentials {
        ensure!(
            crd.deletion_timestamp.is_none(),
            "the CRD is being deleted already, which keeps the credentials; finish with --keep-credentials"
        );
        if requests.iter().any(CredentialsRequest::has_finalizer) {
            require_leader(cluster, &home).await?;
        }
    }
    out::print(&plan(&requests, options.delete_credentials))?;
    out::print(&issuer::what_stays(cluster, &home).await?)?;
    if !options.yes {
        out::confirm("Uninstall?")?;
    }
    let began = Instant::now();
    if options.delete_credentials {
        delete_requests(cluster, began, options.timeout).await?;
    }
    let crds = Api::<CustomResourceDefinition>::all(cluster.writer.clone());
    in_time(crds.delete_opt(CRD, &DeleteParams::default())).await?.map_err(cannot("delete the CRD"))?;
    release_requests(cluster, began, options.timeout).await?;
    out::print(DONE)
}

async fn leave_openshift(
    cluster: &Cluster,
    options: &Uninstall,
    requests: &[CredentialsRequest],
) -> Result<()> {
    let install = Install::read(cluster).await?;
    let lease = cluster.api::<Lease>(&install.home).get_opt(lease::CRED_CONTROLLER).await;
    let lease = lease.map_err(cannot("read the Lease"))?;
    let is_running = install.deployments.iter().any(|name| name == "cred-controller")
        || lease.is_some_and(|lease| lease.is_held_by_keyturn() && is_held(&lease, Timestamp::now()));
    let is_manual = matches!(install.mode, Some(Ok(Mode::Manual)));
    let has_roles = requests.iter().any(|request| role_of(request).is_some());
    if let Some(refusal) = refusal_on_openshift(options.delete_credentials, is_manual, is_running, has_roles)
    {
        bail!(refusal);
    }
    let held = requests.iter().filter(|it| it.has_finalizer()).count();
    out::print(&format!(
        "This removes Keyturn's finalizer from the requests that have it ({held}). The CRD and the requests are \
         OpenShift's, and stay.\n{}",
        what_stays(requests)
    ))?;
    out::print(&issuer::what_stays(cluster, &install.home).await?)?;
    if !options.yes {
        out::confirm("Uninstall?")?;
    }
    let began = Instant::now();
    loop {
        let mut held = left(cluster).await?;
        held.retain(|it| without_ours(&it.metadata).is_some());
        if held.is_empty() {
            return out::print("No finalizer of Keyturn's is left.\n");
        }
        for request in &held {
            release(cluster, &request.metadata).await?;
        }
        let remedy = "only their finalizers are to go, so stop what puts those back, and run this again";
        pause(&held, began, options.timeout, remedy).await?;
    }
}

/// The Go operator's finalizer has the same name, and it needs that in every mode but Manual.
fn refusal_on_openshift(
    deletes: bool,
    is_manual: bool,
    is_running: bool,
    has_roles: bool,
) -> Option<&'static str> {
    if deletes {
        Some(
            "the CRD and the requests are OpenShift's, which needs them and their credentials; use --keep-credentials",
        )
    } else if !is_manual && has_roles {
        Some(
            "some requests have roles, which cloud-credential-operator would replace with keys; set the mode to Manual \
             before you hand back or uninstall",
        )
    } else if !is_manual {
        Some(
            "the requests are OpenShift's and its mode is not Manual, so cloud-credential-operator needs their \
             finalizers; hand the requests back to it instead",
        )
    } else if is_running {
        Some(
            "cred-controller would put the finalizers back; on OpenShift, remove the controllers first, and then run \
             this again",
        )
    } else {
        None
    }
}

fn plan(requests: &[CredentialsRequest], deletes: bool) -> String {
    let plan = format!("This deletes the CRD and the requests of all namespaces ({}).\n", requests.len());
    if deletes {
        return plan
            + "Their cloud identities, keys and Secrets are deleted, and whatever uses them is cut off.\n";
    }
    plan + &what_stays(requests)
}

fn what_stays(requests: &[CredentialsRequest]) -> String {
    let mut plan =
        "Their cloud identities, keys and Secrets stay, and nothing rotates them any more.\n".to_owned();
    let is_rotating =
        |it: &&CredentialsRequest| it.true_conditions().any(|found| found.kind == condition::ROTATING);
    let rotating = text::some_of(requests.iter().filter(is_rotating).map(|it| it.metadata.key()), 10);
    if !rotating.is_empty() {
        plan += &format!("These are in a rotation, so their old keys go on working too: {rotating}\n");
    }
    if requests.iter().any(|request| role_of(request).is_some()) {
        plan += ROLES_STAY;
    }
    plan
}

async fn may_delete_crd(cluster: &Cluster) -> Result<bool> {
    let asked = json!({
        "group": "apiextensions.k8s.io", "resource": "customresourcedefinitions", "name": CRD, "verb": "delete",
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked},
    });
    let reviews = Api::<SelfSubjectAccessReview>::all(cluster.writer.clone());
    let answer =
        in_time(apiserver::create(&reviews, &review)).await?.map_err(cannot("ask for your rights"))?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn crd(cluster: &Cluster) -> Result<Option<Meta>> {
    let read = Api::<MetadataOf<CustomResourceDefinition>>::all(cluster.reader.clone()).get_opt(CRD).await;
    Ok(read.map_err(cannot("read the CRD"))?.map(|crd| crd.metadata))
}

async fn require_leader(cluster: &Cluster, home: &str) -> Result<()> {
    let lease = cluster.api::<Lease>(home).get_opt(lease::CRED_CONTROLLER).await;
    ensure!(
        lease.map_err(cannot("read the Lease"))?.is_some_and(|lease| is_held(&lease, Timestamp::now())),
        "cred-controller has no leader in namespace {home}, and only it can delete the cloud identities; start it, or \
         use --keep-credentials"
    );
    Ok(())
}

/// By their metadata, so that a malformed one is among them.
async fn left(cluster: &Cluster) -> Result<Vec<Named>> {
    match list(cluster.api::<Named>(""), ListParams::default()).await {
        Err(error) if apiserver::code(&error) == Some(404) => Ok(Vec::new()),
        listed => listed.map_err(cannot("list CredentialsRequests")),
    }
}

/// Keyturn's finalizer is never forced off here, since that would leave a key that works.
async fn delete_requests(cluster: &Cluster, began: Instant, timeout: Duration) -> Result<()> {
    loop {
        let left = left(cluster).await?;
        if left.is_empty() {
            return Ok(());
        }
        for at in
            left.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).map(|it| it.metadata.key())
        {
            let api = Api::<Named>::namespaced(cluster.writer.clone(), &at.namespace);
            let answer = in_time(api.delete_opt(&at.name, &DeleteParams::default())).await?;
            answer.map_err(cannot(format!("delete request {at}")))?;
        }
        let remedy = "kubectl keyturn status -A says why. Run this again, or leave their identities with \
                      --keep-credentials";
        pause(&left, began, timeout, remedy).await?;
    }
}

/// It needs no controller. Someone else's finalizer stays.
async fn release_requests(cluster: &Cluster, began: Instant, timeout: Duration) -> Result<()> {
    while crd(cluster).await?.is_some() {
        let left = left(cluster).await?;
        for meta in left.iter().map(|it| &it.metadata).filter(|meta| meta.deletion_timestamp.is_some()) {
            release(cluster, meta).await?;
        }
        pause(&left, began, timeout, "look for a finalizer of someone else's on them, and run this again")
            .await?;
    }
    Ok(())
}

/// The finalizers that are to stay, or `None` if Keyturn's is not there.
fn without_ours(meta: &Meta) -> Option<Vec<&String>> {
    let (ours, others): (Vec<&String>, Vec<&String>) =
        meta.finalizers.iter().flatten().partition(|name| *name == FINALIZER);
    (!ours.is_empty()).then_some(others)
}

/// The next list shows whether the write was made.
async fn release(cluster: &Cluster, meta: &Meta) -> Result<()> {
    let Some(others) = without_ours(meta) else { return Ok(()) };
    let patch = json!({"resourceVersion": meta.resource_version(), "finalizers": others});
    match cluster.patch::<CredentialsRequest>(&meta.key(), patch).await? {
        // The answer is a request that may be malformed.
        Ok(_) | Err(kube::Error::SerdeError(_)) => Ok(()),
        Err(error) if matches!(apiserver::code(&error), Some(404 | 409)) => Ok(()),
        Err(error) => Err(cannot(format!("remove the finalizer of {}", meta.key()))(error)),
    }
}

async fn pause(left: &[Named], began: Instant, timeout: Duration, remedy: &str) -> Result<()> {
    if began.elapsed() >= timeout {
        let names = text::some_of(left.iter().map(|it| it.metadata.key()), 10);
        let names = if names.is_empty() { "the CRD".to_owned() } else { names };
        bail!("timed out after {}, waiting for {names} to go; {remedy}", duration::short(timeout));
    }
    out::progress(&format!("Requests left: {} ({})", left.len(), duration::short(began.elapsed())));
    tokio::time::sleep(LOOK_EVERY).await;
    out::progress("");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_openshift_finalizers_go_only_in_manual_and_after_the_controllers() {
        assert_eq!(refusal_on_openshift(false, true, false, true), None);
        for (deletes, is_manual, is_running, says) in [
            (true, true, false, "--keep-credentials"),
            (false, false, false, "not Manual"),
            (false, true, true, "remove the controllers first"),
        ] {
            assert!(
                refusal_on_openshift(deletes, is_manual, is_running, false).unwrap().contains(says),
                "{says}"
            );
        }
    }

    #[test]
    fn requests_with_roles_are_handed_back_only_in_manual() {
        assert!(refusal_on_openshift(false, false, true, true).unwrap().contains("set the mode to Manual"));
    }

    #[test]
    fn someone_elses_finalizer_stays() {
        let meta = |names: &[&str]| serde_json::from_value::<Meta>(json!({"finalizers": names})).unwrap();
        assert_eq!(json!(without_ours(&meta(&["other", FINALIZER]))), json!(["other"]));
        assert_eq!(without_ours(&meta(&["other"])), None);
    }
}

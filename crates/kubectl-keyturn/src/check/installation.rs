//! `check` with no file. What the caller may not read is left out.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keyturn_common::api::Meta;
use keyturn_common::api::request::{CRD, condition};
use keyturn_common::lease::{self, Lease};
use keyturn_common::mode::{Mode, ROOT_ANNOTATION, ROOT_FAULT};
use keyturn_common::text;
use keyturn_rules::aws::root::is_role_root;
use keyturn_rules::inspect::row::Problem;
use keyturn_rules::inspect::snapshot;
use keyturn_rules::phases;
use keyturn_rules::stored::root::PROGRESS;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use super::finding::{Finding, report};
use crate::cli::Check;
use crate::cluster::{Cluster, list};
use crate::install::{Install, Root, is_held};
use crate::issuer::{Health, Issuer};
use crate::item::Item;
use crate::requests::{self, NoCrd};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const APPLY: &str = "apply the manifests of this release again";
const NEW_ROOT: &str = "put a credential that the cloud accepts into the root Secret in kube-system";

pub async fn run(cluster: &Cluster, options: &Check) -> Result<()> {
    let found = match requests::listed(cluster, "", None).await {
        Err(error) if error.is::<NoCrd>() => {
            return report(
                &[Finding::fail("CRDs", format!("{CRD} is missing"), "install Keyturn")],
                options.output,
            );
        }
        found => found?,
    };
    let install = Install::read(cluster).await?;
    let items = requests::items(cluster, &install, found).await?;
    let mut findings = crds(cluster, &install).await?;
    let leases = list(cluster.api::<Lease>(&install.home), ListParams::default()).await;
    if let Some(leases) = cluster.visible("Leases", leases)? {
        let shards: BTreeSet<&str> = items.iter().filter_map(|item| item.request.shard()).collect();
        findings.extend(leaders(&leases, &install, &shards, Timestamp::now()));
    }
    findings.extend(mode(cluster, &install).await);
    findings.extend(root(&install.root(cluster).await?, &install, &items));
    // With no request, only an Event can tell that the cloud refuses the root.
    if items.is_empty() {
        let refusals = events(cluster, "RootNotAccepted").await?.into_iter().flatten();
        findings
            .extend(refusals.map(|message| Finding::warn("root", format!("lately: {message}"), NEW_ROOT)));
    }
    findings.extend(Issuer::read(cluster, &install, &items).await?.as_ref().map(of_issuer));
    findings.extend(permissions(&items, events(cluster, "PermissionMissing").await?));
    findings.push(of_requests(&items));
    report(&findings, options.output)
}

async fn crds(cluster: &Cluster, install: &Install) -> Result<Vec<Finding>> {
    let api = Api::<CustomResourceDefinition>::all(cluster.reader.clone());
    let crd = cluster.visible("CRDs", api.get_opt(CRD).await)?.flatten();
    let Some(crd) = crd else { return Ok(vec![Finding::ok("CRDs", "CredentialsRequest is installed")]) };
    let (crd, mut findings) = (json!(crd), Vec::new());
    let fields =
        &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"];
    let is_openshifts =
        serde_json::from_value::<Meta>(crd["metadata"].clone()).is_ok_and(|it| it.is_of_release());
    if !is_openshifts && fields["nextRotation"].is_null() {
        findings.push(Finding::warn("CRDs", "CredentialsRequest lacks status fields of this release", APPLY));
    }
    for (name, is_needed) in [
        (
            "clusteroperators.config.openshift.io",
            install.deployments.iter().any(|it| it == "status-controller"),
        ),
        ("credentialspolicies.keyturn.dev", install.is_on("require-policy")),
    ] {
        if is_needed && matches!(cluster.visible("CRDs", api.get_opt(name).await)?, Some(None)) {
            findings.push(Finding::fail("CRDs", format!("{name} is missing"), APPLY));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("CRDs", "all that are needed are installed"));
    }
    Ok(findings)
}

/// `shards` are those that requests name.
fn leaders(leases: &[Lease], install: &Install, shards: &BTreeSet<&str>, now: Timestamp) -> Vec<Finding> {
    let mut wanted = vec![("cred-controller".to_owned(), lease::of_shard(None), true)];
    wanted.extend(shards.iter().map(|shard| (format!("shard {shard}"), lease::of_shard(Some(*shard)), true)));
    for (name, lease) in
        [("status-controller", lease::STATUS_CONTROLLER), ("ccm-restarter", lease::CCM_RESTARTER)]
    {
        wanted.push((name.to_owned(), lease.to_owned(), install.deployments.iter().any(|it| it == name)));
    }
    let (mut findings, mut versions) = (Vec::new(), BTreeSet::<&str>::new());
    for (subject, name, is_needed) in wanted {
        let held = leases.iter().find(|lease| lease.name() == name && is_held(lease, now));
        let pod = held.and_then(|lease| lease.holder()?.split('_').next()).unwrap_or_default();
        let absent = format!("it has no leader in namespace {}", install.home);
        versions.extend(held.and_then(Lease::version));
        findings.push(match held {
            Some(lease) if lease.is_held_by_keyturn() => Finding::ok(&subject, format!("{pod} leads")),
            Some(_) => Finding::warn(
                &subject,
                format!("{pod} leads, and is not Keyturn"),
                "scale cloud-credential-operator to zero to take over, or run Keyturn beside it",
            ),
            None if is_needed => Finding::fail(
                &subject,
                absent,
                "look at its pods and their logs; if Keyturn runs in another namespace, give --keyturn-namespace",
            ),
            None => Finding::warn(&subject, absent, "install it, unless you have left it out on purpose"),
        });
    }
    let all = text::some_of(&versions, 5);
    findings.extend(match versions.len() {
        0 => None,
        1 if all == VERSION || install.pins_version() => {
            Some(Finding::ok("versions", format!("the leaders run {all}")))
        }
        1 => Some(Finding::warn(
            "versions",
            format!("the leaders run {all}, and this plugin is {VERSION}"),
            "install the plugin of the controllers' release",
        )),
        _ => Some(Finding::warn("versions", format!("the leaders run {all}"), "finish the upgrade")),
    });
    findings
}

async fn mode(cluster: &Cluster, install: &Install) -> Option<Finding> {
    let remedy = "correct credentialsMode on CloudCredential cluster, or what the message names";
    let of_cluster = match install.mode.clone()? {
        Ok(mode) => mode,
        Err(error) => {
            return Some(Finding::fail("mode", format!("no request is being served: {error}"), remedy));
        }
    };
    if install.is_on("beside")
        && let Some(why) = snapshot::standby(&cluster.reader, of_cluster).await
    {
        return Some(Finding::fail("mode", why, remedy));
    }
    let message = match install.mode_in_force()? {
        Mode::Probe => "Mint if the root allows it, and else Passthrough",
        Mode::Mint => "Mint",
        Mode::Federate => "Federate, so requests get roles",
        Mode::Passthrough => "Passthrough",
        Mode::Manual => "Manual, so Keyturn makes no keys",
    };
    Some(Finding::ok("mode", message))
}

fn problems(items: &[Item]) -> impl Iterator<Item = &Problem> {
    items.iter().flat_map(|item| &item.row.problems)
}

fn root(root: &Root, install: &Install, items: &[Item]) -> Option<Finding> {
    if let Some(problem) = problems(items).find(|it| it.reason.starts_with("RootCredential")) {
        return Some(Finding::fail("root", &problem.cause, problem.remedy));
    }
    let (meta, is_role) = match root {
        Root::Hidden => return None,
        Root::Found(secret) => (&secret.metadata, is_role_root(&secret.data)),
        Root::Missing if install.mode_in_force() == Some(Mode::Manual) => {
            return Some(Finding::ok("root", "mode Manual needs none"));
        }
        // Removing the root after minting is supported.
        Root::Missing if !items.is_empty() && items.iter().all(Item::is_minted) => {
            return Some(Finding::warn("root", "it is missing, so no key can be made or rotated", NEW_ROOT));
        }
        Root::Missing if !items.is_empty() && items.iter().all(|it| it.is_minted() || it.is_federated()) => {
            let message = "it is missing, so no role can be made or changed, and no signing key published";
            return Some(Finding::fail("root", message, NEW_ROOT));
        }
        Root::Missing => {
            return Some(Finding::fail("root", "there is no root Secret in kube-system", NEW_ROOT));
        }
    };
    let (at, form) = (meta.key(), if is_role { ", and is a role with no key" } else { "" });
    let stuck = meta.annotation(PROGRESS).filter(|text| text.split(':').next().is_some_and(phases::is_stuck));
    Some(match (meta.annotation(ROOT_FAULT).or(stuck), meta.annotation(ROOT_ANNOTATION)) {
        (Some(fault), _) => Finding::fail("root", format!("{at}: {fault}"), "do what the message says"),
        // The annotation is about keys, and a root that only makes roles needs no right to those.
        (None, _) if !items.is_empty() && items.iter().all(Item::is_federated) => {
            Finding::ok("root", format!("{at} is used for roles{form}"))
        }
        (None, Some("insufficient")) => Finding::fail(
            "root",
            format!("{at} allows neither Mint nor Passthrough"),
            "give the root credential what it lacks, or replace it",
        ),
        (None, Some(mode)) => Finding::ok("root", format!("{at} is used for {mode}{form}")),
        (None, None) => Finding::ok("root", format!("{at} exists{form}")),
    })
}

/// The different messages of Keyturn's Events with this reason. The API server keeps Events for an hour by default.
async fn events(cluster: &Cluster, reason: &str) -> Result<Option<BTreeSet<String>>> {
    let listed =
        list(cluster.api::<Event>(""), ListParams::default().fields(&format!("reason={reason}"))).await;
    let is_ours =
        |event: &Event| event.reporting_component.as_ref().is_some_and(|it| it.starts_with("keyturn.dev/"));
    let events = cluster.visible("Events", listed)?;
    Ok(events.map(|all| all.into_iter().filter(is_ours).filter_map(|event| event.message).collect()))
}

/// `left_out` are the steps that the root was not allowed to take.
fn permissions(items: &[Item], left_out: Option<BTreeSet<String>>) -> Vec<Finding> {
    const MOST: usize = 5;
    let lacks = problems(items).filter(|it| it.condition == condition::INSUFFICIENT);
    let lacks: BTreeSet<(&str, &str)> = lacks.map(|it| (it.cause.as_str(), it.remedy)).collect();
    let mut findings: Vec<Finding> = lacks
        .into_iter()
        .take(MOST)
        .map(|(cause, remedy)| Finding::fail("permissions", cause, remedy))
        .collect();
    let remedy = "give the root this permission; Keyturn works without it, and leaves that step out";
    findings.extend(
        left_out.iter().flatten().take(MOST).map(|message| Finding::warn("permissions", message, remedy)),
    );
    if findings.is_empty() && left_out.is_some() {
        findings
            .push(Finding::ok("permissions", "no request and no recent Event says that the root lacks one"));
    }
    findings
}

fn of_issuer(issuer: &Issuer) -> Finding {
    let message = issuer.summary();
    let message = message.strip_prefix("is ").unwrap_or(&message);
    match issuer.health {
        Health::Healthy => Finding::ok("issuer", message),
        Health::Degraded => Finding::warn("issuer", message, "let cred-controller reach each API server"),
        Health::Pending => Finding::warn("issuer", message, "if this lasts, look at the leader and the root"),
        Health::Failing => {
            Finding::fail("issuer", message, "do what the message says, before the signing key changes")
        }
    }
}

fn of_requests(items: &[Item]) -> Finding {
    let ailing = text::some_of(items.iter().filter(|item| !item.row.problems.is_empty()).map(Item::key), 5);
    let roles = match items.iter().filter(|item| item.is_federated()).count() {
        0 => String::new(),
        count => format!(", {count} with a role"),
    };
    match ailing.is_empty() {
        true => Finding::ok("requests", format!("{} found{roles}, and none has a problem", items.len())),
        false => Finding::warn(
            "requests",
            format!("these have problems: {ailing}"),
            "run kubectl keyturn status -A",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::finding::Verdict;

    #[test]
    fn an_expired_lease_is_no_leader_and_fails_only_a_controller_that_is_installed() {
        let lease = |name: &str, renewed: &str| -> Lease {
            let spec = json!({"holderIdentity": "pod_uid_keyturn-0123abcd", "renewTime": renewed});
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        };
        let leases = [
            lease(lease::CRED_CONTROLLER, "1970-01-01T00:01:30Z"),
            lease(lease::CCM_RESTARTER, "1970-01-01T00:00:00Z"),
        ];
        let mut install = Install::default();
        install.deployments.push("ccm-restarter".to_owned());
        let found = leaders(&leases, &install, &["blue"].into(), Timestamp::from_second(100).unwrap());
        let results: Vec<Verdict> = found.iter().map(|it| it.result).collect();
        assert_eq!(results, [Verdict::Ok, Verdict::Fail, Verdict::Warn, Verdict::Fail], "{found:?}");
    }
}

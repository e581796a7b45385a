//! What a credential may do in the project, and which of the project's APIs are on.

use std::collections::BTreeSet;

use keyturn_common::text;
use keyturn_rules::failure::{Cause, Failure, Result, Tolerate};
use keyturn_rules::gcp::spec::{Names, Spec};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::errors;
use super::session::Session;
use crate::http::{Request, segment};
use crate::traits::Verdict;

const TO_PASS_THROUGH: [&str; 3] =
    ["resourcemanager.projects.get", "serviceusage.services.list", "iam.roles.get"];
/// As the Go operator has it, so that a root keeps its verdict. What else a call needs is named when it is refused.
const TO_MINT: [&str; 7] = [
    "iam.serviceAccountKeys.create",
    "iam.serviceAccountKeys.delete",
    "iam.serviceAccounts.create",
    "iam.serviceAccounts.delete",
    "iam.serviceAccounts.get",
    "resourcemanager.projects.getIamPolicy",
    "resourcemanager.projects.setIamPolicy",
];
const MOST_PAGES: usize = 200;

/// The first label of the API that a permission belongs to.
fn service_of(permission: &str) -> &str {
    match permission.split('.').next().unwrap_or_default() {
        "resourcemanager" => "cloudresourcemanager",
        service => service,
    }
}

fn strings(list: &Value, pointer: &str) -> impl Iterator<Item = String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(move |item| Some(item.pointer(pointer)?.as_str()?.to_owned()))
}

impl Session<'_> {
    /// Needs no permission, so it tests the credential and nothing else.
    pub async fn check_token(&self) -> Result<()> {
        self.lacking(&TO_PASS_THROUGH[..1]).await.unless(Cause::Insufficient).map(drop)
    }

    pub async fn probe(&self) -> Result<Verdict> {
        let verdict = async {
            let lacking = self.lacking(&[&TO_PASS_THROUGH[..], &TO_MINT].concat()).await?;
            if lacking.iter().any(|permission| TO_PASS_THROUGH.contains(permission)) {
                let (project, lacking) = (self.project, lacking.join(", "));
                return Ok(Verdict::Insufficient(format!("in project {project} it lacks {lacking}")));
            }
            self.check_services(&TO_PASS_THROUGH.map(service_of).into()).await?;
            Ok(if lacking.is_empty() { Verdict::Mint } else { Verdict::Passthrough })
        };
        verdict.await.or_else(|failure: Failure| match failure.cause {
            Cause::Denied | Cause::Unmet | Cause::Insufficient => Ok(Verdict::Insufficient(failure.message)),
            _ => Err(failure),
        })
    }

    /// Checks that the roles exist and the APIs are on, and returns every permission that is asked for.
    pub async fn check_request(&self, spec: &Spec) -> Result<Names> {
        let mut wanted = spec.permissions.clone();
        for role in &spec.predefined_roles {
            let included = self.gcp.roles.get(role, |_| true, self.permissions_of(role)).await?;
            wanted.extend(included.iter().cloned());
        }
        if !spec.skip_service_check && !wanted.is_empty() {
            self.check_services(&wanted.iter().map(|permission| service_of(permission)).collect()).await?;
        }
        Ok(wanted)
    }

    pub async fn check_holds(&self, wanted: &Names) -> Result<()> {
        // One permission that cannot be tested on a project would fail the whole call.
        let testable = self.gcp.testable_permissions.get("", |_| true, self.testable()).await?;
        let untested = text::some_of(wanted.difference(&testable), 12);
        if !untested.is_empty() {
            tracing::info!(permissions = untested, "Google does not test these permissions on a project");
        }
        let lacking =
            self.lacking(&wanted.intersection(&testable).map(String::as_str).collect::<Vec<_>>()).await?;
        if lacking.is_empty() {
            return Ok(());
        }
        let lacks = format!("root Secret kube-system/gcp-credentials lacks {}", text::some_of(lacking, 12));
        Err(Cause::Denied.because(format!("in project {} {lacks}", self.project)))
    }

    async fn permissions_of(&self, role: &str) -> Result<Names> {
        // A custom role may yet be created, and one of Google's will not be.
        let cause = if role.starts_with("roles/") { Cause::Invalid } else { Cause::Unmet };
        match self.role(role).await? {
            Some(found) if !found.deleted => Ok(found.included_permissions),
            _ => Err(cause.because(format!("spec.providerSpec.predefinedRoles: role {role} does not exist"))),
        }
    }

    /// Leaves out those that Google will not test on a project.
    pub async fn lacking<'a>(&self, permissions: &[&'a str]) -> Result<Vec<&'a str>> {
        let mut lacking = Vec::new();
        for batch in permissions.chunks(100) {
            lacking.extend(self.lacking_in(batch.to_vec()).await?);
        }
        Ok(lacking)
    }

    /// Google refuses the whole call over one permission, and at times over one that it lists as testable.
    async fn lacking_in<'a>(&self, mut batch: Vec<&'a str>) -> Result<Vec<&'a str>> {
        let url = self.project_url("cloudresourcemanager", ":testIamPermissions");
        while !batch.is_empty() {
            let (request, blamed) =
                (Request::ask(&url).json(&json!({"permissions": batch})), Mutex::new(None));
            let answer = self.send_with("projects.testIamPermissions", request, |answer, failure| {
                *blamed.lock() = batch.iter().position(|name| errors::calls_invalid(answer, name));
                failure
            });
            let answer = answer.await;
            if let Some(place) = blamed.into_inner().filter(|_| answer.is_err()) {
                let permission = batch.remove(place);
                tracing::info!(permission, "Google does not test this permission on a project");
                continue;
            }
            let held: Option<Names> = answer?.member("permissions")?;
            batch.retain(|name| !held.as_ref().is_some_and(|held| held.contains(*name)));
            break;
        }
        Ok(batch)
    }

    async fn check_services(&self, needed: &BTreeSet<&str>) -> Result<()> {
        let off = |on: &Names| needed.iter().filter(|name| !on.contains(**name)).copied().collect::<Vec<_>>();
        let on = self.gcp.enabled_services.get("", |on| off(on).is_empty(), self.enabled_services()).await?;
        let off = text::some_of(off(&on).iter().map(|name| format!("{name}.googleapis.com")), 12);
        match off.is_empty() {
            true => Ok(()),
            false => Err(Cause::Unmet
                .because(format!("these APIs must be enabled in project {}: {off}", self.project))),
        }
    }

    async fn enabled_services(&self) -> Result<Names> {
        let get = Request::get(self.project_url("cloudresourcemanager", ""));
        let project: Value = self.send("projects.get", get).await?.json()?;
        let number = project["projectNumber"].as_str().unwrap_or(self.project);
        let url = self.url("serviceusage", &format!("projects/{}/services", segment(number)));
        let list = || Request::get(&url).query("filter", "state:ENABLED").query("pageSize", "200");
        let page = |token: &str| list().query("pageToken", token);
        let names = self.list("services.list", page, "services", "/config/name").await?;
        Ok(names.iter().filter_map(|name| name.split('.').next()).map(str::to_owned).collect())
    }

    async fn testable(&self) -> Result<Names> {
        let resource = format!("//cloudresourcemanager.googleapis.com/projects/{}", self.project);
        let page = |token: &str| {
            Request::ask(self.url("iam", "permissions:queryTestablePermissions"))
                .json(&json!({"fullResourceName": resource, "pageSize": 1000, "pageToken": token}))
        };
        self.list("permissions.queryTestablePermissions", page, "permissions", "/name").await
    }

    /// The text at `pointer` in each item of each page's `field`.
    async fn list(
        &self,
        operation: &'static str,
        page: impl Fn(&str) -> Request,
        field: &str,
        pointer: &str,
    ) -> Result<Names> {
        let (mut names, mut token) = (Names::new(), String::new());
        for _ in 0..MOST_PAGES {
            let answer: Value = self.send(operation, page(&token)).await?.json()?;
            names.extend(strings(&answer[field], pointer));
            token = answer["nextPageToken"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok(names);
            }
        }
        Err(Cause::Passing.because(format!("{operation}: the list has more than {MOST_PAGES} pages")))
    }
}

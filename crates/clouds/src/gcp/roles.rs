//! Custom roles. Each account has its own, with exactly what its request asks for.
//!
//! The Go operator's roles are shared between requests and clusters, so they are never written.

use serde::Deserialize;
use serde_json::json;

use super::names;
use super::session::Session;
use super::spec::Names;
use crate::failure::{Cause, Result, Tolerate};
use crate::http::{Request, segment};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    pub included_permissions: Names,
    pub deleted: bool,
    stage: String,
    etag: String,
}

impl Role {
    pub fn is_live(&self) -> bool {
        !self.deleted && self.stage != "DISABLED"
    }

    pub fn grants_exactly(&self, permissions: &Names) -> bool {
        self.is_live() && self.included_permissions == *permissions
    }
}

/// The role that one account should have.
pub struct Wanted<'a> {
    pub account: &'a str,
    /// The id in the request's status.
    pub recorded: Option<String>,
    pub title: String,
    pub permissions: &'a Names,
}

pub fn is_own(account: &str, role_id: &str) -> bool {
    names::role_ids(account).any(|own| own == role_id)
}

impl Session<'_> {
    /// By its full name.
    pub async fn role(&self, name: &str) -> Result<Option<Role>> {
        let answer = self.find("roles.get", Request::get(self.url("iam", name))).await?;
        answer.map(|answer| answer.json()).transpose()
    }

    pub async fn custom_role(&self, id: &str) -> Result<Option<Role>> {
        self.role(&self.role_name(id)).await
    }

    fn role_name(&self, id: &str) -> String {
        format!("projects/{}/roles/{}", segment(self.project), segment(id))
    }

    /// Returns the id of a role that grants what is wanted and no more.
    pub async fn converge_role(&self, wanted: &Wanted<'_>) -> Result<String> {
        let mut ids: Vec<String> = names::role_ids(wanted.account).collect();
        if let Some(recorded) = &wanted.recorded {
            if let Some(place) = ids.iter().position(|id| id == recorded) {
                ids.rotate_left(place);
            } else if let Some(role) = self.custom_role(recorded).await?
                && role.grants_exactly(wanted.permissions)
            {
                return Ok(recorded.clone());
            }
        }
        let mut barred = "no role id is free".to_owned();
        for id in ids {
            match self.converge_own_role(&id, wanted).await {
                Err(failure) if failure.cause == Cause::Taken => barred = failure.message,
                done => return done.map(|()| id),
            }
        }
        Err(Cause::Other.because(barred))
    }

    /// [`Cause::Taken`] means that the id belongs to a role that is past undeleting.
    async fn converge_own_role(&self, id: &str, wanted: &Wanted<'_>) -> Result<()> {
        let Some(mut role) = self.custom_role(id).await? else { return self.create_role(id, wanted).await };
        let url = self.url("iam", &self.role_name(id));
        if role.deleted {
            let undelete = Request::post(format!("{url}:undelete"), &json!({"etag": role.etag}));
            let answer = self.send_with("roles.undelete", undelete, |_, failure| match failure.cause {
                Cause::Other | Cause::NotFound => Cause::Taken.because(failure.message),
                _ => failure,
            });
            role = answer.await?.json()?;
        }
        if !role.grants_exactly(wanted.permissions) {
            let body = json!({"includedPermissions": wanted.permissions, "stage": "GA", "etag": role.etag});
            let patch = Request::patch(url, &body).query("updateMask", "includedPermissions,stage");
            self.send("roles.patch", patch).await?;
        }
        Ok(())
    }

    async fn create_role(&self, id: &str, wanted: &Wanted<'_>) -> Result<()> {
        let role = json!({
            "title": wanted.title,
            "description": format!("Managed by Keyturn for service account {}", wanted.account),
            "includedPermissions": wanted.permissions,
            "stage": "GA",
        });
        let create = Request::post(self.project_url("iam", "/roles"), &json!({"roleId": id, "role": role}));
        let answer = self.send_with("roles.create", create, |answer, failure| match failure.cause {
            _ if answer.error_message().contains("marked for deletion") => {
                Cause::Taken.because(failure.message)
            }
            Cause::AlreadyExists => {
                Cause::Passing.because(format!("role {id} exists but is not visible yet"))
            }
            _ => failure,
        });
        answer.await.map(drop)
    }

    /// Deletes the account's own roles, as far along their ids as `last`.
    pub async fn delete_own_roles(&self, account: &str, last: Option<&str>) -> Result<()> {
        let count = names::role_ids(account).position(|id| Some(id.as_str()) == last).unwrap_or(0) + 1;
        for id in names::role_ids(account).take(count) {
            let deleted = async {
                if self.custom_role(&id).await?.is_some_and(|role| !role.deleted) {
                    self.find("roles.delete", Request::delete(self.url("iam", &self.role_name(&id)))).await?;
                }
                Result::<()>::Ok(())
            };
            // The Go operator never needed this permission, so many roots lack it. An unbound role grants nothing.
            if deleted.await.unless(Cause::Denied)?.is_none() {
                tracing::warn!(
                    role = id,
                    "left an unused role in the project: the root lacks iam.roles.delete"
                );
            }
        }
        Ok(())
    }
}

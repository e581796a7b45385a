//! Custom roles. Each account has its own, with exactly what its request asks for.
//!
//! The Go operator's roles are shared between requests and clusters, so they are never written.

use serde::Deserialize;
use serde_json::json;

use super::accounts::AccountCalls;
use super::names;
use super::session::Session;
use super::spec::Names;
use crate::failure::{Cause, Result, Tolerate};
use crate::http::{Request, segment};
use crate::spec::status_field;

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

pub fn is_own(account: &str, role_id: &str) -> bool {
    names::role_ids(account).any(|own| own == role_id)
}

impl Session<'_> {
    /// By its full name.
    pub async fn role(&self, name: &str) -> Result<Option<Role>> {
        self.role_at(self.url("iam", name)).await
    }

    pub async fn custom_role(&self, id: &str) -> Result<Option<Role>> {
        self.role_at(self.role_url(id)).await
    }

    async fn role_at(&self, url: String) -> Result<Option<Role>> {
        self.find("roles.get", Request::get(url)).await?.map(|answer| answer.json()).transpose()
    }

    fn role_url(&self, id: &str) -> String {
        self.project_url("iam", &format!("/roles/{}", segment(id)))
    }
}

impl AccountCalls<'_> {
    /// The custom role that the account was last given.
    pub fn role_id(&self) -> Option<String> {
        let (name, recorded) = (self.identity.name, |field| status_field(self.identity.request, field));
        let known = self.session.gcp.role_ids.lock().get(name).cloned();
        known.or_else(|| recorded("roleID").filter(|_| recorded("serviceAccountID").as_deref() == Some(name)))
    }

    /// Returns the id of a role that grants these permissions and no more, unless there are none.
    pub async fn converge_role(&self, permissions: &Names) -> Result<Option<String>> {
        if permissions.is_empty() {
            return Ok(None);
        }
        let mut ids: Vec<String> = names::role_ids(self.identity.name).collect();
        if let Some(recorded) = self.role_id() {
            if let Some(place) = ids.iter().position(|id| *id == recorded) {
                ids.rotate_left(place);
            } else if let Some(role) = self.session.custom_role(&recorded).await?
                && role.grants_exactly(permissions)
            {
                return Ok(Some(recorded));
            }
        }
        let mut barred = "no role id is free".to_owned();
        for id in ids {
            match self.converge_own_role(&id, permissions).await {
                Err(failure) if failure.cause == Cause::Taken => barred = failure.message,
                done => return done.map(|()| Some(id)),
            }
        }
        Err(Cause::Other.because(barred))
    }

    /// [`Cause::Taken`] means that the id belongs to a role that is past undeleting.
    async fn converge_own_role(&self, id: &str, permissions: &Names) -> Result<()> {
        let (session, url) = (&self.session, self.session.role_url(id));
        let Some(mut role) = session.custom_role(id).await? else {
            return self.create_role(id, permissions).await;
        };
        if role.deleted {
            let undelete = Request::post(format!("{url}:undelete"), &json!({"etag": role.etag}));
            let answer = session.send_with("roles.undelete", undelete, |_, failure| match failure.cause {
                Cause::Other | Cause::NotFound => Cause::Taken.because(failure.message),
                _ => failure,
            });
            role = answer.await?.json()?;
        }
        if !role.grants_exactly(permissions) {
            let body = json!({"includedPermissions": permissions, "stage": "GA", "etag": role.etag});
            let patch = Request::patch(url, &body).query("updateMask", "includedPermissions,stage");
            session.send("roles.patch", patch).await?;
        }
        Ok(())
    }

    async fn create_role(&self, id: &str, permissions: &Names) -> Result<()> {
        let session = &self.session;
        let role = json!({
            "title": names::display_name(&session.gcp.cluster, self.identity.request),
            "description": format!("Managed by Keyturn for service account {}", self.identity.name),
            "includedPermissions": permissions,
            "stage": "GA",
        });
        let create =
            Request::post(session.project_url("iam", "/roles"), &json!({"roleId": id, "role": role}));
        let answer = session.send_with("roles.create", create, |answer, failure| match failure.cause {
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
    pub async fn delete_roles(&self, last: Option<&str>) -> Result<()> {
        let (session, account) = (&self.session, self.identity.name);
        let count = names::role_ids(account).position(|id| Some(id.as_str()) == last).unwrap_or(0) + 1;
        for id in names::role_ids(account).take(count) {
            let deleted = async {
                if session.custom_role(&id).await?.is_some_and(|role| !role.deleted) {
                    session.find("roles.delete", Request::delete(session.role_url(&id))).await?;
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
        session.gcp.role_ids.lock().remove(account);
        Ok(())
    }
}

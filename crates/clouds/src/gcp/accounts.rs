//! The calls about one service account and its keys. Something too new to show is never taken for gone.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::key_file::{FILE, KeyFile};
use super::names;
use super::session::Session;
use crate::failure::{Cause, Failure, Result, Tolerate};
use crate::http::{Request, segment};
use crate::secret::Data;
use crate::traits::CloudKey;

const ACCOUNT_SHOWS_WITHIN: Duration = Duration::from_secs(120);
/// Short, since a rotation waits this long for a new key that someone else has deleted.
const KEY_SHOWS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    #[serde(default)]
    pub display_name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub disabled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    name: String,
    #[serde(default)]
    disabled: bool,
    valid_after_time: Option<Timestamp>,
    /// Text, since "never" is a date beyond the last [`Timestamp`].
    valid_before_time: Option<String>,
}

impl Key {
    fn at(&self, now: Timestamp) -> CloudKey {
        let end = self.valid_before_time.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        CloudKey {
            id: self.name.rsplit('/').next().unwrap_or_default().to_owned(),
            active: !self.disabled && end.is_none_or(|end| now < end),
            created: self.valid_after_time,
        }
    }
}

pub struct AccountCalls<'a> {
    pub session: Session<'a>,
    pub id: &'a str,
    pub email: String,
}

impl<'a> AccountCalls<'a> {
    pub fn new(session: Session<'a>, id: &'a str) -> Self {
        Self { email: names::email(session.project, id), session, id }
    }

    fn url(&self, rest: &str) -> String {
        self.session.project_url("iam", &format!("/serviceAccounts/{}{rest}", segment(&self.email)))
    }

    fn not_visible(&self) -> Failure {
        Cause::Passing.because(format!("service account {} is not visible yet", self.email))
    }

    pub async fn get(&self) -> Result<Option<Account>> {
        let unseen = &self.session.gcp.unseen;
        match self
            .session
            .send("serviceAccounts.get", Request::get(self.url("")))
            .await
            .unless(Cause::NotFound)?
        {
            None if unseen.has(self.id, "") => Err(self.not_visible()),
            None => Ok(None),
            Some(answer) => {
                unseen.settle(self.id, "");
                answer.json().map(Some)
            }
        }
    }

    pub async fn create(&self, display_name: &str, description: &str) -> Result<()> {
        let account = json!({"accountId": self.id, "serviceAccount": {"displayName": display_name, "description": description}});
        let create =
            Request::write(Method::POST, self.session.project_url("iam", "/serviceAccounts")).json(&account);
        let created =
            self.session.send("serviceAccounts.create", create).await.unless(Cause::AlreadyExists)?;
        self.session.gcp.unseen.expect(self.id, "", ACCOUNT_SHOWS_WITHIN);
        created.map(drop).ok_or_else(|| self.not_visible())
    }

    pub async fn describe(&self, description: &str) -> Result<()> {
        let patch = json!({"serviceAccount": {"description": description}, "updateMask": "description"});
        self.session
            .send("serviceAccounts.patch", Request::write(Method::PATCH, self.url("")).json(&patch))
            .await
            .map(drop)
    }

    pub async fn delete(&self) -> Result<()> {
        let unseen = &self.session.gcp.unseen;
        let deleted =
            self.session.send("serviceAccounts.delete", Request::write(Method::DELETE, self.url(""))).await;
        if deleted.unless(Cause::NotFound)?.is_none() && unseen.has(self.id, "") {
            return Err(self.not_visible());
        }
        unseen.settle(self.id, "");
        Ok(())
    }

    /// Google's own keys are left out.
    pub async fn keys(&self) -> Result<Vec<CloudKey>> {
        #[derive(Deserialize)]
        struct List {
            #[serde(default)]
            keys: Vec<Key>,
        }
        let list = Request::get(self.url("/keys")).query("keyTypes", "USER_MANAGED");
        let answer = self.session.send("serviceAccountKeys.list", list).await.unless(Cause::NotFound)?;
        let list: List = answer.ok_or_else(|| self.not_visible())?.json()?;
        let mut keys: Vec<CloudKey> = list.keys.iter().map(|key| key.at(Timestamp::now())).collect();
        keys.sort_by_key(|key| key.created);
        keys.iter().for_each(|key| self.session.gcp.unseen.settle(self.id, &key.id));
        Ok(keys)
    }

    pub async fn create_key(&self) -> Result<Data> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Created {
            private_key_data: String,
        }
        let create = Request::write(Method::POST, self.url("/keys")).json(&json!({}));
        let answer = self.session.send("serviceAccountKeys.create", create).await.unless(Cause::NotFound)?;
        let created: Created = answer.ok_or_else(|| self.not_visible())?.json()?;
        let data =
            Data::from_iter([(FILE, BASE64_STANDARD.decode(created.private_key_data).unwrap_or_default())]);
        let key = KeyFile::of(&data)
            .map_err(|failure| Cause::Other.because(format!("in the new key from Google, {failure}")))?;
        self.session.gcp.unseen.settle(self.id, "");
        self.session.gcp.unseen.expect(self.id, &key.id, KEY_SHOWS_WITHIN);
        Ok(data)
    }

    pub async fn delete_key(&self, key: &str) -> Result<()> {
        let delete = Request::write(Method::DELETE, self.url(&format!("/keys/{}", segment(key))));
        let deleted = self.session.send("serviceAccountKeys.delete", delete).await.unless(Cause::NotFound)?;
        if deleted.is_none() && self.session.gcp.unseen.has(self.id, key) {
            return Err(Cause::Passing.because(format!("key {key} of {} is not visible yet", self.email)));
        }
        self.session.gcp.unseen.settle(self.id, key);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_active_unless_disabled_or_expired() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (disabled, end, active) in [
            (false, "9999-12-31T23:59:59Z", true),
            (false, "2030-01-02T00:00:00Z", true),
            (false, "2029-12-31T00:00:00Z", false),
            (true, "9999-12-31T23:59:59Z", false),
        ] {
            let key: Key = serde_json::from_value(
                json!({"name": "a/keys/k", "disabled": disabled, "validBeforeTime": end}),
            )
            .unwrap();
            assert_eq!(key.at(now), CloudKey { id: "k".into(), active, created: None });
        }
    }
}

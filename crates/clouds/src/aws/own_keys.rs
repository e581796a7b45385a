//! The access keys of the root's own IAM user.

use async_trait::async_trait;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Data;

use super::context::Aws;
use super::root::RootKey;
use super::root_role::RootRole;
use super::users::UserCalls;
use crate::traits::{CloudKey, OwnKeys};

impl Aws {
    /// A user's name follows its path in the ARN.
    fn own_user<'a>(&self, root: &Data, arn: &'a str) -> Result<UserCalls<'a>> {
        Ok(UserCalls { iam: self.iam(root)?, name: arn.rsplit('/').next().unwrap_or(arn) })
    }
}

#[async_trait]
impl OwnKeys for Aws {
    fn id_in(&self, root: &Data) -> Result<String> {
        match RootRole::of(root)? {
            Some(_) => Err(Cause::Blocked.because(
                "it is a role and has none; remove keyturn.dev/rotate and keyturn.dev/max-age from the root Secret",
            )),
            None => RootKey::of(root).map(|key| key.id),
        }
    }

    fn with_key_of(&self, root: &Data, source: &Data) -> Result<Data> {
        let (old, new) = (RootKey::of(root)?, RootKey::of(source)?);
        let next =
            root.replacing(&[(old.id.as_str(), new.id.as_str()), (old.secret.as_str(), new.secret.as_str())]);
        match RootKey::of(&next) {
            Ok(key) if key.id == new.id && key.secret == new.secret => Ok(next),
            _ => Err(Cause::Blocked.because(
                "its key cannot be replaced in place; store it as aws_access_key_id and aws_secret_access_key",
            )),
        }
    }

    async fn owner(&self, root: &Data) -> Result<String> {
        match self.whoami(root).await? {
            arn if arn.contains(":user/") => Ok(arn),
            arn if arn.is_empty() => {
                Err(Cause::Blocked
                    .because("AWS does not say whose key it is; allow it iam:GetUser on itself"))
            }
            arn => Err(Cause::Blocked.because(format!("{arn} is not an IAM user; use the key of one"))),
        }
    }

    async fn list(&self, root: &Data, owner: &str) -> Result<Vec<CloudKey>> {
        self.own_user(root, owner)?.keys().await
    }

    async fn create(&self, root: &Data, owner: &str) -> Result<Data> {
        self.own_user(root, owner)?.create_key().await
    }

    async fn switch(&self, root: &Data, owner: &str, id: &str, active: bool) -> Result<()> {
        self.own_user(root, owner)?.set_active(id, active).await
    }

    async fn erase(&self, root: &Data, owner: &str, id: &str) -> Result<()> {
        self.own_user(root, owner)?.delete_key(id).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::forms;
    use crate::fixtures::calls;
    use crate::traits::Cluster;

    #[tokio::test]
    async fn a_new_key_takes_the_place_of_the_old_one_in_whatever_form_the_root_has() {
        let aws = Aws::new(Cluster::default(), calls());
        let shapes: [fn(&str, &str) -> Data; 3] = [
            forms::with_key,
            |id, secret| {
                let quoted = format!("'{secret}'\n");
                Data::from_iter([
                    ("AWS_ACCESS_KEY_ID", id),
                    ("AWS_SECRET_ACCESS_KEY", quoted.as_str()),
                    ("a", "b"),
                ])
            },
            |id, secret| {
                let file = format!("# ours\n[ops]\naws_access_key_id={id}\naws_secret_access_key={secret}\n");
                Data::from_iter([("credentials", file)])
            },
        ];
        for shape in shapes {
            let next =
                aws.with_key_of(&shape("AKIAOLD", "old/hush"), &forms::with_key("AKIANEW", "new+hush"));
            assert_eq!(next, Ok(shape("AKIANEW", "new+hush")));
        }
    }
}

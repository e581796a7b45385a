//! The IAM OIDC provider. An account has one for each URL, and others may rely on it, so none is ever replaced.

use aws_sdk_iam::operation::get_open_id_connect_provider::GetOpenIdConnectProviderOutput as Found;
use aws_sdk_iam::types::Tag;
use keyturn_rules::failure::{Cause, Result, Tolerate};
use keyturn_rules::secret::Data;

use crate::aws::context::{Aws, Iam};
use crate::aws::entity::sdk_tags;
use crate::aws::send::send;
use crate::aws::tags::{CLUSTER, Tags};

pub async fn ensure(aws: &Aws, root: &Data, url: &str, audience: &str, tags: &Tags) -> Result<String> {
    let (iam, arn) = (aws.iam(root)?, arn(aws, root, url).await?);
    match find(&iam, &arn).await? {
        Some(found) if found.client_id_list().iter().any(|id| id == audience) => {}
        Some(_) => {
            let add = iam.client.add_client_id_to_open_id_connect_provider();
            let add = add.open_id_connect_provider_arn(&arn).client_id(audience);
            send!(iam.calls, "iam:AddClientIDToOpenIDConnectProvider", add.clone())?;
        }
        None => {
            // Given no thumbprint, IAM fetches one itself.
            let create = iam.client.create_open_id_connect_provider().url(url).client_id_list(audience);
            let create = create.set_tags(sdk_tags(tags));
            if send!(iam.calls, "iam:CreateOpenIDConnectProvider", create.clone())
                .unless(Cause::AlreadyExists)?
                .is_none()
            {
                return Err(Cause::Passing.because(format!("IAM does not show {arn} yet")));
            }
        }
    }
    Ok(arn)
}

pub async fn remove(aws: &Aws, root: &Data, url: &str) -> Result<()> {
    let (iam, arn) = (aws.iam(root)?, arn(aws, root, url).await?);
    let is_mark = |tag: &Tag| tag.key() == CLUSTER && tag.value() == aws.cluster.uid;
    if find(&iam, &arn).await?.is_some_and(|found| found.tags().iter().any(is_mark)) {
        let delete = iam.client.delete_open_id_connect_provider().open_id_connect_provider_arn(&arn);
        send!(iam.calls, "iam:DeleteOpenIDConnectProvider", delete.clone()).unless(Cause::NotFound)?;
    }
    Ok(())
}

async fn arn(aws: &Aws, root: &Data, url: &str) -> Result<String> {
    let (account, name) = (aws.account(root).await?, url.strip_prefix("https://").unwrap_or(url));
    Ok(format!("arn:{}:iam::{}:oidc-provider/{name}", account.partition, account.id))
}

async fn find(iam: &Iam, arn: &str) -> Result<Option<Found>> {
    let get = iam.client.get_open_id_connect_provider().open_id_connect_provider_arn(arn);
    send!(iam.calls, "iam:GetOpenIDConnectProvider", get.clone()).unless(Cause::NotFound)
}

//! A bucket that is the issuer's own: whose it is, and who may read it.

use keyturn_common::text;
use keyturn_rules::failure::{Cause, Failure, Result};
use serde_json::Value;

use super::policy::{mended_policy, opens_more, widened_policy};
use super::s3::S3;
use super::xml;
use crate::aws::tags::{CLUSTER, Tags};
use crate::naming;

const BLOCKS: [&str; 4] =
    ["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"];
/// The place of `BlockPublicPolicy` in [`BLOCKS`].
const BLOCK_POLICY: usize = 2;
/// No ACL can open anything, and the policy can.
const OPEN_BY_POLICY: [bool; 4] = [true, true, false, false];
pub const ACCOUNT_BLOCK: &str =
    "the account's Block Public Access settings must allow a public bucket policy";

/// Makes the bucket if need be. Returns the tags to [`claim`] it with, or `None` if it has this cluster's
/// mark. Another cluster's bucket is refused, since each would withdraw the other's keys.
pub async fn unclaimed(s3: &S3<'_>, wanted: &Tags) -> Result<Option<Tags>> {
    let tagging = match s3.get("s3:GetBucketTagging", "?tagging").await {
        Err(failure) if failure.cause == Cause::NotFound => s3.create().await.map(|()| None)?,
        other => other.map_err(|failure| maybe_foreign(s3, failure))?,
    };
    let tagging = tagging.unwrap_or_default();
    let mut tags: Tags = xml::texts(&tagging, "Key").into_iter().zip(xml::texts(&tagging, "Value")).collect();
    match tags.get(CLUSTER) {
        Some(uid) if Some(uid) == wanted.get(CLUSTER) => return Ok(None),
        Some(uid) => {
            return Err(Cause::Taken.because(format!(
                "bucket {} holds the issuer of another cluster (kube-system UID {}); choose another bucket, or \
                 remove its tag {CLUSTER} if that cluster is gone",
                s3.bucket,
                naming::head(uid, 64)
            )));
        }
        None => {}
    }
    for (key, value) in wanted {
        tags.entry(key.clone()).or_insert_with(|| value.clone());
    }
    Ok(Some(tags))
}

/// Marks the bucket. It is refused if it may have public objects other than the issuer's `objects`.
pub async fn claim(s3: &S3<'_>, tags: &Tags, objects: &[&str]) -> Result<()> {
    let (blocks, policy) = access(s3).await?;
    let [block_acls, ignore_acls, _, is_restricted] = blocks;
    if !ignore_acls || (!is_restricted && opens_more(&policy, &s3.arn)) {
        let list = s3.get("s3:ListBucket", "?list-type=2").await?.unwrap_or_default();
        let is_other = |name: &String| !name.ends_with('/') && !objects.contains(&name.as_str());
        if let Some(other) = xml::texts(&list, "Key").into_iter().find(is_other) {
            return Err(Cause::Taken.because(format!(
                "bucket {} holds other objects that may be public, such as {}, and Keyturn would make them private; \
                 move them, or choose another bucket",
                s3.bucket,
                text::quoted(&other)
            )));
        }
        // STS may be reading the documents now, by an ACL that is lost when they are written, or by another name.
        let policy =
            if is_restricted { mended_policy(&policy, &s3.arn) } else { widened_policy(&policy, &s3.arn) };
        if policy.is_some() || is_restricted {
            set_access(s3, blocks, policy, [block_acls, ignore_acls, false, false]).await?;
        }
    }
    let body = xml::document("Tagging", |tagging| {
        let mut set = tagging.start_el("TagSet").finish();
        for (key, value) in tags {
            let mut tag = set.start_el("Tag").finish();
            xml::leaf(&mut tag, "Key", key);
            xml::leaf(&mut tag, "Value", value);
        }
    });
    s3.put("s3:PutBucketTagging", "?tagging", &body, Vec::new()).await
}

/// S3 gives the same answer for another account's bucket as for a missing permission.
pub fn maybe_foreign(s3: &S3<'_>, failure: Failure) -> Failure {
    if failure.cause != Cause::Denied {
        return failure;
    }
    failure.during(format!(
        "bucket {} belongs to another account than {}, or the root may not read it",
        s3.bucket, s3.account
    ))
}

/// Lets everyone read the two documents, and nothing else.
pub async fn open(s3: &S3<'_>) -> Result<()> {
    let (blocks, policy) = access(s3).await?;
    set_access(s3, blocks, mended_policy(&policy, &s3.arn), OPEN_BY_POLICY).await
}

/// The [`BLOCKS`], and the policy or null.
async fn access(s3: &S3<'_>) -> Result<([bool; 4], Value)> {
    let found = s3.get("s3:GetBucketPublicAccessBlock", "?publicAccessBlock").await?.unwrap_or_default();
    let blocks = BLOCKS.map(|name| xml::texts(&found, name).concat().trim().eq_ignore_ascii_case("true"));
    let policy = match s3.get("s3:GetBucketPolicy", "?policy").await? {
        Some(text) => serde_json::from_str(&text)
            .map_err(|_| Cause::Passing.because("s3:GetBucketPolicy: the answer is not JSON"))?,
        None => Value::Null,
    };
    Ok((blocks, policy))
}

async fn set_access(
    s3: &S3<'_>,
    mut blocks: [bool; 4],
    policy: Option<Value>,
    wanted: [bool; 4],
) -> Result<()> {
    if let Some(policy) = policy {
        // RestrictPublicBuckets stays until the policy is ours, since it may be all that keeps an older one from working.
        if blocks[BLOCK_POLICY] {
            blocks[BLOCK_POLICY] = false;
            block(s3, blocks).await?;
        }
        let written = s3.put("s3:PutBucketPolicy", "?policy", &policy.to_string(), Vec::new()).await;
        written.map_err(|failure| match failure.cause {
            Cause::Denied => {
                failure.cause.because(format!("{failure}; besides the permission, {ACCOUNT_BLOCK}"))
            }
            _ => failure,
        })?;
    }
    if blocks == wanted { Ok(()) } else { block(s3, wanted).await }
}

async fn block(s3: &S3<'_>, blocks: [bool; 4]) -> Result<()> {
    let body = xml::document("PublicAccessBlockConfiguration", |settings| {
        BLOCKS.iter().zip(blocks).for_each(|(name, is_on)| xml::leaf(settings, name, &is_on.to_string()));
    });
    s3.put("s3:PutBucketPublicAccessBlock", "?publicAccessBlock", &body, Vec::new()).await
}

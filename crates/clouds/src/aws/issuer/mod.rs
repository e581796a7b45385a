//! The cluster's issuer on AWS: its documents in S3, and its provider in IAM.

mod address;
mod bucket;
mod documents;
mod policy;
mod provider;
mod s3;
mod served;
mod xml;

use async_trait::async_trait;
use keyturn_common::text;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::issuer::Jwk;
use keyturn_rules::secret::Data;
use serde_json::{Value, json};

use self::address::Place;
use self::documents::{DISCOVERY, KEYS};
use self::s3::S3;
use super::context::Aws;
use super::tags;
use crate::issuers::{Issuers, Site};

#[async_trait]
impl Issuers for Aws {
    fn check_site(&self, site: Site<'_>) -> Result<()> {
        self.place_of(site).map(drop)
    }

    async fn open_site(&self, root: &Data, site: Site<'_>, proof: Option<&[Jwk]>) -> Result<Vec<Jwk>> {
        let Some((s3, place)) = self.bucket_of(root, site).await? else { return Ok(Vec::new()) };
        let unclaimed = if place.is_whole_bucket {
            bucket::unclaimed(&s3, &tags::of_issuer(&self.cluster)).await?
        } else {
            None
        };
        let is_marked = place.is_whole_bucket && unclaimed.is_none();
        let discovery = match read(&s3, &place, DISCOVERY).await {
            Err(failure) if failure.cause == Cause::NotFound && !place.is_whole_bucket => {
                return Err(self.unusable(site, "is not the address of the bucket, which does not exist"));
            }
            other => other.map_err(|failure| bucket::maybe_foreign(&s3, failure))?,
        };
        let taken = |whose: String| {
            Cause::Taken.because(format!(
                "bucket {} holds the documents of {whose}; delete {}{DISCOVERY} there if that is no longer used",
                s3.bucket, place.folder
            ))
        };
        // With no proof, we have published here before. A stranger's edit of the document must then not stop its repair.
        let discovery = if proof.is_some() { discovery } else { Value::Null };
        let named = discovery["issuer"].as_str().filter(|_| !is_marked);
        if let Some(other) = named.filter(|named| *named != site.url) {
            return Err(taken(format!("issuer {}", text::quoted(other))));
        }
        // Whoever published before us may have given the key set another name.
        let former =
            discovery["jwks_uri"].as_str().and_then(|url| url.strip_prefix(&documents::below(site.url, "")));
        let former = former.filter(|name| *name != KEYS && address::is_plain_path(name));
        let mut keys = Vec::new();
        for name in [Some(KEYS), former].into_iter().flatten() {
            keys.extend(Jwk::all_in(read(&s3, &place, name).await?.to_string().as_bytes()));
        }
        let shares_a_key = |own: &[Jwk]| own.iter().any(|key| keys.iter().any(|it| it.is_same_as(key)));
        if named.is_some() && !keys.is_empty() && !proof.is_none_or(shares_a_key) {
            return Err(taken("a cluster with other signing keys".to_owned()));
        }
        if let Some(tags) = unclaimed {
            bucket::claim(&s3, &tags, &[DISCOVERY, KEYS, former.unwrap_or(KEYS)]).await?;
        }
        Ok(keys)
    }

    async fn publish_keys(&self, root: &Data, site: Site<'_>, keys: &[Jwk]) -> Result<()> {
        let Some((s3, place)) = self.bucket_of(root, site).await? else { return Ok(()) };
        // The keys go first: they are the most urgent, and the other document points to them.
        for (name, wanted) in
            [(KEYS, json!({"keys": keys})), (DISCOVERY, documents::discovery(site.url, keys))]
        {
            if read(&s3, &place, name).await? != wanted {
                // `ccoctl aws delete` finds the objects by their tag. A front that cached them would hide a new key.
                let mut headers =
                    vec![("x-amz-tagging", self.object_tags()), ("cache-control", "no-cache".to_owned())];
                if place.is_whole_bucket {
                    // The bucket's default may be a KMS key, and S3 shows a stranger nothing that one encrypts.
                    headers.push(("x-amz-server-side-encryption", "AES256".to_owned()));
                }
                s3.put("s3:PutObject", &format!("/{}{name}", place.folder), &wanted.to_string(), headers)
                    .await?;
            }
        }
        if place.is_whole_bucket { bucket::open(&s3).await } else { Ok(()) }
    }

    async fn confirm_keys(&self, root: &Data, site: Site<'_>, keys: &[Jwk]) -> Result<()> {
        if let Some((s3, Place { is_whole_bucket: true, .. })) = self.bucket_of(root, site).await? {
            // A statement that denies, or a setting of the whole account, can still shut STS out.
            let both = async {
                s3.get_as_stranger(&format!("/{DISCOVERY}")).await?;
                s3.get_as_stranger(&format!("/{KEYS}")).await
            };
            return both.await.map_err(|failure: Failure| match failure.cause {
                Cause::Denied => failure.cause.because(format!(
                    "the documents in bucket {} are not public: its policy must not deny them, and {}",
                    s3.bucket,
                    bucket::ACCOUNT_BLOCK
                )),
                _ => failure,
            });
        }
        served::confirm(&self.calls, site.url, keys).await.map_err(|failure| {
            let flaw = format!("does not serve the cluster's keys to everyone ({failure})");
            Failure { cause: failure.cause, ..self.unusable(site, &flaw) }
        })
    }

    async fn ensure_provider(&self, root: &Data, site: Site<'_>, audience: &str) -> Result<String> {
        let ensured = provider::ensure(self, root, site.url, audience, &tags::of_issuer(&self.cluster)).await;
        // A name that only the cluster's own network knows passes every check of ours.
        ensured.map_err(|failure| {
            if failure.message.contains("OpenIdIdpCommunicationError") {
                self.unusable(site, "cannot be reached by IAM")
            } else {
                failure
            }
        })
    }

    async fn remove_provider(&self, root: &Data, url: &str) -> Result<()> {
        provider::remove(self, root, url).await
    }
}

impl Aws {
    /// `None` if there is no bucket.
    fn place_of(&self, site: Site<'_>) -> Result<Option<Place>> {
        let url = address::public(site.url).map_err(|flaw| self.unusable(site, flaw))?;
        site.bucket
            .map(|bucket| address::place(&url, bucket).map_err(|flaw| self.unusable(site, &flaw)))
            .transpose()
    }

    async fn bucket_of<'a>(&'a self, root: &'a Data, site: Site<'a>) -> Result<Option<(S3<'a>, Place)>> {
        let Some((bucket, place)) = site.bucket.zip(self.place_of(site)?) else { return Ok(None) };
        Ok(Some((S3::new(self, root, bucket, place.region.clone()).await?, place)))
    }

    fn unusable(&self, site: Site<'_>, flaw: &str) -> Failure {
        let region = self.s3_endpoint.as_ref().map_or("REGION", |endpoint| endpoint.region.as_str());
        let url = address::of_bucket(site.bucket.unwrap_or("BUCKET"), "s3", region);
        let ours = if site.bucket.is_some() { "" } else { ", and Keyturn needs --oidc-bucket=BUCKET" };
        Cause::Blocked.because(format!(
            "the cluster's issuer {} {flaw}. To have it published, each API server needs one more \
             --service-account-issuer={url}, and --service-account-jwks-uri={url}/{KEYS}{ours}. Follow \
             docs/guides/no-keys.md, since the order of the steps matters and OpenShift differs",
            text::quoted(site.url)
        ))
    }

    /// An object takes only ten tags, so the cluster's resource tags are left out.
    fn object_tags(&self) -> String {
        let mut tagging = url::form_urlencoded::Serializer::new(String::new());
        tagging.extend_pairs(tags::of_ccoctl(&self.cluster)).finish()
    }
}

/// Null if the object is missing or is not JSON.
async fn read(s3: &S3<'_>, place: &Place, name: &str) -> Result<Value> {
    let text = s3.get("s3:GetObject", &format!("/{}{name}", place.folder)).await?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

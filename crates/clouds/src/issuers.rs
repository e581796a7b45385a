//! What a cloud must do so that it believes the cluster's ServiceAccount tokens.

use async_trait::async_trait;
use keyturn_rules::failure::Result;
use keyturn_rules::issuer::Jwk;
use keyturn_rules::secret::Data;

/// Where the cloud looks for the issuer's two documents.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    /// The `iss` of the tokens.
    pub url: &'a str,
    /// Without one, someone else serves the documents.
    pub bucket: Option<&'a str>,
}

/// Each function writes only what differs.
#[async_trait]
pub trait Issuers: Send + Sync {
    /// Whether the cloud could ever use this issuer. A failure names the flags to set. It makes no call.
    fn check_site(&self, site: Site<'_>) -> Result<()>;

    /// Makes the bucket if need be, and returns the keys that are published in it. Another owner's is refused.
    /// `proof` is the cluster's keys, unless it has published here before. Documents with none of them are another's.
    async fn open_site(&self, root: &Data, site: Site<'_>, proof: Option<&[Jwk]>) -> Result<Vec<Jwk>>;

    /// Puts the documents with exactly these keys into the bucket, and lets everyone read them.
    async fn publish_keys(&self, root: &Data, site: Site<'_>, keys: &[Jwk]) -> Result<()>;

    /// Whether a stranger finds these keys, as the cloud must.
    async fn confirm_keys(&self, root: &Data, site: Site<'_>, keys: &[Jwk]) -> Result<()>;

    /// Returns the name by which a role trusts this issuer. A provider that exists only gets the audience added.
    async fn ensure_provider(&self, root: &Data, site: Site<'_>, audience: &str) -> Result<String>;

    /// One that is gone, or that this cluster did not make, is success.
    async fn remove_provider(&self, root: &Data, url: &str) -> Result<()>;
}

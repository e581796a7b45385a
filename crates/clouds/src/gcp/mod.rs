//! Google Cloud: minted service accounts, passthrough, and workload identity federation.

mod access;
mod accounts;
mod endpoints;
mod errors;
mod federation;
mod key_file;
mod minter;
mod names;
mod policy;
mod policy_writer;
mod roles;
mod session;
mod spec;
mod unseen;

use std::collections::HashMap;

use async_trait::async_trait;
use keyturn_common::api::request::CredentialsRequest;
use parking_lot::Mutex;

pub use self::endpoints::GcpFlags;
use self::key_file::{FILE, KeyFile};
use self::spec::Spec;
use self::unseen::Unseen;
use super::memo::Memo;
use super::outage::Outage;
use super::{Cluster, Minter, Platform, Tokens, Verdict};
use crate::calls::Calls;
use crate::failure::{Cause, Result};
use crate::secret::Data;

pub struct Gcp {
    cluster: Cluster,
    flags: GcpFlags,
    calls: Calls,
    /// By the digest of the credential.
    access_tokens: Memo<session::Token>,
    catalogue: access::Catalogue,
    policy_writer: policy_writer::PolicyWriter,
    unseen: Unseen,
    outage: Outage,
    /// Each account's custom role, which is ahead of the request's status when it changes.
    role_ids: Mutex<HashMap<String, String>>,
    root_universe: Mutex<Option<String>>,
}

impl Gcp {
    pub fn new(cluster: Cluster, flags: &GcpFlags, calls: Calls) -> Self {
        Self {
            cluster,
            flags: flags.clone(),
            calls,
            access_tokens: Memo::new(session::TOKEN_KEPT_FOR),
            catalogue: Default::default(),
            policy_writer: Default::default(),
            unseen: Unseen::default(),
            outage: Outage::default(),
            role_ids: Mutex::default(),
            root_universe: Mutex::default(),
        }
    }

    /// The cluster's, and never the key's: a root may come from another project.
    fn project(&self) -> Result<&str> {
        match self.cluster.infrastructure.platform_status.gcp.project_id.as_str() {
            "" => {
                Err(Cause::Invalid
                    .because("the GCP project is unknown: set --gcp-project (KEYTURN_GCP_PROJECT)"))
            }
            project => Ok(project),
        }
    }

    fn universe(&self) -> &str {
        self.flags.universe(&self.cluster.infrastructure.platform_status.gcp.universe_domain)
    }
}

#[async_trait]
impl Platform for Gcp {
    fn owns_key(&self, key: &str) -> bool {
        key == FILE
    }

    fn check_spec(&self, request: &CredentialsRequest) -> Result<()> {
        Spec::of(request).map(drop)
    }

    fn passthrough(&self, root: &Data) -> Result<Data> {
        KeyFile::of(root)?;
        Ok(Data::from_iter([(FILE, key_file::plain_json(root)?)]))
    }

    async fn verify(&self, root: &Data) -> Result<()> {
        let key = KeyFile::of(root)?;
        let verified = async {
            let session = self.fresh_session(&key).await?;
            let whose = format!("{} in project {}", key.email, session.project);
            session.first_call().await.map_err(|failure| failure.during(whose))
        };
        self.outage.note(verified.await)?;
        *self.root_universe.lock() = Some(key.universe);
        Ok(())
    }

    async fn probe(&self, root: &Data) -> Result<Verdict> {
        self.session(root).await?.probe().await
    }

    async fn check_passthrough(
        &self,
        root: &Data,
        request: &CredentialsRequest,
        _probed: bool,
    ) -> Result<()> {
        let checked = async {
            let session = self.session(root).await?;
            session.check_holds(&session.check_request(&Spec::of(request)?).await?).await
        };
        self.outage.excuse(checked).await
    }

    fn minter(&self) -> Option<&dyn Minter> {
        Some(self)
    }

    fn tokens(&self) -> Option<&dyn Tokens> {
        Some(self)
    }
}

//! Reads and writes the issuer's record.

use keyturn_common::apiserver;
use keyturn_common::shell::Shell;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::issuer::Record;
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::Unreadable;
use keyturn_rules::stored::issuer::{self, KEY, NAME};
use kube::Api;
use kube::api::Patch;
use serde_json::json;

/// A damaged record counts as a lost one, and so does another cluster's. The bucket still has the keys then.
pub fn open(secret: &Secret, cluster: &str) -> Result<Option<Record>> {
    match issuer::read(secret) {
        Ok(record) => Ok(Some(record).filter(|record| record.cluster == cluster)),
        Err(Unreadable::Damaged) => Ok(None),
        Err(unknown) => Err(Cause::Blocked.because(format!("Secret {NAME} {unknown}; it is left alone"))),
    }
}

/// The record as the API server has it.
pub struct Stored {
    api: Api<Secret>,
    pub secret: Option<Secret>,
    pub record: Record,
}

impl Stored {
    pub async fn read(shell: &Shell, cluster: &str) -> Result<Self> {
        let api = Api::<Secret>::namespaced(shell.client.clone(), &shell.namespace);
        let secret = api.get_opt(NAME).await;
        let secret =
            secret.map_err(|error| Failure::from(error).during(format!("cannot read Secret {NAME}")))?;
        let record = secret.as_ref().map(|secret| open(secret, cluster)).transpose()?.flatten();
        let record = record.unwrap_or_else(|| Record { cluster: cluster.to_owned(), ..Default::default() });
        Ok(Self { api, secret, record })
    }

    /// Writes only a record that differs, and only over the one that was read.
    pub async fn write(&mut self, next: &Record) -> Result<()> {
        if self.record == *next {
            return Ok(());
        }
        let version = self.secret.as_ref().map(|secret| secret.metadata.resource_version());
        let metadata = json!({"name": NAME, "resourceVersion": version});
        let body = json!({"metadata": metadata, "stringData": {KEY: issuer::text(next)}});
        let written = match version {
            Some(_) => self.api.patch(NAME, &apiserver::patch_params(), &Patch::Merge(&body)).await,
            None => apiserver::create(&self.api, &body).await,
        };
        let written =
            written.map_err(|error| Failure::from(error).during(format!("cannot write Secret {NAME}")))?;
        (self.secret, self.record) = (Some(written), next.clone());
        Ok(())
    }
}

//! The cluster's issuer, as `cred-controller` last recorded it. The fields are the members of the JSON output.

use anyhow::Result;
use jiff::Timestamp;
use keyturn_common::mode::Mode;
use keyturn_common::text;
use keyturn_rules::inspect::table::plain;
use keyturn_rules::issuer::Record;
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::issuer as stored;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::install::Install;
use crate::item::Item;
use crate::out;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Health {
    Healthy,
    /// Roles work, but no old signing key can leave.
    Degraded,
    Failing,
    /// No leader keeps it yet.
    #[default]
    Pending,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Issuer {
    pub health: Health,
    /// Why it is not healthy.
    pub cause: Option<String>,
    failing_since: Option<Timestamp>,
    url: Option<String>,
    provider: Option<String>,
    bucket: Option<String>,
    /// The ids of the signing keys.
    keys: Vec<String>,
}

impl Issuer {
    /// It makes no call unless a setting or one of these requests asks for an issuer.
    pub async fn if_asked(cluster: &Cluster, install: &Install, items: &[Item]) -> Result<Option<Self>> {
        match is_asked(install, items) {
            true => Self::read(cluster, install, items).await,
            false => Ok(None),
        }
    }

    /// `None` if no issuer is in use, or if its record is hidden.
    pub async fn read(cluster: &Cluster, install: &Install, items: &[Item]) -> Result<Option<Self>> {
        let is_asked = is_asked(install, items);
        let read = cluster.api::<Secret>(&install.home).get_opt(stored::NAME).await;
        let found = match is_asked {
            true => cluster.visible("the issuer's record", read)?,
            // A tenant that uses no role need not hear of it.
            false => read.ok().filter(Option::is_some),
        };
        let Some(found) = found else { return Ok(None) };
        let Some(secret) = found else { return Ok(Some(Self::pending())) };
        Ok(match stored::read(&secret) {
            Ok(record) if record.idle => {
                let cause = Some("cred-controller does not keep it, as in mode Manual".to_owned());
                is_asked.then(|| Self { cause, ..Default::default() })
            }
            Ok(record) => Some(Self::of(&record)),
            Err(error) => {
                let cause = Some(format!("Secret {}/{} {error}", install.home, stored::NAME));
                Some(Self { health: Health::Failing, cause, ..Default::default() })
            }
        })
    }

    fn pending() -> Self {
        Self { cause: Some("cred-controller has not looked at it yet".to_owned()), ..Default::default() }
    }

    fn of(record: &Record) -> Self {
        let provider = record.providers.first().and_then(|provider| provider.arn.clone());
        let (health, cause) = match &record.fault {
            Some(fault) => (Health::Failing, Some(fault.message.clone())),
            None if provider.is_none() => {
                (Health::Pending, Some("IAM has no provider for it yet".to_owned()))
            }
            None if record.silent.is_empty() => (Health::Healthy, None),
            None => {
                let silent = text::some_of(&record.silent, 5);
                (
                    Health::Degraded,
                    Some(format!("no old key can leave while these API servers are silent: {silent}")),
                )
            }
        };
        Self {
            health,
            cause,
            failing_since: record.fault.as_ref().map(|fault| fault.since),
            url: record.url().map(str::to_owned),
            provider,
            bucket: record.bucket.clone(),
            keys: record.keys.iter().map(|key| key.jwk.id().to_owned()).collect(),
        }
    }

    pub fn summary(&self) -> String {
        let url = self.url.as_ref().map(|url| format!("{url} ")).unwrap_or_default();
        let since = self.failing_since.map(|since| format!(" since {}", out::time(Some(since))));
        let keys = (!self.keys.is_empty()).then(|| format!("signing keys: {}", self.keys.len()));
        let detail = self.cause.clone().or(keys).map(|detail| format!("; {detail}"));
        format!("{url}is {:?}{}{}", self.health, since.unwrap_or_default(), detail.unwrap_or_default())
    }
}

fn is_asked(install: &Install, items: &[Item]) -> bool {
    let mode = install.mode_in_force();
    install.flag("oidc-bucket").is_some() && mode != Some(Mode::Manual)
        || mode == Some(Mode::Federate)
        || items.iter().any(|item| item.row.role.is_some() || item.row.awaits_role)
}

/// What `uninstall` leaves of the issuer. It is nothing if Keyturn has never kept one.
pub async fn what_stays(cluster: &Cluster, home: &str) -> Result<String> {
    let read = cluster.api::<Secret>(home).get_opt(stored::NAME).await;
    let Some(secret) = cluster.visible("the issuer's record", read)?.flatten() else {
        return Ok(String::new());
    };
    let record = stored::read(&secret).unwrap_or_default();
    let providers = record.providers.iter().map(|it| it.arn.as_ref().unwrap_or(&it.url));
    let parts = providers.map(|name| format!("IAM OIDC provider {name}"));
    let parts = parts.chain(record.bucket.iter().map(|name| format!("S3 bucket {name}")));
    let parts = parts.chain([format!("Secret {home}/{}, until its namespace is deleted", stored::NAME)]);
    let mut text = "These stay for the cluster's issuer. Delete them once no role needs them:\n".to_owned();
    text.extend(parts.map(|part| format!("  {}\n", plain(&part))));
    Ok(text)
}

/// The last paragraph of a report for people.
pub fn paragraph(issuer: Option<&Issuer>) -> String {
    issuer.map(|issuer| format!("\nIssuer {}\n", plain(&issuer.summary()))).unwrap_or_default()
}

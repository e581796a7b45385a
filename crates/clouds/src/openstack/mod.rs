//! OpenStack: passthrough of a verified clouds.yaml, and minted application credentials.

mod clouds;
mod keystone;
mod marks;
mod minter;
mod repair;
mod sessions;

use async_trait::async_trait;
use serde_json::Value;

use self::clouds::{CLOUDS_YAML, Cloud, Login};
use self::sessions::Sessions;
use super::{Cluster, Minter, Platform, values};
use crate::calls::Calls;
use crate::client::bundle::Bundle;
use crate::failure::Result;
use crate::secret::{Data, Secret};

const CACERT: &str = "cacert";

pub struct OpenStack {
    cluster: Cluster,
    sessions: Sessions,
}

impl OpenStack {
    pub fn new(cluster: Cluster, calls: Calls) -> Self {
        Self { cluster, sessions: Sessions::new(calls) }
    }
}

/// The CA that comes with the root. Its comments need not be UTF-8.
fn own_pem(root: &Data) -> Option<&[u8]> {
    root.get(CACERT)
        .filter(|pem| !pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem).trim_ascii().is_empty())
}

fn own_ca(root: &Data) -> Result<Option<Bundle>> {
    let unusable = |fault| values::malformed(CACERT, format!("is not a PEM bundle: {fault}"));
    own_pem(root).map(Bundle::parse).transpose().map_err(unusable)
}

/// The data of a target that holds this file.
fn target(file: &[u8], root: &Data) -> Data {
    let ca = own_pem(root).map(|pem| (CACERT, pem));
    [(CLOUDS_YAML, file)].into_iter().chain(ca).collect()
}

#[async_trait]
impl Platform for OpenStack {
    fn owns_key(&self, key: &str) -> bool {
        [CLOUDS_YAML, CACERT].contains(&key)
    }

    fn passthrough(&self, root: &Data) -> Result<Data> {
        Cloud::of(root)?;
        own_ca(root)?;
        Ok(target(clouds::text(root)?.as_bytes(), root))
    }

    async fn verify(&self, root: &Data) -> Result<()> {
        self.sessions.renew(root).await.map(drop)
    }

    fn is_password(&self, root: &Data) -> bool {
        Cloud::of(root).is_ok_and(|cloud| matches!(cloud.login, Login::Password(_)))
    }

    fn repair_root(&self, root: &Secret) -> Option<Value> {
        repair::patch(&self.cluster, root)
    }

    fn minter(&self) -> Option<&dyn Minter> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_gets_the_roots_ca_unless_that_is_blank() {
        let passed_on = |pem: &[u8]| target(b"", &Data::from_iter([(CACERT, pem)])).get(CACERT) == Some(pem);
        assert!(passed_on(b"# Soci\xe9t\xe9, in Latin-1\n-----BEGIN CERTIFICATE-----"));
        for blank in ["", "\n", "\u{feff}\r\n"] {
            assert!(!passed_on(blank.as_bytes()) && own_ca(&Data::from_iter([(CACERT, blank)])) == Ok(None));
        }
    }
}

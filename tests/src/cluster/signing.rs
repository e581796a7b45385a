//! Under which name and with which keys the API server signs ServiceAccount tokens.

use std::path::PathBuf;

use serde_json::json;

use super::{Cluster, object};
use crate::issuer::key_pem;

impl Cluster {
    /// Restarts the API server with these keys, which are numbered 0 to 4. The first signs. A cluster begins
    /// with key 0. A controller's own token dies with the key that signed it.
    pub async fn set_signing_keys(&self, keys: &[usize]) {
        *self.0.signing_keys.lock() = keys.to_vec();
        self.stop_api_server().await;
        self.start_api_server().await;
    }

    /// Writes a new token into the one file of this ServiceAccount and audience, as a kubelet does.
    pub async fn token_file(&self, service_account: &str, audience: &str) -> PathBuf {
        let token = self.workload_token(service_account, audience).await;
        let name = format!("token-{service_account}-{audience}").replace('/', "-");
        let (staged, path) = (self.write_file(&format!("{name}.new"), &token), self.dir().join(name));
        std::fs::rename(staged, &path).expect("replace a token's file");
        path
    }

    /// Creates the ServiceAccount if need be.
    pub(crate) async fn workload_token(&self, service_account: &str, audience: &str) -> String {
        if !self.exists("ServiceAccount", service_account).await.expect("read a ServiceAccount") {
            self.apply(object("ServiceAccount", service_account, json!({}))).await;
        }
        self.token_for(service_account, &[audience]).await
    }

    /// Writes the keys, and gives the API server's flags.
    pub(super) fn signing_flags(&self) -> Vec<String> {
        let (keys, url) = (self.0.signing_keys.lock().clone(), &self.issuer().url);
        let mut flags = vec![format!("--service-account-signing-key-file=issuer-{}.key", keys[0])];
        for number in keys {
            self.write_file(&format!("issuer-{number}.key"), &key_pem(number));
            flags.push(format!("--service-account-key-file=issuer-{number}.key"));
        }
        flags.push(format!("--service-account-issuer={url}"));
        if self.0.options.issuer.is_none() {
            flags.push(format!("--service-account-jwks-uri={url}/openid/v1/jwks"));
        }
        flags
    }
}

//! Asks every API server for the issuer and its keys.
//!
//! While their flags are being changed they differ, and the usual client talks to only one of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use keyturn_common::shell::Shell;
use keyturn_common::{apiserver, client};
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::issuer::Jwk;
use kube::{Api, Client};
use serde_json::Value;

use super::rule::{Answers, Served};

/// One server that hangs must not hold up the keys of the others for long.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Survey {
    clients: BTreeMap<SocketAddr, Client>,
}

impl Survey {
    pub async fn ask(&mut self, shell: &Shell) -> Answers {
        let connected = self.connect(shell).await;
        let usual = ("the API server".to_owned(), &shell.client);
        let each = self.clients.iter().map(|(address, client)| (format!("API server {address}"), client));
        let asks = [usual].into_iter().chain(each).map(|(name, client)| async move {
            let late = |_| Err(Cause::Passing.because("no answer in time"));
            let answer = tokio::time::timeout(PATIENCE, served_by(client)).await.unwrap_or_else(late);
            answer.map_err(|failure| failure.during(name))
        });
        let mut answers = join_all(asks).await;
        // Servers that cannot be listed are silent ones.
        answers.extend(connected.err().map(Err));
        Answers(answers)
    }

    async fn connect(&mut self, shell: &Shell) -> Result<()> {
        let slices = Api::<EndpointSlice>::namespaced(shell.client.clone(), "default");
        let slice = slices.get_opt("kubernetes").await;
        let slice =
            slice.map_err(|it| Failure::from(it).during("cannot read EndpointSlice default/kubernetes"))?;
        let addresses = slice.as_ref().map(addresses).unwrap_or_default();
        self.clients.retain(|address, _| addresses.contains(address));
        let new = Vec::from_iter(addresses.into_iter().filter(|address| !self.clients.contains_key(address)));
        for address in new {
            let client = client::connect_to(shell.kubeconfig.as_deref(), address).await;
            let unfit = |error| Cause::Passing.because(format!("API server {address}: {error:#}"));
            self.clients.insert(address, client.map_err(unfit)?);
        }
        Ok(())
    }
}

fn addresses(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
    let hosts = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first());
    hosts.filter_map(|host| Some(SocketAddr::new(host.parse().ok()?, port?))).collect()
}

async fn served_by(client: &Client) -> Result<Served> {
    let discovery = read(client, "/.well-known/openid-configuration").await?;
    let discovery: Value = serde_json::from_str(&discovery).unwrap_or_default();
    let keys = Jwk::all_in(read(client, "/openid/v1/jwks").await?.as_bytes());
    match discovery["issuer"].as_str() {
        Some(url) if !keys.is_empty() => Ok(Served { url: url.to_owned(), keys }),
        Some(_) => Err(Cause::Passing.because("it names no signing key")),
        None => Err(Cause::Passing.because("it names no issuer")),
    }
}

async fn read(client: &Client, path: &'static str) -> Result<String> {
    apiserver::get_text(client, path).await.map_err(|error| match apiserver::code(&error) {
        Some(404) => Cause::Blocked.because(format!(
            "it does not serve {path}; its first --service-account-issuer, and --service-account-jwks-uri if that \
             is set, must be https URLs"
        )),
        // An API server answers so for a moment while it starts.
        Some(401 | 403) => Cause::Passing.because(apiserver::describe(&error)),
        _ => error.into(),
    })
}

//! Gets a token from Entra ID with `azure_identity`, over our own client.
//!
//! The SDK retries nothing, caches nothing between calls, and reads no credential from its surroundings.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{Secret, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{
    AsyncRawResponse, ClientMethodOptions, ClientOptions, HttpClient, RetryOptions, StatusCode, Transport,
};
use azure_identity::{
    ClientAssertion, ClientAssertionCredential, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions,
};
use bytes::Bytes;
use http::Method;
use parking_lot::Mutex;
use serde::Deserialize;

use super::forms::{Principal, Proof};
use super::refusal;
use crate::calls::Calls;
use crate::failure::{Cause, Failure, Result};
use crate::http::{Answer, Request};

pub async fn token(calls: &Calls, login: &str, principal: &Principal, audience: &str) -> Result<Secret> {
    // The SDK knows only Entra's path, and AD FS has neither tenant nor version in its own.
    let adfs = login.ends_with("/adfs").then(|| format!("{login}/oauth2/token"));
    let client = Arc::new(OwnClient { calls: calls.clone(), adfs, failure: Mutex::default() });
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = login.to_owned();
    let options = ClientOptions {
        retry: RetryOptions::none(),
        transport: Some(Transport::new(client.clone())),
        cloud: Some(Arc::new(cloud.into())),
        ..Default::default()
    };
    // The SDK's messages quote what it was given.
    let credential = credential(principal, options)
        .map_err(|_| Cause::Invalid.because("the tenant or client id is malformed"))?;
    match credential.get_token(&[&format!("{audience}/.default")], None).await {
        Ok(granted) => Ok(granted.token),
        Err(_) => Err(client.failure.lock().take().unwrap_or_else(no_token)),
    }
}

fn no_token() -> Failure {
    Cause::Passing.because("entra:Token: the answer holds no token")
}

fn credential(
    principal: &Principal,
    client_options: ClientOptions,
) -> azure_core::Result<Arc<dyn TokenCredential>> {
    let (tenant, client) = (&principal.tenant, principal.client.clone());
    Ok(match &principal.proof {
        Proof::Secret(secret) => {
            let options = ClientSecretCredentialOptions { client_options };
            ClientSecretCredential::new(tenant, client, secret.clone(), Some(options))?
        }
        Proof::Token(token) => {
            let options = ClientAssertionCredentialOptions { client_options };
            ClientAssertionCredential::new(tenant.clone(), client, Assertion(token.clone()), Some(options))?
        }
    })
}

#[derive(Debug)]
struct Assertion(Secret);

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.secret().to_owned())
    }
}

/// Hands the SDK successes only. It cannot read an error whose text has a line break, as Entra's do.
struct OwnClient {
    calls: Calls,
    adfs: Option<String>,
    failure: Mutex<Option<Failure>>,
}

impl fmt::Debug for OwnClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OwnClient")
    }
}

impl OwnClient {
    async fn post(&self, url: &str, form: &[u8]) -> Result<Bytes> {
        /// The SDK takes any JSON object for a token, and panics on a life that overflows its clock.
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: u32,
        }
        let fields: Vec<_> = url::form_urlencoded::parse(form).collect();
        let fields: Vec<_> = fields.iter().map(|(name, value)| (&**name, &**value)).collect();
        let request = Request::read(Method::POST, self.adfs.as_deref().unwrap_or(url)).form(&fields);
        let explain = |answer: &Answer| refusal::of_entra(answer.failure(), &answer.value());
        let answer = request.send(&self.calls, "entra:Token", explain).await?;
        let granted: Granted = answer.json()?;
        if granted.access_token.is_empty() || granted.expires_in == 0 {
            Err(no_token())
        } else {
            Ok(answer.body)
        }
    }
}

#[async_trait]
impl HttpClient for OwnClient {
    async fn execute_request(
        &self,
        request: &azure_core::http::Request,
    ) -> azure_core::Result<AsyncRawResponse> {
        match self.post(request.url().as_str(), &Bytes::from(request.body())).await {
            Ok(body) => Ok(AsyncRawResponse::from_bytes(StatusCode::Ok, Headers::new(), body)),
            Err(failure) => {
                *self.failure.lock() = Some(failure);
                Err(azure_core::Error::with_message(ErrorKind::Other, "the call failed"))
            }
        }
    }
}

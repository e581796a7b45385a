//! The token service: the client credentials flow, with a secret or a federated token.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use super::reply;
use super::tenant::{Application, SecretState, Tenant, guid};
use crate::TokenFault;
use crate::issuer::unverified_claims;

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) type Form = BTreeMap<String, String>;

/// An AADSTS code and its description, which like the real ones may quote what was sent.
pub(super) struct Refusal(pub u32, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, error) = match self.0 {
            7000215 | 7000222 => (StatusCode::UNAUTHORIZED, "invalid_client"),
            700016 => (StatusCode::BAD_REQUEST, "unauthorized_client"),
            _ => (StatusCode::BAD_REQUEST, "invalid_request"),
        };
        let (trace, correlation, now) = (guid(), guid(), jiff::Timestamp::now());
        let marks = format!("Trace ID: {trace}\r\nCorrelation ID: {correlation}\r\nTimestamp: {now}");
        let body = json!({
            "error": error, "error_description": format!("AADSTS{}: {}\r\n{marks}", self.0, self.1),
            "error_codes": [self.0], "timestamp": now, "trace_id": trace, "correlation_id": correlation,
        });
        reply(status, body)
    }
}

pub(super) fn token(tenant: &mut Tenant, tenant_id: &str, form: &Form) -> Result<Response, Refusal> {
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    if field("grant_type") != "client_credentials" {
        return Err(Refusal(70003, "The grant type is not supported.".into()));
    }
    let client_id = authenticate(tenant, tenant_id, form)?.client_id.clone();
    let resource = field("scope").strip_suffix("/.default").unwrap_or_default().trim_end_matches('/');
    if ![tenant.audiences.management, tenant.audiences.graph].contains(&resource) {
        return Err(Refusal(500011, format!("The resource '{resource}' is not in this tenant.")));
    }
    let token = format!("{}{}", super::TOKEN_PREFIX, guid());
    tenant.tokens.insert(token.clone(), (client_id, resource.to_owned()));
    Ok(reply(StatusCode::OK, json!({"token_type": "Bearer", "expires_in": 3599, "access_token": token})))
}

pub(super) fn authenticate<'a>(
    tenant: &'a Tenant,
    tenant_id: &str,
    form: &Form,
) -> Result<&'a Application, Refusal> {
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    if tenant_id != tenant.id {
        return Err(Refusal(90002, format!("Tenant '{tenant_id}' not found.")));
    }
    let unknown = || Refusal(700016, format!("Application '{}' was not found.", field("client_id")));
    let application = tenant.application(field("client_id")).ok_or_else(unknown)?;
    if field("client_assertion_type") == ASSERTION_TYPE {
        return check_assertion(tenant, application, field("client_assertion")).map(|()| application);
    }
    match (field("client_secret") == application.secret, application.secret_state) {
        (true, SecretState::Valid) => Ok(application),
        (true, SecretState::Expired) => Err(Refusal(7000222, "The client secret keys are expired.".into())),
        _ => Err(Refusal(7000215, "Invalid client secret provided.".into())),
    }
}

fn check_assertion(tenant: &Tenant, application: &Application, token: &str) -> Result<(), Refusal> {
    let claims = unverified_claims(token).ok_or(Refusal(50027, "The JWT is malformed.".into()))?;
    let unmatched =
        |code, claim| Refusal(code, format!("No federated identity record for {}.", claims[claim]));
    let mut records: Vec<_> =
        application.federations.iter().filter(|it| claims["iss"] == it.issuer).collect();
    if records.is_empty() {
        return Err(unmatched(700211, "iss"));
    }
    let issuer = tenant.issuers.iter().find(|issuer| claims["iss"] == issuer.url);
    match issuer.map(|issuer| issuer.verify(token)) {
        Some(Ok(_)) => {}
        Some(Err(TokenFault::Expired)) => {
            return Err(Refusal(700024, "The assertion is out of date.".into()));
        }
        _ => return Err(Refusal(700027, "The assertion failed signature validation.".into())),
    }
    records.retain(|record| claims["sub"] == record.subject);
    match records.iter().any(|record| claims["aud"] == json!([record.audience])) {
        true => Ok(()),
        false if records.is_empty() => Err(unmatched(700213, "sub")),
        false => Err(unmatched(700212, "aud")),
    }
}

//! Names a call to the API server, and gives errors in its form.

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode, header};
use serde_json::{Value, json};

use crate::issuer::unverified_claims;
use crate::{Call, Dialect};

pub fn status(code: StatusCode, reason: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": "a fault injected by the test",
    })
}

pub struct Kubernetes;

impl Dialect for Kubernetes {
    fn describe(&self, request: &Parts, body: &Bytes) -> Call {
        let segments: Vec<_> = request.uri.path().split('/').skip(1).collect();
        let rest = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            rest => (None, rest),
        };
        let watching = request.uri.query().unwrap_or_default().split('&').any(|pair| pair == "watch=true");
        let verb = match request.method {
            Method::GET if watching => "watch",
            Method::GET if rest.len() == 1 => "list",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "get",
        };
        let resource: Vec<_> = [rest.first(), rest.get(2)].into_iter().flatten().copied().collect();
        let created: Value =
            if verb == "create" { serde_json::from_slice(body).unwrap_or_default() } else { Value::Null };
        let name = rest.get(1).copied().or(created["metadata"]["name"].as_str());
        let token = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let claims = token.and_then(unverified_claims).unwrap_or_default();
        Call {
            caller: claims["jti"].as_str().unwrap_or_default().to_owned(),
            op: format!("{verb} {}", resource.join("/")),
            target: [namespace, name].into_iter().flatten().collect::<Vec<_>>().join("/"),
            write: request.method != Method::GET,
            detail: request.uri.to_string(),
            ..Call::default()
        }
    }

    fn error(&self, code: StatusCode, reason: &str) -> Response {
        let usual = match code.as_u16() {
            410 => "Expired".to_owned(),
            500 => "InternalError".to_owned(),
            _ => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let body = status(code, if reason.is_empty() { &usual } else { reason });
        (code, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    }
}

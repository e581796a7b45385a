//! Who may read metrics over TLS: a bearer token that the API server knows, and allows `get` on `/metrics`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::json;

use super::server;
use crate::{apiserver, digest};

const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Scrapers {
    /// Not gated: a review stores nothing, and standbys serve metrics too.
    client: Client,
    /// Digests of tokens that passed, and when.
    allowed: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Scrapers {
    pub fn new(client: Client) -> Self {
        Self { client, allowed: Arc::default() }
    }

    pub async fn scrape(self, headers: HeaderMap) -> Response {
        let header =
            headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return StatusCode::UNAUTHORIZED.into_response();
        };
        let digest = digest::of([token]);
        self.allowed.lock().retain(|_, at| at.elapsed() < TRUSTED_FOR);
        if !self.allowed.lock().contains_key(&digest) {
            match tokio::time::timeout(Duration::from_secs(10), self.review(token.trim())).await {
                Ok(Ok(StatusCode::OK)) => drop(self.allowed.lock().insert(digest, Instant::now())),
                Ok(Ok(refusal)) => return refusal.into_response(),
                Ok(Err(error)) => {
                    tracing::warn!(error = apiserver::describe(&error), "cannot check a scraper's token");
                    return StatusCode::SERVICE_UNAVAILABLE.into_response();
                }
                Err(_) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        }
        server::scrape().await
    }

    async fn review(&self, token: &str) -> kube::Result<StatusCode> {
        let question = json!({"spec": {"token": token}});
        let who: TokenReview = apiserver::create(&Api::all(self.client.clone()), &question).await?;
        let Some(user) = who.status.filter(|it| it.authenticated == Some(true)).and_then(|it| it.user) else {
            return Ok(StatusCode::UNAUTHORIZED);
        };
        let question = json!({"spec": {
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        }});
        let may: SubjectAccessReview = apiserver::create(&Api::all(self.client.clone()), &question).await?;
        Ok(if may.status.is_some_and(|it| it.allowed) { StatusCode::OK } else { StatusCode::FORBIDDEN })
    }
}

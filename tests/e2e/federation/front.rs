//! A stand-in for an API server, or for a site that serves an issuer's documents.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde_json::Value;
use testbed::server::{hang_up, head_of, send_on};
use testbed::{Ca, Server};

/// Answers some paths as the test says, and passes the others on to the API server if it is given one.
pub struct Front {
    pub server: Server,
    answers: Arc<Mutex<HashMap<String, Value>>>,
}

impl Front {
    pub async fn start(ca: &Ca, api_server: Option<String>) -> Self {
        let answers = Arc::<Mutex<HashMap<String, Value>>>::default();
        let (client, shared) = (ca.client(), answers.clone());
        let router = Router::new().fallback(move |parts: Parts, body: Bytes| async move {
            let scripted = shared.lock().get(parts.uri.path()).map(Value::to_string);
            if let Some(text) = scripted {
                return ([(header::CONTENT_TYPE, "application/json")], text).into_response();
            }
            let Some(upstream) = api_server else { return StatusCode::NOT_FOUND.into_response() };
            let Ok(answer) = send_on(&client, &upstream, &parts, body).await else { return hang_up() };
            let head = head_of(&answer);
            let chunks = futures::stream::try_unfold(answer, |mut answer| async move {
                let chunk = answer.chunk().await?;
                Ok::<_, reqwest::Error>(chunk.map(|chunk| (chunk, answer)))
            });
            head.map(|_| Body::from_stream(chunks))
        });
        Self { server: Server::https(router, ca).await, answers }
    }

    pub fn set(&self, path: &str, answer: Value) {
        self.answers.lock().insert(path.to_owned(), answer);
    }
}

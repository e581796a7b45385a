//! What can befall a call, before it is applied or after.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{Call, Dialect, Rule};

#[derive(Clone, Debug)]
pub(super) enum Effect {
    Delay(Duration),
    Error(StatusCode, String),
    Hang,
    LoseAnswer,
    HoldBefore,
    HoldAfter,
    Checkpoint(mpsc::UnboundedSender<Checkpoint>),
    Freeze(Arc<Mutex<FirstAnswers>>),
}

impl Effect {
    /// Whether it befalls the answer to a call that has been applied.
    fn comes_after(&self) -> bool {
        matches!(self, Self::LoseAnswer | Self::HoldAfter | Self::Checkpoint(_) | Self::Freeze(_))
    }
}

/// A request's URL and body.
pub(super) type Question = (http::Uri, Bytes);
type FirstAnswers = HashMap<Question, http::Response<Bytes>>;

/// A call that has been applied, and that is answered when this is dropped.
pub struct Checkpoint {
    pub call: Call,
    _release: oneshot::Sender<()>,
}

/// `None` is a connection closed without an answer.
pub(super) async fn carry_out(
    call: &Call,
    question: &Question,
    rules: &[(Effect, Rule)],
    dialect: &impl Dialect,
    apply: impl Future<Output = Response>,
) -> Option<Response> {
    for (effect, rule) in rules.iter().filter(|(effect, _)| !effect.comes_after()) {
        rule.count_hit();
        match effect {
            Effect::Delay(delay) => tokio::time::sleep(*delay).await,
            Effect::HoldBefore => rule.cleared().await,
            Effect::Error(status, code) => {
                let mut response = dialect.error(*status, code);
                if response.status() == StatusCode::TOO_MANY_REQUESTS {
                    response.headers_mut().entry(header::RETRY_AFTER).or_insert(HeaderValue::from(1));
                }
                return Some(response);
            }
            Effect::Hang => {
                rule.cleared().await;
                return None;
            }
            _ => {}
        }
    }
    let mut response = Some(apply.await);
    for (effect, rule) in rules.iter().filter(|(effect, _)| effect.comes_after()) {
        rule.count_hit();
        match effect {
            Effect::LoseAnswer => response = None,
            Effect::HoldAfter => rule.cleared().await,
            Effect::Checkpoint(inspector) => {
                let (_release, released) = oneshot::channel();
                drop(inspector.send(Checkpoint { call: call.clone(), _release }));
                let _ = released.await;
            }
            Effect::Freeze(answers) => {
                let (head, body) = response?.into_parts();
                let answer =
                    http::Response::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.ok()?);
                response =
                    Some(answers.lock().entry(question.clone()).or_insert(answer).clone().map(Body::from));
            }
            _ => {}
        }
    }
    response
}

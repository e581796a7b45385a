//! Records the calls that a server gets and makes chosen ones go wrong, in the same way for every
//! cloud and for the API server.
//!
//! A call that has begun is carried through even if its caller dies, as on a real server.

mod effect;
mod rule;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use parking_lot::Mutex;

pub use self::effect::Checkpoint;
use self::effect::{Effect, carry_out};
pub use self::rule::{Rule, RuleBuilder};
use self::rule::{Selector, glob};
use crate::server::hang_up;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// Such as `CreateAccessKey` or `patch secrets`.
    pub op: String,
    /// What it acts on: a user's name, or `namespace/name`.
    pub target: String,
    /// The key or account that made it.
    pub caller: String,
    /// Whether it is meant to change anything.
    pub write: bool,
    /// Anything else that a test may look at: AWS's signing scope, or the URL for Kubernetes.
    pub detail: String,
    /// Filled in by the fault layer: when the call came, and its answer if it has had one.
    pub at: Option<Instant>,
    pub status: Option<u16>,
}

/// What the fault layer must know of a protocol.
pub trait Dialect: Send + Sync + 'static {
    fn describe(&self, request: &Parts, body: &Bytes) -> Call;

    /// An error in the service's own form. `code` is empty unless the test named one. For 429, give
    /// what the service gives when it throttles.
    fn error(&self, status: StatusCode, code: &str) -> Response;
}

#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    rules: Vec<(Selector, Effect, Rule)>,
}

impl Faults {
    /// Puts this layer before every route of `router`, which a [`crate::Server`] must serve.
    pub fn wrap(&self, router: Router, dialect: impl Dialect) -> Router {
        let (faults, dialect) = (self.clone(), Arc::new(dialect));
        router.layer(from_fn(move |request: Request, next: Next| {
            let (faults, dialect) = (faults.clone(), dialect.clone());
            async move {
                let (parts, body) = request.into_parts();
                let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return hang_up() };
                let call = dialect.describe(&parts, &body);
                let (index, rules) = faults.admit(call.clone());
                let question = (parts.uri.clone(), body.clone());
                let apply = next.run(Request::from_parts(parts, Body::from(body)));
                let carried = tokio::spawn(async move {
                    let response = carry_out(&call, &question, &rules, &*dialect, apply).await;
                    faults.0.lock().calls[index].status = response.as_ref().map(|it| it.status().as_u16());
                    response
                });
                carried.await.ok().flatten().unwrap_or_else(hang_up)
            }
        }))
    }

    /// Begins a rule for the operations that match `op`, in which `*` stands for any text.
    pub fn on(&self, op: &str) -> RuleBuilder {
        RuleBuilder::new(self.clone(), op)
    }

    /// Ends every rule and releases every held call.
    pub fn clear(&self) {
        for (_, _, rule) in self.0.lock().rules.drain(..) {
            rule.clear();
        }
    }

    /// Every call so far, in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().calls.clone()
    }

    /// The calls after the first `count`.
    pub fn calls_after(&self, count: usize) -> Vec<Call> {
        self.0.lock().calls[count..].to_vec()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.0.lock().calls.iter().filter(|call| call.write).cloned().collect()
    }

    /// How many calls so far match `op`, in which `*` stands for any text.
    pub fn count(&self, op: &str) -> usize {
        self.0.lock().calls.iter().filter(|call| glob(op, &call.op)).count()
    }

    fn admit(&self, mut call: Call) -> (usize, Vec<(Effect, Rule)>) {
        let mut state = self.0.lock();
        state.rules.retain(|(_, _, rule)| !rule.is_cleared());
        let rules = state.rules.iter_mut();
        let rules = rules.filter_map(|(selector, effect, rule)| {
            selector.takes(&call).then(|| (effect.clone(), rule.clone()))
        });
        let rules = rules.collect();
        call.at = Some(Instant::now());
        state.calls.push(call);
        (state.calls.len() - 1, rules)
    }
}

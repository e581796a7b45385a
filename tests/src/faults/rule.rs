//! Which calls meet a fault, and the handle by which a test follows and ends it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::ensure;
use http::StatusCode;
use tokio::sync::{mpsc, watch};

use super::{Call, Checkpoint, Effect, Faults};
use crate::eventually;

type Test = Box<dyn Fn(&Call) -> bool + Send>;

pub(super) struct Selector {
    op: String,
    tests: Vec<Test>,
    skip: usize,
    times: usize,
}

impl Selector {
    pub fn takes(&mut self, call: &Call) -> bool {
        if self.times == 0 || !glob(&self.op, &call.op) || !self.tests.iter().all(|test| test(call)) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        self.times -= 1;
        true
    }
}

pub(super) fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(head) else { return false };
    (0..=text.len()).filter_map(|start| text.get(start..)).any(|tail| glob(rest, tail))
}

/// Narrows the calls, then says what befalls them.
#[must_use]
pub struct RuleBuilder {
    faults: Faults,
    selector: Selector,
}

impl RuleBuilder {
    pub(super) fn new(faults: Faults, op: &str) -> Self {
        let selector = Selector { op: op.to_owned(), tests: Vec::new(), skip: 0, times: usize::MAX };
        Self { faults, selector }
    }

    pub fn when(mut self, test: impl Fn(&Call) -> bool + Send + 'static) -> Self {
        self.selector.tests.push(Box::new(test));
        self
    }

    /// Only calls whose target contains `text`.
    pub fn target(self, text: &str) -> Self {
        let text = text.to_owned();
        self.when(move |call| call.target.contains(&text))
    }

    pub fn writes(self) -> Self {
        self.when(|call| call.write)
    }

    /// Lets the first `count` matching calls pass.
    pub fn skip(mut self, count: usize) -> Self {
        self.selector.skip = count;
        self
    }

    /// Takes `count` calls only, instead of all until the rule is cleared.
    pub fn times(mut self, count: usize) -> Self {
        self.selector.times = count;
        self
    }

    pub fn delay(self, delay: Duration) -> Rule {
        self.add(Effect::Delay(delay))
    }

    pub fn throttle(self) -> Rule {
        self.error(429, "")
    }

    /// Answers 500 without applying the call.
    pub fn fail(self) -> Rule {
        self.error(500, "")
    }

    /// Answers with an error, such as `(403, "AccessDenied")` or `(409, "")`, without applying the call.
    pub fn error(self, status: u16, code: &str) -> Rule {
        self.add(Effect::Error(StatusCode::from_u16(status).expect("an HTTP status"), code.to_owned()))
    }

    /// Never applies or answers the call. Its connection closes when the rule is cleared.
    pub fn hang(self) -> Rule {
        self.add(Effect::Hang)
    }

    /// Applies the call, then closes the connection.
    pub fn lose_answer(self) -> Rule {
        self.add(Effect::LoseAnswer)
    }

    /// Applies the call only when the rule is cleared, even if its caller has gone by then.
    pub fn hold_before(self) -> Rule {
        self.add(Effect::HoldBefore)
    }

    /// Applies the call, and answers only when the rule is cleared.
    pub fn hold_after(self) -> Rule {
        self.add(Effect::HoldAfter)
    }

    /// Applies the call, and keeps its answer back until `inspector` has dropped the [`Checkpoint`].
    pub fn checkpoint(self, inspector: &mpsc::UnboundedSender<Checkpoint>) -> Rule {
        self.add(Effect::Checkpoint(inspector.clone()))
    }

    /// Repeats the first answer to each request, like a replica that lags. For reads.
    pub fn freeze(self) -> Rule {
        self.add(Effect::Freeze(Arc::default()))
    }

    fn add(self, effect: Effect) -> Rule {
        let name = format!("{effect:?} on {}", self.selector.op);
        let rule =
            Rule(Arc::new(Progress { name, hits: AtomicUsize::new(0), cleared: watch::Sender::new(false) }));
        self.faults.0.lock().rules.push((self.selector, effect, rule.clone()));
        rule
    }
}

/// A rule in force. Dropping this handle does not end it.
#[derive(Clone)]
pub struct Rule(Arc<Progress>);

struct Progress {
    name: String,
    hits: AtomicUsize,
    cleared: watch::Sender<bool>,
}

impl Rule {
    /// Calls that have met the fault. Where it comes after the call is applied, so does the count.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    /// Waits until at least `count` calls have met the fault.
    pub async fn hit(&self, count: usize) {
        eventually(&format!("{count} calls meet {}", self.0.name), || async {
            ensure!(self.hits() >= count, "{} have", self.hits());
            Ok(())
        })
        .await;
    }

    /// Ends the rule and releases the calls that it holds.
    pub fn clear(&self) {
        self.0.cleared.send_replace(true);
    }

    pub(super) fn count_hit(&self) {
        self.0.hits.fetch_add(1, SeqCst);
    }

    pub(super) fn is_cleared(&self) -> bool {
        *self.0.cleared.borrow()
    }

    pub(super) async fn cleared(&self) {
        let _ = self.0.cleared.subscribe().wait_for(|cleared| *cleared).await;
    }
}

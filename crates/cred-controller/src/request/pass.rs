//! One pass over one request: admit, observe, plan and apply step by step, and write the status once.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::queue::Next;
use keyturn_common::watch::Watch;
use keyturn_rules::failure::{Cause, Failure, Result};
use tokio::time::Instant;

use super::admit::{admit, keeps_its_grant};
use super::apply::apply;
use super::carried::{Carried, Checked, Obstacle};
use super::context::Context;
use super::observe::{Blocked, observe};
use super::report::{Outcome, Report};
use super::status::Written;
use super::view::{Effect, Name, View};
use super::{announce, history, status, token_check};
use crate::lifecycle::desired::Desired;
use crate::lifecycle::history::History;
use crate::lifecycle::plan::plan;
use crate::lifecycle::step::{Answer, Step};
use crate::setup::Setup;

/// More than any sequence needs: a bound on a cloud that contradicts itself.
const MOST_STEPS: u32 = 100;
/// Each watch is a connection. Past this many, a clash is noticed to be over by the retry.
const MOST_WATCHED: usize = 32;

pub async fn run(cx: &Context, key: Key) -> Next {
    let carried = cx.carried.borrow_mut().remove(&key);
    let Some(request) = cx.objects.requests.get(&key) else { return Next::Done };
    let (_busy, setup) = (cx.objects.begin_pass(&key), cx.setup.borrow().clone());
    let (request, report, carried) = Box::pin(serve(cx, &setup, request, carried.unwrap_or_default())).await;
    cx.carried.borrow_mut().insert(key, Carried { awaits_claim: report.awaits_claim, ..carried });
    finish(cx, &setup, request, &report).await
}

async fn serve(
    cx: &Context,
    setup: &Arc<Setup>,
    request: Arc<CredentialsRequest>,
    mut carried: Carried,
) -> (Arc<CredentialsRequest>, Report, Carried) {
    let admitted = match admit(cx, setup, &request).await {
        Ok(Continue(admitted)) => admitted,
        // Another shard may change the cloud meanwhile.
        Ok(Break(report)) if request.shard() != cx.options.shard.as_deref() => {
            return (request, report, Carried::default());
        }
        Ok(Break(report)) => return (request, report, carried),
        Err(failure) => return (request, Outcome::Failed(failure).into(), carried),
    };
    let _lock = cx.target_locks.lock(request.target()).await;
    // What we did in one account says nothing about the keys in another.
    if let Ok(root) = &admitted.root
        && root.account.is_some()
        && std::mem::replace(&mut carried.account, root.account.clone())
            .is_some_and(|it| Some(it) != root.account)
    {
        carried.memory = None;
    }
    let memory = carried.memory.as_deref().cloned();
    let mut view = match Box::pin(observe(cx, setup.clone(), request.clone(), admitted, memory)).await {
        Ok(view) => view,
        Err(Blocked { failure, lacks_credential }) => {
            let obstacle =
                (failure.cause == Cause::Taken).then(|| watch_obstacle(cx, &request, carried.obstacle));
            let carried = Carried {
                memory: carried.memory,
                account: carried.account,
                obstacle: obstacle.flatten(),
                ..Default::default()
            };
            return (request, Report { lacks_credential, ..Outcome::Failed(failure).into() }, carried);
        }
    };
    let earlier = carried.checked.filter(|checked| checked.recall(&mut view));
    let may_have_lost_identity =
        request.has_finalizer() && view.secret.is_none() && matches!(view.name, Name::Derived(_));
    let (mut past_keys, is_revoking) = (history::read(&request), view.seen.pending().revoke.is_some());
    let (mut last, mut result) = take_steps(cx, &mut view, &mut past_keys).await;
    // A spec that cannot be granted must not stand in the way of a rotation or a revocation.
    let is_spec_refused =
        last == Step::Grant && result.as_ref().is_err_and(|it| keeps_earlier_grant(&view, it));
    if is_spec_refused {
        view.spec_fault = result.err();
        (last, result) = Box::pin(take_steps(cx, &mut view, &mut past_keys)).await;
    }
    if may_have_lost_identity && view.granted.is_some() {
        cx.roots.look_for_unclaimed();
    }
    let (mut report, every) = (Report::of(&view, &last, result), cx.options.resync_every);
    Box::pin(history::name_askers(cx, &request, &mut past_keys, is_revoking)).await;
    report.history = Some(past_keys);
    let is_checked = match token_check::due(cx, &view) {
        _ if !matches!(report.outcome, Outcome::Served) || is_spec_refused => false,
        Some(tokens) if earlier.is_none() => {
            let exchange = async |token: &str| tokens.exchange(&view.request, token).await;
            let failure = token_check::check(cx, &view.request, exchange).await.err();
            report.complaint = report.complaint.or(failure);
            report.complaint.is_none()
        }
        tokens => tokens.is_some() || view.seen.published_key().is_some() || view.seen.is_federated(),
    };
    let checked = is_checked.then(|| Checked::of(&view, earlier.as_deref(), every));
    let is_hand_made = view.seen.desired == Desired::Unmanaged && view.secret.is_none();
    let until = checked.as_ref().map(|checked| checked.until.saturating_duration_since(Instant::now()));
    report.resync = until.or(is_hand_made.then_some(every));
    announce::obstacles(cx, &view, report.phase.as_ref());
    let obstacle = is_hand_made.then(|| watch_obstacle(cx, &view.request, carried.obstacle)).flatten();
    // A pass that failed before it looked at the pods does not end their watch.
    let interest = view.interest.or(carried.interest).filter(|_| view.seen.ledger.is_draining());
    if interest.is_none() || report.phase.is_some() {
        let stuck = report.phase.as_ref().map_or(&[][..], |phase| &phase.stuck);
        carried.stuck_pods.show(&view.request.metadata.key(), stuck);
    }
    let (memory, stuck_pods) = (Some(view.seen.memory.into()), carried.stuck_pods);
    let carried = Carried {
        memory,
        account: carried.account,
        checked,
        obstacle,
        interest,
        _unfit: view.federation.interest,
        stuck_pods,
        awaits_claim: false,
    };
    (view.request, report, carried)
}

fn keeps_earlier_grant(view: &View, failure: &Failure) -> bool {
    matches!(failure.cause, Cause::Invalid | Cause::Unmet | Cause::OverLimit | Cause::PolicyDenied)
        && view.spec_fault.is_none()
        // The note may have come to name a new Secret since the request was admitted.
        && view.others.is_empty()
        && keeps_its_grant(&view.request, view.setup.uses_tokens())
}

/// Returns the step that ended the pass, and how that went.
async fn take_steps(cx: &Context, view: &mut View, past_keys: &mut History) -> (Step, Result<()>) {
    for _ in 0..MOST_STEPS {
        let step = plan(&view.seen);
        tracing::debug!(?step, "applying");
        let applied = Box::pin(apply(cx, view, &step)).await;
        view.seen.advance(&step, Timestamp::now());
        match applied {
            Ok(effect) => {
                announce::step(cx, view, &step);
                view.absorb(&step, effect);
                past_keys.update(&view.seen);
            }
            Err(failure) => {
                // A Secret that is still absent was not created, so the next attempt can use the same key.
                let is_still_absent = matches!(step, Step::Publish(_))
                    && view.secret.is_none()
                    && matches!(cx.live_secret(&view.seen.target).await, Ok(None));
                let is_unknown = failure.cause == Cause::Passing && !is_still_absent;
                let answer = if is_unknown { Answer::Unanswered } else { Answer::Refused };
                view.absorb(&step, Effect::Answer(answer));
                return (step, Err(failure));
            }
        }
        if matches!(step, Step::Stop(_) | Step::Release) {
            return (step, Ok(()));
        }
    }
    let failure =
        Cause::Passing.because(format!("the keys of cloud identity {} keep changing", view.named()));
    (Step::Grant, Err(failure))
}

/// A Secret that lacks our label needs a watch of its own to tell when it is deleted or offered for adoption.
fn watch_obstacle(cx: &Context, request: &CredentialsRequest, old: Option<Obstacle>) -> Option<Obstacle> {
    let (at, key) = (request.target(), request.metadata.key());
    if cx.objects.secrets.get(&at).is_some() {
        return None;
    }
    let watched = || cx.carried.borrow().values().filter(|carried| carried.obstacle.is_some()).count();
    old.filter(|(of, _)| *of == at).or_else(|| {
        let watch = (watched() < MOST_WATCHED)
            .then(|| Watch::new(&cx.shell.client, &at.namespace).named(&at.name).cache())?;
        let queue = cx.objects.queue.clone();
        watch.on_change(move |_, _, _| queue.add(key.clone()));
        Some((at, watch))
    })
}

/// Writes the status, and says when the next pass is due.
async fn finish(cx: &Context, setup: &Setup, mut request: Arc<CredentialsRequest>, report: &Report) -> Next {
    let written = match (report.failure(), &report.outcome) {
        (Some(failure), _) if failure.cause == Cause::Outdated => Err(failure.clone()),
        (_, Outcome::Untouched) => Ok(Written::Nothing),
        _ => status::write(cx, setup, &request, report).await,
    };
    if report.failure().is_some_and(|failure| matches!(failure.cause, Cause::Refused | Cause::Denied)) {
        cx.roots.doubt();
    }
    let next = match written {
        Ok(Written::Nothing) => report.next(cx.options.resync_every),
        Ok(Written::Postponed) => Next::Leftover,
        Ok(Written::Request(written)) => {
            request = written;
            report.next(cx.options.resync_every)
        }
        Err(failure) if failure.cause == Cause::Outdated => {
            tracing::debug!(%failure, "the pass will be repeated");
            Next::RETRY
        }
        Err(failure) => {
            tracing::warn!(%failure, "cannot write the request's status");
            Next::RETRY
        }
    };
    // Someone else's change during the pass may have been mistaken for the pass's own write.
    let cached = cx.objects.requests.get(&request.metadata.key());
    let is_overtaken =
        cached.is_some_and(|it| it.metadata.resource_version != request.metadata.resource_version);
    if is_overtaken { Next::After(Duration::ZERO) } else { next }
}

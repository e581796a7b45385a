//! One pass over the root: observe, plan and apply step by step, and report once. And what wakes a pass.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::queue::{Next, Queue};
use keyturn_common::watch::Changes;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::stored::root::Form;
use tokio::sync::Mutex;

use super::apply::{apply, give_up_keys};
use super::copies::Copies;
use super::report::{self, Report};
use super::view::{View, form_of, has_work, record_key};
use crate::consumers::Consumers;
use crate::lifecycle::memory::Memory;
use crate::lifecycle::plan::plan;
use crate::lifecycle::step::{Answer, Step, Wait};
use crate::request::Context;
use crate::setup::{Cloud, Setup};

/// More than any sequence needs: a bound on a cloud that contradicts itself.
const MOST_STEPS: u32 = 100;
/// A new root changes every copy and many pods, and each pass looks at them all.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// What one pass leaves for the next, for as long as this replica leads.
#[derive(Default)]
struct Carried {
    memory: Memory,
    copies: Copies,
}

/// Works until dropped. A root of which nothing is asked costs no call.
pub async fn run(cx: &Context) {
    let (queue, carried) = (Queue::<Key>::new("root"), Mutex::new(Carried::default()));
    let consumers = Consumers::new(&cx.shell.client, cx.options.shared_namespaces.clone(), queue.clone());
    tokio::select! {
        // The queue takes keys only once it runs.
        biased;
        () = queue.run(1, Vec::new, |_| Box::pin(pass(cx, &consumers, &carried))) => {}
        () = wake_on_changes(cx, &queue) => {}
    }
}

async fn wake_on_changes(cx: &Context, queue: &Queue<Key>) {
    let (mut setups, mut secrets) = (cx.setup.clone(), cx.objects.secrets.changes());
    loop {
        let setup = setups.borrow_and_update().clone();
        let mut changes: Changes = setup.cloud.iter().map(|cloud| cloud.root.changes()).collect();
        let is_wanted = setup.cloud.as_ref().is_some_and(|cloud| is_wanted(cx, cloud));
        match &setup.cloud {
            Some(cloud) if is_wanted => queue.add(cloud.provider.root()),
            _ => cx.roots.set_overdue_from(None),
        }
        let copy_changed = async {
            loop {
                tokio::select! {
                    () = secrets.next() => {}
                    () = cx.objects.secret_written.notified() => {}
                }
                if cached_form(cx).is_ok_and(|form| form.ledger.is_draining()) {
                    return;
                }
            }
        };
        tokio::select! {
            Ok(()) = setups.changed() => {}
            () = changes.next() => {}
            () = cx.roots.next_standing() => {}
            () = copy_changed, if is_wanted => {}
        }
    }
}

fn cached_form(cx: &Context) -> Result<Form> {
    form_of(cx.objects.records.get(&record_key(cx)).as_deref())
}

fn is_wanted(cx: &Context, cloud: &Cloud) -> bool {
    let Some(root) = cloud.root.values().pop() else { return false };
    report::is_open(&root.metadata) || cached_form(cx).map_or(true, |form| has_work(&root.metadata, &form))
}

async fn pass(cx: &Context, consumers: &Consumers, carried: &Mutex<Carried>) -> Next {
    let mut carried = carried.lock().await;
    if carried.copies.is_awaited() {
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
    let setup = cx.setup.borrow().clone();
    let Some(cloud) = setup.cloud.as_ref().filter(|_| setup.settings.mode.is_ok()) else {
        *carried = Carried::default();
        return Next::Done;
    };
    serve(cx, consumers, &setup, cloud, &mut carried).await.unwrap_or_else(|failure| {
        tracing::warn!(%failure, "cannot look after the root's rotation");
        Next::RETRY
    })
}

async fn serve(
    cx: &Context,
    consumers: &Consumers,
    setup: &Setup,
    cloud: &Cloud,
    carried: &mut Carried,
) -> Result<Next> {
    let record = cx.live_secret(&record_key(cx)).await?;
    let Some(root) = cx.live_secret(&cloud.provider.root()).await? else {
        carried.copies = Copies::default();
        return Ok(Next::Done);
    };
    if form_of(record.as_deref()).is_ok_and(|form| !has_work(&root.metadata, &form)) {
        carried.copies = Copies::default();
        return Report::at_rest(&root, record.is_some()).publish(cx, setup, &root).await;
    }
    // The standing speaks of the cached root, and wakes us when it has caught up.
    let is_cached = cloud.root.values().pop().is_some_and(|cached| cached.data == root.data);
    let standing =
        cx.roots.standing(setup).filter(|it| it.as_ref().map_or(is_cached, |it| it.data == root.data));
    let Some(standing) = standing else { return Ok(Next::Resync(cx.options.resync_every)) };
    if standing.as_ref().is_ok_and(|root| root.passthrough.is_none()) {
        cx.roots.set_overdue_from(None);
        if let Some(form) = form_of(record.as_deref()).ok().filter(|form| !form.ledger.is_empty()) {
            give_up_keys(cx, &root, record.as_deref(), form).await?;
            return Ok(Next::After(BETWEEN_LOOKS));
        }
    }
    let mut view =
        match View::new(cx, setup, cloud, &standing, (root.clone(), record), carried.memory.clone()) {
            Ok(view) => view,
            Err(failure) => {
                carried.copies = Copies::default();
                return Report::of_failure(&failure, cx.options.resync_every).publish(cx, setup, &root).await;
            }
        };
    let stopped = take_steps(cx, consumers, &mut carried.copies, &mut view).await;
    carried.memory = view.seen.memory.clone();
    if !view.seen.ledger.is_draining() || matches!(stopped, Ok(Some(Wait::Reverted(_)))) {
        carried.copies = Copies::default();
    }
    if view.seen.published_key().is_some() {
        cx.roots.set_overdue_from(view.seen.expires_at());
    }
    Report::of(&view, stopped, cx.options.resync_every).publish(cx, setup, &view.root).await
}

/// Returns what the plan has stopped to wait for.
async fn take_steps(
    cx: &Context,
    consumers: &Consumers,
    copies: &mut Copies,
    view: &mut View<'_>,
) -> Result<Option<Wait>> {
    for _ in 0..MOST_STEPS {
        let mut step = plan(&view.seen);
        tracing::debug!(?step, "applying to the root");
        let applied = Box::pin(apply(cx, consumers, copies, view, &mut step)).await;
        view.seen.advance(&step, Timestamp::now());
        match applied {
            Ok(answer) => {
                report::step(cx, view, &step);
                view.seen.learn(&step, answer);
                // With the ledger that spoke of another identity, the doubt is gone too.
                if view.seen.ledger.is_empty() {
                    view.seen.own.iter_mut().for_each(|own| own.has_moved = false);
                }
            }
            Err(failure) => {
                let answer =
                    if failure.cause == Cause::Passing { Answer::Unanswered } else { Answer::Refused };
                view.seen.learn(&step, answer);
                return Err(failure);
            }
        }
        if let Step::Stop(wait) = step {
            return Ok(wait);
        }
    }
    Err(Cause::Passing.because(format!("the keys of {} keep changing", view.owner())))
}

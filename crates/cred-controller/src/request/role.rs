//! Applies the steps that concern a request's role, and says what the request waits for.

use std::collections::BTreeSet;

use keyturn_clouds::{Converged, Identity, Trust};
use keyturn_common::api::request::condition;
use keyturn_common::duration;
use keyturn_common::names::ADOPT;
use keyturn_rules::failure::{Cause, Failure, Result};

use super::context::Context;
use super::ready::Unready;
use super::view::{Effect, View};
use super::{announce, token_check};
use crate::lifecycle::step::{Answer, RoleStep};
use crate::shape;

/// Stands in for the role while the consumers are judged. They care about the token's path, and not about this.
const ANY_ROLE: &str = "arn:aws:iam::000000000000:role/any";

/// Trouble with a role does not end the pass, since the request may have keys to look after.
pub async fn apply(cx: &Context, view: &View, step: &RoleStep) -> Result<Effect> {
    let applied = match step {
        RoleStep::CheckConsumers => check_consumers(cx, view).await,
        RoleStep::Find => find(cx, view).await.map(|is_there| Effect::Answer(Answer::Is(is_there))),
        RoleStep::Grant(formers) => grant(cx, view, formers).await,
        RoleStep::Try => try_out(cx, view).await.map(|()| Effect::Answer(Answer::Done)),
        RoleStep::TakeOver => Ok(Effect::Answer(Answer::Done)),
    };
    match applied {
        Err(failure) if failure.cause != Cause::Outdated => Ok(Effect::Hindered(failure)),
        applied => applied,
    }
}

fn identity<'a>(view: &'a View, name: &'a str) -> Identity<'a> {
    let (request, secret) = (&*view.request, view.secret.as_deref());
    Identity {
        name,
        request,
        target: secret,
        is_of_format_1: false,
        likely_new: secret.is_none() && request.status.is_none(),
        inherits: false,
        adopts: request.metadata.switch(ADOPT) == Some(true),
        is_at_home: view.is_at_home,
        boundary: view.ruling.boundary.as_deref(),
    }
}

async fn check_consumers(cx: &Context, view: &View) -> Result<Effect> {
    let (form, old) =
        (view.roles()?.secret(&view.request, ANY_ROLE)?, view.secret.clone().unwrap_or_default());
    let needs = shape::needs(&*view.platform, &view.request, &cx.options.token_audience, &form, &old);
    let mut interest = cx.consumers.interest(view.key());
    let unfit = cx.consumers.unfit(&needs, &mut interest).await;
    let unfit = unfit.map_err(|it| it.during("cannot list the Secret's consumers"))?;
    Ok(unfit.map_or(Effect::Answer(Answer::Is(true)), |message| Effect::Unfit(message, interest)))
}

async fn grant(cx: &Context, view: &View, former_namespaces: &[String]) -> Result<Effect> {
    let (roles, providers) = (view.roles()?, &view.federation.providers[..]);
    let trust = Trust { providers, audience: &cx.options.token_audience, former_namespaces };
    match roles.converge(&view.root()?.data, identity(view, view.role_name()), trust).await? {
        Converged::Elsewhere(name) => Ok(Effect::Answer(Answer::Elsewhere(name))),
        Converged::InOrder(role) => {
            let form = roles.secret(&view.request, &role.arn)?;
            Ok(Effect::Role(role, form))
        }
    }
}

async fn try_out(cx: &Context, view: &View) -> Result<()> {
    let (roles, arn) = (view.roles()?, view.federation.granted.as_ref().map_or("", |role| &role.arn));
    token_check::check(cx, &view.request, async |token: &str| roles.exchange(arn, token).await).await
}

/// The note and the status differ after a crash, or after someone has edited the note.
fn names(view: &View) -> BTreeSet<String> {
    let recorded = view.platform.roles().and_then(|roles| roles.recorded_name(&view.request));
    view.seen.role.name.iter().cloned().chain(recorded).collect()
}

/// Only the note speaks of a role, and this root could not have made one of that name.
fn was_never_made(view: &View, name: &str, failure: &Failure) -> bool {
    let recorded = view.platform.roles().and_then(|roles| roles.recorded_name(&view.request));
    let is_published = view.seen.secret.as_ref().is_some_and(|secret| secret.is_token);
    let is_only_noted = recorded.map_or(!is_published, |recorded| recorded != name);
    failure.cause == Cause::Invalid || failure.cause == Cause::Denied && is_only_noted
}

/// Silent unless the request had that role, since a stranger's role under a name that was only tried is no loss.
fn leave(cx: &Context, view: &View, name: &str, failure: &Failure) {
    let recorded = view.platform.roles().and_then(|roles| roles.recorded_name(&view.request));
    if recorded.as_deref() == Some(name) {
        announce::warn(cx, &view.request, "IdentityKept", format!("left role {name} alone: {failure}"));
    }
}

async fn find(cx: &Context, view: &View) -> Result<bool> {
    for name in names(view) {
        match view.roles()?.exists(&view.root()?.data, identity(view, &name)).await {
            Ok(false) => {}
            Err(failure) if failure.cause == Cause::Taken => leave(cx, view, &name, &failure),
            Err(failure) if was_never_made(view, &name, &failure) => {}
            found => return found,
        }
    }
    Ok(false)
}

pub async fn remove(cx: &Context, view: &View) -> Result<()> {
    if view.seen.role.found == Some(false) {
        return Ok(());
    }
    for name in names(view) {
        match view.roles()?.remove(&view.root()?.data, identity(view, &name)).await {
            Err(failure) if failure.cause == Cause::Taken => leave(cx, view, &name, &failure),
            Err(failure) if was_never_made(view, &name, &failure) => {
                let note = format!("left role {name} alone, if there is one: {failure}");
                announce::warn(cx, &view.request, "IdentityKept", note);
            }
            removed => removed.map_err(|it| it.during(format!("cannot remove role {name}")))?,
        }
    }
    Ok(())
}

/// What is wrong with the role that the request wants. Removing the root is no fault while nothing has to change.
pub fn complaint(view: &View) -> Option<Failure> {
    let (seen, federation) = (&view.seen, &view.federation);
    let is_at_rest = seen.is_federated() && !seen.is_edited;
    let fault = federation.fault.clone().filter(|_| seen.role.is_wanted && !federation.awaits_issuer);
    fault.filter(|fault| !(is_at_rest && fault.cause == Cause::RootMissing))
}

/// Why the Secret does not name the role that the request wants.
pub fn unready(view: &View) -> Option<Unready> {
    let (seen, federation) = (&view.seen, &view.federation);
    if !seen.role.is_wanted || seen.is_federated() && federation.unfit.is_none() {
        return None;
    }
    let (reason, message) = match (&federation.fault, &federation.unfit) {
        (Some(fault), _) if fault.cause == Cause::PolicyDenied => {
            (condition::POLICY_DENIED, fault.message.clone())
        }
        (Some(fault), _) => {
            (condition::ROLE_UNAVAILABLE, format!("Secret {} has no role yet: {fault}", seen.target))
        }
        (None, Some(unfit)) => (condition::CONSUMERS_UNFIT, unfit.clone()),
        (None, None) => {
            seen.role_spreads_until().filter(|end| seen.now < *end)?;
            let (name, time) = (view.role_name(), duration::short(seen.rules.propagation));
            (
                condition::ROLE_PROPAGATING,
                format!("role {name} is published once the cloud has had it for {time}"),
            )
        }
    };
    Some(Unready { reason, message })
}

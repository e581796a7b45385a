//! Gathers what the plan is to know of a request's role. Nothing here calls a cloud.

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_rules::aws::ROLE_ARN_FIELD;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::ledger::Item;
use keyturn_rules::secret::Data;
use keyturn_rules::spec::status_field;

use super::admit::Admitted;
use super::context::Context;
use super::view::View;
use crate::lifecycle::desired::Desired;
use crate::lifecycle::role::Role;

/// What a request's own mode makes of it, before the other modes are asked.
pub enum Wish {
    Other(Mode),
    /// It names an identity of the admin's making, and this is its token form.
    Named(Data),
    /// With an error, it can have none. It then stays as it is, so a slip takes nothing away.
    Role(Result<()>),
}

pub fn wish(mode: Result<Mode, String>, request: &CredentialsRequest, admitted: &Admitted) -> Wish {
    let roles = match (mode, admitted.platform.roles()) {
        (Err(slip), _) => return Wish::Role(Err(Cause::Invalid.because(slip))),
        (Ok(Mode::Federate), Some(roles)) => roles,
        (Ok(mode), _) => return Wish::Other(mode),
    };
    if let Some(fault) = &admitted.spec_fault {
        return Wish::Role(Err(fault.clone()));
    }
    match admitted.platform.tokens().map_or(Ok(None), |tokens| tokens.secret(request)) {
        Ok(Some(form)) => Wish::Named(form),
        Ok(None) => Wish::Role(roles.check(request)),
        Err(fault) => Wish::Role(Err(fault)),
    }
}

/// `wanted` is `None` if the request asks for no role.
pub async fn observe(cx: &Context, view: &mut View, wanted: Option<Result<()>>) {
    view.seen.role =
        Role { is_wanted: wanted.is_some(), needs_trial: cx.options.check_tokens, ..on_record(view) };
    let Some(wanted) = wanted else { return };
    let platform = view.platform.clone();
    let arn = status_field(&view.request, ROLE_ARN_FIELD);
    let form = platform.roles().zip(arn).and_then(|(roles, arn)| roles.secret(&view.request, &arn).ok());
    view.seen.role.is_recorded = form.is_some();
    view.set_role_form(form.unwrap_or_default());
    if let Err(fault) = wanted.and_then(|()| is_possible(view)) {
        (view.federation.fault, view.seen.role.is_hindered) = (Some(fault), true);
        return;
    }
    let trust = cx.issuer.trust(&view.key()).await;
    let (role, federation) = (&mut view.seen.role, &mut view.federation);
    role.is_hindered = trust.providers.is_empty();
    federation.awaits_issuer = role.is_hindered && trust.fault.is_none();
    let unknown = || {
        Cause::Blocked.because("the cluster's issuer is not known yet; see the main cred-controller's log")
    };
    federation.fault = trust.fault.or_else(|| federation.awaits_issuer.then(unknown));
    role.has_issuer = federation.fault.is_none();
    federation.providers = trust.providers;
}

fn on_record(view: &View) -> Role {
    let Some(roles) = view.platform.roles() else { return Role::default() };
    let recorded = roles.recorded_name(&view.request);
    let known = view.seen.note.role.clone().or_else(|| recorded.clone());
    let is_recorded = recorded.is_some() && recorded == known;
    let exists = known.is_some() || view.seen.ledger.when(&Item::Role).is_some();
    let name = known.or_else(|| roles.derive_name(&view.request).ok());
    let assumed = roles.arn_in(&view.unminted).filter(|_| view.seen.desired == Desired::Token);
    let assumed = assumed.as_deref().and_then(|arn| arn.rsplit('/').next());
    let is_in_use =
        assumed.zip(name.as_deref()).is_some_and(|(assumed, own)| assumed.eq_ignore_ascii_case(own));
    Role { name, exists, is_recorded, is_in_use, ..Default::default() }
}

fn is_possible(view: &View) -> Result<()> {
    view.root()?;
    if view.seen.role.name.is_none() {
        view.roles()?.derive_name(&view.request)?;
    }
    // Whatever has begun to retire the key could never finish.
    if view.seen.desired != Desired::Federated && view.secret.as_ref().is_some_and(|secret| secret.immutable)
    {
        return Err(Cause::Invalid.because(format!(
            "Secret {} is immutable, so it cannot get a role; name a new Secret in spec.secretRef, and move the \
             pods to it",
            view.seen.target
        )));
    }
    Ok(())
}

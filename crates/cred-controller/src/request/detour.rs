//! Keeps a request as it is while some consumer could not follow it to a role that it names, or back to a key.
//!
//! The plan has a step for this only on the way to a role of Keyturn's making.

use keyturn_clouds::Platform;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_rules::aws::role_of;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::fit::any_key;
use keyturn_rules::secret::{Data, Secret};

use super::context::Context;
use super::federation::Wish;
use super::view::View;
use crate::consumers::Interest;
use crate::shape;

pub struct Detour {
    message: String,
    interest: Interest,
    /// The Secret names a role of Keyturn's making, which is kept in order meanwhile.
    keeps_role: bool,
    /// Why the consumers are not known. That does not end the pass, since a key may be waiting to be revoked.
    failure: Option<Failure>,
}

/// `None` if the request can have its wish. `secret` is its own.
pub async fn check(
    cx: &Context,
    platform: &dyn Platform,
    request: &CredentialsRequest,
    wish: Option<&Wish>,
    secret: Option<&Secret>,
) -> Result<Option<Detour>> {
    let (Some(roles), Some(minter), Some(secret)) = (platform.roles(), platform.minter(), secret) else {
        return Ok(None);
    };
    let has_key = || minter.key_id(&shape::own_data(platform, secret)).is_some();
    let role = roles.arn_in(&secret.data);
    let needs = |form: &Data| shape::needs(platform, request, &cx.options.token_audience, form, secret);
    let (needs, keeps_role) = match wish {
        Some(Wish::Named(form)) if has_key() => (needs(form).with_any_audience(), false),
        Some(Wish::Other(mode)) if *mode != Mode::Manual && role.is_some() => {
            (needs(&any_key()), role == role_of(request))
        }
        _ => return Ok(None),
    };
    if needs.is_nothing() {
        return Ok(None);
    }
    let mut interest = cx.consumers.interest(request.metadata.key());
    let unfit = Box::pin(cx.consumers.unfit(&needs, &mut interest)).await;
    let (message, failure) = match unfit.map_err(|it| it.during("cannot list the Secret's consumers")) {
        Ok(None) => return Ok(None),
        Ok(Some(message)) => (message, None),
        Err(failure) if failure.cause == Cause::Outdated => return Err(failure),
        Err(failure) => (failure.message.clone(), Some(failure)),
    };
    Ok(Some(Detour { message, interest, keeps_role, failure }))
}

impl Detour {
    /// What is followed meanwhile. A request that wants a role and can have none stays as it is.
    pub fn wish(&self) -> Wish {
        Wish::Role(if self.keeps_role { Ok(()) } else { Err(Cause::Blocked.because(&self.message)) })
    }

    /// A wait for consumers is no failure. A failed list is one, so that it is tried again.
    pub fn note(self, view: &mut View) {
        view.complaint = self.failure.or(view.complaint.take());
        let federation = &mut view.federation;
        if !self.keeps_role {
            federation.fault = None;
        }
        (federation.unfit, federation.interest) = (Some(self.message), Some(self.interest));
    }
}

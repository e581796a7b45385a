//! Says what the plan is to know of a request.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_clouds::{KeyRules, Verdict};
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::{ANNOTATION, Mode};
use keyturn_rules::extras;
use keyturn_rules::failure::{Cause, Failure, Result};
use keyturn_rules::ledger::Item;
use keyturn_rules::note::Orders;
use keyturn_rules::policy::Policy;
use keyturn_rules::secret::{Data, Secret};

use super::admit::Admitted;
use super::context::Context;
use super::federation::{self, Wish};
use super::mode::{self, Choice, Chooser};
use super::read::{Stored, inherited_note, others, read};
use super::view::{Name, View, own_data};
use super::{detour, identity};
use crate::lifecycle::desired::{Desired, History};
use crate::lifecycle::memory::Memory;
use crate::lifecycle::observed::{Observed, Other};
use crate::root::{Root, Standing};
use crate::setup::Setup;

/// Why a request cannot be planned for.
pub struct Blocked {
    pub failure: Failure,
    pub lacks_credential: bool,
}

impl From<Failure> for Blocked {
    fn from(failure: Failure) -> Self {
        Self { failure, lacks_credential: false }
    }
}

pub async fn observe(
    cx: &Context,
    setup: Arc<Setup>,
    request: Arc<CredentialsRequest>,
    admitted: Admitted,
    memory: Option<Memory>,
) -> Result<View, Blocked> {
    let Admitted { platform, root, lacks_namespace, ruling, .. } = &admitted;
    let is_deleted = request.metadata.deletion_timestamp.is_some();
    let is_absent = is_deleted || *lacks_namespace;
    // `Some(None)` if the request names no identity to assume, so that the Secret is the admin's to make.
    let tokens = platform.tokens().filter(|_| setup.uses_tokens() && !is_absent);
    let mode = setup.mode_of(&request.metadata);
    let wish = Some(federation::wish(mode.clone(), &request, &admitted)).filter(|_| !is_absent);
    let token_form = match &wish {
        Some(Wish::Named(form)) => Some(Some(form.clone())),
        _ => tokens.map(|tokens| tokens.secret(&request)).transpose()?,
    };
    let stored = read(cx, &setup, &request, &admitted, token_form == Some(None)).await?;
    let held = stored.secret().map(|secret| own_data(&**platform, secret)).unwrap_or_default();
    let detour =
        detour::check(cx, &**platform, &request, wish.as_ref(), stored.secret().map(Arc::as_ref)).await?;
    let (mut wish, token_form) = detour.as_ref().map_or((wish, token_form), |it| (Some(it.wish()), None));
    let blocked = |failure| Blocked { failure, lacks_credential: stored.secret().is_none() };

    let is_hand_made = stored.found.as_ref().is_some_and(|found| found.owner().is_none());
    // A Secret of ccoctl's that is offered for adoption is no sign of a lost identity.
    let is_adopting_a_role = is_hand_made
        && matches!(wish, Some(Wish::Role(_)))
        && platform.tokens().is_some_and(|tokens| tokens.is_token_form(&held));
    let may_have_minted =
        stored.is_noted_as_minted() || !is_adopting_a_role && stored.may_have_minted_unnoted(&request, root);
    let name = match platform.minter() {
        Some(minter) => {
            let is_root = root.as_ref().is_ok_and(|root| root.passthrough.as_ref() == Some(&held));
            // Until there is a note, a pass that failed must not end the search for an identity that the status lost.
            let may_mint = !matches!(mode, Ok(Mode::Passthrough | Mode::Manual))
                && (!request.was_served() || root.as_ref().is_ok_and(|root| root.verdict == Verdict::Mint));
            let key =
                Some(&held).filter(|_| !is_root && (may_have_minted || may_mint && stored.note.is_none()));
            identity::name(cx, minter, &request, &stored.form.identity, key).await?
        }
        None => Name::Derived(Err(Cause::Blocked.because("this platform has no cloud identities"))),
    };
    let is_named = !matches!(name, Name::Derived(_));
    let is_retiring = stored.form.ledger.when(&Item::Identity).is_some();
    let has_identity = is_named || (may_have_minted || is_retiring) && matches!(name, Name::Derived(Ok(_)));

    let choice = match (&setup.cloud, &stored.ownership, token_form) {
        (Some(_), Ok(()), Some(Some(unminted))) => Choice { unminted, ..Desired::Token.into() },
        (_, _, Some(form)) if form.is_none() || is_hand_made => Desired::Unmanaged.into(),
        (Some(cloud), ownership, _) if !is_absent => {
            ownership.clone().map_err(blocked)?;
            let history = History {
                has_identity: is_named && !is_retiring,
                may_have_minted: stored.is_noted_as_minted() && stored.found.is_some() && !is_retiring,
                ..Default::default()
            };
            let copy_denial = ruling.copy_denial.as_ref();
            let chooser = Chooser { cx, cloud, root, request: &request, held: &held, copy_denial };
            let mut chosen = match &wish {
                Some(Wish::Other(mode)) => Some(chooser.choose(*mode, history).await),
                _ => None,
            };
            // A request that may have no copy stays as it is, like one that can have no role, so its keys are not forgotten.
            if let Some(Err(denial)) = &chosen
                && denial.cause == Cause::PolicyDenied
                && (is_retiring
                    || (history.has_identity || history.may_have_minted) && !chooser.holds_a_root())
            {
                wish = Some(Wish::Role(Err(denial.clone())));
                chosen = None;
            }
            match chosen {
                Some(chosen) => chosen.map_err(blocked)?,
                None => {
                    let of_cluster = setup.settings.mode.clone().unwrap_or(Mode::Manual);
                    chooser.meanwhile(of_cluster, History { may_have_minted: has_identity, ..history }).await
                }
            }
        }
        _ => Desired::Absent.into(),
    };
    let others = others(cx, &request, &stored).await?;
    let (policy, bad_setting) = Policy::within(&request.metadata, &setup.settings.defaults, ruling.max_age);
    let usable_root = usable(&setup, root, &request, choice.desired, is_named || stored.has_role());
    let rules = platform.minter().map(|minter| minter.key_rules()).unwrap_or_default();
    let seen = Observed {
        now: Timestamp::now(),
        desired: choice.desired,
        target: request.target(),
        policy,
        kubelet_lag: cx.shell.kubelet_lag,
        orders: Orders::of(&request.metadata),
        is_deleted,
        is_edited: request
            .status
            .as_ref()
            .is_none_or(|it| it.last_sync_generation != request.metadata.generation()),
        note: stored.note.clone().unwrap_or_else(|| inherited_note(&stored, &others)),
        is_noted: stored.note.is_some() && request.has_finalizer(),
        has_root: usable_root.is_ok(),
        rules: KeyRules { propagation: cx.options.key_propagation.unwrap_or(rules.propagation), ..rules },
        has_identity,
        has_application: platform.has_leftovers(&request) && !setup.is_manual(),
        role: Default::default(),
        secret: None,
        is_hand_made: stored.found.is_some() && stored.secret().is_none(),
        others: Vec::new(),
        own: None,
        ledger: stored.form.ledger.clone(),
        learned: Default::default(),
        memory: memory.clone().unwrap_or_default(),
    };
    let uses_policy = choice.desired == Desired::Minted || !seen.ledger.is_empty();
    let mut view = View {
        complaint: (choice.complaint).or(bad_setting.filter(|_| uses_policy)).or_else(|| {
            extras::edits(&request.metadata, None).err().filter(|_| choice.desired != Desired::Unmanaged)
        }),
        is_at_home: cx.shell.homes().contains(request.metadata.namespace()),
        was_unnoted: stored.note.is_none(),
        secret: stored.secret().cloned(),
        record: stored.record.clone(),
        platform: admitted.platform,
        spec_fault: admitted.spec_fault,
        ruling: admitted.ruling,
        root: usable_root,
        unminted: choice.unminted,
        request_is_live: false,
        granted: None,
        federation: Default::default(),
        made: Data::default(),
        wrote_data: false,
        interest: None,
        setup,
        request,
        name,
        others,
        seen,
    };
    describe_secrets(&mut view, &stored, is_named || stored.has_role());
    let wanted = if let Some(Wish::Role(wanted)) = wish { Some(wanted) } else { None };
    federation::observe(cx, &mut view, wanted).await;
    if let Some(detour) = detour {
        detour.note(&mut view);
    }
    if memory.is_none() {
        view.seen.first_sight(matches!(view.name, Name::Recorded(_)));
        view.seen.memory.withheld =
            stored.form.ledger.staged_key().filter(|_| stored.form.is_withheld).map(Into::into);
    }
    Ok(view)
}

/// The root, if it may do in the cloud what is desired.
fn usable(
    setup: &Setup,
    root: &Standing,
    request: &CredentialsRequest,
    desired: Desired,
    has_identity: bool,
) -> Standing {
    // It may be of another account, where the identity would be made anew or taken for gone.
    if let Ok(Root { unchecked: Some(failure), account: Some(_), .. }) = root.as_deref()
        && (matches!(desired, Desired::Minted | Desired::Federated) || has_identity)
    {
        return Err(failure.clone());
    }
    // The verdict is about the cluster's mode, so the cloud itself answers a request that is served otherwise.
    let needs_verdict = desired == Desired::Minted
        && request.metadata.annotation(ANNOTATION).is_none()
        && setup.settings.mode != Ok(Mode::Passthrough);
    match (&setup.cloud, root) {
        (Some(cloud), Ok(ours)) if needs_verdict && ours.verdict != Verdict::Mint => Err(mode::lack(cloud, root)),
        _ if setup.is_manual() && !setup.uses_tokens() => Err(Cause::Blocked.because(
            "nothing in the cloud is changed in mode Manual; this goes on when the mode is Mint or Passthrough again",
        )),
        _ => root.clone(),
    }
}

fn describe_secrets(view: &mut View, stored: &Stored, is_named: bool) {
    let found = stored.found.as_ref().map(|found| view.describe(found));
    // A hand-made Secret may have replaced one whose key pods still hold.
    let may_be_held = view.seen.desired == Desired::Unmanaged
        && (is_named || found.as_ref().is_some_and(|it| it.key.is_some()));
    view.seen.secret = found.filter(|_| view.secret.is_some() || may_be_held);
    let other = |secret: &Arc<Secret>| Other {
        at: secret.metadata.key(),
        key: view.describe(secret).key.filter(|_| secret.owner() == Some(view.key())),
    };
    view.seen.others = view.others.iter().map(other).collect();
}

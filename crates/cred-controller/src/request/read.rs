//! Reads what is stored about a request, from the caches where that will do.

use std::sync::Arc;

use keyturn_common::Key;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode::Mode;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::note::{Note, Orders};
use keyturn_rules::reach::check_reach;
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::state::State;
use keyturn_rules::stored::{Unreadable, ledger, note};

use super::admit::Admitted;
use super::context::Context;
use super::ownership::{self, WRITTEN_AS};
use crate::root::Standing;
use crate::setup::Setup;

/// What is stored about a request.
pub struct Stored {
    pub note: Option<Note>,
    pub record: Option<Arc<Secret>>,
    pub form: ledger::Form,
    /// Whatever has the name that `secretRef` gives, and whether that is ours to write.
    pub found: Option<Arc<Secret>>,
    pub ownership: Result<()>,
}

impl Stored {
    pub fn secret(&self) -> Option<&Arc<Secret>> {
        self.found.as_ref().filter(|_| self.ownership.is_ok())
    }

    pub fn is_noted_as_minted(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.minted)
    }

    pub fn has_role(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.role.is_some())
    }

    /// With no note, only the signs of a lost status or of an older release's failed mint are left.
    pub fn may_have_minted_unnoted(&self, request: &CredentialsRequest, root: &Standing) -> bool {
        let has_signs = match &request.status {
            None => request.has_finalizer() || self.secret().is_some(),
            Some(status) => status.provider_status.is_some() && request.failures().next().is_some(),
        };
        self.note.is_none() && has_signs && root.as_ref().is_ok_and(|root| root.verify)
    }
}

/// With `is_the_admins`, Keyturn has no Secret to write for the request.
pub async fn read(
    cx: &Context,
    setup: &Setup,
    request: &CredentialsRequest,
    admitted: &Admitted,
    is_the_admins: bool,
) -> Result<Stored> {
    let (key, target, minter) = (request.metadata.key(), request.target(), admitted.platform.minter());
    let unreadable = |what: String, why: Unreadable| {
        format!("{what} {why}; nothing is changed until a release that reads it runs")
    };
    // Whoever may edit the request can write anything there.
    let note = note::read(request)
        .map_err(|why| Cause::Invalid.because(unreadable(format!("annotation {}", note::ANNOTATION), why)))?;
    let at = Key::new(&cx.shell.namespace, ledger::name(&key));
    let record = cx.objects.records.get(&at);
    let form =
        record.as_ref().map(|record| ledger::read(record, minter.and_then(|it| it.key_id(&record.data))));
    let form = form
        .transpose()
        .map_err(|why| Cause::Blocked.because(unreadable(format!("the ledger in Secret {at}"), why)))?;

    // A copy for a new request finds out that its Secret exists by creating it, which saves a read.
    let is_new_copy = setup.mode_of(&request.metadata) == Ok(Mode::Passthrough) && admitted.root.is_ok();
    let has_past = request.status.is_some() || request.has_finalizer() || record.is_some();
    let has_minted = note.as_ref().is_some_and(|note| note.minted || note.role.is_some())
        || admitted.platform.roles().is_some_and(|it| it.recorded_name(request).is_some())
        || minter.is_some_and(|it| it.recorded_name(request).is_some());
    let is_needless = is_new_copy && !has_past || is_the_admins && !has_minted || admitted.lacks_namespace;
    let found = match cx.objects.secrets.get(&target) {
        _ if check_reach(request, &target, cx.shell.homes()).is_err() => None,
        None if !is_needless => cx.live_secret(&target).await?,
        cached => cached,
    };
    let (mut rivals, kind) = (cx.objects.requests_for(&target), request.provider_kind());
    rivals.retain(|other| other.metadata.key() != key && other.provider_kind() == kind);
    let mut ownership = ownership::judge(request, setup.is_manual(), found.as_deref(), &rivals);
    // An offer for adoption is none to a request that is going and has never taken it up.
    if request.metadata.deletion_timestamp.is_some()
        && found.as_ref().is_some_and(|it| it.owner() != Some(key))
    {
        ownership =
            ownership.and(request.was_served().then_some(()).ok_or(Cause::Taken.because("not adopted")));
    }
    Ok(Stored { note, record, form: form.unwrap_or_default(), found, ownership })
}

/// The Secrets that say that we wrote them for this request, and those that the note or the ledger names.
pub async fn others(cx: &Context, request: &CredentialsRequest, stored: &Stored) -> Result<Vec<Arc<Secret>>> {
    let (key, target) = (request.metadata.key(), request.target());
    let is_other = |at: &Key| *at != target && check_reach(request, at, cx.shell.homes()).is_ok();
    let mut others = cx.objects.secrets_of(&key);
    others.retain(|it| {
        is_other(&it.metadata.key())
            && it.metadata.annotation(WRITTEN_AS) == Some(&it.metadata.key().to_string())
    });
    let may_be_held = stored.is_noted_as_minted() || stored.has_role();
    let noted = stored.note.iter().flat_map(|note| &note.secret);
    let unlabelled = stored.form.ledger.former_secrets().filter(|at| cx.objects.secrets.get(at).is_none());
    for at in noted.chain(&stored.form.ledger.moving_from).chain(unlabelled).filter(|at| is_other(at)) {
        others.retain(|other| other.metadata.key() != *at);
        let live = cx.live_secret(at).await?;
        others.extend(live.filter(|live| may_be_held || live.owner().as_ref() == Some(&key)));
    }
    // One that is deleted already only waits for someone else's finalizer.
    others.retain(|other| other.metadata.deletion_timestamp.is_none());
    Ok(others)
}

/// Format 1 had no note, and replacing a request drops it. What was last answered is then in the ledger or a Secret.
pub fn inherited_note(stored: &Stored, others: &[Arc<Secret>]) -> Note {
    let in_secrets = stored.secret().into_iter().chain(others).filter_map(|secret| State::of(secret));
    let in_record = Orders { rotate: stored.form.trigger.clone(), ..Default::default() };
    Note {
        answered: in_secrets.map(|state| state.answered).fold(in_record, Orders::or),
        ..Default::default()
    }
}

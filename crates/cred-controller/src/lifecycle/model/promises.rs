//! What must hold whenever something is taken away or published, and once the request is steady.

use std::collections::{BTreeMap, BTreeSet};

use keyturn_rules::ledger::{Ledger, Reason, When};

use super::world::*;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::step::{Source, Step, Wait};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    /// Promise 1.
    KeyTakenFromHolder,
    KeyTakenFromOutsider,
    SecretTakenFromPod,
    DeadKeyPublished,
    KeyPublishedTooSoon,
    RoleTakenFromPod,
    /// A role replaced a key that worked, while a consumer was unfit, the issuer was broken or the role had not spread.
    RolePublishedTooSoon,
    /// The role lacks an edit, or trusts a namespace that the request has left.
    RoleOutOfDate,
    /// A key was deleted that should have stayed disabled.
    NoWayBack,
    /// Promise 2.
    Leak,
    /// Promise 3.
    RootGained,
    OverlapCutShort,
    RotationPostponed,
    RevocationMissed,
    PauseIgnored,
    WindowIgnored,
    /// A pause, a window or the wait for a role holds back a repair or a revocation.
    RepairHeldBack,
    NeverSteady,
}

pub type Kept = Result<(), Breach>;

fn ensure(holds: bool, breach: Breach) -> Kept {
    if holds { Ok(()) } else { Err(breach) }
}

/// Whether the key may stop working.
pub fn may_take_key(world: &World, key: u8) -> Kept {
    if !world.is_alive(key) || world.truth.given_up.contains(&key) {
        return Ok(());
    }
    // A restored ledger has the times of the past. Only the pods still tell who holds what.
    let is_within = |wait: i64, times: &BTreeMap<u8, i64>| {
        !world.truth.was_restored && times.get(&key).is_some_and(|at| world.clock < at + wait)
    };
    let holds = |pod: &&Pod| pod.is_protected && pod.read.content == Content::Key(key);
    let is_held = world
        .pods
        .iter()
        .filter(holds)
        .any(|pod| !pod.reloads || is_within(MAX_OVERLAP, &world.truth.replaced));
    let is_published = world.published().is_some_and(|secret| secret.content == Content::Key(key));
    // No read can tell of an edit that comes after it.
    ensure(!is_held && (!is_published || world.truth.is_racing), Breach::KeyTakenFromHolder)?;
    ensure(
        !(world.has_extras && is_within(MAX_OVERLAP, &world.truth.used_outside)),
        Breach::KeyTakenFromOutsider,
    )?;
    let is_early =
        is_within(MIN_OVERLAP + 1, &world.truth.replaced) || is_within(MAX_OVERLAP, &world.truth.reenabled);
    ensure(!is_early, Breach::OverlapCutShort)
}

pub fn may_delete_key(world: &World, key: u8) -> Kept {
    may_take_key(world, key)?;
    let needs_room = world.key_ids().len() == KEY_LIMIT && world.ledger().is_some_and(|it| it.awaits_key());
    let is_excused =
        needs_room || !world.has_extras || world.truth.was_restored || world.truth.given_up.contains(&key);
    let is_due = match world.disabled.get(&key) {
        Some(at) => world.clock >= at + KEEP_DISABLED,
        None => !world.is_alive(key) || !world.truth.replaced.contains_key(&key),
    };
    ensure(is_excused || is_due, Breach::NoWayBack)
}

fn role_holders(world: &World) -> impl Iterator<Item = &Pod> {
    world.pods.iter().filter(|pod| pod.is_protected && pod.read.content == Content::Role)
}

pub fn may_delete_role(world: &World) -> Kept {
    let is_deleted = world.cluster.request.as_ref().is_none_or(|request| request.is_deleted);
    let is_published = world.published().is_some_and(|secret| secret.content == Content::Role);
    let is_held = role_holders(world).next().is_some() || is_published && !world.truth.is_racing;
    ensure(world.role.is_none() || is_deleted || !is_held, Breach::RoleTakenFromPod)
}

/// Whether the role may come to trust only these namespaces. A restore can hide where the Secret has been.
pub fn may_trust_only(world: &World, trusts: &BTreeSet<String>) -> Kept {
    let Some(role) = &world.role else { return Ok(()) };
    let is_dropped = |pod: &Pod| {
        let namespace = PLACES[pod.place].0;
        role.trusts.contains(namespace) && !trusts.contains(namespace)
    };
    ensure(world.truth.was_restored || !role_holders(world).any(is_dropped), Breach::RoleTakenFromPod)
}

/// `is_hindered` if the pass had every chance to see a hindrance.
pub fn may_publish_role(world: &World, place: usize, is_hindered: bool) -> Kept {
    let old = world.cluster.secrets[place].filter(|it| !it.is_by_outsider).map(|it| it.content);
    let works = old.is_some_and(|old| {
        matches!(old, Content::Root(_) | Content::Token) || old.key().is_some_and(|key| world.is_alive(key))
    });
    let has_spread = world.role.as_ref().is_some_and(|role| world.clock >= role.created + PROPAGATION);
    ensure(!works || has_spread && !is_hindered, Breach::RolePublishedTooSoon)
}

pub fn may_delete_secret(world: &World, place: usize) -> Kept {
    let is_deleted = world.cluster.request.as_ref().is_none_or(|request| request.is_deleted);
    let is_used = world.pods.iter().any(|pod| pod.is_protected && pod.place == place);
    ensure(is_deleted || !is_used, Breach::SecretTakenFromPod)
}

/// `place`, `mode` and `root` are those that the pass began with.
pub fn may_publish(world: &World, place: usize, content: Content, mode: Mode, root: Root) -> Kept {
    match content {
        Content::Key(key) => {
            ensure(world.is_alive(key), Breach::DeadKeyPublished)?;
            let serves = |old: u8| world.is_alive(old) && !world.truth.given_up.contains(&old);
            let can_wait = world.cluster.secrets[place]
                .filter(|it| !it.is_by_outsider)
                .and_then(|it| it.content.key())
                .is_some_and(serves);
            let has_spread = world.created(key).is_some_and(|at| world.clock >= at + PROPAGATION);
            ensure(has_spread || !can_wait || world.truth.was_restored, Breach::KeyPublishedTooSoon)
        }
        // The admin's own restore can bring back the record of a copy.
        Content::Root(_) if mode == Mode::Probe && root == Root::MayMint => {
            ensure(!world.truth.was_minted || world.truth.was_restored, Breach::RootGained)
        }
        _ => Ok(()),
    }
}

/// A pause and a window count as they were when the pass began.
pub fn keeps_the_schedule(seen: &Observed, step: &Step) -> Kept {
    let Some(policy) = &seen.policy else { return Ok(()) };
    let is_routine = |ledger: &Ledger| matches!(ledger.reason, Some(Reason::Demand | Reason::Age));
    match step {
        Step::Save(next) if seen.ledger.reason.is_none() && is_routine(next) => {
            ensure(!policy.paused, Breach::PauseIgnored)?;
            let is_open = policy.window.is_none() || seen.now.as_second() % 3600 < WINDOW_LENGTH;
            ensure(is_open || next.reason == Some(Reason::Demand), Breach::WindowIgnored)
        }
        Step::CreateKey | Step::Publish(Source::Staged) if policy.paused => {
            ensure(!is_routine(&seen.ledger) || seen.published_key().is_none(), Breach::PauseIgnored)
        }
        Step::Stop(Some(Wait::Role)) => ensure(seen.pending().revoke.is_none(), Breach::RepairHeldBack),
        Step::Disable(_) => ensure(!policy.paused, Breach::PauseIgnored),
        Step::Stop(Some(Wait::Paused | Wait::Window(_))) => {
            // A routine rotation gives up only keys that it made and never got.
            let has_revoked = seen.ledger.retiring.iter().any(|entry| matches!(entry.when, When::Revoked(_)));
            let is_revoking = seen.pending().revoke.is_some() || has_revoked && !is_routine(&seen.ledger);
            ensure(seen.is_in_order() && !is_revoking, Breach::RepairHeldBack)
        }
        _ => Ok(()),
    }
}

/// The controller has stopped with nothing to wait for.
pub fn is_steady(world: &World) -> Kept {
    let cluster = &world.cluster;
    let no_identity = ensure(world.keys.is_none() || world.truth.is_forgotten, Breach::Leak);
    ensure(cluster.ledger.is_none(), Breach::Leak)?;
    let is_missed = world.truth.must_go.iter().any(|key| world.is_alive(*key));
    ensure(!is_missed || world.truth.is_forgotten, Breach::RevocationMissed)?;
    let wants_role = cluster.request.is_some() && world.mode == Mode::Federate;
    ensure(wants_role || world.role.is_none() || world.truth.is_role_forgotten, Breach::Leak)?;
    let Some(request) = &cluster.request else { return no_identity };
    let content = |secret: Secret| match secret.content {
        // Whoever spoils a key and forges the annotation to match has only their own pods to blame. It still rotates.
        Content::Mangled(key) if secret.described.is_some() => Content::Key(key),
        content => content,
    };
    match (world.published().map(content), world.mode) {
        (Some(Content::Key(key)), Mode::Mint | Mode::Probe) => {
            ensure(world.is_alive(key), Breach::NeverSteady)?;
            ensure(world.key_ids() == [key], Breach::Leak)?;
            let is_young =
                world.keys.iter().flatten().all(|(_, at)| world.clock - at <= MAX_AGE + MAX_OVERLAP);
            ensure(is_young && key >= world.truth.least_key, Breach::RotationPostponed)
        }
        (Some(Content::Root(value)), Mode::Passthrough | Mode::Probe) if value == world.root_value => {
            no_identity
        }
        (Some(Content::Token), Mode::Token) => no_identity,
        (Some(Content::Role), Mode::Federate) => {
            let trusts = BTreeSet::from([place(request.target).namespace]);
            let is_current = |role: &Role| role.spec == request.spec && role.trusts == trusts;
            ensure(world.role.as_ref().is_some_and(is_current), Breach::RoleOutOfDate).and(no_identity)
        }
        _ => Err(Breach::NeverSteady),
    }
}

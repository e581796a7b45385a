//! A model check of the real [`plan`]. `KEYTURN_MODEL_EVENTS` sets the number of events after an opening.

mod edge;
mod events;
mod promises;
mod root;
mod search;
mod world;

use std::time::Duration;

use keyturn_rules::ledger::{Ledger, When};
use keyturn_rules::note::Note;

use self::events::Event::{self, *};
use self::promises::Breach;
use self::search::{Plan, Search};
use self::world::{Hindrance, Mode, World};
use super::observed::Observed;
use super::plan::plan;
use super::step::{self, Step};

/// Where a search begins. The controller runs until it stops before each of these events, and not after the last.
type Opening = (Mode, &'static [Event]);

const NEW: Opening = (Mode::Probe, &[]);
const AT_REST: Opening = (Mode::Probe, &[StartPod]);
const ROTATING: Opening = (Mode::Mint, &[StartPod, Rotate]);
const DRAINED: Opening = (Mode::Mint, &[StartPod, Rotate, Wait(2), StartPod, EndPod(0)]);
const IN_USE: Opening =
    (Mode::Mint, &[StartPod, Rotate, Wait(2), RollOut, Reenable, Wait(90), UseOutside(0)]);
const DISABLED: Opening = (Mode::Mint, &[StartPod, Rotate, Wait(2), RollOut, Wait(2)]);
const REENABLED: Opening = (Mode::Mint, &[StartPod, Rotate, Wait(2), RollOut, Reenable]);
const DISABLED_WHOLE: Opening = (Mode::Mint, &[StartPod, SetMode(Mode::Token), Wait(2), RollOut, Wait(2)]);
const LEAKED: Opening = (Mode::Mint, &[StartPod, Rotate, StartPod, Revoke]);
const REVOKING: Opening = (Mode::Mint, &[StartPod, DeleteSecret(0)]);
const MOVING: Opening = (Mode::Mint, &[StartPod, SetTarget(2)]);
const MOVING_BACK: Opening = (Mode::Mint, &[StartPod, SetTarget(2), SetTarget(0)]);
const TO_A_COPY: Opening = (Mode::Mint, &[StartPod, Rotate, StartPod, SetMode(Mode::Passthrough)]);
const TO_TOKENS: Opening = (Mode::Mint, &[StartPod, SetMode(Mode::Token), Wait(2), RollOut]);
const PAUSED: Opening = (Mode::Mint, &[StartPod, Pause, Rotate]);
const PAUSED_MIDWAY: Opening = (Mode::Mint, &[StartPod, Rotate, Wait(2), Pause, RollOut]);
const IN_WINDOW: Opening = (Mode::Mint, &[StartPod, SetWindow, Wait(9_850)]);
const WINDOW_MISSED: Opening = (Mode::Mint, &[StartPod, SetWindow, Wait(10_500)]);
const CONVERTING: Opening = (Mode::Passthrough, &[StartPod, SetMode(Mode::Mint)]);
const FEDERATE: Event = SetMode(Mode::Federate);
const FIRST_ROLE: Opening = (Mode::Federate, &[]);
const FEDERATED: Opening = (Mode::Federate, &[StartPod]);
const ROLE_MOVING: Opening = (Mode::Federate, &[StartPod, SetTarget(2)]);
const ROLE_MOVING_BACK: Opening = (Mode::Federate, &[StartPod, SetTarget(2), SetTarget(0)]);
const MAKING_A_ROLE: Opening = (Mode::Mint, &[StartPod, FEDERATE]);
const TO_A_ROLE: Opening = (Mode::Mint, &[StartPod, FEDERATE, Wait(2)]);
const COPY_TO_A_ROLE: Opening = (Mode::Passthrough, &[StartPod, FEDERATE, Wait(2)]);
const UNFIT: Opening = (Mode::Mint, &[StartPod, Hinder(Some(Hindrance::UnfitConsumer)), FEDERATE, Wait(2)]);
const FROM_A_ROLE: Opening = (Mode::Federate, &[StartPod, SetMode(Mode::Mint)]);
const ROLE_DRAINED: Opening = (Mode::Federate, &[StartPod, SetMode(Mode::Mint), Wait(2), RollOut]);

/// The number of steps tried, or the first broken promise and the way to it.
fn check(plan: Plan, (mode, opening): Opening, events: usize) -> Result<usize, (Breach, String)> {
    let (mut search, mut world) = (Search::new(plan), World::new(mode));
    let opened = opening.iter().try_for_each(|event| search.run(&mut world).map(|_| world.suffer(*event)));
    search.trail.clear();
    opened.and_then(|()| search.explore(world, events)).map(|()| search.steps).map_err(|breach| {
        let trail: Vec<String> = search.trail.iter().map(|it| format!("{it:?}")).collect();
        (breach, format!("{mode:?} {opening:?}\n{}", trail.join("\n")))
    })
}

fn holds_after(openings: &[Opening], more_events: usize) {
    let events =
        std::env::var("KEYTURN_MODEL_EVENTS").map_or(1, |text| text.parse().expect("a number")) + more_events;
    for opening in openings {
        match check(plan, *opening, events) {
            Ok(steps) => println!("{steps} steps with up to {events} events after {opening:?}"),
            Err((breach, trail)) => panic!("{breach:?} after {trail}"),
        }
    }
}

#[test]
fn the_promises_hold_while_a_credential_is_being_replaced() {
    holds_after(&[ROTATING, REVOKING, MOVING, TO_A_COPY, TO_TOKENS, CONVERTING], 0);
}

/// With a second event, the Secret in use is deleted between two edits that the controller sees as one. That cannot
/// be told from a revocation.
#[test]
fn a_third_quick_edit_of_the_secret_ref_revokes_no_key() {
    assert_eq!(check(plan, MOVING_BACK, 1).err(), None);
}

#[test]
fn the_promises_hold_for_a_disabled_key_and_a_leaked_one() {
    holds_after(&[DISABLED, DISABLED_WHOLE, REENABLED, IN_USE, LEAKED], 0);
}

#[test]
fn the_promises_hold_for_a_first_key_and_at_rest() {
    holds_after(&[NEW, AT_REST], 1);
}

#[test]
fn the_promises_hold_when_an_old_key_is_about_to_go() {
    holds_after(&[DRAINED], 1);
}

#[test]
fn the_promises_hold_in_a_pause_and_around_a_window() {
    holds_after(&[PAUSED, PAUSED_MIDWAY, IN_WINDOW, WINDOW_MISSED], 0);
}

#[test]
fn the_promises_hold_for_a_role() {
    holds_after(&[FIRST_ROLE, FEDERATED, ROLE_MOVING, ROLE_MOVING_BACK], 0);
}

#[test]
fn the_promises_hold_on_the_way_to_a_role_and_back() {
    holds_after(&[MAKING_A_ROLE, TO_A_ROLE, COPY_TO_A_ROLE, UNFIT, FROM_A_ROLE, ROLE_DRAINED], 0);
}

fn breach_of(planted: Plan, opening: Opening) -> Breach {
    (1..=2).find_map(|events| check(planted, opening, events).err()).expect("the planted bug is found").0
}

/// The plan for a view that has been tampered with.
fn plan_as_if(seen: &Observed, tamper: impl FnOnce(&mut Observed)) -> Step {
    let mut seen = seen.clone();
    tamper(&mut seen);
    plan(&seen)
}

#[test]
fn acting_on_a_stale_cache_is_found() {
    let about_to_delete = (Mode::Mint, &[StartPod, Rotate, DenyExtras, StartPod, EndPod(0)][..]);
    let breach = breach_of(|seen| plan_as_if(seen, |seen| seen.learned.is_confirmed = true), about_to_delete);
    assert_eq!(breach, Breach::KeyTakenFromHolder);
}

#[test]
fn overlooking_the_pods_of_a_former_secret_is_found() {
    let blind = |seen: &Observed| {
        plan_as_if(seen, |seen| seen.learned.pods.iter_mut().for_each(|(pods, _)| pods.former.clear()))
    };
    assert_eq!(breach_of(blind, MOVING), Breach::SecretTakenFromPod);
}

#[test]
fn deleting_a_key_that_seems_lost_without_a_look_at_the_pods_is_found() {
    let hasty =
        |seen: &Observed| match seen.ledger.retiring.iter().find(|it| matches!(it.when, When::Lost(_))) {
            Some(lost) if !seen.is_retired(&lost.item) => Step::Retire(lost.item.clone()),
            _ => plan(seen),
        };
    assert_eq!(breach_of(hasty, DRAINED), Breach::KeyTakenFromHolder);
}

#[test]
fn keeping_the_old_start_of_an_overlap_across_a_publication_is_found() {
    let forgetful = |seen: &Observed| match plan(seen) {
        Step::Save(next) if next == (Ledger { published: None, ..seen.ledger.clone() }) => {
            plan_as_if(seen, |seen| seen.ledger.published = None)
        }
        step => step,
    };
    assert_eq!(breach_of(forgetful, TO_TOKENS), Breach::KeyTakenFromHolder);
}

#[test]
fn minting_with_no_note_of_it_is_found() {
    let careless = |seen: &Observed| match plan(seen) {
        Step::Note(note) if note.minted && seen.is_noted && !seen.note.minted => {
            plan_as_if(seen, |seen| seen.note.minted = true)
        }
        step => step,
    };
    assert_eq!(breach_of(careless, CONVERTING), Breach::Leak);
}

#[test]
fn taking_a_keys_age_from_the_secret_is_found() {
    let gullible = |seen: &Observed| {
        let claimed = seen.secret.as_ref().and_then(|secret| secret.claimed_birth);
        plan_as_if(seen, |seen| {
            let keys = seen.learned.listing.iter_mut().flat_map(|listing| &mut listing.keys).flatten();
            keys.filter(|_| seen.ledger.is_empty()).for_each(|key| key.created = claimed.or(key.created));
        })
    };
    assert_eq!(breach_of(gullible, ROTATING), Breach::RotationPostponed);
}

#[test]
fn trusting_a_kubelets_cache_is_found() {
    let trusting = |seen: &Observed| plan_as_if(seen, |seen| seen.kubelet_lag = Duration::ZERO);
    let rolled_out_at_once = (Mode::Mint, &[StartPod, Rotate, StartLaggingPod][..]);
    assert_eq!(breach_of(trusting, rolled_out_at_once), Breach::KeyTakenFromHolder);
}

#[test]
fn publishing_a_key_that_has_not_spread_is_found() {
    let hasty = |seen: &Observed| plan_as_if(seen, |seen| seen.rules.propagation = Duration::ZERO);
    assert_eq!(breach_of(hasty, ROTATING), Breach::KeyPublishedTooSoon);
}

#[test]
fn ignoring_the_clouds_record_of_use_is_found() {
    let deaf = |seen: &Observed| plan_as_if(seen, |seen| seen.rules.unrecorded_use = None);
    let used_late =
        (Mode::Mint, &[StartPod, Rotate, Wait(2), RollOut, Reenable, Wait(94), UseOutside(0), Wait(10)][..]);
    assert_eq!(breach_of(deaf, used_late), Breach::KeyTakenFromOutsider);
}

#[test]
fn deleting_a_key_that_was_never_disabled_is_found() {
    let rash = |seen: &Observed| plan_as_if(seen, |seen| seen.rules.can_disable = false);
    assert_eq!(breach_of(rash, DRAINED), Breach::NoWayBack);
}

#[test]
fn disabling_a_key_again_that_was_just_enabled_is_found() {
    let stubborn = |seen: &Observed| match seen.pending().reenable {
        Some(_) => plan(seen),
        None => plan_as_if(seen, |seen| seen.ledger.reenabled = None),
    };
    assert_eq!(breach_of(stubborn, REENABLED), Breach::OverlapCutShort);
}

#[test]
fn answering_a_revocation_before_the_ledger_has_it_is_found() {
    let glib = |seen: &Observed| match seen.pending().revoke {
        Some(_) => Step::Note(Note { answered: seen.orders.clone(), ..seen.note.clone() }),
        None => plan(seen),
    };
    assert_eq!(breach_of(glib, (Mode::Mint, &[StartPod, Revoke])), Breach::RevocationMissed);
}

#[test]
fn ignoring_a_pause_or_a_window_is_found() {
    let restless = |seen: &Observed| {
        plan_as_if(seen, |seen| seen.policy.iter_mut().for_each(|it| (it.paused, it.window) = (false, None)))
    };
    assert_eq!(breach_of(restless, PAUSED), Breach::PauseIgnored);
    assert_eq!(breach_of(restless, WINDOW_MISSED), Breach::WindowIgnored);
}

#[test]
fn pausing_a_revocation_is_found() {
    let frozen = |seen: &Observed| match plan(seen) {
        Step::Save(_) if seen.is_paused() => Step::Stop(Some(step::Wait::Paused)),
        other => other,
    };
    assert_eq!(breach_of(frozen, (Mode::Mint, &[StartPod, Pause, Revoke])), Breach::RepairHeldBack);
}

#[test]
fn overlooking_an_unfit_consumer_is_found() {
    let blind = |seen: &Observed| plan_as_if(seen, |seen| seen.role.consumers_fit = Some(true));
    assert_eq!(breach_of(blind, UNFIT), Breach::RolePublishedTooSoon);
}

#[test]
fn making_a_role_with_no_note_of_it_is_found() {
    let careless = |seen: &Observed| plan_as_if(seen, |seen| seen.role.name = None);
    assert_eq!(breach_of(careless, MAKING_A_ROLE), Breach::Leak);
}

#[test]
fn deleting_a_role_without_a_look_at_the_pods_is_found() {
    let blind = |seen: &Observed| {
        plan_as_if(seen, |seen| seen.learned.pods.iter_mut().for_each(|(pods, _)| pods.current.clear()))
    };
    assert_eq!(breach_of(blind, FROM_A_ROLE), Breach::RoleTakenFromPod);
}

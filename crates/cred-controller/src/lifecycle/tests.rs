//! The history's length, deadlines, what a policy's limit does to a pause and to `reenable`, and what a role waits for.

use std::time::Duration;

use jiff::Timestamp;
use keyturn_clouds::{CloudKey, KeyRules};
use keyturn_common::Key;
use keyturn_rules::ledger::{Item, Reason, When};
use keyturn_rules::note::Note;
use keyturn_rules::policy::Policy;

use super::desired::Desired;
use super::history::History;
use super::observed::{Learned, Listing, Observed, Target};
use super::plan::plan;
use super::role::Role;
use super::step::{Answer, RoleStep, Step, Wait};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn key(id: &str, created: i64, active: bool) -> CloudKey {
    CloudKey { id: id.to_owned(), active, created: Some(at(created)) }
}

/// A request at rest under a limit of 1000 s, whose Secret holds the first of these keys.
fn request(now: i64, keys: Vec<CloudKey>) -> Observed {
    let (target, limit) = (Key::new("n", "s"), Some(Duration::from_secs(1000)));
    let secret = Target {
        key: Some(keys[0].id.clone()),
        has_credential: true,
        is_described: true,
        ..Default::default()
    };
    let listing = Listing { keys: Some(keys), ..Default::default() };
    Observed {
        now: at(now),
        desired: Desired::Minted,
        note: Note { secret: Some(target.clone()), minted: true, ..Default::default() },
        target,
        policy: Some(Policy { max_age: limit, limit, ..Default::default() }),
        kubelet_lag: Duration::ZERO,
        orders: Default::default(),
        is_deleted: false,
        is_edited: false,
        is_noted: true,
        has_root: true,
        rules: KeyRules { limit: 2, can_disable: true, ..Default::default() },
        has_identity: true,
        has_application: false,
        role: Default::default(),
        secret: Some(secret),
        is_hand_made: false,
        others: Vec::new(),
        own: None,
        ledger: Default::default(),
        learned: Learned { is_confirmed: true, listing: Some(listing), ..Default::default() },
        memory: Default::default(),
    }
}

#[test]
fn the_history_keeps_the_ten_newest_keys() {
    let mut history = History::default();
    for number in 1..=12 {
        let seen = request(number, vec![key(&number.to_string(), number, true)]);
        history.update(&Observed { is_edited: true, ..seen });
    }
    let ids = Vec::from_iter(history.0.iter().map(|key| key.id.as_str()));
    assert_eq!(ids, ["12", "11", "10", "9", "8", "7", "6", "5", "4", "3"]);
    assert_eq!((history.0[0].retired, history.0[1].retired), (None, Some(at(12))));
}

#[test]
fn a_pause_ends_when_the_key_reaches_the_limit() {
    let step_at = |now| {
        let mut seen = request(now, vec![key("k", 0, true)]);
        seen.policy.as_mut().unwrap().paused = true;
        seen.policy.as_mut().unwrap().max_age = Some(Duration::from_secs(500));
        plan(&seen)
    };
    assert_eq!(step_at(999), Step::Stop(Some(Wait::Paused)));
    assert!(matches!(step_at(1000), Step::Save(next) if next.reason == Some(Reason::Age)));
}

#[test]
fn reenable_brings_back_no_key_that_is_past_the_limit() {
    let step_at = |now| {
        let mut seen = request(now, vec![key("new", 900, true), key("old", 0, false)]);
        seen.ledger.set(Item::Key("old".into()), When::Disabled(at(950)));
        seen.orders.reenable = Some("1".into());
        plan(&seen)
    };
    assert_eq!(step_at(999), Step::Enable("old".into()));
    assert!(matches!(step_at(1000), Step::Note(note) if note.answered.reenable.is_some()));
}

#[test]
fn a_deadline_that_passes_during_the_last_step_still_wakes_the_request() {
    let mut seen = request(500, vec![key("a", 0, true)]);
    let (last, due) = (plan(&seen), seen.deadlines().min().unwrap());
    assert_eq!(last, Step::Stop(None));
    seen.advance(&last, at(2000));
    assert_eq!(seen.deadlines().min(), Some(due));
}

#[test]
fn a_lost_key_is_disabled_with_its_identity_like_any_other() {
    let mut seen = request(500, vec![key("lost", 400, true)]);
    seen.desired = Desired::RootCopy;
    seen.secret = Some(Target { has_credential: true, ..Default::default() });
    seen.ledger.set(Item::Key("lost".into()), When::Lost(at(400)));
    let Step::Save(next) = plan(&seen) else { panic!("{:?}", plan(&seen)) };
    assert_eq!(
        [&Item::Key("lost".into()), &Item::Identity].map(|it| next.when(it)),
        [None, Some(When::Drained)]
    );
}

/// A request with a key, whose role is noted and whose consumers are fit.
fn wanting_a_role() -> Observed {
    let (mut seen, name) = (request(500, vec![key("k", 0, true)]), Some("r".to_owned()));
    seen.note.role = name.clone();
    seen.role =
        Role { is_wanted: true, has_issuer: true, consumers_fit: Some(true), name, ..Default::default() };
    seen
}

#[test]
fn a_role_replaces_a_key_only_after_the_propagation_time_and_a_trial() {
    let (mut seen, grant) = (wanting_a_role(), Step::Role(RoleStep::Grant(Vec::new())));
    (seen.rules.propagation, seen.role.needs_trial) = (Duration::from_secs(10), true);
    assert_eq!(plan(&seen), grant);
    seen.learn(&grant, Answer::Role { is_changed: true, created: None });
    assert_eq!((plan(&seen), seen.deadlines().min()), (Step::Stop(Some(Wait::Role)), Some(at(510))));
    seen.now = at(510);
    let (trial, mut refused) = (Step::Role(RoleStep::Try), seen.clone());
    assert_eq!(plan(&seen), trial);
    seen.learn(&trial, Answer::Done);
    assert_eq!(plan(&seen), Step::Role(RoleStep::TakeOver));
    refused.learn(&trial, Answer::Hindered { is_unanswered: false });
    refused.orders.rotate = Some("1".into());
    assert!(matches!(plan(&refused), Step::Save(next) if next.reason == Some(Reason::Demand)));
}

#[test]
fn a_role_that_cannot_be_kept_in_order_keeps_the_old_key_only_until_it_is_revoked() {
    // A stale issuer, and then a bad spec or a policy's denial.
    for is_hindered in [false, true] {
        let mut seen = wanting_a_role();
        seen.desired = Desired::Federated;
        seen.role = Role {
            is_recorded: true,
            has_issuer: false,
            granted: Some(Vec::new()),
            is_hindered,
            ..seen.role
        };
        seen.secret =
            Some(Target { has_credential: true, is_unminted: true, is_token: true, ..Default::default() });
        seen.ledger.drain(Item::Identity);
        (seen.ledger.reason, seen.ledger.published) = (Some(Reason::ModeChange), Some(at(400)));
        seen.learned.found = Some(Some(vec![key("k", 0, true)]));
        assert_eq!(plan(&seen), Step::Stop(Some(Wait::Role)));

        seen.orders.revoke = Some("1".into());
        for _ in ["the ledger", "the note"] {
            let write = plan(&seen);
            assert!(matches!(write, Step::Save(_) | Step::Note(_)), "{write:?}");
            seen.learn(&write, Answer::Done);
        }
        assert_eq!(plan(&seen), Step::Retire(Item::Identity));
    }
}

#[test]
fn another_name_for_the_role_is_noted_before_it_is_used() {
    let mut seen = wanting_a_role();
    seen.learn(&Step::Role(RoleStep::Grant(Vec::new())), Answer::Elsewhere("hashed".into()));
    assert!(matches!(plan(&seen), Step::Note(note) if note.role.as_deref() == Some("hashed")));
}

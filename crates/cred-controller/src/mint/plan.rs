//! The next step for one identity's keys, as a pure function of what the cluster and the cloud hold.
//!
//! A rotation runs: begin, create and stage, publish, stamp, retire, finish. Each step leaves a
//! state from which this function finds the next, so a crash anywhere is only a pause.

use keyturn_clouds::CloudKey;

use super::record::{Reason, Record};
use super::state::State;

/// What the request's Secret holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Held {
    NoSecret,
    /// Nothing that works.
    Broken,
    /// A credential that is not this identity's, and that may well work.
    Foreign,
    /// A working key of this identity.
    Good(String),
}

pub struct Seen<'a> {
    pub held: &'a Held,
    pub state: Option<&'a State>,
    pub record: Option<&'a Record>,
    /// The id of the record's key, and whether that can still come to work.
    pub staged: Option<(&'a str, bool)>,
    pub keys: &'a [CloudKey],
    pub key_limit: usize,
    pub due: Option<Reason>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Rest,
    /// Nobody can hold a key yet, so there is nothing to stage or to wait for.
    FirstKey,
    Begin(Reason),
    /// The Secret's key has replaced these and there is no record of it: wait for consumers all the same.
    Resume(Vec<String>),
    /// A key that nobody was given, or the one that must make room.
    DeleteKey(String),
    CreateKey,
    /// The Secret was deleted after the staged key may have been seen.
    RevokeAgain,
    /// With `verify`, only once the cloud accepts the key.
    Publish {
        verify: bool,
    },
    Stamp,
    Retire,
    Finish,
}

pub fn plan(seen: &Seen<'_>) -> Step {
    match seen.record.filter(|record| record.reason != Reason::ModeChange) {
        None => at_rest(seen),
        Some(record) => match seen.staged {
            None => before_staging(seen, record),
            Some((id, _)) if seen.holds(id) => after_publishing(seen, record, id),
            // Someone else, such as the Go operator after a hand-back, has put in a newer key.
            Some(_) if matches!(seen.held, Held::Good(id) if !record.old.contains(id)) => Step::Finish,
            Some((_, false)) => Step::Begin(record.reason),
            Some(_) if *seen.held == Held::NoSecret && !record.again && may_have_been_seen(record) => {
                Step::RevokeAgain
            }
            Some(_) => Step::Publish { verify: matches!(seen.held, Held::Good(_) | Held::Foreign) },
        },
    }
}

/// A revocation's own Secret is absent until the staged key is published.
fn may_have_been_seen(record: &Record) -> bool {
    record.published.is_some() || record.reason != Reason::Revocation
}

impl Seen<'_> {
    fn holds(&self, id: &str) -> bool {
        matches!(self.held, Held::Good(held) if held == id)
    }

    fn others(&self) -> impl Iterator<Item = &CloudKey> {
        self.keys.iter().filter(|key| !self.holds(&key.id))
    }

    /// Whether the Secret is known to have held this key.
    fn was_published(&self, id: &String) -> bool {
        self.state
            .is_some_and(|state| state.key == *id || state.rotation.iter().flatten().any(|old| old == id))
    }
}

fn at_rest(seen: &Seen<'_>) -> Step {
    match seen.held {
        Held::NoSecret | Held::Broken if seen.keys.is_empty() => Step::FirstKey,
        Held::NoSecret => Step::Begin(Reason::Revocation),
        Held::Broken => Step::Begin(Reason::Repair),
        Held::Foreign => Step::Begin(Reason::Conversion),
        Held::Good(_) => {
            let replaced: Vec<String> =
                seen.others().map(|key| key.id.clone()).filter(|id| seen.was_published(id)).collect();
            match seen.others().next() {
                _ if !replaced.is_empty() => Step::Resume(replaced),
                Some(stray) => Step::DeleteKey(stray.id.clone()),
                None => seen.due.map_or(Step::Rest, Step::Begin),
            }
        }
    }
}

fn before_staging(seen: &Seen<'_>, record: &Record) -> Step {
    let stray = seen.others().find(|key| !record.old.contains(&key.id));
    let least_needed =
        || seen.others().max_by_key(|key| (!key.active, !seen.was_published(&key.id), key.created));
    match stray.or_else(|| least_needed().filter(|_| seen.keys.len() >= seen.key_limit)) {
        Some(key) => Step::DeleteKey(key.id.clone()),
        None => Step::CreateKey,
    }
}

fn after_publishing(seen: &Seen<'_>, record: &Record, id: &str) -> Step {
    let state = seen.state.filter(|state| state.key == id);
    let nothing_replaced = record.old.is_empty() && seen.others().next().is_none();
    match state {
        None => Step::Publish { verify: false },
        Some(state) if state.rotation.is_none() => Step::Finish,
        Some(_) if record.published.is_none() && !nothing_replaced => Step::Stamp,
        Some(_) => Step::Retire,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    /// Keys are letters, oldest first; a capital is inactive.
    #[derive(Default)]
    struct Case {
        keys: &'static str,
        state: Option<(&'static str, Option<&'static str>)>,
        record: Option<Record>,
        staged: Option<(&'static str, bool)>,
        due: Option<Reason>,
    }

    fn ids(letters: &str) -> Vec<String> {
        letters.chars().map(|letter| letter.to_lowercase().to_string()).collect()
    }

    fn record(reason: Reason, old: &str, published: bool) -> Option<Record> {
        let record = Record::new(Default::default(), "user", reason, ids(old), None);
        Some(Record { published: published.then_some(Timestamp::UNIX_EPOCH), ..record })
    }

    fn good(id: &str) -> Held {
        Held::Good(id.into())
    }

    fn step(held: Held, case: Case) -> Step {
        let key = |((id, letter), second): ((String, char), i64)| CloudKey {
            id,
            active: letter.is_lowercase(),
            created: Timestamp::from_second(second).ok(),
        };
        let keys: Vec<CloudKey> =
            ids(case.keys).into_iter().zip(case.keys.chars()).zip(0..).map(key).collect();
        let state = case.state.map(|(key, rotation)| State {
            v: 1,
            identity: "user".into(),
            key: key.into(),
            digest: String::new(),
            created: Timestamp::UNIX_EPOCH,
            trigger: None,
            rotation: rotation.map(ids),
        });
        let (state, record) = (state.as_ref(), case.record.as_ref());
        plan(&Seen {
            held: &held,
            state,
            record,
            staged: case.staged,
            keys: &keys,
            key_limit: 2,
            due: case.due,
        })
    }

    #[test]
    fn a_rotation_publishes_before_it_revokes() {
        let (demand, staged) = (|published| record(Reason::Demand, "a", published), Some(("b", true)));
        let before = || Case { keys: "a", state: Some(("a", None)), ..Default::default() };
        let after = || Case { keys: "ab", state: Some(("b", Some("a"))), staged, ..Default::default() };
        assert_eq!(step(good("a"), before()), Step::Rest);
        assert_eq!(
            step(good("a"), Case { due: Some(Reason::Demand), ..before() }),
            Step::Begin(Reason::Demand)
        );
        assert_eq!(step(good("a"), Case { record: demand(false), ..before() }), Step::CreateKey);
        assert_eq!(
            step(good("a"), Case { keys: "ab", record: demand(false), staged, ..before() }),
            Step::Publish { verify: true }
        );
        assert_eq!(step(good("b"), Case { record: demand(false), ..after() }), Step::Stamp);
        assert_eq!(step(good("b"), Case { record: demand(true), ..after() }), Step::Retire);
        assert_eq!(
            step(good("b"), Case { keys: "b", state: Some(("b", None)), record: demand(true), ..after() }),
            Step::Finish
        );
    }

    #[test]
    fn the_key_in_use_is_never_the_one_that_makes_room() {
        let full = |keys, old, state| Case {
            keys,
            state,
            record: record(Reason::Repair, old, false),
            ..Default::default()
        };
        assert_eq!(step(good("b"), full("ab", "b", None)), Step::DeleteKey("a".into()));
        assert_eq!(step(Held::NoSecret, full("ab", "a", None)), Step::DeleteKey("b".into()));
        assert_eq!(step(Held::Broken, full("ab", "ab", Some(("b", None)))), Step::DeleteKey("a".into()));
        assert_eq!(step(Held::Broken, full("Ab", "ab", Some(("a", None)))), Step::DeleteKey("a".into()));
    }

    #[test]
    fn a_replaced_key_outlives_a_lost_record_but_a_stray_does_not() {
        let two = |state| Case { keys: "ab", state: Some(state), ..Default::default() };
        assert_eq!(step(good("b"), two(("b", Some("a")))), Step::Resume(ids("a")));
        assert_eq!(step(good("b"), two(("a", None))), Step::Resume(ids("a")));
        assert_eq!(step(good("b"), two(("b", None))), Step::DeleteKey("a".into()));
    }

    #[test]
    fn a_rotation_that_another_key_has_overtaken_is_dropped() {
        let record = record(Reason::Demand, "a", true);
        let overtaken = Case { keys: "c", record, staged: Some(("b", true)), ..Default::default() };
        assert_eq!(step(good("c"), overtaken), Step::Finish);
    }

    #[test]
    fn a_deleted_secret_revokes_every_key_that_it_may_have_held() {
        let staged = |record| Case { keys: "ab", record, staged: Some(("b", true)), ..Default::default() };
        assert_eq!(step(Held::NoSecret, Case::default()), Step::FirstKey);
        assert_eq!(
            step(Held::NoSecret, Case { keys: "a", ..Default::default() }),
            Step::Begin(Reason::Revocation)
        );
        assert_eq!(
            step(Held::NoSecret, staged(record(Reason::Revocation, "a", false))),
            Step::Publish { verify: false }
        );
        assert_eq!(step(Held::NoSecret, staged(record(Reason::Age, "a", true))), Step::RevokeAgain);
    }
}

//! Graces that end on their own. Whoever asks the clock a question also sets the next deadline.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use keyturn_common::Key;
use keyturn_common::lease::Sighting;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Now {
    pub wall: Timestamp,
    pub instant: Instant,
}

/// What one pass leaves for the next.
#[derive(Default)]
pub struct Timers {
    /// The time of the first pass.
    began: Option<Instant>,
    /// When the grace of each present trouble ends. A trouble that is not a request's has no namespace.
    ends: BTreeMap<Key, Instant>,
    /// When the grace of the present refusal ends. It is apart, since the others must outlast it unasked.
    refusal_ends: Option<Instant>,
}

impl Timers {
    /// The end of the grace, while a refusal is within it.
    pub(super) fn refusal_grace(&mut self, refused: bool, grace: Duration, now: Instant) -> Option<Instant> {
        self.refusal_ends = refused.then(|| self.refusal_ends.unwrap_or(now + grace));
        self.refusal_ends.filter(|end| now < *end)
    }
}

/// The time, during one pass. A trouble that is not asked about is over, and is forgotten.
pub(super) struct Clock<'a> {
    timers: &'a mut Timers,
    earlier: BTreeMap<Key, Instant>,
    now: Now,
    deadline: Option<Instant>,
}

impl<'a> Clock<'a> {
    pub fn new(timers: &'a mut Timers, now: Now) -> Self {
        Self { earlier: std::mem::take(&mut timers.ends), timers, now, deadline: None }
    }

    pub fn began(&self) -> Instant {
        self.timers.began.unwrap_or(self.now.instant)
    }

    pub fn is_live(&mut self, lease: &Sighting) -> bool {
        lease.expires().is_some_and(|expiry| !self.has_passed(expiry))
    }

    /// Whether the trouble has outlasted its grace. One that a previous leader `reported` gets no new one.
    pub fn has_lasted(&mut self, trouble: &Key, grace: Duration, reported: bool) -> bool {
        let grace = if reported && self.timers.began.is_none() { Duration::ZERO } else { grace };
        let latest = self.now.instant + grace;
        let end = self.earlier.get(trouble).map_or(latest, |end| latest.min(*end));
        self.timers.ends.insert(trouble.clone(), end);
        self.has_passed(end)
    }

    /// The same, for a trouble that states its start. A start in the future is not believed, and a later
    /// one, as when a failure changes its kind, begins no new grace.
    pub fn has_lasted_since(
        &mut self,
        trouble: &Key,
        start: Option<Timestamp>,
        grace: Duration,
        reported: bool,
    ) -> bool {
        let believed = start.filter(|start| *start <= self.now.wall);
        let Some(start) = believed else { return self.has_lasted(trouble, grace, reported) };
        let age = self.now.wall.duration_since(start).unsigned_abs();
        self.has_lasted(trouble, grace.saturating_sub(age), false)
    }

    fn has_passed(&mut self, time: Instant) -> bool {
        if time > self.now.instant {
            self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now.instant
    }

    /// The first moment at which an answer given in this pass would change.
    pub fn finish(self) -> Option<Instant> {
        self.timers.began.get_or_insert(self.now.instant);
        self.deadline
    }
}

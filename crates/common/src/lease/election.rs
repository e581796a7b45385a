//! The election, as a pure state machine.
//!
//! A term ends `renew_deadline` after its last write was *sent*. A rival waits the Lease's duration
//! after it *saw* that write. Since the deadline is the shorter, terms cannot overlap, whatever the
//! network delays and however far the wall clocks differ.

use std::time::Duration;

use tokio::time::Instant;

use super::identity;
use super::object::Lease;
use crate::duration;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Timings {
    /// How long others wait for a leader that has gone silent
    #[arg(long, env = "KEYTURN_LEASE_DURATION", default_value = "60s", value_parser = duration::parse)]
    pub lease_duration: Duration,
    /// How long a leader works on without a renewal
    #[arg(long, env = "KEYTURN_RENEW_DEADLINE", default_value = "40s", value_parser = duration::parse)]
    pub renew_deadline: Duration,
    /// How often a leader renews its Lease
    #[arg(long, env = "KEYTURN_RENEW_EVERY", default_value = "20s", value_parser = duration::parse)]
    pub renew_every: Duration,
}

impl Timings {
    /// Far below the deadline, so that a call that hangs leaves time for others.
    pub(super) fn attempt_timeout(&self) -> Duration {
        (self.renew_deadline / 4).min(Duration::from_secs(5))
    }

    fn retry_after(&self) -> Duration {
        (self.renew_every / 4).min(Duration::from_millis(500))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Until then, or until something is observed.
    Wait(Option<Instant>),
    /// Read the Lease: the last write failed, and may or may not have been applied.
    Read,
    Create,
    /// Write ourselves into this version of the Lease.
    Update(Lease),
}

enum Seen {
    Nothing,
    /// `free_at` is when any holder that we knew of must have stopped.
    Absent {
        free_at: Instant,
    },
    Present {
        lease: Lease,
        since: Instant,
    },
}

pub(super) struct Election {
    me: String,
    timings: Timings,
    seen: Seen,
    /// The newest revision seen. A watch can lag behind the answers to our own calls.
    revision: u64,
    /// When the write that began or last renewed our term was sent.
    renewed: Option<Instant>,
    /// A holder that is proven dead.
    dead: Option<String>,
    read_at: Option<Instant>,
    /// The watch has brought news since that read was asked for, so its answer may be the older of the two.
    read_overtaken: bool,
}

impl Election {
    pub fn new(me: String, timings: Timings) -> Self {
        Self {
            me,
            timings,
            seen: Seen::Nothing,
            revision: 0,
            renewed: None,
            dead: None,
            read_at: None,
            read_overtaken: false,
        }
    }

    pub fn lease(&self) -> Option<&Lease> {
        match &self.seen {
            Seen::Present { lease, .. } => Some(lease),
            _ => None,
        }
    }

    /// The Lease, if it names us.
    pub fn held(&self) -> Option<&Lease> {
        self.lease().filter(|lease| lease.holder() == Some(&self.me))
    }

    /// The end of our term, if we lead now.
    pub fn leads_until(&self, now: Instant) -> Option<Instant> {
        self.renewed.map(|renewed| renewed + self.timings.renew_deadline).filter(|until| now < *until)
    }

    pub fn next(&self, now: Instant) -> Step {
        let renewal =
            self.leads_until(now).and(self.renewed).map(|renewed| renewed + self.timings.renew_every);
        let (at, step) = match (&self.seen, self.read_at) {
            (_, Some(at)) => (at, Step::Read),
            (Seen::Nothing, _) => return Step::Wait(None),
            (Seen::Absent { .. }, _) if renewal.is_some() => (now, Step::Create),
            (Seen::Absent { free_at }, _) => (*free_at, Step::Create),
            (Seen::Present { lease, since }, _) => {
                let at = match lease.holder() {
                    Some(holder) if holder == self.me => renewal.unwrap_or(now),
                    Some(holder) if !self.is_dead(holder) => *since + lease.duration(),
                    _ => now,
                };
                (at, Step::Update(lease.clone()))
            }
        };
        if at <= now { step } else { Step::Wait(Some(at)) }
    }

    fn is_dead(&self, holder: &str) -> bool {
        let our_predecessor = identity::pod(holder).is_some_and(|pod| identity::pod(&self.me) == Some(pod));
        our_predecessor || self.dead.as_deref() == Some(holder)
    }

    /// The watch showed the Lease, or its deletion, at this revision (0 if unknown).
    pub fn watched(&mut self, revision: u64, lease: Option<Lease>, now: Instant) {
        if revision == 0 || revision > self.revision {
            self.revision = self.revision.max(revision);
            self.read_overtaken |= revision != 0 && self.read_at.is_some();
            self.see(lease, now);
        }
    }

    /// A live read returned this.
    pub fn read(&mut self, lease: Option<Lease>, now: Instant) {
        self.read_at = None;
        let is_older = lease.as_ref().map_or(0, Lease::revision) < self.revision;
        if std::mem::take(&mut self.read_overtaken) && is_older {
            return;
        }
        // Not the greater of the two: revisions go back when etcd is restored.
        self.revision = lease.as_ref().map_or(self.revision, Lease::revision);
        self.see(lease, now);
    }

    /// Our write, sent at `sent`, was accepted.
    pub fn wrote(&mut self, lease: Lease, sent: Instant, now: Instant) {
        if lease.revision() >= self.revision {
            self.read(Some(lease), now);
        }
        if self.held().is_some() {
            self.renewed = Some(sent);
        }
    }

    /// A call failed. After a conflict the truth is one read away; otherwise pause first.
    pub fn failed(&mut self, conflict: bool, now: Instant) {
        self.read_at = Some(if conflict { now } else { now + self.timings.retry_after() });
    }

    pub fn proven_dead(&mut self, holder: String) {
        self.dead = Some(holder);
    }

    fn see(&mut self, lease: Option<Lease>, now: Instant) {
        self.seen = match (lease, &self.seen) {
            (None, Seen::Nothing) => Seen::Absent { free_at: now },
            (None, Seen::Present { lease, .. }) => Seen::Absent { free_at: now + lease.duration() },
            (None, Seen::Absent { .. }) => return,
            (Some(new), Seen::Present { lease, .. }) if new == *lease => return,
            (Some(lease), _) => {
                if lease.holder() != Some(&self.me) {
                    self.renewed = None;
                }
                Seen::Present { lease, since: now }
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ME: &str = "pod_uid_keyturn-2";

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn lease(revision: u64, holder: &str, duration: u64) -> Lease {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": duration, "renewTime": "1999-01-01T00:00:00Z"});
        serde_json::from_value(json!({"metadata": {"resourceVersion": revision.to_string()}, "spec": spec}))
            .unwrap()
    }

    fn seeing(lease: Option<Lease>) -> (Election, Instant) {
        let timings =
            Timings { lease_duration: seconds(60), renew_deadline: seconds(40), renew_every: seconds(20) };
        let (mut election, now) = (Election::new(ME.into(), timings), Instant::now());
        election.read(lease, now);
        (election, now)
    }

    #[test]
    fn a_standby_waits_the_leases_own_duration_whatever_its_timestamps_say() {
        let (election, now) = seeing(Some(lease(1, "go-operator", 360)));
        assert_eq!(election.next(now), Step::Wait(Some(now + seconds(360))));
        assert!(matches!(election.next(now + seconds(360)), Step::Update(_)));
    }

    #[test]
    fn a_released_lease_and_that_of_our_predecessor_are_taken_at_once() {
        for holder in ["", "pod_uid_keyturn-1"] {
            let (election, now) = seeing(Some(lease(1, holder, 60)));
            assert!(matches!(election.next(now), Step::Update(_)), "{holder}");
        }
        let (election, now) = seeing(Some(lease(1, "pod_other-uid_keyturn-1", 60)));
        assert!(matches!(election.next(now), Step::Wait(_)));
    }

    #[test]
    fn a_deleted_lease_is_recreated_by_its_holder_and_waited_out_by_a_standby() {
        let (mut leader, now) = seeing(None);
        assert_eq!(leader.next(now), Step::Create);
        leader.wrote(lease(1, ME, 60), now, now);
        leader.watched(2, None, now);
        assert_eq!(leader.next(now), Step::Create);

        let (mut standby, now) = seeing(Some(lease(1, "other", 60)));
        standby.watched(2, None, now);
        assert_eq!(standby.next(now), Step::Wait(Some(now + seconds(60))));
    }

    #[test]
    fn a_slow_read_does_not_undo_a_release_that_the_watch_has_shown() {
        let (mut election, now) = seeing(Some(lease(5, "other", 60)));
        election.failed(true, now);
        assert_eq!(election.next(now), Step::Read);
        election.watched(6, Some(lease(6, "", 60)), now);
        election.read(Some(lease(5, "other", 60)), now);
        assert_eq!(election.next(now), Step::Update(lease(6, "", 60)));

        // With no such news, an older revision means that etcd was restored.
        election.failed(true, now);
        election.read(Some(lease(2, "other", 60)), now);
        assert_eq!(election.next(now), Step::Wait(Some(now + seconds(60))));
    }

    #[test]
    fn a_term_ends_at_the_deadline_or_with_another_holder_but_not_with_old_news() {
        let (mut election, now) = seeing(None);
        election.wrote(lease(5, ME, 60), now, now + seconds(3));
        assert_eq!(election.next(now + seconds(3)), Step::Wait(Some(now + seconds(20))));
        assert_eq!(election.leads_until(now + seconds(40)), None);
        election.watched(4, Some(lease(4, "other", 60)), now);
        assert_eq!(election.leads_until(now), Some(now + seconds(40)));
        election.watched(6, Some(lease(6, "other", 60)), now);
        assert_eq!(election.leads_until(now), None);
    }
}

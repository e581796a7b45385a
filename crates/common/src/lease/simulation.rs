//! Seeded schedules of delays, lost calls and answers, freezes, crashes and a deleted Lease.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::election::{Election, Step, Timings};
use super::object::Lease;

const TICK: Duration = Duration::from_millis(500);
const SAFE: Timings = Timings {
    lease_duration: Duration::from_secs(12),
    renew_deadline: Duration::from_secs(8),
    renew_every: Duration::from_secs(4),
};

#[derive(Default)]
struct Server {
    lease: Option<Lease>,
    history: Vec<Option<Lease>>,
}

impl Server {
    fn store(&mut self, mut lease: Option<Lease>) -> Option<Lease> {
        if let Some(lease) = &mut lease {
            lease.metadata.resource_version = Some((self.history.len() + 1).to_string());
        }
        self.history.push(lease.clone());
        self.lease.clone_from(&lease);
        lease
    }

    /// A blank Lease has revision 0, so a create is conditional on absence.
    fn write(&mut self, lease: Lease) -> Option<Lease> {
        let current = self.lease.as_ref().map_or(0, Lease::revision);
        if current == lease.revision() { self.store(Some(lease)) } else { None }
    }
}

enum Call {
    Sent(Option<Lease>, Instant),
    Wrote(Option<Lease>, Instant),
    Read(Option<Lease>),
}

struct Replica {
    name: String,
    election: Election,
    watched: usize,
    call: Option<Call>,
    frozen_for: u32,
}

struct World {
    random: fastrand::Rng,
    timings: Timings,
    server: Server,
    replicas: Vec<Replica>,
    /// Writes whose senders gave up, and that may arrive at any time.
    strays: VecDeque<Lease>,
    now: Instant,
    may_delete: bool,
}

impl World {
    fn new(seed: u64, timings: Timings) -> Self {
        let (random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
        // A process that never saw the Lease creates it, so deletions are safe only without fresh starts.
        let may_delete = seed.is_multiple_of(4);
        let (server, strays) = (Server::default(), VecDeque::new());
        let mut world = Self { random, timings, server, replicas: Vec::new(), strays, now, may_delete };
        world.replicas = (0..3).map(|pod| world.start(pod)).collect();
        world
    }

    fn start(&mut self, pod: usize) -> Replica {
        let name = format!("pod{pod}_uid{pod}_keyturn-{}", self.random.u64(..));
        let mut election = Election::new(name.clone(), self.timings);
        election.read(self.server.lease.clone(), self.now);
        Replica { name, election, watched: self.server.history.len(), call: None, frozen_for: 0 }
    }

    fn leaders(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.election.leads_until(self.now).is_some()).count()
    }

    fn disturb(&mut self) {
        let pod = self.random.usize(..3);
        match self.random.u32(..60) {
            0 | 1 => self.replicas[pod].frozen_for = self.random.u32(..50),
            2 | 3 if !self.may_delete => {
                let fresh = self.start(pod);
                let dead = std::mem::replace(&mut self.replicas[pod], fresh);
                match (self.random.u8(..3), dead.election.held()) {
                    (0, Some(lease)) => drop(self.server.write(lease.released())),
                    (1, _) => self.replicas[(pod + 1) % 3].election.proven_dead(dead.name),
                    _ => {}
                }
                if let Some(Call::Sent(Some(lease), _)) = dead.call {
                    self.strays.push_back(lease);
                }
            }
            4 if self.may_delete && self.all_know_the_lease() && !self.server.history.contains(&None) => {
                self.strays.retain(|lease| lease.revision() != 0);
                self.server.store(None);
            }
            5..10 => drop(self.strays.pop_front().and_then(|lease| self.server.write(lease))),
            _ => {}
        }
    }

    fn all_know_the_lease(&self) -> bool {
        self.replicas.iter().all(|replica| replica.election.lease().is_some() && replica.call.is_none())
    }

    fn step(&mut self, pod: usize, faults: bool) {
        let (replica, now) = (&mut self.replicas[pod], self.now);
        let mut chance = |in_ten: u8| faults && self.random.u8(..10) < in_ten;
        if replica.frozen_for > 0 {
            replica.frozen_for -= 1;
            return;
        }
        while replica.watched < self.server.history.len() && !chance(6) {
            replica.watched += 1;
            replica.election.watched(
                replica.watched as u64,
                self.server.history[replica.watched - 1].clone(),
                now,
            );
        }
        if chance(3) {
            return;
        }
        let ours = |lease: Lease| {
            lease.held_by(&replica.name, "1", self.timings.lease_duration, Timestamp::UNIX_EPOCH)
        };
        match replica.call.take() {
            None => {
                replica.call = match replica.election.next(now) {
                    Step::Wait(_) => None,
                    Step::Read => Some(Call::Sent(None, now)),
                    Step::Create => Some(Call::Sent(Some(ours(Lease::blank("lease"))), now)),
                    Step::Update(lease) => Some(Call::Sent(Some(ours(lease)), now)),
                }
            }
            Some(lost) if chance(2) => {
                if let Call::Sent(Some(lease), _) = lost {
                    self.strays.push_back(lease);
                }
                replica.election.failed(false, now);
            }
            Some(Call::Sent(Some(lease), sent)) => {
                replica.call = Some(Call::Wrote(self.server.write(lease), sent))
            }
            Some(Call::Sent(None, _)) => replica.call = Some(Call::Read(self.server.lease.clone())),
            Some(Call::Wrote(Some(lease), sent)) => replica.election.wrote(lease, sent, now),
            Some(Call::Wrote(None, _)) => replica.election.failed(true, now),
            Some(Call::Read(lease)) => replica.election.read(lease, now),
        }
    }

    /// The most leaders at one moment, over a stormy spell and then a calm one.
    fn run(&mut self) -> usize {
        let mut most = 0;
        for tick in 0..400 {
            self.now += TICK;
            let faults = tick < 300;
            if faults {
                self.disturb();
            }
            for pod in 0..3 {
                self.step(pod, faults);
                most = most.max(self.leaders());
            }
        }
        most
    }
}

#[test]
fn there_are_never_two_leaders_and_one_once_the_faults_end() {
    for seed in 0..400 {
        let mut world = World::new(seed, SAFE);
        assert_eq!((world.run(), world.leaders()), (1, 1), "seed {seed}");
    }
}

#[test]
fn the_simulation_finds_two_leaders_when_a_term_outlasts_the_lease() {
    let reckless = Timings { renew_deadline: SAFE.lease_duration * 2, ..SAFE };
    assert!((0..400).any(|seed| World::new(seed, reckless).run() > 1));
}

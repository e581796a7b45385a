//! Makes the fault of one point happen, once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::course::Course;
use super::harness::Harness;
use super::point::{self, Fault, Point};
use crate::{Call, Flow, Rule};

/// Longer than a controller's first retries, so that they too meet the fault.
const LAG: Duration = Duration::from_secs(2);

/// The write that a fault waits for, once it has come.
pub type Caught = Arc<Mutex<Option<Call>>>;

pub struct Injection {
    fault: Fault,
    trap: Option<(Rule, Caught)>,
    lateness: Vec<Rule>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Armed,
    InForce(Instant),
    Over,
}

impl Injection {
    pub fn arm(lane: &mut impl Course, point: &Point) -> Self {
        let mut injection =
            Self { fault: point.fault, trap: None, lateness: Vec::new(), stage: Stage::Armed };
        let Some(write) = point.write.clone() else {
            match point.fault {
                Fault::SecretsLag => lane.harness().proxy.set_flow("secrets", Flow::Hold),
                _ => lane.harness().proxy.set_flow("*", Flow::Discard),
            }
            return injection;
        };
        let caught = Caught::default();
        if matches!(point.fault, Fault::ShownLate | Fault::LostAndShownLate) {
            injection.lateness = lane.show_late(&write, &caught);
        }
        let (faults, skipped, noted) = (lane.harness().faults(write.side), write.nth - 1, caught.clone());
        let rule = faults.on("*").writes().when(move |call| {
            let is_of_the_kind = point::kind(write.side, call) == write.kind;
            if is_of_the_kind {
                *noted.lock() = Some(call.clone());
            }
            is_of_the_kind
        });
        let rule = rule.skip(skipped).times(1);
        let rule = match point.fault {
            Fault::KillBefore => rule.hang(),
            Fault::LostAnswer | Fault::LostAndShownLate => rule.lose_answer(),
            Fault::Conflict => rule.error(409, ""),
            Fault::Throttled => rule.throttle(),
            Fault::ServerError => rule.fail(),
            Fault::WatchesLag => rule.hold_before(),
            _ => rule.hold_after(),
        };
        Self { trap: Some((rule, caught)), ..injection }
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    pub fn is_in_force(&self) -> bool {
        matches!(self.stage, Stage::InForce(_))
    }

    /// Does whatever is due.
    pub async fn advance(&mut self, harness: &mut Harness) {
        match self.stage {
            Stage::Armed if self.trap.as_ref().is_none_or(|(rule, _)| rule.hits() > 0) => {
                self.stage = Stage::InForce(Instant::now() + self.strike(harness).await);
                self.trap.iter().for_each(|(rule, _)| rule.clear());
            }
            Stage::InForce(end) if end <= Instant::now() => {
                self.lateness.iter().for_each(Rule::clear);
                match self.fault {
                    Fault::EventsMissed => drop(harness.proxy.expire_watches("*")),
                    Fault::SecretsLag | Fault::WatchesLag => harness.proxy.set_flow("*", Flow::Pass),
                    _ => {}
                }
                self.stage = Stage::Over;
            }
            _ => {}
        }
    }

    /// Acts while the write is held, and returns how long the fault lasts.
    async fn strike(&self, harness: &mut Harness) -> Duration {
        match self.fault {
            Fault::KillBefore | Fault::KillAfter => {
                let caught = self.trap.as_ref().and_then(|(_, caught)| caught.lock().clone());
                harness.fleet.crash(&caught.unwrap_or_default().caller).await;
            }
            Fault::ApiRestart => {
                harness.cluster.stop_api_server().await;
                self.trap.iter().for_each(|(rule, _)| rule.clear());
                harness.cluster.start_api_server().await;
            }
            Fault::WatchesExpire => drop(harness.proxy.expire_watches("*")),
            Fault::WatchesLag => {
                harness.proxy.set_flow("*", Flow::Hold);
                return LAG;
            }
            Fault::SecretsLag | Fault::ShownLate | Fault::LostAndShownLate => return LAG,
            Fault::EventsMissed => return LAG / 4,
            Fault::LostAnswer | Fault::Conflict | Fault::Throttled | Fault::ServerError => {}
        }
        Duration::ZERO
    }
}

//! Shares out the recordings, and then the fault points, among lanes whose waits overlap.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::Breach;
use super::course::Course;
use super::point::{self, Fault, Point};
use super::trial::{self, Recording};
use crate::PATIENCE;

/// Which points to run.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Names, or their beginnings, in which `*` stands for any one part. None at all means every point.
    pub patterns: Vec<String>,
    /// Only this many of them, other than restarts of the API server.
    pub sample: Option<usize>,
    pub seed: u64,
    /// Print their names and run none.
    pub list: bool,
    /// In place of [`PATIENCE`].
    pub patience: Option<Duration>,
}

impl Choice {
    /// Whether a point is wanted, or any point under a shorter name such as `aws/mint`.
    pub fn wants(&self, name: &str) -> bool {
        let fits = |pattern: &String| {
            let parts = pattern.split_terminator('/').zip(name.split('/'));
            parts.into_iter().all(|(wanted, part)| wanted == "*" || wanted == part)
        };
        self.patterns.is_empty() || self.patterns.iter().any(fits)
    }
}

#[derive(Debug, Default)]
pub struct Report {
    /// Those of the clean runs that get faults.
    pub writes: usize,
    pub points: usize,
    pub passed: usize,
    /// Their write did not come in three runs. Timing decides whether some are made at all.
    pub unreached: Vec<String>,
    pub breaches: Vec<(String, Breach)>,
}

impl Report {
    fn breach(&mut self, name: String, breach: Breach) {
        println!("BROKEN {name}: {breach}");
        self.breaches.push((name, breach));
    }
}

/// The clean run of each life cycle.
type Recordings<L> = BTreeMap<<L as Course>::Life, Recording>;
type Place<L> = (<L as Course>::Life, Point);

fn life_name<L: Course>(life: L::Life) -> String {
    format!("{}/{}", L::NAME, point::name(life))
}

fn point_name<L: Course>((life, point): &Place<L>) -> String {
    format!("{}/{point}", life_name::<L>(*life))
}

pub(super) async fn explore<L: Course>(start: impl AsyncFn() -> L, lanes: usize, choice: &Choice) -> Report {
    let mut lanes = join_all((0..lanes).map(|_| start())).await;
    lanes.iter_mut().for_each(|lane| *lane.patience() = choice.patience.unwrap_or(PATIENCE));
    let report = RefCell::new(Report::default());
    let clean = record(&mut lanes, choice, &report).await;
    let points = choose::<L>(&clean, choice);
    report.borrow_mut().writes = clean.values().map(|run| run.writes.len()).sum();
    report.borrow_mut().points = points.len();
    if choice.list {
        points.iter().for_each(|point| println!("{}", point_name::<L>(point)));
    } else {
        let points = RefCell::new(points);
        join_all(lanes.iter_mut().map(|lane| work(lane, &points, &clean, &report))).await;
    }
    report.into_inner()
}

async fn record<L: Course>(lanes: &mut [L], choice: &Choice, report: &RefCell<Report>) -> Recordings<L> {
    let lives = RefCell::new(L::lives().into_iter().filter(|life| choice.wants(&life_name::<L>(*life))));
    let next_life = || lives.borrow_mut().next();
    let record = async |lane: &mut L| {
        let mut clean = Vec::new();
        while let Some(life) = next_life() {
            match trial::record(lane, life).await {
                Ok(mut recording) => {
                    recording.writes.retain(|write| L::explores(life, write));
                    clean.push((life, recording));
                }
                Err(breach) => {
                    report.borrow_mut().breach(life_name::<L>(life), breach);
                    lane.clear().await;
                }
            }
        }
        clean
    };
    join_all(lanes.iter_mut().map(|lane| record(lane))).await.into_iter().flatten().collect()
}

fn choose<L: Course>(clean: &Recordings<L>, choice: &Choice) -> Vec<Place<L>> {
    let mut points: Vec<Place<L>> = Vec::new();
    for (life, run) in clean {
        let is_met =
            |point: &Point| point.write.as_ref().is_none_or(|write| L::meets(*life, write, point.fault));
        points.extend(point::points(&run.writes).into_iter().filter(is_met).map(|point| (*life, point)));
    }
    points.retain(|point| choice.wants(&point_name::<L>(point)));
    if let Some(count) = choice.sample {
        points.retain(|(_, point)| point.fault != Fault::ApiRestart);
        points.sort_by_key(point_name::<L>);
        fastrand::Rng::with_seed(choice.seed).shuffle(&mut points);
        points.truncate(count);
    }
    points
}

/// Runs points until none is left, first those that can start from the lane's state.
async fn work<L: Course>(
    lane: &mut L,
    points: &RefCell<Vec<Place<L>>>,
    clean: &Recordings<L>,
    report: &RefCell<Report>,
) {
    let next_point = |lane: &L| {
        let mut points = points.borrow_mut();
        let nearest = points.iter().position(|(life, _)| lane.step_towards(*life).is_none()).unwrap_or(0);
        (!points.is_empty()).then(|| points.remove(nearest))
    };
    while let Some(place) = next_point(lane) {
        let (name, (life, point)) = (point_name::<L>(&place), place);
        let (start, mut outcome) = (Instant::now(), Ok(false));
        for _ in 0..3 {
            if matches!(outcome, Ok(false)) {
                outcome = trial::attempt(lane, life, &point, &clean[&life]).await;
            }
        }
        match outcome {
            Ok(true) => {
                println!("ok {name} ({:.0?})", start.elapsed());
                report.borrow_mut().passed += 1;
            }
            Ok(false) => {
                println!("not reached {name}");
                report.borrow_mut().unreached.push(name);
            }
            Err(breach) => {
                report.borrow_mut().breach(name, breach);
                lane.clear().await;
            }
        }
    }
}

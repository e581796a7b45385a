//! The reported version. It depends on Leases and Deployments alone, never on a request.

use std::collections::BTreeMap;

use keyturn_common::api::operator::{OperandVersion, OperatorStatus};
use keyturn_common::{lease, text};

use super::finding::{Finding, PROGRESSING, condition};
use super::release;
use super::timers::Clock;
use crate::observed::Observed;
use crate::settings::Settings;

const NAME: &str = "operator";
const FORWARD: &str = "VersionChanged";
const BACK: &str = "RollingBack";

pub(super) struct Rollout {
    pub versions: Vec<OperandVersion>,
    pub progress: Option<Finding>,
}

fn reported(status: &OperatorStatus) -> Option<&str> {
    status.versions.iter().find(|found| found.name == NAME).map(|found| found.version.as_str())
}

/// Whether the status says that the version is on the move.
pub(super) fn is_moving(status: &OperatorStatus) -> bool {
    condition(status, PROGRESSING).is_some_and(|found| [FORWARD, BACK].contains(&&*found.reason))
}

/// The name of the controller that holds such a Lease, if it is one of Keyturn's.
fn controller(lease: &str) -> Option<String> {
    match lease {
        lease::CRED_CONTROLLER => Some("cred-controller".to_owned()),
        lease::STATUS_CONTROLLER => Some("status-controller".to_owned()),
        lease::CCM_RESTARTER => Some("ccm-restarter".to_owned()),
        _ => lease.strip_prefix(&lease::of_shard(Some(""))).map(|shard| format!("shard {shard}")),
    }
}

/// The Lease of each installed controller, and the version of its leader if it has one.
fn leaders<'a>(seen: &'a Observed, own: &'a str, clock: &mut Clock) -> BTreeMap<&'a str, Option<&'a str>> {
    let mut leaders = BTreeMap::from([(lease::CRED_CONTROLLER, None)]);
    leaders.extend(seen.installed.iter().map(|installed| (installed.lease.as_str(), None)));
    for lease in seen.leases.iter().filter(|lease| controller(lease.lease.name()).is_some()) {
        if let Some(version) = lease.lease.version().filter(|_| clock.is_live(lease)) {
            leaders.insert(lease.lease.name(), Some(version));
        }
    }
    // The watch may not have brought our own acquisition yet.
    leaders.insert(lease::STATUS_CONTROLLER, Some(own));
    leaders
}

/// What keeps the version from becoming `target`.
fn obstacles(seen: &Observed, leaders: &BTreeMap<&str, Option<&str>>, target: &str) -> Vec<String> {
    let behind = leaders.iter().filter(|(_, version)| **version != Some(target));
    let behind = behind.filter_map(|(lease, version)| match version {
        Some(version) => Some(format!("{} leads at {}", controller(lease)?, text::bounded(version, 80))),
        None => Some(format!("{} has no leader", controller(lease)?)),
    });
    let rolling = seen.installed.iter().filter(|installed| installed.has_old_pods);
    let rolling = rolling.map(|installed| format!("Deployment {} has old pods", installed.deployment));
    let blind = (!seen.refusals.is_empty()).then(|| "the cluster cannot be read in full".to_owned());
    behind.chain(rolling).chain(blind).collect()
}

pub(super) fn rollout(
    seen: &Observed,
    previous: &OperatorStatus,
    settings: &Settings,
    clock: &mut Clock,
) -> Rollout {
    let (old, own) = (reported(previous), settings.version.as_str());
    let listed = |version: Option<&str>| {
        Vec::from_iter(version.map(|version| OperandVersion { name: NAME.into(), version: version.into() }))
    };
    let leaders = leaders(seen, own, clock);
    // A leader that is merely missing is a restart or a failover, and no change of version.
    let mut running = [own].into_iter().chain(leaders.values().flatten().copied());
    let Some(target) = running.find(|version| Some(*version) != old) else {
        return Rollout { versions: listed(old), progress: None };
    };
    let obstacles = obstacles(seen, &leaders, target);
    // However quick a change is, Progressing shows it before the version does.
    if obstacles.is_empty() && (is_moving(previous) || old.is_none()) {
        return Rollout { versions: listed(Some(target)), progress: None };
    }
    let (reason, mut message) = match old {
        Some(old) if release::is_older(target, old) => {
            (BACK, format!("Operator version is rolling back from {old} to {target}"))
        }
        Some(old) => (FORWARD, format!("Operator version is updating from {old} to {target}")),
        None => (FORWARD, format!("Operator version is updating to {target}")),
    };
    if !obstacles.is_empty() {
        message += &format!(": {}", text::some_of(obstacles, 10));
    }
    Rollout { versions: listed(old), progress: Some(Finding::new(reason, message)) }
}

/// The reason and text of an Event, if the version has moved between the two.
pub fn arrival(before: &OperatorStatus, after: &OperatorStatus) -> Option<(&'static str, String)> {
    let (old, new) = reported(before).zip(reported(after)).filter(|(old, new)| old != new)?;
    Some(match release::is_older(new, old) {
        true => ("RolledBack", format!("Operator version rolled back from {old} to {new}")),
        false => (FORWARD, format!("Operator version changed from {old} to {new}")),
    })
}

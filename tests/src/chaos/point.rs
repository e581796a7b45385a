//! Fault points: which there are for a recorded run, and their names.

use std::collections::HashMap;
use std::fmt;

use crate::workload::{RESTARTER_KEY, WORKLOAD};
use crate::{APP, Call};

/// The Secret in which `cred-controller` records what it has published of the issuer.
pub const ISSUER_RECORD: &str = "keyturn-issuer";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Api,
    Cloud,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Api, Self::Cloud];
}

/// The `nth` write of its kind in a life cycle, which other writes may overtake without renaming it.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub side: Side,
    pub kind: String,
    pub nth: usize,
}

impl Write {
    pub fn is_event(&self) -> bool {
        self.kind.ends_with("-event")
    }

    pub fn creates(&self) -> bool {
        self.kind.contains("create")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillBefore,
    KillAfter,
    LostAnswer,
    Conflict,
    Throttled,
    ServerError,
    /// The cloud shows what this write creates only later.
    ShownLate,
    LostAndShownLate,
    ApiRestart,
    /// From this write on, no watch delivers anything for a while.
    WatchesLag,
    /// At this write, every watch ends with 410 Gone.
    WatchesExpire,
    /// From the start, only the watches of Secrets lag.
    SecretsLag,
    /// The events from the start are lost, deletions too, and only a new list tells of them.
    EventsMissed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    /// `None` is the start of the life cycle.
    pub write: Option<Write>,
    pub fault: Fault,
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place =
            self.write.as_ref().map_or("start".into(), |write| format!("{}.{}", write.kind, write.nth));
        write!(f, "{place}/{}", name(self.fault))
    }
}

/// Of a fault or a life cycle.
pub fn name(variant: impl fmt::Debug) -> String {
    slug(&format!("{variant:?}"))
}

/// Of a call to the API server, without any subresource.
pub fn resource(call: &Call) -> &str {
    call.op.split([' ', '/']).nth(1).unwrap_or_default()
}

/// `CreateUser` and `create users` become `create-user` and `create-users`.
fn slug(text: &str) -> String {
    let mut slug = String::new();
    for letter in text.chars() {
        if !letter.is_ascii_lowercase() && !slug.is_empty() && !slug.ends_with('-') {
            slug.push('-');
        }
        slug.extend(letter.is_ascii_alphanumeric().then(|| letter.to_ascii_lowercase()));
    }
    slug
}

/// The operation, with the part that its object plays in place of a name that differs between runs.
pub fn kind(side: Side, call: &Call) -> String {
    let (verb, resource) = call.op.split_once(' ').unwrap_or_default();
    let role = match resource {
        _ if side == Side::Cloud => return slug(&call.op.replace("ID", "Id")),
        "secrets" if call.target.starts_with("kube-system/") => "root",
        "secrets" if call.target.starts_with(&format!("{APP}/")) => "secret",
        "secrets" if call.target.ends_with(RESTARTER_KEY) => "key",
        "secrets" if call.target.ends_with(crate::ROOT_RECORD) => "root-record",
        "secrets" if call.target.ends_with(ISSUER_RECORD) => "issuer-record",
        "secrets" => "record",
        "configmaps" => "state",
        "deployments" => "workload",
        "pods/eviction" => "eviction",
        "credentialsrequests" => "request",
        "credentialsrequests/status" => "status",
        "leases" if call.target.contains("status-controller") => "status-lease",
        "leases" => "lease",
        "events" if call.target.starts_with(&format!("{APP}/{WORKLOAD}")) => "workload-event",
        "events" => "event",
        other => other,
    };
    slug(&format!("{verb} {role}"))
}

pub fn number(calls: &[(Side, Call)]) -> Vec<Write> {
    let mut seen = HashMap::<String, usize>::new();
    let applied =
        calls.iter().filter(|(_, call)| call.write && call.status.is_some_and(|status| status < 400));
    let numbered = applied.map(|(side, call)| {
        let kind = kind(*side, call);
        let nth = seen.entry(kind.clone()).and_modify(|count| *count += 1).or_insert(1);
        Write { side: *side, kind, nth: *nth }
    });
    numbered.collect()
}

/// Every fault that could befall a run with these writes.
pub fn points(writes: &[Write]) -> Vec<Point> {
    let mut points =
        Vec::from([Fault::SecretsLag, Fault::EventsMissed].map(|fault| Point { write: None, fault }));
    let work: Vec<&Write> = writes.iter().filter(|write| !write.is_event()).collect();
    for write in writes {
        let (is_first, is_middle) = (work.first() == Some(&write), work.get(work.len() / 2) == Some(&write));
        let creates_in_cloud = write.creates() && write.side == Side::Cloud;
        let faults = [
            (Fault::KillBefore, true),
            (Fault::KillAfter, true),
            (Fault::LostAnswer, true),
            (Fault::Throttled, true),
            (Fault::ServerError, true),
            (Fault::Conflict, true),
            (Fault::ShownLate, creates_in_cloud),
            (Fault::LostAndShownLate, creates_in_cloud),
            (Fault::WatchesLag, is_first || is_middle),
            (Fault::WatchesExpire, is_middle),
            (Fault::ApiRestart, is_middle),
        ];
        let faults = faults.into_iter().filter(|(_, applies)| *applies);
        points.extend(faults.map(|(fault, _)| Point { write: Some(write.clone()), fault }));
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_applied_write_gets_a_kill_on_each_side_and_a_lost_answer() {
        let call = |op: &str, target: &str, status| Call {
            op: op.into(),
            target: target.into(),
            write: true,
            status: Some(status),
            ..Call::default()
        };
        let writes = number(&[
            (Side::Api, call("patch secrets", "app/a", 409)),
            (Side::Api, call("patch secrets", "app/a", 200)),
            (Side::Cloud, call("CreateAccessKey", "user", 200)),
            (Side::Api, call("patch secrets", "home/keyturn-rotation-1", 200)),
            (Side::Api, call("patch secrets", "app/a", 200)),
        ]);
        assert_eq!(writes.len(), 4);
        let names: Vec<String> = points(&writes).iter().map(Point::to_string).collect();
        for write in ["patch-secret.1", "create-access-key.1", "patch-record.1", "patch-secret.2"] {
            for fault in ["kill-before", "kill-after", "lost-answer"] {
                assert!(names.contains(&format!("{write}/{fault}")), "{write} {fault}: {names:?}");
            }
        }
    }
}

//! The two shards of a lane, and the rule that a request has one writer as it moves between them.

use serde_json::{Value, json};

use super::{Lane, Life, Subject};
use crate::chaos::point::{self, Side};
use crate::chaos::promises::{Kept, Promise};
use crate::{Call, REQUEST};

pub const LABEL: &str = "keyturn.dev/shard";
pub const CLAIM: &str = "keyturn.dev/claimed-by";

#[derive(Clone, Copy)]
pub struct Shard {
    pub name: &'static str,
    pub lease: &'static str,
}

pub const SHARDS: [Shard; 2] = [
    Shard { name: "blue", lease: "cloud-credential-operator-leader-blue" },
    Shard { name: "green", lease: "cloud-credential-operator-leader-green" },
];

impl<C: Subject> Lane<C> {
    /// Moves a sharded request to the shard that is to have it. Returns whether that one has the claim.
    pub(super) async fn hand_over(&mut self, request: &Value) -> bool {
        let (metadata, shard) = (&request["metadata"], self.shards[0]);
        if metadata["labels"][LABEL] != shard.name {
            self.rig.patch(REQUEST, &self.name, json!({"metadata": {"labels": {LABEL: shard.name}}})).await;
        }
        let has_claim = metadata["annotations"][CLAIM] == shard.name;
        if has_claim {
            self.harness.fleet.serving = shard.lease;
        }
        has_claim
    }

    /// Only the request's shard writes for it. In a handover, the former one does until the new one has begun.
    pub(super) fn check_one_shard_writes(&self, life: Life, calls: &[(Side, Call)]) -> Kept {
        let mut former = (life == Life::HandOver).then_some(self.shards[1].lease);
        for (side, call) in calls.iter().filter(|(side, call)| *side == Side::Api && call.write) {
            let kind = point::kind(*side, call);
            if ["-lease", "-event", "-root"].iter().any(|role| kind.ends_with(role)) {
                continue;
            }
            match self.harness.fleet.lease_of(&call.caller) {
                Some(lease) if lease == self.shards[0].lease => former = None,
                lease if lease == former && lease.is_some() => {}
                lease => {
                    let pod = lease.unwrap_or("no Lease");
                    let evidence = format!("{} {} came from the pod of {pod}", call.op, call.target);
                    return Err(Promise::OneWriter.broken(evidence));
                }
            }
        }
        Ok(())
    }
}

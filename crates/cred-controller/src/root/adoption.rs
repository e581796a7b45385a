//! A move to another account: the annotation that allows it, and the report of what stays in the earlier one.

use std::sync::Arc;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::names::ADOPT;
use keyturn_common::shell::Shell;
use keyturn_common::text;
use kube::Resource;
use serde_json::{Value, json};

use crate::objects::Objects;
use crate::setup::Cloud;

/// On the root, until the admin removes it.
const LEFT_BEHIND: &str = "keyturn.dev/left-behind";
/// As many as fit into an annotation.
const MOST_NAMED: usize = 2000;

pub struct Move {
    from: String,
    to: String,
    /// The identities that the new root cannot reach, each with its request.
    identities: Vec<(String, Arc<CredentialsRequest>)>,
}

impl Move {
    pub fn new(cloud: &Cloud, objects: &Objects, from: String, to: String) -> Self {
        let minter = cloud.platform.minter().filter(|minter| !minter.reaches_other_accounts());
        let mut identities = Vec::new();
        for request in objects.requests.values() {
            let with_keys = minter.and_then(|minter| minter.recorded_name(&request));
            let role = cloud.platform.roles().and_then(|roles| roles.recorded_name(&request));
            let names = with_keys.into_iter().chain(role.map(|name| format!("role/{name}")));
            identities.extend(names.map(|name| (name, request.clone())));
        }
        Self { from, to, identities }
    }

    pub fn note(&self) -> String {
        let Self { from, to, identities } = self;
        let note = format!(
            "the cluster has moved from {from} to {to}. Keyturn has not revoked the earlier root: do so once nothing \
             uses it"
        );
        match text::some_of(identities.iter().map(|(name, _)| name), MOST_NAMED) {
            names if names.is_empty() => note,
            names => {
                format!("{note}. Then also delete these identities, which still work in {from}: {names}")
            }
        }
    }

    pub fn announce(&self, shell: &Shell, cloud: &Cloud) {
        tracing::warn!(from = self.from, to = self.to, "adopted a root of another account");
        for root in cloud.root.values() {
            shell.events.warning(root.object_ref(&()), "RootAdopted", self.note());
        }
        for (name, request) in &self.identities {
            let note = format!(
                "cloud identity {name} is left behind in {}, and still works; delete it there once nothing uses it",
                self.from
            );
            tracing::warn!(request = %request.metadata.key(), "{note}");
            shell.events.warning(request.object_ref(&()), "CloudResourceOrphaned", note);
        }
    }
}

/// The root's patch after a move. If the consent stayed, it would let the next mistake through.
pub fn spend(note: &str) -> Value {
    json!({"metadata": {"annotations": {ADOPT: null, LEFT_BEHIND: note}}})
}

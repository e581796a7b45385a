//! Which Secret a request may write. A refusal here comes before any cloud call.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use keyturn_clouds::failure::{Cause, Result};
use keyturn_clouds::secret::Secret;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::platform::Provider;
use keyturn_common::watch::Watch;
use keyturn_common::{Key, key};
use tokio::sync::Notify;

use super::Pass;

pub const ADOPT: &str = "keyturn.dev/adopt";
/// Each watch is a connection. Past this many, a clash is noticed to be over by the retry.
const MOST_WATCHED: usize = 32;

pub fn check_reach(request: &CredentialsRequest, home: &str) -> Result<()> {
    let (target, own) = (request.target(), request.metadata.namespace());
    let problem = if target.name.is_empty() || target.namespace.is_empty() {
        "spec.secretRef needs both a name and a namespace".to_owned()
    } else if !key::is_subdomain(&target.name) {
        format!("spec.secretRef.name {:?} is not a valid name for a Secret", target.name)
    } else if !key::is_label(&target.namespace) {
        format!("spec.secretRef.namespace {:?} is not a valid name for a namespace", target.namespace)
    } else if own != home && *own != target.namespace {
        format!(
            "spec.secretRef.namespace must be {own}: only requests in {home} may name a Secret in another namespace"
        )
    } else if Provider::ALL.iter().any(|provider| provider.root() == target) {
        format!("spec.secretRef names the root Secret {target}")
    } else if target.namespace == home && is_state(&target.name) {
        format!("spec.secretRef names {target}, which holds Keyturn's own state")
    } else {
        return Ok(());
    };
    Err(Cause::Invalid.because(problem))
}

fn is_state(name: &str) -> bool {
    ["keyturn-rotation-", "keyturn-refused-roots"].iter().any(|prefix| name.starts_with(prefix))
}

/// Finds the request's Secret and makes sure that it is the request's to write.
///
/// With `assume_absent`, one that is not in the cache is not looked for: creating it will tell.
pub(super) async fn load(pass: &mut Pass<'_>, assume_absent: bool) -> Result<()> {
    let (key, me, objects) = (pass.request.target(), pass.key(), &pass.controller.objects);
    let mut secret = objects.secrets.get(&key);
    if secret.is_none() {
        if !assume_absent {
            secret = pass.secrets(&key.namespace).get_opt(&key.name).await?.map(Arc::new);
        }
        pass.target_is_live = true;
    }
    let kind = pass.request.provider_kind();
    let mut rivals = objects.requests_for(&key);
    rivals.retain(|other| other.metadata.key() != me && other.provider_kind() == kind);
    let verdict = judge(&pass.request, secret.as_deref(), &rivals);
    match &secret {
        Some(secret) if verdict.is_err() && objects.secrets.get(&key).is_none() => {
            watch_obstacle(pass, secret.metadata.key())
        }
        _ => pass.memo.obstacle = None,
    }
    pass.findings.spoiled |= verdict.is_err() || secret.is_none();
    pass.findings.hand_made = secret.as_ref().is_some_and(|secret| secret.owner().is_none());
    pass.target = secret.filter(|_| verdict.is_ok());
    verdict
}

fn judge(
    request: &CredentialsRequest,
    secret: Option<&Secret>,
    rivals: &[Arc<CredentialsRequest>],
) -> Result<()> {
    let (target, owner) = (request.target(), secret.and_then(Secret::owner));
    let rival = match secret {
        Some(_) => rivals.iter().find(|rival| Some(rival.metadata.key()) == owner),
        // A Secret that was deleted is still its owner's, who is about to make it again.
        None => rivals.iter().find(|rival| rival.is_provisioned() && !request.is_provisioned()),
    };
    let problem = match (secret, owner, rival) {
        (_, _, Some(rival)) => {
            format!("belongs to request {}; name another Secret in spec.secretRef", rival.metadata.key())
        }
        (None, ..) => return Ok(()),
        (Some(secret), owner, _)
            if owner == Some(request.metadata.key()) || secret.metadata.annotation(ADOPT) == Some("true") =>
        {
            return Ok(());
        }
        (_, Some(owner), _) => {
            format!("belongs to request {owner}; delete it, or annotate it with {ADOPT}=true to take it over")
        }
        (_, None, _) => format!(
            "exists and was not made for this request; delete it, or annotate it with {ADOPT}=true to take it over"
        ),
    };
    Err(Cause::Taken.because(format!("Secret {target} {problem}")))
}

/// The Secret lacks our label, so only a watch of its own tells when it is deleted or offered for adoption.
fn watch_obstacle(pass: &mut Pass<'_>, key: Key) {
    let controller = pass.controller;
    let watched = controller.memos.borrow().values().filter(|memo| memo.obstacle.is_some()).count();
    if pass.memo.obstacle.as_ref().is_none_or(|(of, _)| *of != key) && watched < MOST_WATCHED {
        let watch = Watch::new(&controller.shell.client, &key.namespace).named(&key.name).cache();
        let (queue, request) = (controller.queue.clone(), pass.key());
        watch.on_change(move |_, _, _| queue.add(request.clone()));
        pass.memo.obstacle = Some((key, watch));
    }
}

/// Two new requests for one Secret take turns, so that the second finds the clash before it mints.
#[derive(Default)]
pub struct TargetLocks {
    held: RefCell<HashSet<Key>>,
    released: Notify,
}

pub struct TargetLock<'a>(&'a TargetLocks, Key);

impl TargetLocks {
    pub async fn lock(&self, target: Key) -> TargetLock<'_> {
        while !self.held.borrow_mut().insert(target.clone()) {
            self.released.notified().await;
        }
        TargetLock(self, target)
    }
}

impl Drop for TargetLock<'_> {
    fn drop(&mut self) {
        self.0.held.borrow_mut().remove(&self.1);
        self.0.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use keyturn_common::api::request::{OWNER_LABEL, RequestStatus};

    use super::*;

    fn request(key: &str, target: &str) -> CredentialsRequest {
        let (mut request, key, target) =
            (CredentialsRequest::default(), Key::parse(key).unwrap(), Key::parse(target).unwrap());
        (request.metadata.namespace, request.metadata.name) = (Some(key.namespace), Some(key.name));
        (request.spec.secret_ref.namespace, request.spec.secret_ref.name) = (target.namespace, target.name);
        request
    }

    #[test]
    fn a_request_reaches_only_its_own_namespace_unless_it_is_at_home() {
        for (key, target, allowed) in [
            ("home/a", "team/s", true),
            ("team/a", "team/s", true),
            ("team/a", "other/s", false),
            ("home/a", "team/", false),
            ("home/a", "team/../s", false),
            ("home/a", "kube-system/aws-creds", false),
            ("home/a", "home/keyturn-rotation-1", false),
        ] {
            assert_eq!(check_reach(&request(key, target), "home").is_ok(), allowed, "{key} {target}");
        }
    }

    #[test]
    fn adoption_takes_a_hand_made_secret_but_never_a_living_requests() {
        let secret = |annotations: &[(&str, &str)]| {
            let mut secret = Secret::default();
            secret
                .metadata
                .annotations
                .get_or_insert_default()
                .extend(annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())));
            secret
        };
        let (me, mut rival) = (request("home/a", "team/s"), request("home/b", "team/s"));
        rival.status = Some(RequestStatus { provisioned: true, ..Default::default() });
        let rivals = [Arc::new(rival)];
        assert!(judge(&me, Some(&secret(&[])), &[]).is_err());
        assert!(judge(&me, Some(&secret(&[(ADOPT, "true")])), &[]).is_ok());
        assert!(judge(&me, Some(&secret(&[(OWNER_LABEL, "home/a")])), &rivals).is_ok());
        assert!(judge(&me, Some(&secret(&[(ADOPT, "true"), (OWNER_LABEL, "home/b")])), &rivals).is_err());
        assert!(judge(&me, None, &rivals).is_err());
    }
}

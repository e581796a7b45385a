//! Which Secret a request may write. A refusal here comes before any cloud call.

use std::sync::Arc;

use jiff::Timestamp;
use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::names::ADOPT;
use keyturn_rules::failure::{Cause, Result};
use keyturn_rules::secret::Secret;
use keyturn_rules::stored::note;

/// The Secret's own name. A copy of it, by hand or by a replicator, has the owner's annotation but not this one right.
pub const WRITTEN_AS: &str = "keyturn.dev/written-as";

/// Whether the request's status says that it was served with this very object, whatever the annotations say now.
fn was_served_with(request: &CredentialsRequest, secret: &Secret) -> bool {
    let Some(status) = request.status.as_ref() else { return false };
    let synced = request.last_synced();
    // The two times come from two clocks.
    let is_older =
        |created: Timestamp| synced.is_some_and(|synced| created.as_second() <= synced.as_second() + 1);
    status.last_sync_generation == request.metadata.generation()
        && secret.metadata.creation_timestamp.as_ref().is_some_and(|created| is_older(created.0))
        && note::read(request).ok().flatten().and_then(|note| note.secret) == Some(request.target())
}

/// `rivals` name the same Secret. In mode Manual the admin may replace a Secret, so only its annotations count.
pub fn judge(
    request: &CredentialsRequest,
    is_manual: bool,
    secret: Option<&Secret>,
    rivals: &[Arc<CredentialsRequest>],
) -> Result<()> {
    let (target, owner) = (request.target(), secret.and_then(Secret::owner));
    let rival = match secret {
        Some(secret) if !is_manual && was_served_with(request, secret) => return Ok(()),
        Some(secret) => {
            rivals.iter().find(|rival| Some(rival.metadata.key()) == owner || was_served_with(rival, secret))
        }
        // A Secret that was deleted is still its owner's, who is about to make it again.
        None => rivals.iter().find(|rival| rival.is_provisioned() && !request.is_provisioned()),
    };
    // Deleting the Secret is no remedy: pods may be using it, and it would revoke the keys that it has held.
    let (adopt, elsewhere) =
        (format!("annotate it with {ADOPT}=true to take it over"), "name another Secret in spec.secretRef");
    let problem = match (secret, owner, rival) {
        (_, _, Some(rival)) => format!("belongs to request {}; {elsewhere}", rival.metadata.key()),
        (None, ..) => return Ok(()),
        (Some(secret), owner, _)
            if owner == Some(request.metadata.key()) || secret.metadata.switch(ADOPT) == Some(true) =>
        {
            return Ok(());
        }
        (_, Some(owner), _) => format!("belongs to request {owner}; {adopt}, or {elsewhere}"),
        (_, None, _) => format!("exists and was not made for this request; {adopt}, or {elsewhere}"),
    };
    Err(Cause::Taken.because(format!("Secret {target} {problem}")))
}

#[cfg(test)]
mod tests {
    use keyturn_common::Key;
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
        assert!(judge(&me, false, Some(&secret(&[])), &[]).is_err());
        assert!(judge(&me, false, Some(&secret(&[(ADOPT, "True")])), &[]).is_ok());
        assert!(judge(&me, false, Some(&secret(&[(OWNER_LABEL, "home/a")])), &rivals).is_ok());
        assert!(
            judge(&me, false, Some(&secret(&[(ADOPT, "true"), (OWNER_LABEL, "home/b")])), &rivals).is_err()
        );
        assert!(judge(&me, false, None, &rivals).is_err());
    }
}

//! Which Secret a request may name.

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::homes::Homes;
use keyturn_common::platform::Provider;
use keyturn_common::{Key, key};

use crate::failure::{Cause, Result};
use crate::spec::refuse_unknown_at;
use crate::stored::{PUBLISHED_ROOT, REFUSED_ROOTS, issuer, ledger};

/// Those of an ObjectReference.
const SECRET_REF_FIELDS: &[&str] =
    &["name", "namespace", "apiVersion", "kind", "uid", "resourceVersion", "fieldPath"];

pub fn check_secret_ref(request: &CredentialsRequest, homes: Homes<'_>) -> Result<()> {
    let secret_ref = &request.spec.secret_ref;
    // A misspelt `namespace` must not send the Secret to the request's own.
    if secret_ref.namespace.is_empty() {
        refuse_unknown_at("spec.secretRef", secret_ref.other.keys(), SECRET_REF_FIELDS)?;
    }
    check_reach(request, &request.target(), homes)
}

pub fn check_reach(request: &CredentialsRequest, target: &Key, homes: Homes<'_>) -> Result<()> {
    let own = request.metadata.namespace();
    let problem = if target.name.is_empty() {
        "spec.secretRef.name is missing".to_owned()
    } else if !key::is_subdomain(&target.name) {
        format!("spec.secretRef.name {:?} is not a valid name for a Secret", target.name)
    } else if !key::is_label(&target.namespace) {
        format!("spec.secretRef.namespace {:?} is not a valid name for a namespace", target.namespace)
    } else if !homes.contains(own) && *own != target.namespace {
        format!(
            "spec.secretRef.namespace must be {own}: only requests in {homes} may name a Secret in another namespace"
        )
    } else if Provider::ALL.iter().any(|provider| provider.root() == *target) {
        format!("spec.secretRef names the root Secret {target}")
    } else if target.namespace == homes.own && is_state(&target.name) {
        format!("spec.secretRef names {target}, which holds Keyturn's own state")
    } else {
        return Ok(());
    };
    Err(Cause::Invalid.because(problem))
}

fn is_state(name: &str) -> bool {
    name.starts_with(ledger::NAME_PREFIX) || [PUBLISHED_ROOT, REFUSED_ROOTS, issuer::NAME].contains(&name)
}

#[cfg(test)]
mod tests {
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
            assert_eq!(
                check_reach(&request(key, target), &Key::parse(target).unwrap(), Homes::new("home", false))
                    .is_ok(),
                allowed,
                "{key} {target}"
            );
        }
    }

    #[test]
    fn the_go_operators_namespace_is_a_second_home_only_beside_it() {
        let reaches = |target: &str, beside| {
            let request = request("openshift-cloud-credential-operator/a", target);
            check_reach(&request, &request.target(), Homes::new("keyturn", beside)).is_ok()
        };
        assert!(reaches("team/s", true) && !reaches("team/s", false));
        assert!(!reaches("keyturn/keyturn-rotation-1", true) && !reaches("kube-system/aws-creds", true));
    }
}

//! What a person can do about each condition. The condition's own message gives the particulars.

use keyturn_common::api::request::condition;

/// `None` if the condition, when True, needs nobody. For `Ready` it is when False.
pub fn of(kind: &str, reason: &str) -> Option<&'static str> {
    Some(match (kind, reason) {
        (condition::MISSING_NAMESPACE, _) => "create the namespace, or correct spec.secretRef.namespace",
        (condition::INSUFFICIENT, _) => {
            "give the root credential what it lacks, or replace the root Secret in kube-system"
        }
        (condition::PROVISION_FAILURE, "RootCredentialRefused") => {
            "put a credential that the cloud accepts into the root Secret in kube-system"
        }
        (condition::PROVISION_FAILURE, "RootCredentialHeldBack") => {
            "correct the root Secret in kube-system, or annotate it as the cause says; the Secrets stay until then"
        }
        (condition::PROVISION_FAILURE, "RootCredentialMalformed") => {
            "correct the named key of the root Secret in kube-system"
        }
        (condition::PROVISION_FAILURE, condition::INVALID_REQUEST) => {
            "correct the field or the Secret that the cause names"
        }
        (condition::PROVISION_FAILURE, condition::POLICY_DENIED) => {
            "ask for less, or have the cluster's admin change the CredentialsPolicy; an earlier key goes on working"
        }
        (condition::PROVISION_FAILURE, _) => {
            "correct the setting of the cluster or the cloud that the cause names; cloud errors are retried unasked"
        }
        (condition::DEPROVISION_FAILURE, _) => {
            "restore a root credential and a mode that can delete the identity, and the deletion finishes"
        }
        (condition::ORPHANED, _) => {
            "delete the named resource in the cloud, or let the root credential do so"
        }
        (condition::STALE, _) => "delete the request, its Secret and its cloud identity",
        (condition::ROTATING, "ConsumersStuck") => {
            "do what the cause says for each pod, or mend the named annotations; the old key works until then"
        }
        (condition::ROTATING, "KeyStillInUse") => {
            "find what uses the old key in the cloud's audit log, and give it the new one; the old key works until then"
        }
        (condition::ROTATING, "KeyNotAccepted") => {
            "look for a cloud policy that blocks the new key; the old key works until then"
        }
        (condition::ROTATING, "RootUnavailable") => "restore the root Secret; the old key works until then",
        (condition::ROTATING, "SecretBlocked") => "do what the cause says; the present key works until then",
        (condition::READY, condition::CONSUMERS_UNFIT) => {
            "change the workloads as the cause says, and let their old pods end; the Secret stays as it is until then"
        }
        (condition::READY, condition::ROLE_UNAVAILABLE) => {
            "correct the issuer, the root or the IAM setting that the cause names; an earlier key goes on working"
        }
        (condition::STATIC, _) => "name an identity to assume in the request's providerSpec",
        _ => return None,
    })
}

//! The variables of all three controllers. They share one ConfigMap, so each sees those of the others.

use crate::text;

const PREFIX: &str = "KEYTURN_";
const KNOWN: &[&str] = &[
    "AZURE_CLOUD",
    "AZURE_ENVIRONMENT_FILE",
    "AZURE_GRAPH_URL",
    "AZURE_LOGIN_URL",
    "AZURE_MANAGEMENT_URL",
    "BESIDE",
    "CHECK_TOKENS",
    "CLUSTER_NAME",
    "CONCURRENCY",
    "CONSUMERS",
    "CREDENTIALS_MODE",
    "DEGRADED_AFTER",
    "DRY_RUN",
    "EVICT_ON_STALE_HASH",
    "GCP_ENDPOINT",
    "GCP_PROJECT",
    "GCP_ROLE_PROPAGATION",
    "GCP_UNIVERSE_DOMAIN",
    "KEEP_DISABLED",
    "KEY_PROPAGATION",
    "KUBECONFIG",
    "KUBELET_LAG",
    "LEASE_DURATION",
    "LOG_FORMAT",
    "LOG_LEVEL",
    "MAX_AGE",
    "MAX_OVERLAP",
    "MAX_RESTARTS",
    "METRICS_ADDR",
    "METRICS_TLS_ADDR",
    "MIN_OVERLAP",
    "NAMESPACE",
    "NAMESPACES",
    "OIDC_BUCKET",
    "OIDC_KEY_RETENTION",
    "OIDC_POLL_EVERY",
    "PAUSED",
    "PLATFORM",
    "POD_IDENTITY_WEBHOOK",
    "REGION",
    "RELOADER",
    "RENEW_DEADLINE",
    "RENEW_EVERY",
    "REQUEST_NAMESPACES",
    "REQUIRE_POLICY",
    "RESYNC_EVERY",
    "ROLLOUT_PATIENCE",
    "ROOT_CHECK_EVERY",
    "SETTLE",
    "SHARD",
    "SHARED_NAMESPACES",
    "STUCK_AFTER",
    "TLS_CERT_FILE",
    "TLS_KEY_FILE",
    "TLS_MIN_VERSION",
    "TOKEN_AUDIENCE",
    "TRUSTED_CA_BUNDLE",
    "VCENTER_URLS",
    "WINDOW",
];

/// The warning for a variable that is meant for Keyturn, and that no controller reads.
pub(super) fn unheeded(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    let rest = upper.strip_prefix("KEYTURN")?;
    if name.strip_prefix(PREFIX).is_some_and(|rest| KNOWN.contains(&rest)) {
        return None;
    }
    let hint = match text::nearest(rest, KNOWN.iter().copied()) {
        Some(meant) => format!("did you mean {PREFIX}{meant}?"),
        None => "--help lists the variables".to_owned(),
    };
    Some(format!("variable {} is not known and has no effect; {hint}", text::bounded(name, 100)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_misspelt_variable_is_named_and_another_controllers_is_not() {
        for typed in ["KEYTURN_PLATFROM", "keyturn_platform", "KEYTURN-PLATFORM"] {
            assert!(unheeded(typed).unwrap().ends_with("did you mean KEYTURN_PLATFORM?"), "{typed}");
        }
        assert!(unheeded("KEYTURN_COLOUR").unwrap().contains("KEYTURN_COLOUR is not known"));
        assert_eq!(["KEYTURN_NAMESPACES", "KEYTURN_SHARD", "HOME"].map(unheeded), [None, None, None]);
    }

    /// Another test compares the reference with the binaries.
    #[test]
    fn the_known_variables_are_those_of_the_reference() {
        let page = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/reference/controllers.md"
        ))
        .unwrap();
        let listed = page.split("` | `KEYTURN_").skip(1).filter_map(|rest| rest.split('`').next());
        assert_eq!(listed.collect::<BTreeSet<_>>(), KNOWN.iter().copied().collect());
    }
}

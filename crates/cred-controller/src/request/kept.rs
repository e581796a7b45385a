//! Keeps the mode and the rotation settings of a release's request when the cluster-version operator replaces its annotations.
//!
//! Without them an overlap could end early, a key that had opted out could rotate, or a role could give way to a
//! key. The status survives the replacement, so it has a copy. The note does not, and that tells a replacement from
//! an admin's edit.

use std::collections::BTreeMap;

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::mode;
use keyturn_rules::policy::SETTINGS;
use keyturn_rules::spec::status_field;
use keyturn_rules::stored::note;
use serde_json::{Value, json};

/// The field of `providerStatus`. It holds JSON as text, which a merge patch replaces whole.
const FIELD: &str = "keyturnSettings";

type Annotations = BTreeMap<String, String>;

fn names() -> impl Iterator<Item = &'static str> {
    SETTINGS.into_iter().chain([mode::ANNOTATION])
}

/// The settings to put back. One that the release itself has brought wins.
pub fn lost(request: &CredentialsRequest) -> Annotations {
    if !request.is_of_release() || request.metadata.annotation(note::ANNOTATION).is_some() {
        return Annotations::new();
    }
    let mut copy: Annotations =
        status_field(request, FIELD).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    copy.retain(|name, _| {
        names().any(|kept| kept == name.as_str()) && request.metadata.annotation(name).is_none()
    });
    copy
}

/// Brings the copy in these fields of `providerStatus` up to date.
pub fn record(request: &CredentialsRequest, fields: &mut Value) {
    let Some(fields) = fields.as_object_mut() else { return };
    let mut copy = lost(request);
    for name in names().filter(|_| request.is_of_release()) {
        copy.extend(request.metadata.annotation(name).map(|value| (name.to_owned(), value.to_owned())));
    }
    if copy.is_empty() {
        fields.remove(FIELD);
    } else {
        fields.insert(FIELD.to_owned(), json!(json!(copy).to_string()));
    }
}

#[cfg(test)]
mod tests {
    use keyturn_common::homes::GO_NAMESPACE;

    use super::*;

    const OVERLAP: &str = "keyturn.dev/min-overlap";
    const AGE: &str = "keyturn.dev/max-age";

    fn request(namespace: &str, mut annotations: Value, fields: &Value) -> CredentialsRequest {
        annotations["include.release.openshift.io/self-managed-high-availability"] = json!("true");
        let request = json!({
            "metadata": {"namespace": namespace, "name": "app", "annotations": annotations},
            "spec": {"secretRef": {"name": "app"}},
            "status": {"provisioned": true, "lastSyncGeneration": 1, "providerStatus": fields},
        });
        serde_json::from_str(&request.to_string()).unwrap()
    }

    fn recorded(request: &CredentialsRequest) -> Value {
        let mut fields = json!({"user": "u"});
        record(request, &mut fields);
        fields
    }

    fn served(namespace: &str) -> Value {
        let annotations = json!({OVERLAP: "1d", AGE: "0", "keyturn.dev/rotate": "1", note::ANNOTATION: "{}"});
        recorded(&request(namespace, annotations, &json!({})))
    }

    #[test]
    fn settings_outlast_a_replacement_of_the_annotations_and_orders_do_not() {
        let fields = served(GO_NAMESPACE);
        let replaced = request(GO_NAMESPACE, json!({}), &fields);
        assert_eq!(json!(lost(&replaced)), json!({OVERLAP: "1d", AGE: "0"}));
        assert_eq!(recorded(&replaced), fields, "a status that is written meanwhile keeps the copy");
        let with_its_own = request(GO_NAMESPACE, json!({AGE: "30d"}), &fields);
        assert_eq!(json!(lost(&with_its_own)), json!({OVERLAP: "1d"}));
    }

    #[test]
    fn the_mode_outlasts_it_too() {
        let annotations = json!({mode::ANNOTATION: "federate", note::ANNOTATION: "{}"});
        let fields = recorded(&request(GO_NAMESPACE, annotations, &json!({})));
        assert_eq!(
            json!(lost(&request(GO_NAMESPACE, json!({}), &fields))),
            json!({mode::ANNOTATION: "federate"})
        );
    }

    #[test]
    fn a_setting_that_the_admin_removes_stays_removed() {
        let mut fields = served(GO_NAMESPACE);
        let edited = request(GO_NAMESPACE, json!({note::ANNOTATION: "{}"}), &fields);
        assert!(lost(&edited).is_empty());
        record(&edited, &mut fields);
        assert_eq!(fields, json!({"user": "u"}));
    }

    #[test]
    fn nothing_is_kept_for_other_requests_and_nothing_but_settings_is_put_back() {
        assert_eq!(served("team"), json!({"user": "u"}));
        for text in [r#"{"keyturn.dev/revoke": "1"}"#, "{", "[1]"] {
            assert!(lost(&request(GO_NAMESPACE, json!({}), &json!({FIELD: text}))).is_empty(), "{text}");
        }
    }
}

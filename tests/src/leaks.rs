//! The search for secret values outside Secrets, on any platform.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Cluster, Controller, Data, REQUEST, azure, data_of, gcp, openstack, vsphere};

/// How the clouds' access tokens begin, Keystone's and any JWT included.
const TOKEN_PREFIXES: [&str; 5] =
    ["ya29.", "gAAAAAB", "eyJhbGci", azure::TOKEN_PREFIX, vsphere::SESSION_PREFIX];
/// A shorter value, such as a test's `wrong`, could turn up by chance.
const SHORTEST: usize = 12;

/// The value as text, as hex, in a form, as Rust prints bytes, and in base64 at each offset within a longer text.
fn spellings(value: &str) -> BTreeSet<String> {
    let shifted = (0..3).map(|skip| {
        let rest = &value.as_bytes()[skip..];
        BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3])
    });
    let bytes = format!("{:?}", value.as_bytes()).replace(['[', ']'], "");
    let in_form = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    shifted.chain([value.to_owned(), hex::encode(value), in_form, bytes]).collect()
}

/// The secret part of one key of a credential.
fn secret_in(credential: &Data, key: &str) -> Option<String> {
    let text = credential[key].trim_start_matches('\u{feff}').trim();
    let owned = |value: &Value| value.as_str().map(str::to_owned);
    match key {
        "aws_secret_access_key" | "azure_client_secret" => Some(text.to_owned()),
        _ if key.ends_with("password") => Some(text.to_owned()),
        gcp::FILE => {
            let pem = owned(&serde_json::from_str::<Value>(text).ok()?["private_key"])?;
            pem.lines().rev().find_map(|line| line.get(..48)).map(str::to_owned)
        }
        openstack::CLOUDS_YAML => {
            let auth = openstack::auth_of(credential).ok()?;
            owned(&auth["password"]).or(owned(&auth["application_credential_secret"]))
        }
        "kubeconfig" => owned(&serde_saphyr::from_str::<Value>(text).ok()?["users"][0]["user"]["token"]),
        _ => None,
    }
}

/// The secret values that a run has used, and all that it has shown.
#[derive(Default)]
pub struct Evidence {
    values: Mutex<BTreeSet<String>>,
    /// Each text, after the name of its place.
    shown: Mutex<BTreeSet<(String, String)>>,
}

impl Evidence {
    pub fn hides(&self, value: &str) {
        assert!(value.len() >= SHORTEST, "{value} is too short to search for");
        self.values.lock().insert(value.to_owned());
    }

    pub fn uses(&self, credential: &Data) {
        let values = credential.keys().filter_map(|key| secret_in(credential, key));
        self.values.lock().extend(values.filter(|value| value.len() >= SHORTEST));
    }

    pub fn shows(&self, place: &str, text: String) {
        self.shown.lock().insert((place.to_owned(), text));
    }

    /// Takes the values of all Secrets, and what the other objects show. A condition's message is gone
    /// once its cause is, so call this at each step.
    pub async fn look(&self, cluster: &Cluster) {
        for kind in ["Event", REQUEST, "ClusterOperator", "Lease", "ConfigMap", "Deployment"] {
            for object in cluster.list(kind, "").await.expect("a list") {
                self.shows(kind, object.to_string());
            }
        }
        for secret in cluster.list("Secret", "").await.expect("a list") {
            self.uses(&data_of(&secret));
            self.shows("the metadata of a Secret", secret["metadata"].to_string());
        }
    }

    /// Takes the metrics and the log so far of a running controller.
    pub async fn hear(&self, controller: &Controller) {
        let name = controller.pod_name();
        self.shows(&format!("the metrics of {name}"), controller.metrics().await.expect("metrics"));
        self.shows(&format!("the log of {name}"), controller.log());
    }

    /// What to search for, each with the value that it spells.
    fn needles(&self) -> Vec<(String, String)> {
        let values = self.values.lock();
        let spelt =
            values.iter().flat_map(|value| spellings(value).into_iter().map(|it| (it, value.clone())));
        spelt.chain(TOKEN_PREFIXES.map(|prefix| (prefix.to_owned(), format!("token {prefix}...")))).collect()
    }

    pub fn is_revealed_by(&self, text: &str) -> bool {
        self.needles().iter().any(|(needle, _)| text.contains(needle))
    }

    pub fn assert_nothing_leaked(&self) {
        let needles = self.needles();
        assert!(needles.len() > TOKEN_PREFIXES.len(), "no secret value was seen");
        for (place, text) in self.shown.lock().iter() {
            for (needle, value) in &needles {
                assert!(!text.contains(needle), "{value} is in {place}");
            }
        }
    }
}

//! The tags of a minted user, whose user they say it is, and the tags of what federation makes.

use std::collections::BTreeMap;

use keyturn_common::api::request::CredentialsRequest;
use serde_json::json;

use crate::naming;
use crate::owner::Owner;
use crate::traits::Cluster;

pub const CLUSTER: &str = "keyturn.dev/cluster";
pub const REQUEST: &str = "keyturn.dev/request";
/// The start of the tag by which `ccoctl aws delete` finds what is its own. The cluster's name follows.
pub const CCOCTL: &str = "openshift.io/cloud-credential-operator/";

pub type Tags = BTreeMap<String, String>;

fn go_mark(cluster: &Cluster) -> (String, String) {
    match cluster.infrastructure.infrastructure_name.as_str() {
        "" => ("openshiftClusterID".into(), cluster.openshift_id.clone()),
        name => (format!("kubernetes.io/cluster/{name}"), "owned".into()),
    }
}

/// The tags that the admin wants on all that the cluster makes.
pub fn of_cluster(cluster: &Cluster) -> Tags {
    let listed = cluster.infrastructure.platform_status.aws.resource_tags.iter();
    listed.map(|tag| (tag.key.clone(), tag.value.clone())).collect()
}

/// Their keys as JSON text, which `providerStatus` keeps so that a tag can be removed when it is dropped.
pub fn keys_for_status(cluster: &Cluster) -> Option<String> {
    let listed = cluster.infrastructure.platform_status.aws.resource_tags.iter();
    let keys: Vec<&str> = listed.map(|tag| tag.key.as_str()).collect();
    (!keys.is_empty()).then(|| json!(keys).to_string())
}

/// The keys, of those that [`keys_for_status`] gave earlier, that are still present and no longer wanted.
pub fn dropped(recorded: Option<String>, wanted: &Tags, present: &Tags) -> Vec<String> {
    let mut keys: Vec<String> =
        recorded.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    keys.retain(|key| present.contains_key(key) && !wanted.contains_key(key));
    keys
}

pub fn missing(mut wanted: Tags, present: &Tags) -> Tags {
    wanted.retain(|key, value| present.get(key) != Some(value));
    wanted
}

pub fn request_mark(request: &CredentialsRequest) -> String {
    naming::request_mark(request, 256)
}

pub fn marks(cluster: &Cluster, request: &CredentialsRequest) -> [(String, String); 2] {
    [(CLUSTER.into(), cluster.uid.clone()), (REQUEST.into(), request_mark(request))]
}

pub fn owner_key(cluster: &Cluster) -> String {
    format!("{CCOCTL}{}", cluster.infrastructure.infrastructure_name)
}

pub fn of_ccoctl(cluster: &Cluster) -> Tags {
    let name = cluster.infrastructure.infrastructure_name.clone();
    Tags::from([(owner_key(cluster), "owned".to_owned()), ("Name".to_owned(), name)])
}

/// The cluster's resource tags, ccoctl's two, and these marks.
pub fn federated(cluster: &Cluster, marks: &[(String, String)]) -> Tags {
    let (mut all, mut own) = (of_cluster(cluster), of_ccoctl(cluster));
    own.extend(marks.iter().cloned());
    // IAM refuses two keys that differ only in case.
    all.retain(|key, _| !own.keys().any(|it| it.eq_ignore_ascii_case(key)));
    all.extend(own);
    all
}

/// For the issuer's bucket and provider.
pub fn of_issuer(cluster: &Cluster) -> Tags {
    federated(cluster, &[(CLUSTER.into(), cluster.uid.clone())])
}

/// The Go operator's tags, and ours unless the user is one that it made.
pub fn wanted(cluster: &Cluster, request: &CredentialsRequest, owner: &Owner) -> Tags {
    let mut tags = of_cluster(cluster);
    tags.extend([go_mark(cluster)]);
    if *owner != Owner::GoOperator {
        tags.extend(marks(cluster, request));
    }
    tags
}

/// Whether the user was made for any request of this cluster.
pub fn is_of_cluster(cluster: &Cluster, tags: &Tags) -> bool {
    let (key, value) = go_mark(cluster);
    tags.get(CLUSTER).map_or(tags.get(&key) == Some(&value), |uid| *uid == cluster.uid)
}

pub fn owner(cluster: &Cluster, request: &CredentialsRequest, tags: &Tags) -> Owner {
    let (key, value) = go_mark(cluster);
    let ours = (cluster.uid.as_str(), &*request_mark(request));
    let mark = |name| tags.get(name).map(String::as_str);
    match (mark(CLUSTER), mark(REQUEST)) {
        (Some(uid), Some(request)) => Owner::of_marks((uid, request), ours),
        // One of our two tags was removed by hand.
        (Some(uid), None) if uid != ours.0 => Owner::of_marks((uid, ""), ours),
        (None, Some(request)) if request != ours.1 => Owner::of_marks((ours.0, request), ours),
        _ if tags.get(&key) == Some(&value) => Owner::GoOperator,
        _ => Owner::unmarked(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, request_with};

    #[test]
    fn two_clusters_of_one_name_do_not_share_a_user() {
        let request = request_with(serde_json::json!({}));
        let [here, twin] = ["1", "2"].map(|uid| cluster("prod", uid));
        let owner_of = |tags| owner(&here, &request, &tags);
        assert_eq!(owner_of(wanted(&here, &request, &Owner::Us)), Owner::Us);
        assert_eq!(owner_of(wanted(&here, &request, &Owner::GoOperator)), Owner::GoOperator);
        assert!(matches!(owner_of(wanted(&twin, &request, &Owner::Us)), Owner::Twin(_)));
        assert!(matches!(owner_of(wanted(&here, &Default::default(), &Owner::Us)), Owner::Other(_)));
        assert!(matches!(owner_of(Tags::new()), Owner::Other(_)));
    }
}

//! A role's tags and description, and whose role they say it is.

use keyturn_common::api::request::CredentialsRequest;
use keyturn_rules::failure::{Cause, Failure};
use serde_json::Value;

use super::names::Names;
use super::trust;
use crate::aws::tags::{self, CCOCTL, CLUSTER, REQUEST, Tags, owner_key};
use crate::owner::Owner;
use crate::traits::Cluster;

/// A role as IAM has it.
#[derive(Clone, Debug, Default)]
pub struct Found {
    pub arn: String,
    pub created: Option<jiff::Timestamp>,
    pub description: String,
    pub trust: Value,
    pub boundary: Option<String>,
    pub tags: Tags,
}

/// What a role is to a request. Each text names the owner.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Ours,
    /// The request may take it over if it asks to.
    Adoptable(String),
    /// Another request of this cluster has it.
    Neighbours(String),
    Foreign(String),
}

impl Standing {
    /// `providers` are those of this cluster's issuer.
    pub fn of(role: &Found, cluster: &Cluster, request: &CredentialsRequest, providers: &[String]) -> Self {
        let ours = (cluster.uid.as_str(), &*tags::request_mark(request));
        let mark = |key: &str| role.tags.get(key).map(String::as_str);
        let (uid, of_request) = (mark(CLUSTER), mark(REQUEST));
        // If one mark was removed by hand, the other can still show another owner. It is not enough to make it ours.
        let owner = Owner::of_marks((uid.unwrap_or(ours.0), of_request.unwrap_or(ours.1)), ours);
        match owner {
            Owner::Us if uid.is_some() && of_request.is_some() => Self::Ours,
            Owner::Other(owner) if uid == Some(ours.0) => Self::Neighbours(owner),
            Owner::Other(owner) => Self::Foreign(owner),
            Owner::Us if !role.tags.keys().any(|key| key.starts_with(CCOCTL)) => {
                Self::Foreign("someone else: it lacks this cluster's marks".into())
            }
            Owner::Us if role.description != description(request) => {
                Self::Foreign("ccoctl, which made it for another Secret".into())
            }
            // A tenant can put any role into its Secret, and other clusters have Secrets of the same name.
            _ if !role.tags.contains_key(&owner_key(cluster))
                && !trust::accepts_any(&role.trust, providers) =>
            {
                Self::Foreign("another cluster, whose name and issuer differ from this one's".into())
            }
            Owner::Twin(owner) => Self::Adoptable(owner),
            Owner::Us | Owner::GoOperator => Self::Adoptable("ccoctl, or has lost Keyturn's tags".into()),
        }
    }

    /// The name to try in place of that of this role, if any.
    pub fn next_name<'a>(&self, name: &str, names: &'a Names) -> Option<&'a str> {
        match self {
            // The name is from before the Secret was renamed, or from another cluster's backup.
            Self::Neighbours(_) | Self::Foreign(_) if !names.is_derived(name) => Some(names.first()),
            Self::Neighbours(_) if name != names.hashed => Some(names.hashed.as_str()),
            _ => None,
        }
    }

    /// Why the request cannot have the role of this name, or `None` if it can.
    pub fn refusal(&self, name: &str, adopts: bool) -> Option<Failure> {
        let (owner, remedy) = match self {
            Self::Ours => return None,
            Self::Adoptable(_) if adopts => return None,
            Self::Adoptable(owner) => (
                owner,
                "to take it over and replace its trust and its policy, annotate the request with keyturn.dev/adopt=true",
            ),
            Self::Neighbours(owner) | Self::Foreign(owner) => {
                (owner, "give the Secret another name, or have that role deleted")
            }
        };
        Some(Cause::Taken.because(format!("IAM role {name} belongs to {owner}; {remedy}")))
    }
}

/// The description that ccoctl gives. It cuts the names of its roles, so only this says which Secret one was made for.
pub fn description(request: &CredentialsRequest) -> String {
    format!("OpenShift role for {}", request.target())
}

/// The cluster's resource tags, ccoctl's two, and our marks.
pub fn wanted(cluster: &Cluster, request: &CredentialsRequest) -> Tags {
    tags::federated(cluster, &tags::marks(cluster, request))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cluster, request};

    /// The role that this cluster makes for this request, where its issuer's provider is named as its UID.
    fn role(name: &str, uid: &str, namespace: &str) -> Found {
        let request = request(namespace, "app");
        Found {
            tags: wanted(&cluster(name, uid), &request),
            description: description(&request),
            trust: json!({"Statement": [{"Effect": "Allow", "Principal": {"Federated": uid}}]}),
            ..Default::default()
        }
    }

    fn without(mut role: Found, keys: &[&str]) -> Found {
        role.tags.retain(|key, _| !keys.contains(&key.as_str()));
        role
    }

    #[test]
    fn a_request_adopts_only_a_role_that_was_made_for_its_own_secret_in_its_own_cluster() {
        let of_ccoctl = |name, uid, namespace| without(role(name, uid, namespace), &[CLUSTER, REQUEST]);
        let (always, if_asked, never) = ([true, true], [false, true], [false, false]);
        for (what, found, expected) in [
            ("its own", role("prod", "1", "team"), always),
            ("another request's", role("prod", "1", "other"), never),
            ("its own before a restore", role("prod", "2", "team"), if_asked),
            ("that of its namesake in another cluster", role("test", "2", "team"), never),
            ("its own with a mark removed", without(role("prod", "1", "team"), &[CLUSTER]), if_asked),
            ("another's with a mark removed", without(role("prod", "1", "other"), &[CLUSTER]), never),
            ("ccoctl's", of_ccoctl("prod", "2", "team"), if_asked),
            ("ccoctl's under another name", of_ccoctl("old", "1", "team"), if_asked),
            ("ccoctl's for another Secret", of_ccoctl("prod", "1", "other"), never),
            ("ccoctl's for another cluster", of_ccoctl("test", "2", "team"), never),
            ("a stranger's", Found { tags: Tags::new(), ..role("prod", "1", "team") }, never),
        ] {
            let standing =
                Standing::of(&found, &cluster("prod", "1"), &request("team", "app"), &["1".into()]);
            assert_eq!(
                [false, true].map(|adopts| standing.refusal("it", adopts).is_none()),
                expected,
                "{what}"
            );
        }
    }
}

//! Keystone has no identity apart from the user, so ours is a family of application credentials.
//! The name says which family one belongs to, and the description who owns it and when it was made.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::keystone::Credential;
use crate::naming;
use crate::traits::{Cluster, Identity};

const SERIAL_LENGTH: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Marks {
    #[serde(rename = "keyturn.dev/request")]
    request: String,
    #[serde(rename = "keyturn.dev/cluster-uid")]
    cluster: String,
    pub created: Timestamp,
}

pub fn new_name(identity: &str) -> String {
    format!("{identity}-{:0SERIAL_LENGTH$x}", fastrand::u32(..))
}

pub fn is_of(identity: &str, credential: &Credential) -> bool {
    credential.name.rsplit_once('-').is_some_and(|(family, serial)| {
        family == identity
            && serial.len() == SERIAL_LENGTH
            && serial.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

impl Marks {
    pub fn new(cluster: &Cluster, identity: Identity<'_>) -> Self {
        let request = identity.request.metadata.key().to_string();
        Self { request, cluster: cluster.uid.clone(), created: Timestamp::now() }
    }

    pub fn on(credential: &Credential) -> Option<Self> {
        serde_json::from_str(credential.description.as_deref()?).ok()
    }

    pub fn description(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Who owns the credential, if not the bearer of these marks.
    pub fn other_owner(&self, credential: &Credential) -> Option<String> {
        match Self::on(credential) {
            None => Some("someone who left no owner marks".into()),
            Some(marks) if marks.cluster != self.cluster => {
                Some(format!("the cluster whose kube-system has UID {}", naming::head(&marks.cluster, 64)))
            }
            Some(marks) if marks.request != self.request => {
                Some(format!("request {}", naming::head(&marks.request, 320)))
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(request: &str, cluster: &str) -> Marks {
        Marks { request: request.into(), cluster: cluster.into(), created: Timestamp::UNIX_EPOCH }
    }

    #[test]
    fn a_family_is_told_from_names_that_only_begin_like_it() {
        let named = |name: &str| is_of("c-app", &Credential { name: name.into(), ..Default::default() });
        assert!(named(&new_name("c-app")));
        assert!(!["c-app", "c-app-personal", "c-app-0", &new_name("c-app-x")].into_iter().any(named));
    }

    #[test]
    fn only_the_same_request_of_the_same_cluster_owns_a_credential() {
        let owner =
            |description| marks("a/b", "1").other_owner(&Credential { description, ..Default::default() });
        assert_eq!(owner(Some(marks("a/b", "1").description())), None);
        assert!(owner(Some(marks("a/b", "2").description())).unwrap().contains("UID 2"));
        assert_eq!(owner(Some(marks("a/c", "1").description())).unwrap(), "request a/c");
        assert!(owner(None).is_some() && owner(Some("mine".into())).is_some());
    }
}

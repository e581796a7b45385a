//! The names of minted accounts and roles, and whose an account is. They are stored, so they may never change.

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::{digest, text};
use keyturn_rules::failure::Result;
use keyturn_rules::gcp::spec::Names;

use crate::naming::{self, head};
use crate::owner::Owner;
use crate::traits::Cluster;

const MARK: &str = "Managed by Keyturn:";

pub fn account_id(cluster: &Cluster, request: &CredentialsRequest) -> Result<String> {
    let name = naming::cluster_name(cluster)?;
    let lead = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "k" };
    let (first, second) = (fit(&format!("{lead}{name}"), 12), fit(request.metadata.name(), 11));
    Ok(format!("{first}-{second}-{}", naming::suffix(name, request)))
}

fn fit(text: &str, length: usize) -> String {
    text.chars()
        .take(length)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect()
}

pub fn email(project: &str, id: &str) -> String {
    match project.split_once(':') {
        Some((domain, name)) => format!("{id}@{name}.{domain}.iam.gserviceaccount.com"),
        None => format!("{id}@{project}.iam.gserviceaccount.com"),
    }
}

pub fn display_name(cluster: &Cluster, request: &CredentialsRequest) -> String {
    let name = head(request.metadata.name(), 49);
    match cluster.infrastructure.infrastructure_name.as_str() {
        "" => name.to_owned(),
        cluster => format!("{}-{name}", head(cluster, 50)),
    }
}

/// Service accounts have no labels, so the description holds the owner.
pub fn description(cluster: &Cluster, request: &CredentialsRequest) -> String {
    format!("{MARK} cluster={} request={}", cluster.uid, naming::request_mark(request, 160))
}

pub fn owner(cluster: &Cluster, request: &CredentialsRequest, shown: &str, description: &str) -> Owner {
    let Some((_, marks)) = description.split_once(MARK) else {
        // The Go operator's only mark is the display name, which it may cut short by six bytes.
        let whole = display_name(cluster, request);
        let is_go_made =
            !shown.is_empty() && [&whole, head(&whole, whole.len().saturating_sub(6))].contains(&shown);
        return if is_go_made { Owner::GoOperator } else { Owner::unmarked() };
    };
    let mark = |name| marks.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap_or_default();
    Owner::of_marks((mark("cluster="), mark("request=")), (&cluster.uid, &naming::request_mark(request, 160)))
}

/// Whether the account was made for any request of this cluster.
pub fn is_of_cluster(cluster: &Cluster, id: &str, shown: &str, description: &str) -> bool {
    let name = &cluster.infrastructure.infrastructure_name;
    match description.split_once(MARK) {
        Some((_, marks)) => {
            marks.split_whitespace().any(|word| word.strip_prefix("cluster=") == Some(&cluster.uid))
        }
        // The installer's accounts have such a display name too, but their ids have no suffix.
        None => {
            shown.starts_with(&format!("{}-", head(name, 50)))
                && id.strip_prefix(&format!("{}-", fit(name, 12))).is_some_and(naming::has_suffix)
        }
    }
}

/// The ids that the role with these permissions may have, in order of choice. They are longer than any account's own.
pub fn shared_role_ids(permissions: &Names) -> impl Iterator<Item = String> + use<> {
    numbered(format!("keyturn_{}", &digest::of(permissions)[..40]))
}

/// The ids that the first release gave a role of just one account.
pub fn own_role_ids(account_id: &str) -> impl Iterator<Item = String> + use<> {
    numbered(format!("keyturn_{}", account_id.replace('-', "_")))
}

/// One id would not do: Google bars that of a deleted role for weeks.
fn numbered(first: String) -> impl Iterator<Item = String> {
    (1..=9).map(move |number| if number == 1 { first.clone() } else { format!("{first}.{number}") })
}

pub fn role_title(permissions: &Names) -> String {
    format!("Keyturn: {}", text::some_of(permissions.iter().map(|name| head(name, 70)), 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::fixtures::{cluster, request};

    #[test]
    fn names_have_the_go_operators_shape() {
        let id = account_id(&cluster("production-x7k2p", "1"), &request("a", "image.registry")).unwrap();
        assert_eq!((&id[..25], id.len()), ("production-x-image-regis-", 30));
        assert_eq!(email("corp.test:p", "id"), "id@p.corp.test.iam.gserviceaccount.com");
        assert_eq!(own_role_ids("a-b").take(2).collect::<Vec<_>>(), ["keyturn_a_b", "keyturn_a_b.2"]);
    }

    #[test]
    fn a_shared_role_is_named_by_its_permissions_alone() {
        let id = |names: &[&str]| {
            shared_role_ids(&names.iter().map(|it| it.to_string()).collect()).next().unwrap()
        };
        assert_eq!(id(&["d.e.f", "a.b.c"]), "keyturn_dd33453d412cbe5a3f71e4c7e76321cf0d0cd9f4");
        assert_ne!(id(&["a.b.c"]), id(&["a.b.c", "d.e.f"]));
    }

    #[test]
    fn an_account_is_ours_by_our_marks_or_the_go_operators() {
        let (here, ours) = (cluster("prod", "1"), request("a", "registry"));
        let owner = |shown, description: &str| owner(&here, &ours, shown, description);
        assert_eq!(owner("renamed", &format!("Keep! {} (ask us)", description(&here, &ours))), Owner::Us);
        assert_eq!(
            (owner("prod-re", ""), owner("prod-registry", "a note")),
            (Owner::GoOperator, Owner::GoOperator)
        );
        let twin = owner("prod-registry", &description(&cluster("prod", "2"), &ours));
        assert_eq!(twin, Owner::Twin("another cluster (kube-system UID 2)".into()));
        let namesake = owner("prod-registry", &description(&here, &request("b", "registry")));
        assert_eq!(namesake, Owner::Other("request b/registry".into()));
        assert_eq!([owner("Terraform", ""), owner("", "")], [Owner::unmarked(), Owner::unmarked()]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_names_give_what_google_accepts(cluster_name in r"\PC{1,70}", name in "[a-z0-9][a-z0-9.-]{0,252}") {
            let (cluster, request) = (cluster(&cluster_name, &"u".repeat(36)), request(&"n".repeat(63), &name));
            let (id, description) = (account_id(&cluster, &request).unwrap(), description(&cluster, &request));
            prop_assert!(keyturn_rules::gcp::is_account_id(&id), "{id}");
            let permissions = Names::from([name, "a.b.c".to_owned()]);
            let mut roles = own_role_ids(&id).chain(shared_role_ids(&permissions));
            prop_assert!(roles.all(|role| role.len() <= 64 && !role.contains('-')));
            prop_assert!(role_title(&permissions).len() <= 100);
            prop_assert!(display_name(&cluster, &request).len() <= 100 && description.len() <= 256);
            prop_assert_eq!(owner(&cluster, &request, "", &description), Owner::Us);
        }
    }
}

//! The names of a request's role. They are stored in IAM, so they may never change.

use keyturn_common::api::request::CredentialsRequest;
use keyturn_common::digest;

use crate::naming::head;

const LONGEST: usize = 64;
const HASH_LENGTH: usize = 16;

pub struct Names {
    /// ccoctl's name before it is cut.
    whole: String,
    /// No other request has this one, since `_` is in no name of a namespace or a Secret.
    pub hashed: String,
}

impl Names {
    pub fn of(cluster_name: &str, request: &CredentialsRequest) -> Self {
        let (target, own) = (request.target(), &request.metadata);
        let whole = format!("{cluster_name}-{}-{}", target.namespace, target.name);
        let hash = digest::of([cluster_name, own.namespace(), own.name()]);
        Self { hashed: format!("{}_{}", stem(&whole), &hash[..HASH_LENGTH]), whole }
    }

    /// ccoctl's name if it needs no cut. Two requests can have the same, as with Secrets `a-b/c` and `a/b-c`.
    pub fn first(&self) -> &str {
        if is_valid(&self.whole) { &self.whole } else { &self.hashed }
    }

    /// The name that ccoctl gives, if it is run with this cluster's name.
    pub fn of_ccoctl(&self) -> &str {
        head(&self.whole, LONGEST)
    }

    /// Whether a role may be created under this name.
    pub fn is_derived(&self, name: &str) -> bool {
        name == self.first() || name == self.hashed
    }
}

/// What is left of the text at the start of a hashed name.
pub fn stem(text: &str) -> String {
    text.chars().map(|c| if is_allowed(c) { c } else { '-' }).take(LONGEST - 1 - HASH_LENGTH).collect()
}

/// The name of the role, without its path.
pub fn in_arn(arn: &str) -> Option<&str> {
    arn.split_once(":role/")?.1.rsplit('/').next()
}

pub fn is_valid(name: &str) -> bool {
    (1..=LONGEST).contains(&name.len()) && name.chars().all(is_allowed)
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "+=,.@_-".contains(c)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::fixtures::request;

    fn names(cluster: &str, namespace: &str, secret: &str) -> Names {
        let mut request = request(namespace, secret);
        request.spec.secret_ref.name = secret.into();
        Names::of(cluster, &request)
    }

    #[test]
    fn a_name_that_fits_is_ccoctls_and_the_hashed_one_is_fixed() {
        let (one, other) = (names("prod", "a-b", "c"), names("prod", "a", "b-c"));
        assert_eq!([one.first(), other.first()], ["prod-a-b-c"; 2]);
        assert_eq!(one.hashed, "prod-a-b-c_c69177cfe3f136df");
        assert_ne!(one.hashed, other.hashed);
    }

    #[test]
    fn a_roles_name_is_the_last_part_of_its_arn() {
        assert_eq!(in_arn("arn:aws-cn:iam::1:role/team/app"), Some("app"));
        assert_eq!(in_arn("arn:aws:iam::1:user/app"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn names_are_valid_and_differ_however_long_they_are(cluster in "[a-z]{1,30}|\\PC{1,70}", secret in "[a-z.-]{1,90}") {
            let [one, other] = ["1", "2"].map(|end| names(&cluster, "team", &format!("{secret}{end}")));
            prop_assert!(is_valid(one.first()) && is_valid(&one.hashed));
            prop_assert!(one.first().starts_with(&stem(&cluster)));
            prop_assert!(!other.is_derived(one.first()) && !other.is_derived(&one.hashed));
        }
    }
}
